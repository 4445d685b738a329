#include "graph/infer.h"

#include "graph/kernels/indexing.h"

// The functions below start from the first input's shape in `shape` and leave the result's there.
// They return what is wrong with the node, or NULL.

typedef struct {
    const Graph *graph;
    const Node *node;
    const Attributes *own;
} Inference;

static const Value *input(const Inference *in, size_t slot) {
    return graph_value(in->graph, in->node->inputs.items[slot]);
}

static bool in_range(int64_t number, int64_t lowest, int64_t highest) {
    return number >= lowest && number <= highest;
}

static bool is_vector(const Value *value, int64_t length) {
    return shape_equal(&value->shape, &SHAPE(length));
}

int64_t infer_window_count(const Window *window, int axis, int64_t length, bool ceil_mode) {
    int64_t stride = window->stride[axis], pad_begin = window->pad_begin[axis];
    if (!in_range(window->kernel[axis], 1, MAX_ELEMENTS) || !in_range(stride, 1, MAX_ELEMENTS) ||
        !in_range(window->dilation[axis], 1, MAX_ELEMENTS) ||
        !in_range(pad_begin, 0, MAX_ELEMENTS) || !in_range(window->pad_end[axis], 0, MAX_ELEMENTS))
        return 0;
    int64_t room = pad_begin + length + window->pad_end[axis] - window_reach(window, axis);
    if (room < 0)
        return 0;
    if (!ceil_mode)
        return room / stride + 1;
    // Runtimes disagree about a last window that starts after the input.
    int64_t last = (room + stride - 1) / stride;
    return last * stride < pad_begin + length ? last + 1 : 0;
}

static const char *infer_window(const Inference *in, Shape *shape) {
    const Window *window = &in->own->window;
    if (!in_range(window->rank, 1, MAX_SPATIAL_RANK) || shape->rank != window->rank + 2)
        return "the window's rank does not suit the input";
    if (in->own->ceil_mode && in->node->op != OP_AVERAGE_POOL && in->node->op != OP_MAX_POOL)
        return "it has no ceil_mode";
    for (int axis = 0; axis < window->rank; axis++) {
        int64_t *length = &shape->dims[axis + 2];
        *length = infer_window_count(window, axis, *length, in->own->ceil_mode);
        if (*length == 0)
            return "the window is invalid or does not fit";
        if (in->node->op == OP_AVERAGE_POOL && window->dilation[axis] != 1)
            return "it has no dilation";
    }
    Shape kernel = {.rank = window->rank};
    for (int axis = 0; axis < window->rank; axis++)
        kernel.dims[axis] = window->kernel[axis];
    return shape_is_sane(&kernel) ? NULL : "the window is too large";
}

static const char *check_bias(const Inference *in, const Shape *shape) {
    bool fits = in->node->inputs.count < 3 || is_vector(input(in, 2), shape->dims[1]);
    return fits ? NULL : "the bias is not one number for each channel";
}

static const char *infer_conv(const Inference *in, Shape *shape) {
    const char *problem = infer_window(in, shape);
    if (problem)
        return problem;
    const Shape *weights = &input(in, 1)->shape;
    int64_t group = in->own->group;
    if (weights->rank != shape->rank || !in_range(group, 1, MAX_ELEMENTS) ||
        weights->dims[0] % group != 0 || weights->dims[1] * group != shape->dims[1])
        return "the weights and groups do not suit the input";
    for (int axis = 2; axis < shape->rank; axis++)
        if (weights->dims[axis] != in->own->window.kernel[axis - 2])
            return "the weights do not suit the window";
    shape->dims[1] = weights->dims[0];
    return check_bias(in, shape);
}

static const char *infer_conv_transpose(const Inference *in, Shape *shape) {
    const Window *window = &in->own->window;
    const Shape *weights = &input(in, 1)->shape;
    int64_t group = in->own->group;
    if (!in_range(window->rank, 1, MAX_SPATIAL_RANK) || shape->rank != window->rank + 2)
        return "the window's rank does not suit the input";
    if (weights->rank != shape->rank || !in_range(group, 1, MAX_ELEMENTS) ||
        weights->dims[0] != shape->dims[1] || shape->dims[1] % group != 0)
        return "the weights and groups do not suit the input";
    for (int axis = 0; axis < window->rank; axis++) {
        int64_t extra = in->own->output_padding[axis], *length = &shape->dims[axis + 2];
        if (weights->dims[axis + 2] != window->kernel[axis])
            return "the weights do not suit the window";
        if (!infer_window_count(window, axis, MAX_ELEMENTS, false) ||
            !in_range(extra, 0, window->stride[axis] - 1))
            return "the window or the output's padding is invalid";
        *length = (*length - 1) * window->stride[axis] + extra + window_reach(window, axis) -
                  window->pad_begin[axis] - window->pad_end[axis];
    }
    shape->dims[1] = weights->dims[1] * group;
    return check_bias(in, shape);
}

