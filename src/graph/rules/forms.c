#include "graph/rules/forms.h"

#include "graph/kernels/indexing.h"
#include "graph/rules/match.h"

bool form_is_pointwise(const Node *node) {
    return node->op == OP_CONV && window_is_pointwise(&node->attributes.window);
}

// The one axis along which the node works, treating all others alike.
static int working_axis(const Graph *graph, const Node *node) {
    switch (node->op) {
    case OP_CONV: return form_is_pointwise(node) ? 1 : NO_AXIS;
    case OP_LRN:
    case OP_BATCH_NORM: return 1;
    case OP_LAYER_NORM:
    case OP_SOFTMAX:
    case OP_LOG_SOFTMAX:
    case OP_CONCAT: return node->attributes.axis;
    case OP_GATHER:
        return match_input_shape(graph, node, 1)->rank == 1 ? node->attributes.axis : NO_AXIS;
    case OP_SLICE: return match_sliced_axis(graph, node);
    default: return NO_AXIS;
    }
}

static bool is_reduction(const Node *node) {
    return op_info(node->op)->family == FAMILY_REDUCE && node->attributes.keep_dims;
}

bool form_is_rigid(const Graph *graph, const Node *node) {
    return !op_is_elementwise(node->op) && !is_reduction(node) && node->op != OP_PLACEHOLDER &&
           working_axis(graph, node) == NO_AXIS;
}

Form form_own(const Graph *graph, const Node *node) {
    return (Form){.result = *graph_shape(graph, node->output)};
}

// `operand` is repeated to fill `whole`. Finds the shape that it needs to fill `target` with the
// same elements, which it can if no axis of `target` is partly repeated and partly not.
static bool rebroadcast(const Shape *operand, const Shape *whole, const Shape *target,
                        Shape *result) {
    unsigned repeated = match_repeated_axes(operand, whole);
    int next = 0;
    int64_t run = 1; // what is left of the current run of axes of one kind
    bool run_is_repeated = false;
    *result = *target;
    for (int axis = 0; axis < target->rank; axis++) {
        if (target->dims[axis] == 1)
            continue;
        for (; next < whole->rank; next++) {
            bool is_repeated = repeated >> next & 1;
            if (run > 1 && whole->dims[next] > 1 && is_repeated != run_is_repeated)
                break;
            if (run == 1)
                run_is_repeated = is_repeated;
            run *= whole->dims[next];
        }
        if (run % target->dims[axis] != 0)
            return false;
        run /= target->dims[axis];
        if (run_is_repeated)
            result->dims[axis] = 1;
    }
    return true;
}

static bool operands_can_fill(const Graph *graph, const Node *node, const Shape *shape) {
    Shape operand;
    for (size_t slot = 0; slot < node->inputs.count; slot++)
        if (!rebroadcast(match_input_shape(graph, node, slot), graph_shape(graph, node->output),
                         shape, &operand))
            return false;
    return true;
}

// Whether the node only cuts and joins runs of elements, each a whole number of such blocks.
static bool moves_whole_blocks(const Graph *graph, const Node *node, int axis, int64_t block) {
    const Shape *result = graph_shape(graph, node->output);
    int64_t inner = shape_stride(result, axis);
    if (node->op == OP_SLICE) {
        const SliceRange *range = &node->attributes.slice;
        if (range->step[axis] != 1 || range->start[axis] * inner % block != 0)
            return false;
    } else if (node->op != OP_CONCAT) {
        return false;
    }
    for (size_t slot = 0; slot < node->inputs.count; slot++)
        if (match_input_shape(graph, node, slot)->dims[axis] * inner % block != 0)
            return false;
    return result->dims[axis] * inner % block == 0;
}

static bool allows_axis(const Node *node, const Shape *shape, int axis) {
    if (node->op == OP_CONV)
        return axis == 1 && shape->rank > 2 && shape->rank <= MAX_SPATIAL_RANK + 2;
    if (node->op == OP_LAYER_NORM)
        return axis == shape->rank - 1;
    if (node->op == OP_LRN)
        return axis == 1 && shape->rank == 4;
    return node->op != OP_BATCH_NORM || axis == 1;
}

// `old`, a data input or the result, in the layout of `shape`.
static Shape along_axis(const Shape *old, int old_axis, const Shape *shape, int axis) {
    Shape result = *shape;
    result.dims[axis] = shape_span(old, old_axis, old->rank) / shape_stride(shape, axis);
    return result;
}

