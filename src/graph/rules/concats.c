// Rules for Concat and Slice. The lifter sees through a Concat, so it applies what follows to each
// part on its own. All are exact.
#include "graph/rules/rules.h"

static const Node *part_of(const Graph *graph, const Node *concat, size_t part) {
    return graph_producer(graph, match_input(concat, part));
}

// Whether the node does the same to every slab along the axis.
static bool works_across(const Node *node, int axis) {
    if (node->op == OP_PAD)
        return !node->attributes.padding.begin[axis] && !node->attributes.padding.end[axis];
    if (op_info(node->op)->family == FAMILY_REDUCE)
        return node->attributes.keep_dims && !(node->attributes.axes >> axis & 1);
    if (op_info(node->op)->family == FAMILY_POOL || node->op == OP_GLOBAL_AVERAGE_POOL ||
        node->op == OP_GLOBAL_MAX_POOL || node->op == OP_RESIZE)
        return axis < 2;
    return op_is_elementwise(node->op) || (node->op == OP_BATCH_NORM && axis == 1);
}

// Parts that different calls computed were separate in the source too.
static bool are_one_operation(const Rewriter *rewriter, const Node *concat) {
    const Graph *graph = rewriter->graph;
    for (size_t i = 0; i < concat->inputs.count; i++) {
        ValueId id = match_input(concat, i);
        if (graph_value(graph, id)->kind != VALUE_COMPUTED || rewriter_uses(rewriter, id) != 1)
            return false;
        const Node *part = part_of(graph, concat, i), *first = part_of(graph, concat, 0);
        int axis = concat->attributes.axis;
        Node like_first = *part;
        like_first.attributes.shape = first->attributes.shape;
        bool resizes_axis =
            part->op == OP_RESIZE &&
            graph_shape(graph, id)->dims[axis] != match_input_shape(graph, part, 0)->dims[axis];
        if (part->op != first->op || part->region != first->region || !works_across(part, axis) ||
            resizes_axis || !match_same_attributes(graph, &like_first, first))
            return false;
    }
    return true;
}

// One input of the operation, in all the parts.
typedef struct {
    const Node *concat;
    size_t slot;
    int rank, axis;
    bool is_shared; // it is the same in all, and repeats along the axis
    Shape shape;    // to which each is broadcast, apart from the axis
} Operands;

static ValueId operand_of(const Graph *graph, const Operands *operands, size_t part) {
    return match_input(part_of(graph, operands->concat, part), operands->slot);
}

static Shape joined_shape(const Graph *graph, const Operands *operands, size_t part) {
    Shape shape = operands->shape;
    shape.dims[operands->axis] =
        match_input_shape(graph, operands->concat, part)->dims[operands->concat->attributes.axis];
    return shape;
}

// Only constants may need an Expand before they can be joined.
static bool examine_operands(const Rewriter *rewriter, Operands *operands) {
    const Graph *graph = rewriter->graph;
    size_t count = operands->concat->inputs.count;
    ValueId first = operand_of(graph, operands, 0);
    operands->is_shared = op_is_elementwise(part_of(graph, operands->concat, 0)->op);
    for (size_t i = 0; i < count; i++) {
        ValueId id = operand_of(graph, operands, i);
        Shape shape = shape_with_rank(graph_shape(graph, id), operands->rank);
        operands->is_shared &= shape.dims[operands->axis] == 1 && match_identical(graph, id, first);
        shape.dims[operands->axis] = 1;
        if (graph_value(graph, id)->type != graph_value(graph, first)->type ||
            rewriter_is_constant(rewriter, id) != rewriter_is_constant(rewriter, first) ||
            !shape_broadcast(&operands->shape, &shape, &operands->shape))
            return false;
    }
    for (size_t i = 0; i < count && !operands->is_shared; i++) {
        ValueId id = operand_of(graph, operands, i);
        Shape shape = joined_shape(graph, operands, i);
        if (!rewriter_is_constant(rewriter, id) && shape_size(&shape) != graph_size(graph, id))
            return false;
    }
    return true;
}

static ValueId join_operands(Rewriter *rewriter, const Operands *operands) {
    Graph *graph = rewriter->graph;
    if (operands->is_shared)
        return operand_of(graph, operands, 0);
    size_t count = operands->concat->inputs.count;
    ValueId *parts = arena_array(&rewriter->arena, ValueId, count);
    for (size_t i = 0; i < count; i++) {
        Attributes attributes = {.shape = joined_shape(graph, operands, i)};
        ValueId id = operand_of(graph, operands, i);
        parts[i] = graph_size(graph, id) == shape_size(&attributes.shape)
                       ? graph_add_reshape(graph, id, attributes.shape)
                       : graph_add_node(graph, OP_EXPAND, &id, 1, &attributes);
    }
    return graph_add_node(graph, OP_CONCAT, parts, count, &(Attributes){.axis = operands->axis});
}

