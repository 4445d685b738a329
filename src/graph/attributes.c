// A node's attributes as ONNX names them.
#include "graph/graph.h"

typedef struct {
    NamedAttribute *items;
    int count;
} Named;

static NamedAttribute *add(Named *named, NamedAttribute attribute) {
    named->items[named->count] = attribute;
    return &named->items[named->count++];
}

static void add_int(Named *named, const char *name, int64_t number) {
    add(named, (NamedAttribute){.name = name, .type = ATTRIBUTE_INT, .count = 1, .ints = {number}});
}

static NamedAttribute *add_float(Named *named, const char *name, float number) {
    return add(named, (NamedAttribute){.name = name, .type = ATTRIBUTE_FLOAT, .number = number});
}

static void add_text(Named *named, const char *name, const char *text) {
    add(named, (NamedAttribute){.name = name, .type = ATTRIBUTE_TEXT, .text = text});
}

static void append(NamedAttribute *list, int64_t number) {
    list->ints[list->count++] = number;
}

static NamedAttribute *add_ints(Named *named, const char *name, const int64_t *numbers, int count) {
    NamedAttribute *list = add(named, (NamedAttribute){.name = name, .type = ATTRIBUTE_INTS});
    for (int i = 0; i < count; i++)
        append(list, numbers[i]);
    return list;
}

static NamedAttribute *add_input_list(Named *named, const char *name) {
    return add(named, (NamedAttribute){.name = name, .type = ATTRIBUTE_INTS, .is_input = true});
}

static void add_window(Named *named, const Node *node) {
    const Attributes *attributes = &node->attributes;
    const Window *window = &attributes->window;
    add_ints(named, "kernel_shape", window->kernel, window->rank);
    add_ints(named, "strides", window->stride, window->rank);
    NamedAttribute *pads = add_ints(named, "pads", window->pad_begin, window->rank);
    for (int axis = 0; axis < window->rank; axis++)
        append(pads, window->pad_end[axis]);
    if (node->op == OP_AVERAGE_POOL)
        add_int(named, "count_include_pad", attributes->count_include_pad);
    else
        add_ints(named, "dilations", window->dilation, window->rank);
    if (attributes->ceil_mode)
        add_int(named, "ceil_mode", 1);
    if (node->op == OP_CONV_TRANSPOSE)
        add_ints(named, "output_padding", attributes->output_padding, window->rank);
    if (op_info(node->op)->family != FAMILY_POOL)
        add_int(named, "group", attributes->group);
}

static void add_padding(Named *named, const Attributes *attributes, int rank) {
    static const char *const MODES[] = {"constant", "edge", "reflect"};
    const Padding *padding = &attributes->padding;
    add_text(named, "mode", MODES[padding->mode]);
    NamedAttribute *pads = add_ints(named, "pads", padding->begin, rank);
    pads->is_input = true;
    for (int axis = 0; axis < rank; axis++)
        append(pads, padding->end[axis]);
    if (padding->mode == PAD_CONSTANT && attributes->alpha != 0)
        add_float(named, "constant_value", attributes->alpha)->is_input = true;
}

static void add_resampling(Named *named, const Attributes *attributes) {
    static const char *const GRIDS[] = {"asymmetric", "half_pixel", "align_corners"};
    static const char *const ROUNDINGS[] = {"floor", "round_prefer_floor", "round_prefer_ceil",
                                            "ceil"};
    ResizeSample sample = attributes->resampling.sample;
    add_text(named, "mode", sample == SAMPLE_LINEAR ? "linear" : "nearest");
    add_text(named, "coordinate_transformation_mode", GRIDS[attributes->resampling.grid]);
    if (sample != SAMPLE_LINEAR)
        add_text(named, "nearest_mode", ROUNDINGS[sample]);
    add_ints(named, "sizes", attributes->shape.dims, attributes->shape.rank)->is_input = true;
}

static void add_reduction(Named *named, const Node *node) {
    NamedAttribute *axes = add_ints(named, "axes", NULL, 0);
    axes->is_input = node->op == OP_REDUCE_SUM;
    for (int axis = 0; axis < MAX_RANK; axis++)
        if (node->attributes.axes >> axis & 1)
            append(axes, axis);
    add_int(named, "keepdims", node->attributes.keep_dims);
}