static const char *infer_gemm(const Inference *in, Shape *shape) {
    const Shape *weights = &input(in, 1)->shape;
    if (shape->rank != 2 || weights->rank != 2 || weights->dims[1] != shape->dims[1])
        return "the weights do not suit the input";
    shape->dims[1] = weights->dims[0];
    return check_bias(in, shape);
}

static const char *infer_matmul(const Inference *in, Shape *shape) {
    Shape left = *shape, right = input(in, 1)->shape;
    if (left.rank < 2 || right.rank < 2 || left.dims[left.rank - 1] != right.dims[right.rank - 2])
        return "the matrices do not suit each other";
    left.dims[left.rank - 1] = right.dims[right.rank - 2] = 1;
    return shape_broadcast(&left, &right, shape) ? NULL : "the batches do not broadcast";
}

static const char *infer_recurrent(const Inference *in, Shape *shape) {
    int64_t hidden = in->own->size, rows = op_gate_count(in->node->op) * hidden;
    if (shape->rank != 3 || !in_range(hidden, 1, MAX_ELEMENTS) ||
        in->node->inputs.count == (in->node->op == OP_LSTM ? 5 : 0))
        return "the input is not a batch of sequences, or the states are not whole";
    Shape state = SHAPE(1, shape->dims[1], hidden);
    const Shape expected[] = {
        *shape, SHAPE(1, rows, shape->dims[2]), SHAPE(1, rows, hidden), SHAPE(1, 2 * rows), state,
        state};
    for (size_t slot = 1; slot < in->node->inputs.count; slot++)
        if (!shape_equal(&input(in, slot)->shape, &expected[slot]))
            return "the weights or the states do not suit the input";
    *shape = in->own->gives_cell_state ? state : SHAPE(shape->dims[0], 1, shape->dims[1], hidden);
    return NULL;
}

static const char *infer_batch_norm(const Inference *in, Shape *shape) {
    if (shape->rank < 2)
        return "the input has no channel axis";
    for (size_t slot = 1; slot < in->node->inputs.count; slot++)
        if (!is_vector(input(in, slot), shape->dims[1]))
            return "a parameter is not one number for each channel";
    return NULL;
}

static const char *infer_global_pool(const Inference *in, Shape *shape) {
    for (int axis = 2; axis < input(in, 0)->shape.rank; axis++)
        shape->dims[axis] = 1;
    return shape->rank > 2 ? NULL : "the input has no spatial axis";
}

static const char *infer_reduce(const Inference *in, Shape *shape) {
    if (in->own->axes == 0 || in->own->axes >> shape->rank)
        return "the axes are missing or out of range";
    *shape = shape_reduced(shape, in->own->axes, in->own->keep_dims);
    return NULL;
}

static const char *infer_arg_max(const Inference *in, Shape *shape) {
    if (!in_range(in->own->axis, 0, shape->rank - 1))
        return "the axis is out of range";
    *shape = shape_reduced(shape, 1u << in->own->axis, in->own->keep_dims);
    return NULL;
}

static const char *infer_top_k(const Inference *in, Shape *shape) {
    if (!in_range(in->own->axis, 0, shape->rank - 1) ||
        !in_range(in->own->size, 1, shape->dims[in->own->axis]))
        return "the axis or k is out of range";
    shape->dims[in->own->axis] = in->own->size;
    return NULL;
}

static const char *infer_elementwise(const Inference *in, Shape *shape) {
    for (size_t slot = 1; slot < in->node->inputs.count; slot++)
        if (!shape_broadcast(shape, &input(in, slot)->shape, shape))
            return "the inputs do not broadcast";
    if (in->node->op == OP_PRELU && !shape_equal(shape, &input(in, 0)->shape))
        return "the slope is larger than the input";
    return NULL;
}

static const char *infer_reshape(const Inference *in, Shape *shape) {
    const Shape *target = &in->own->shape;
    if (!shape_is_sane(target) || shape_size(target) != shape_size(shape))
        return "the new shape has another size";
    *shape = *target;
    return NULL;
}