// Concat(f(a), f(b), ...) -> f(Concat(a, b, ...)), for an elementwise operator, batch norm, pool,
// reduction, Pad or Resize that one call applied to all the parts.
ValueId rule_hoist_concat(Rewriter *rewriter, const Node *node) {
    enum { MOST_INPUTS = 5 }; // a batch norm's
    Graph *graph = rewriter->graph;
    if (!are_one_operation(rewriter, node))
        return NO_VALUE;
    const Node *first = part_of(graph, node, 0);
    Operands operands[MOST_INPUTS];
    for (size_t slot = 0; slot < first->inputs.count; slot++) {
        bool is_vector = first->op == OP_BATCH_NORM && slot > 0;
        operands[slot] = (Operands){.concat = node,
                                    .slot = slot,
                                    .rank = is_vector ? 1 : graph_shape(graph, node->output)->rank,
                                    .axis = is_vector ? 0 : node->attributes.axis};
        if (!examine_operands(rewriter, &operands[slot]))
            return NO_VALUE;
    }
    ValueId inputs[MOST_INPUTS];
    for (size_t slot = 0; slot < first->inputs.count; slot++)
        inputs[slot] = join_operands(rewriter, &operands[slot]);
    Attributes attributes = first->attributes;
    attributes.shape = *graph_shape(graph, node->output);
    return graph_add_node(graph, first->op, inputs, first->inputs.count, &attributes);
}

// The value's Slice, if that takes a run of neighbours along the axis and all of the other axes.
static const Node *run_along(const Graph *graph, ValueId id, int axis) {
    const Node *slice = match_op(graph, id, OP_SLICE);
    bool is_run =
        slice && match_sliced_axis(graph, slice) == axis && slice->attributes.slice.step[axis] == 1;
    return is_run ? slice : NULL;
}

// Concat(Slice(x, a, b), Slice(x, b, c), ...) -> Slice(x, a, ...).
ValueId rule_join_slices(Rewriter *rewriter, const Node *node) {
    Graph *graph = rewriter->graph;
    int axis = node->attributes.axis;
    const Node *first = run_along(graph, match_input(node, 0), axis);
    if (!first)
        return NO_VALUE;
    Attributes whole = first->attributes;
    for (size_t i = 1; i < node->inputs.count; i++) {
        const Node *next = run_along(graph, match_input(node, i), axis);
        if (!next || match_input(next, 0) != match_input(first, 0) ||
            next->attributes.slice.start[axis] != whole.slice.start[axis] + whole.slice.count[axis])
            return NO_VALUE;
        whole.slice.count[axis] += next->attributes.slice.count[axis];
    }
    return graph_add_node(graph, OP_SLICE, first->inputs.items, 1, &whole);
}

// The shortest run of `source` that starts there, among the needed nodes.
static Node *run_from(const Rewriter *rewriter, ValueId source, int axis, int64_t start) {
    Node *best = NULL;
    for (size_t i = 0; i < rewriter->order.count; i++) {
        Node *node = graph_node(rewriter->graph, rewriter->order.items[i]);
        const SliceRange *range = &node->attributes.slice;
        if (run_along(rewriter->graph, node->output, axis) && match_input(node, 0) == source &&
            range->start[axis] == start &&
            (!best || range->count[axis] < best->attributes.slice.count[axis]))
            best = node;
    }
    return best;
}

static bool split_if_tiled(const Rewriter *rewriter, ValueId source, int axis) {
    Node *parts[MAX_SPLIT_PARTS];
    Attributes attributes = {.axis = axis};
    SplitPart *split = &attributes.split;
    for (int64_t start = 0; start < graph_shape(rewriter->graph, source)->dims[axis];) {
        Node *part = run_from(rewriter, source, axis, start);
        if (!part || split->count == MAX_SPLIT_PARTS)
            return false;
        parts[split->count] = part;
        start += split->lengths[split->count++] = part->attributes.slice.count[axis];
    }
    for (; split->part < split->count; split->part++) {
        parts[split->part]->op = OP_SPLIT;
        parts[split->part]->attributes = attributes;
    }
    return true;
}

// Slices that tile a tensor along one axis -> Split.
int pass_split(Rewriter *rewriter) {
    int hits = 0;
    const Graph *graph = rewriter->graph;
    FOR_EACH_NODE (node, graph, &rewriter->order) {
        int axis = node->op == OP_SLICE ? match_sliced_axis(graph, node) : NO_AXIS;
        if (axis != NO_AXIS && node->attributes.slice.start[axis] == 0)
            hits += split_if_tiled(rewriter, match_input(node, 0), axis);
    }
    return hits;
}
