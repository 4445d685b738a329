// Operators that move or resample. They leave the first axis open where they can, so that the
// model takes other batch sizes.
#include "emit/torch/script.h"

const char *torch_reshape(Script *script, const Node *node) {
    const char *x = script_operand(script, node, 0);
    Shape shape = *script_output_shape(script, node);
    const Shape *source = &script_input(script, node, 0)->shape;
    if (shape.rank == 2 && source->rank > 2 && shape.dims[0] == source->dims[0])
        return say(script, "%s.flatten(1)", x);
    shape.dims[0] = script->takes_any_batch ? -1 : shape.dims[0];
    return say(script, "%s.reshape(%s)", x,
               shape.rank ? script_integers(script, shape.dims, shape.rank) : "()");
}

const char *torch_transpose(Script *script, const Node *node) {
    const char *x = script_operand(script, node, 0);
    int rank = script_output_shape(script, node)->rank;
    int64_t order[MAX_RANK];
    int64_t moved[MAX_RANK];
    int count = 0;
    for (int axis = 0; axis < rank; axis++)
        if ((order[axis] = node->attributes.perm[axis]) != axis)
            moved[count++] = axis;
    return count == 2 ? say(script, "%s.transpose(%s)", x, script_integers(script, moved, 2))
                      : say(script, "%s.permute(%s)", x, script_integers(script, order, rank));
}

// PyTorch has no negative steps.
const char *torch_slice(Script *script, const Node *node) {
    const char *x = script_operand(script, node, 0);
    const SliceRange *range = &node->attributes.slice;
    const Shape *source = &script_input(script, node, 0)->shape;
    const char *subscripts = "";
    const char *needed = ":";
    const char *flips = "";
    for (int axis = 0; axis < source->rank; axis++) {
        long long step = llabs(range->step[axis]);
        long long reach = (range->count[axis] - 1) * step;
        long long start = range->start[axis] - (range->step[axis] < 0 ? reach : 0);
        bool is_open = start + reach + step >= source->dims[axis];
        const char *subscript = say(script, "%s:%s%s", start ? say(script, "%lld", start) : "",
                                    is_open ? "" : say(script, "%lld", start + reach + 1),
                                    step > 1 ? say(script, ":%lld", step) : "");
        subscripts = phrase_append(&script->arena, subscripts, subscript);
        needed = subscript[1] ? subscripts : needed;
        flips = range->step[axis] < 0 ? say(script, "%s.flip(%d)", flips, axis) : flips;
    }
    return say(script, "%s[%s]%s", x, needed, flips);
}

static const char *pad_by_indices(Script *script, const Node *node, const char *x) {
    const Padding *padding = &node->attributes.padding;
    const Shape *shape = script_output_shape(script, node);
    for (int axis = 0; axis < shape->rank; axis++) {
        if (!padding->begin[axis] && !padding->end[axis])
            continue;
        int64_t *indices = arena_array(&script->arena, int64_t, (size_t)shape->dims[axis]);
        for (int64_t at = 0; at < shape->dims[axis]; at++)
            indices[at] = op_pad_source(padding->mode, at - padding->begin[axis],
                                        script_input(script, node, 0)->shape.dims[axis]);
        Weights buffer = {say(script, "%s_indices%d", node->name, axis), TYPE_INT64,
                          .shape = SHAPE(shape->dims[axis]), .data = indices};
        x = say(script, "%s.index_select(%d, %s)", x, axis, script_buffer(script, buffer));
    }
    return x;
}

const char *torch_pad(Script *script, const Node *node) {
    const char *x = script_operand(script, node, 0);
    const Padding *padding = &node->attributes.padding;
    const Shape *source = &script_input(script, node, 0)->shape;
    int first = source->rank - 1;
    bool is_narrow = true;
    for (int axis = source->rank; axis-- > 0;) {
        first = padding->begin[axis] || padding->end[axis] ? axis : first;
        is_narrow &=
            padding->begin[axis] < source->dims[axis] && padding->end[axis] < source->dims[axis];
    }
    const char *options =
        node->attributes.alpha == 0
            ? ""
            : say(script, ", value=%s", script_float(script, node, node->attributes.alpha));
    if (padding->mode != PAD_CONSTANT) {
        if (first < 2 || source->rank > 2 + MAX_SPATIAL_RANK || !is_narrow ||
            !type_is_float(script_input(script, node, 0)->type))
            return pad_by_indices(script, node, x);
        first = 2;
        options = padding->mode == PAD_EDGE ? ", mode=\"replicate\"" : ", mode=\"reflect\"";
    }
    return script_pad(script, x, padding->begin + first, padding->end + first, source->rank - first,
                      options);
}

// What F.interpolate would read otherwise has been spelt with Gathers.
const char *torch_resize(Script *script, const Node *node) {
    const char *x = script_operand(script, node, 0);
    static const char *const MODES[MAX_SPATIAL_RANK] = {"linear", "bilinear", "trilinear"};
    Resampling how = node->attributes.resampling;
    const Shape *shape = script_output_shape(script, node);
    int rank = shape->rank - 2;
    bool is_linear = how.sample == SAMPLE_LINEAR;
    script->has_functional = true;
    return say(script, "F.interpolate(%s, size=%s, mode=\"%s\"%s)", x,
               script_sizes(script, shape->dims + 2, rank), is_linear ? MODES[rank - 1] : "nearest",
               is_linear && how.grid == GRID_ALIGN_CORNERS ? ", align_corners=True" : "");
}

// A constant, such as a class token, is repeated for each member of the batch.
const char *torch_concat(Script *script, const Node *node) {
    const char *batch = NULL;
    for (size_t slot = 0; slot < node->inputs.count; slot++)
        if (node->attributes.axis > 0 && script_input(script, node, slot)->kind != VALUE_CONSTANT)
            batch = script_operand(script, node, slot);
    const char *parts = "";
    for (size_t slot = 0; slot < node->inputs.count; slot++) {
        const Value *value = script_input(script, node, slot);
        const char *part = script_operand(script, node, slot);
        if (batch && value->kind == VALUE_CONSTANT && value->shape.dims[0] == 1)
            part = say(script, "%s.expand(len(%s), %s)", part, batch,
                       script_integers(script, value->shape.dims + 1, value->shape.rank - 1));
        parts = phrase_append(&script->arena, parts, part);
    }
    return say(script, "torch.cat([%s], %d)", parts, node->attributes.axis);
}

const char *torch_gather(Script *script, const Node *node) {
    const char *layer = torch_embedding(script, node);
    if (layer)
        return layer;
    const char *x = script_operand(script, node, 0);
    const char *subscripts = "";
    for (int axis = 0; axis < node->attributes.axis; axis++)
        subscripts = say(script, "%s:, ", subscripts);
    return say(script, "%s[%s%s%s]", x, subscripts, script_operand(script, node, 1),
               script_input(script, node, 1)->type == TYPE_INT64 ? "" : ".long()");
}

const char *torch_expand(Script *script, const Node *node) {
    const char *x = script_operand(script, node, 0);
    Shape shape = *script_output_shape(script, node);
    const Shape *source = &script_input(script, node, 0)->shape;
    if (shape.rank == 0)
        return x;
    if (shape.rank == source->rank && shape.dims[0] == source->dims[0])
        shape.dims[0] = -1;
    return say(script, "%s.expand(%s)", x, script_integers(script, shape.dims, shape.rank));
}

const char *torch_split(Script *script, const Node *node) {
    const Attributes *own = &node->attributes;
    return say(script, "%s.split([%s], %d)", script_operand(script, node, 0),
               script_integers(script, own->split.lengths, own->split.count), own->axis);
}