static const char *infer_flatten(const Inference *in, Shape *shape) {
    int axis = in->own->axis;
    if (!in_range(axis, 0, shape->rank))
        return "the axis is out of range";
    *shape = SHAPE(shape_span(shape, 0, axis), shape_span(shape, axis, shape->rank));
    return NULL;
}

static const char *infer_transpose(const Inference *in, Shape *shape) {
    const int *perm = in->own->perm;
    Shape source = *shape;
    unsigned seen = 0;
    for (int axis = 0; axis < source.rank; axis++) {
        if (!in_range(perm[axis], 0, source.rank - 1) || seen >> perm[axis] & 1)
            return "perm is not a permutation";
        seen |= 1u << perm[axis];
        shape->dims[axis] = source.dims[perm[axis]];
    }
    return source.rank ? NULL : "the input has no axis";
}

static const char *infer_slice(const Inference *in, Shape *shape) {
    const SliceRange *range = &in->own->slice;
    for (int axis = 0; axis < shape->rank; axis++) {
        int64_t start = range->start[axis], step = range->step[axis], count = range->count[axis];
        int64_t length = shape->dims[axis];
        if (!in_range(start, 0, length - 1) || !in_range(count, 1, length) || step == 0 ||
            !in_range(step, -MAX_ELEMENTS, MAX_ELEMENTS) ||
            !in_range(start + (count - 1) * step, 0, length - 1))
            return "the range is outside the input";
        shape->dims[axis] = count;
    }
    return shape->rank ? NULL : "the input has no axis";
}

static const char *infer_split(const Inference *in, Shape *shape) {
    const SplitPart *split = &in->own->split;
    int axis = in->own->axis;
    if (!in_range(axis, 0, shape->rank - 1) || !in_range(split->count, 1, MAX_SPLIT_PARTS) ||
        !in_range(split->part, 0, split->count - 1))
        return "the axis or the part is out of range";
    int64_t rest = shape->dims[axis];
    for (int part = 0; part < split->count; part++) {
        if (!in_range(split->lengths[part], 1, rest))
            return "the parts do not fit the axis";
        rest -= split->lengths[part];
    }
    shape->dims[axis] = split->lengths[split->part];
    return rest ? "the parts do not fill the axis" : NULL;
}

static const char *infer_pad(const Inference *in, Shape *shape) {
    const Padding *padding = &in->own->padding;
    for (int axis = 0; axis < shape->rank; axis++) {
        int64_t most = padding->mode == PAD_REFLECT ? shape->dims[axis] - 1 : MAX_ELEMENTS;
        if (!in_range(padding->begin[axis], 0, most) || !in_range(padding->end[axis], 0, most))
            return "a pad is negative or too wide";
        shape->dims[axis] += padding->begin[axis] + padding->end[axis];
    }
    return shape->rank ? NULL : "the input has no axis";
}

static const char *infer_resize(const Inference *in, Shape *shape) {
    const Shape *target = &in->own->shape;
    bool fits = shape->rank && target->rank == shape->rank;
    *shape = *target;
    return fits ? NULL : "the new shape has another rank";
}

static const char *infer_concat(const Inference *in, Shape *shape) {
    int axis = in->own->axis;
    if (!in_range(axis, 0, shape->rank - 1))
        return "the axis is out of range";
    for (size_t slot = 1; slot < in->node->inputs.count; slot++) {
        Shape part = input(in, slot)->shape;
        shape->dims[axis] += part.dims[axis];
        part.dims[axis] = shape->dims[axis];
        if (!shape_equal(&part, shape))
            return "the inputs differ on another axis";
    }
    return NULL;
}

static const char *infer_expand(const Inference *in, Shape *shape) {
    const Shape *target = &in->own->shape;
    bool fits = shape_is_sane(target) && shape_broadcast(shape, target, shape);
    return fits ? NULL : "the input does not broadcast to the shape";
}

static const char *infer_gather(const Inference *in, Shape *shape) {
    int axis = in->own->axis;
    bool fits = in_range(axis, 0, shape->rank - 1) &&
                shape_gathered(shape, &input(in, 1)->shape, axis, shape);
    return fits ? NULL : "the axis or the rank is out of range";
}

static const char *infer_layer_norm(const Inference *in, Shape *shape) {
    if (shape->rank == 0 || in->own->axis != shape->rank - 1)
        return "the axis is not the last";
    for (size_t slot = 1; slot < in->node->inputs.count; slot++)
        if (!is_vector(input(in, slot), shape->dims[shape->rank - 1]))
            return "a parameter is not one number for each column";
    return NULL;
}