static void add_slice(Named *named, const SliceRange *range, const Shape *source) {
    NamedAttribute *starts = add_input_list(named, "starts"), *ends = add_input_list(named, "ends");
    NamedAttribute *axes = add_input_list(named, "axes"), *steps = add_input_list(named, "steps");
    for (int axis = 0; axis < source->rank; axis++) {
        int64_t step = range->step[axis], length = source->dims[axis];
        bool is_last_chance = axes->count == 0 && axis == source->rank - 1;
        if (range->count[axis] == length && step == 1 && !is_last_chance)
            continue;
        int64_t end = range->start[axis] + (range->count[axis] - 1) * step + (step > 0 ? 1 : -1);
        append(starts, range->start[axis]);
        // ONNX counts a negative end from the back, so -1 would mean the last element.
        append(ends, end < 0 ? -length - 1 : end);
        append(axes, axis);
        append(steps, step);
    }
}

static void add_perm(Named *named, const int *perm, int rank) {
    NamedAttribute *list = add_ints(named, "perm", NULL, 0);
    for (int axis = 0; axis < rank; axis++)
        append(list, perm[axis]);
}

static void add_elementwise(Named *named, const Node *node) {
    const Attributes *own = &node->attributes;
    for (int i = 0; i < op_parameter_count(node->op); i++)
        add_float(named, op_info(node->op)->parameters[i].name, op_parameter(own, i))->is_input =
            op_has(node->op, OP_HAS_PARAMETERS_AS_INPUTS);
    if (node->op == OP_MOD)
        add_int(named, "fmod", own->truncates);
    if (node->op == OP_CAST)
        add_int(named, "to", TYPE_INFO[own->to].onnx);
}

int graph_node_attributes(const Graph *graph, const Node *node,
                          NamedAttribute attributes[MAX_ATTRIBUTES]) {
    Named named = {attributes, 0};
    const Attributes *own = &node->attributes;
    switch (node->op) {
    CASE_ELEMENTWISE:
        add_elementwise(&named, node);
        break;
    case OP_CONV:
    case OP_CONV_TRANSPOSE:
    case OP_MAX_POOL:
    case OP_AVERAGE_POOL:
    case OP_SUM_POOL: add_window(&named, node); break;
    case OP_REDUCE_SUM:
    case OP_REDUCE_MEAN:
    case OP_REDUCE_MAX:
    case OP_REDUCE_MIN: add_reduction(&named, node); break;
    case OP_GEMM: add_int(&named, "transB", 1); break;
    case OP_BATCH_NORM: add_float(&named, "epsilon", own->alpha); break;
    case OP_LAYER_NORM:
        add_int(&named, "axis", own->axis);
        add_float(&named, "epsilon", own->alpha);
        break;
    case OP_LRN:
        add_int(&named, "size", own->size);
        add_float(&named, "alpha", own->alpha);
        add_float(&named, "beta", own->beta);
        add_float(&named, "bias", own->bias);
        break;
    case OP_ARG_MAX:
        add_int(&named, "axis", own->axis);
        add_int(&named, "keepdims", own->keep_dims);
        add_int(&named, "select_last_index", own->picks_last);
        break;
    case OP_RESIZE: add_resampling(&named, own); break;
    case OP_PAD: add_padding(&named, own, graph_value(graph, node->output)->shape.rank); break;
    case OP_SPLIT:
        add_int(&named, "axis", own->axis);
        add_ints(&named, "split", own->split.lengths, own->split.count)->is_input = true;
        break;
    case OP_SOFTMAX:
    case OP_LOG_SOFTMAX:
    case OP_FLATTEN:
    case OP_CONCAT:
    case OP_GATHER: add_int(&named, "axis", own->axis); break;
    case OP_RESHAPE:
    case OP_EXPAND:
        add_ints(&named, "shape", own->shape.dims, own->shape.rank)->is_input = true;
        break;
    case OP_TRANSPOSE:
        add_perm(&named, own->perm, graph_value(graph, node->output)->shape.rank);
        break;
    case OP_SLICE:
        add_slice(&named, &own->slice, &graph_value(graph, node->inputs.items[0])->shape);
        break;
    case OP_PLACEHOLDER:
        add_text(&named, "address", own->note.address);
        add_text(&named, "formula", own->note.formula);
        add_text(&named, "reason", own->note.reason);
        break;
    case OP_MATMUL:
    case OP_GLOBAL_AVERAGE_POOL:
    case OP_GLOBAL_MAX_POOL: break;
    }
    return named.count;
}
