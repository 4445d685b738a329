// A node's attributes as ONNX names them.
#include "graph/graph.h"

// Each of these fills in an attribute's value, and returns true for the caller to pass on.

static bool set_int(NamedAttribute *attribute, int64_t number) {
    attribute->type = ATTRIBUTE_INT;
    attribute->ints[attribute->count++] = number;
    return true;
}

// ONNX has only float32 for an attribute. An input has the type of the node's operands.
static bool set_float(NamedAttribute *attribute, double number) {
    attribute->type = ATTRIBUTE_FLOAT;
    attribute->number_type = attribute->is_input ? attribute->number_type : TYPE_FLOAT32;
    attribute->number = element_round(attribute->number_type, number);
    return true;
}

static bool set_text(NamedAttribute *attribute, const char *text) {
    attribute->type = ATTRIBUTE_TEXT;
    attribute->text = text;
    return true;
}

static bool append(NamedAttribute *list, const int64_t *numbers, int count) {
    list->type = ATTRIBUTE_INTS;
    for (int i = 0; i < count; i++)
        list->ints[list->count++] = numbers[i];
    return true;
}

static bool list_axes(NamedAttribute *list, unsigned axes) {
    for (int64_t axis = 0; axis < MAX_RANK; axis++)
        append(list, &axis, axes >> axis & 1);
    return true;
}

static bool list_perm(NamedAttribute *list, const int *perm, int rank) {
    for (int axis = 0; axis < rank; axis++)
        append(list, &(int64_t){perm[axis]}, 1);
    return true;
}

// The starts, ends, axes or steps of a Slice. Axes that it takes whole are left out.
static bool list_slice(NamedAttribute *list, AttributeId id, const SliceRange *range,
                       const Shape *source) {
    for (int axis = 0; axis < source->rank; axis++) {
        int64_t step = range->step[axis], length = source->dims[axis];
        bool is_last_chance = list->count == 0 && axis == source->rank - 1;
        int64_t end = range->start[axis] + (range->count[axis] - 1) * step + (step > 0 ? 1 : -1);
        // ONNX counts a negative end from the back, so -1 would mean the last element.
        int64_t columns[] = {range->start[axis], end < 0 ? -length - 1 : end, axis, step};
        if (range->count[axis] != length || step != 1 || is_last_chance)
            append(list, &columns[id - AT_STARTS], 1);
    }
    return true;
}

// False if the attribute is left out. `source` is the shape of the node's first input.
static bool describe(AttributeId id, const Attributes *own, const Shape *source,
                     NamedAttribute *out) {
    static const char *const PAD_MODES[] = {"constant", "edge", "reflect"};
    static const char *const GRIDS[] = {"asymmetric", "half_pixel", "align_corners"};
    static const char *const ROUNDINGS[] = {"floor", "round_prefer_floor", "round_prefer_ceil",
                                            "ceil"};
    const Window *window = &own->window;
    bool is_linear = own->resampling.sample == SAMPLE_LINEAR;
    switch (id) {
    case AT_KERNEL_SHAPE: return append(out, window->kernel, window->rank);
    case AT_STRIDES: return append(out, window->stride, window->rank);
    case AT_PADS:
        return append(out, window->pad_begin, window->rank) &&
               append(out, window->pad_end, window->rank);
    case AT_DILATIONS: return append(out, window->dilation, window->rank);
    case AT_GROUP: return set_int(out, own->group);
    case AT_OUTPUT_PADDING: return append(out, own->output_padding, window->rank);
    case AT_COUNT_INCLUDE_PAD: return set_int(out, own->count_include_pad);
    case AT_CEIL_MODE: return own->ceil_mode && set_int(out, 1);
    case AT_TRANS_B: return set_int(out, 1);
    case AT_DIRECTION: return own->is_reversed && set_text(out, "reverse");
    case AT_ACTIVATIONS: return out->is_list = own->is_rectified && set_text(out, "Relu");
    case AT_RESET: return set_int(out, own->linear_before_reset);
    case AT_HIDDEN_SIZE:
    case AT_SIZE: return set_int(out, own->size);
    case AT_EPSILON:
    case AT_ALPHA: return set_float(out, own->alpha);
    case AT_BETA: return set_float(out, own->beta);
    case AT_BIAS: return set_float(out, own->bias);
    case AT_AXIS: return set_int(out, own->axis);
    case AT_AXES:
    case AT_AXES_AS_INPUT: return list_axes(out, own->axes);
    case AT_KEEPDIMS: return set_int(out, own->keep_dims);
    case AT_SELECT_LAST_INDEX: return set_int(out, own->picks_last);
    case AT_RESIZE_MODE: return set_text(out, is_linear ? "linear" : "nearest");
    case AT_GRID: return set_text(out, GRIDS[own->resampling.grid]);
    case AT_NEAREST_MODE: return !is_linear && set_text(out, ROUNDINGS[own->resampling.sample]);
    case AT_PERM: return list_perm(out, own->perm, source->rank);
    case AT_PAD_MODE: return set_text(out, PAD_MODES[own->padding.mode]);
    case AT_FMOD: return set_int(out, own->truncates);
    case AT_TO: return set_int(out, TYPE_INFO[own->to].onnx);
    case AT_ADDRESS: return set_text(out, own->note.address);
    case AT_FORMULA: return set_text(out, own->note.formula);
    case AT_REASON: return set_text(out, own->note.reason);
    case AT_K: return append(out, &own->size, 1);
    case AT_SIZES:
    case AT_SHAPE: return append(out, own->shape.dims, own->shape.rank);
    case AT_STARTS:
    case AT_ENDS:
    case AT_SLICED_AXES:
    case AT_STEPS: return list_slice(out, id, &own->slice, source);
    case AT_SPLIT: return append(out, own->split.lengths, own->split.count);
    case AT_PADDING:
        return append(out, own->padding.begin, source->rank) &&
               append(out, own->padding.end, source->rank);
    case AT_CONSTANT_VALUE:
        return own->padding.mode == PAD_CONSTANT && own->alpha != 0 && set_float(out, own->alpha);
    case AT_END: break;
    }
    return false;
}

int graph_node_attributes(const Graph *graph, const Node *node,
                          NamedAttribute attributes[MAX_ATTRIBUTES]) {
    const OpInfo *info = op_info(node->op);
    const Value *source =
        graph_value(graph, node->inputs.count ? *node->inputs.items : node->output);
    int count = 0;
    for (const AttributeId *id = info->attributes; *id != AT_END; id++) {
        attributes[count] = (NamedAttribute){attribute_name(*id), attribute_is_input(*id),
                                             .number_type = source->type};
        count += describe(*id, &node->attributes, &source->shape, &attributes[count]);
    }
    for (int i = 0; i < op_parameter_count(node->op); i++) {
        attributes[count] = (NamedAttribute){info->parameters[i].name,
                                             op_has(node->op, OP_HAS_PARAMETERS_AS_INPUTS),
                                             .number_type = source->type};
        set_float(&attributes[count++], op_parameter(&node->attributes, i));
    }
    return count;
}