static const char *infer_lrn(const Inference *in, Shape *shape) {
    bool fits = shape->rank > 2 && in_range(in->own->size, 1, MAX_ELEMENTS);
    return fits ? NULL : "the size or the rank is invalid";
}

static const char *infer_softmax(const Inference *in, Shape *shape) {
    return in_range(in->own->axis, 0, shape->rank - 1) ? NULL : "the axis is out of range";
}

static const char *infer_placeholder(const Inference *in, Shape *shape) {
    *shape = in->own->shape;
    return NULL;
}

static const char *infer_shape(const Inference *in, Shape *shape) {
#define TENSOR_ROW(op, name, family, fewest, most, infer, ...) [op] = (infer),
#define ELEMENTWISE_ROW(op, ...) [op] = infer_elementwise,
    static const char *(*const SHAPES[])(const Inference *, Shape *) = {
        TENSOR_OPS(TENSOR_ROW) UNARY_OPS(ELEMENTWISE_ROW) BINARY_OPS(ELEMENTWISE_ROW)};
    if (in->node->inputs.count > 0)
        *shape = input(in, 0)->shape;
    return SHAPES[in->node->op](in, shape);
}

// All operands have one type, but for a Where's condition and a Gather's indices.
static const char *infer_type(const Inference *in, ElementType *type) {
    Op op = in->node->op;
    *type = in->own->to;
    if (op == OP_PLACEHOLDER || op == OP_CAST)
        return NULL;
    ElementType common = input(in, op == OP_WHERE ? 1 : 0)->type;
    *type = op == OP_ARG_MAX || (op == OP_TOP_K && in->own->gives_indices) ? TYPE_INT64
            : op_has(op, OP_GIVES_BOOLEANS)                                ? TYPE_BOOL
                                                                           : common;
    if (op == OP_MOD && type_is_float(common) && !in->own->truncates)
        return "the remainder of floats must have the sign of the dividend";
    for (size_t slot = 0; slot < in->node->inputs.count; slot++) {
        ElementType found = input(in, slot)->type;
        bool fits = op == OP_WHERE && slot == 0    ? found == TYPE_BOOL
                    : op == OP_GATHER && slot == 1 ? found == TYPE_INT32 || found == TYPE_INT64
                                                   : found == common && op_takes_type(op, found);
        if (!fits)
            return "an input has the wrong type";
    }
    return NULL;
}

static bool report(const Graph *graph, const Node *node, const char *problem, Error *error) {
    char shapes[256] = "nothing";
    size_t length = 0;
    for (size_t slot = 0; slot < node->inputs.count && length < sizeof shapes; slot++)
        length += snprintf(shapes + length, sizeof shapes - length, "%s%s", slot ? ", " : "",
                           shape_text(graph_shape(graph, node->inputs.items[slot])).text);
    return error_set(error, ERROR_MISFIT, "%s of %s: %s", op_info(node->op)->name, shapes, problem);
}

bool infer_result(const Graph *graph, const Node *node, ElementType *type, Shape *shape,
                  Error *error) {
    const OpInfo *info = op_info(node->op);
    for (size_t slot = 0; slot < node->inputs.count; slot++)
        if (!in_range(node->inputs.items[slot], 0, (int64_t)graph->values.count - 1))
            return error_set(error, ERROR_INTERNAL, "an input of %s does not exist", info->name);
    if (!in_range((int64_t)node->inputs.count, info->fewest_inputs,
                  info->most_inputs < 0 ? INT32_MAX : info->most_inputs))
        return report(graph, node, "wrong number of inputs", error);
    Inference in = {graph, node, &node->attributes};
    const char *problem = infer_type(&in, type);
    if (!problem)
        problem = infer_shape(&in, shape);
    if (!problem && !shape_is_sane(shape))
        problem = "the result is empty or too large";
    return !problem || report(graph, node, problem, error);
}

bool infer_check(const Graph *graph, const Node *node, Error *error) {
    ElementType type = TYPE_FLOAT32;
    Shape shape = {0};
    if (!infer_result(graph, node, &type, &shape, error))
        return false;
    const Value *output = graph_value(graph, node->output);
    if (output->type != type || !shape_equal(&output->shape, &shape))
        return report(graph, node, "the output has another type or shape", error);
    return true;
}