// `shape` is for the result or for a data input: they differ only on the working axis.
static bool axis_form(const Graph *graph, const Node *node, const Shape *shape, Form *form) {
    const Shape *old = graph_shape(graph, node->output);
    int old_axis = working_axis(graph, node);
    // An axis with the same blocks after it is best. Otherwise the batch axis is the last resort.
    for (int attempt = 0; attempt < 2 * shape->rank; attempt++) {
        int axis = (attempt + 1) % shape->rank;
        int64_t block = shape_stride(shape, axis);
        bool fits = attempt < shape->rank ? block == shape_stride(old, old_axis)
                                          : moves_whole_blocks(graph, node, old_axis, block);
        if (fits && allows_axis(node, shape, axis) &&
            shape_span(shape, 0, axis) == shape_span(old, 0, old_axis)) {
            *form = (Form){along_axis(old, old_axis, shape, axis), true, .axis = axis};
            return true;
        }
    }
    return false;
}

bool form_for_result(const Graph *graph, const Node *node, const Shape *shape, Form *form) {
    *form = form_own(graph, node);
    // The result of a reduction says nothing about the axes that it reduces.
    if (is_reduction(node) || form_is_rigid(graph, node))
        return false;
    if (shape_equal(shape, &form->result))
        return true;
    if (working_axis(graph, node) != NO_AXIS)
        return axis_form(graph, node, shape, form);
    *form = (Form){.result = *shape, .is_changed = true};
    return node->op == OP_PLACEHOLDER || operands_can_fill(graph, node, shape);
}

static bool is_data_input(const Node *node, size_t slot) {
    return slot == 0 || node->op == OP_CONCAT;
}

bool form_for_operand(const Graph *graph, const Node *node, size_t slot, const Shape *shape,
                      Form *form) {
    *form = form_own(graph, node);
    if (op_is_elementwise(node->op))
        return shape_size(shape) == shape_size(&form->result) &&
               form_for_result(graph, node, shape, form);
    if (node->op == OP_PLACEHOLDER || form_is_rigid(graph, node) || !is_data_input(node, slot))
        return false;
    if (shape_equal(shape, match_input_shape(graph, node, slot)))
        return true;
    if (!is_reduction(node))
        return axis_form(graph, node, shape, form);
    *form = (Form){.is_changed = true, .reduced = *shape};
    return graph_size(graph, node->output) < shape_size(shape) &&
           rebroadcast(graph_shape(graph, node->output), match_input_shape(graph, node, 0), shape,
                       &form->result);
}

Shape form_operand(const Graph *graph, const Node *node, const Form *form, size_t slot) {
    Shape old = *match_input_shape(graph, node, slot);
    if (!form->is_changed || node->op == OP_PLACEHOLDER)
        return old;
    if (is_reduction(node))
        return form->reduced;
    if (op_is_elementwise(node->op)) {
        // A scalar stays one, unless there is no other operand to give the result its rank.
        Shape shape = old;
        if (old.rank > 0 || (slot == 0 && shape_size(&form->result) == 1))
            rebroadcast(&old, graph_shape(graph, node->output), &form->result, &shape);
        return shape;
    }
    if (is_data_input(node, slot))
        return along_axis(&old, working_axis(graph, node), &form->result, form->axis);
    if (node->op == OP_CONV && slot == 1)
        return (Shape){form->result.rank, {old.dims[0], old.dims[1], 1, 1, 1}};
    return old;
}

static SliceRange moved_slice(const Graph *graph, const Node *node, const Form *form) {
    const SliceRange *old = &node->attributes.slice;
    int old_axis = working_axis(graph, node);
    SliceRange range = slice_whole(&form->result);
    range.step[form->axis] = old->step[old_axis];
    range.start[form->axis] = old->start[old_axis] *
                              shape_stride(match_input_shape(graph, node, 0), old_axis) /
                              shape_stride(&form->result, form->axis);
    return range;
}

Attributes form_attributes(const Graph *graph, const Node *node, const Form *form) {
    Attributes attributes = node->attributes;
    if (!form->is_changed)
        return attributes;
    if (is_reduction(node))
        attributes.axes = match_repeated_axes(&form->result, &form->reduced);
    else if (node->op == OP_PLACEHOLDER)
        attributes.shape = form->result;
    else if (node->op == OP_SLICE)
        attributes.slice = moved_slice(graph, node, form);
    else if (node->op == OP_CONV)
        attributes.window = (Window){form->result.rank - 2, .kernel = {1, 1, 1},
                                     .stride = {1, 1, 1}, .dilation = {1, 1, 1}};
    else
        attributes.axis = form->axis;
    return attributes;
}
