// Operators that reshape, reorder, cut or join.
#include "graph/kernels/indexing.h"
#include "import/call.h"
#include "support/bits.h"

Tensor *import_reshape(Call *call) {
    Tensor *x = call_input(call, 0);
    Shape shape = call_shape(call, "shape", 1);
    bool copies_zero = !call_int(call, "allowzero", 0);
    int open = -1;
    for (int axis = 0; axis < shape.rank; axis++) {
        if (shape.dims[axis] == 0 && copies_zero) {
            shape.dims[axis] = x->shape.dims[tensor_axis(call->importer, axis, x->shape.rank)];
        } else if (shape.dims[axis] == -1 && open < 0) {
            shape.dims[axis] = 1;
            open = axis;
        }
    }
    int64_t known = tensor_checked_size(call->importer, &shape);
    if (open >= 0 && known == 0)
        call_fail(call, "the shape has both -1 and 0");
    if (open >= 0)
        shape.dims[open] = tensor_size(x) / known;
    return tensor_reshape(x, shape);
}

Tensor *import_flatten(Call *call) {
    Tensor *x = call_input(call, 0);
    int rank = x->shape.rank;
    int axis = call_int(call, "axis", 1) == rank ? rank : call_axis(call, x, 1);
    if (!tensor_is_constant(x))
        return tensor_add_node(OP_FLATTEN, &x, 1, &(Attributes){.axis = axis});
    return tensor_as_matrix(x, axis);
}

static Tensor *squeeze(Call *call) {
    Tensor *x = call_input(call, 0);
    Integers given = call_integers(call, "axes", 1);
    Axes axes = call_axes(call, given, x->shape.rank);
    Shape shape = {0};
    for (int axis = 0; axis < x->shape.rank; axis++) {
        bool is_named = axes.mask >> axis & 1;
        if (is_named && given.count && x->shape.dims[axis] != 1)
            call_fail(call, "axis %d is longer than 1", axis);
        if (!is_named || x->shape.dims[axis] != 1)
            shape.dims[shape.rank++] = x->shape.dims[axis];
    }
    return tensor_reshape(x, shape);
}

static Tensor *unsqueeze(Call *call) {
    Tensor *x = call_input(call, 0);
    Integers given = call_integers(call, "axes", 1);
    if (!given.items || given.count + x->shape.rank > MAX_RANK)
        call_fail(call, "the axes are missing, or make more than %d", MAX_RANK);
    Shape shape = {.rank = x->shape.rank + (int)given.count};
    unsigned mask = given.count ? call_axes(call, given, shape.rank).mask : 0;
    for (int axis = 0, source = 0; axis < shape.rank; axis++)
        shape.dims[axis] = mask >> axis & 1 ? 1 : x->shape.dims[source++];
    return tensor_reshape(x, shape);
}

Tensor *import_transpose(Call *call) {
    Tensor *x = call_input(call, 0);
    Integers given = call_integers(call, "perm", NO_SLOT);
    Axes perm = call_axes(call, given, x->shape.rank);
    if (perm.count != x->shape.rank)
        call_fail(call, "perm does not name every axis");
    for (int axis = 0; !given.count && axis < perm.count; axis++)
        perm.items[axis] = perm.count - 1 - axis;
    return tensor_transpose(x, perm.items);
}

static int64_t slice_bound(int64_t bound, int64_t length, int64_t lowest, int64_t highest) {
    return min_of(max_of(bound < 0 ? bound + length : bound, lowest), highest);
}

static void narrow(SliceRange *range, int axis, int64_t start, int64_t end, int64_t step) {
    int64_t length = range->count[axis], highest = step > 0 ? length : length - 1;
    start = slice_bound(start, length, 0, highest);
    end = slice_bound(end, length, step > 0 ? 0 : -1, highest);
    step = min_of(max_of(step, -MAX_ELEMENTS), MAX_ELEMENTS);
    int64_t distance = step > 0 ? end - start : start - end;
    range->count[axis] = distance > 0 ? (distance - 1) / llabs(step) + 1 : 0;
    range->start[axis] = range->count[axis] ? start : 0;
    range->step[axis] = range->count[axis] > 1 ? step : 1;
}

Tensor *import_slice(Call *call) {
    Tensor *x = call_input(call, 0);
    Integers starts = call_integers(call, "starts", 1), ends = call_integers(call, "ends", 2);
    Integers given = call_integers(call, "axes", 3), steps = call_integers(call, NULL, 4);
    Axes axes = call_axes(call, given, x->shape.rank);
    if (!starts.items || !ends.items || starts.count > (size_t)axes.count ||
        ends.count != starts.count || (given.count && given.count != starts.count) ||
        (steps.count && steps.count != starts.count))
        call_fail(call, "its starts, ends, axes and steps do not match");
    SliceRange range = slice_whole(&x->shape);
    for (size_t i = 0; i < starts.count; i++) {
        int64_t step = steps.count ? steps.items[i] : 1;
        if (step == 0)
            call_fail(call, "a step is zero");
        narrow(&range, axes.items[i], starts.items[i], ends.items[i], step);
    }
    return tensor_slice(x, &range);
}

Tensor *import_split(Call *call) {
    Tensor *x = call_input(call, 0);
    int axis = call_axis(call, x, 0);
    Integers given = call_integers(call, "split", 1);
    int64_t count = (int64_t)call->output_count, rest = x->shape.dims[axis];
    if (call_int(call, "num_outputs", count) != count ||
        (given.count && given.count != call->output_count))
        call_fail(call, "it has another number of parts than of outputs");
    int64_t *lengths = arena_array(&call->importer->arena, int64_t, count);
    int64_t even = (rest + count - 1) / count;
    for (int64_t part = 0; part < count; part++) {
        lengths[part] = given.count ? given.items[part] : min_of(even, rest);
        if (lengths[part] < 0 || lengths[part] > rest)
            call_fail(call, "the parts do not fit the axis");
        rest -= lengths[part];
    }
    if (rest)
        call_fail(call, "the parts do not fill the axis");
    tensor_split(x, axis, lengths, count, call->outputs);
    return call->outputs[0];
}

Tensor *import_concat(Call *call) {
    int axis = call_axis(call, call_input(call, 0), 1);
    for (size_t slot = 1; slot < call->input_count; slot++)
        call_input(call, slot);
    return tensor_concat(call->inputs, call->input_count, axis);
}

Tensor *import_gather(Call *call) {
    Tensor *x = call_input(call, 0);
    return tensor_gather(x, call_input(call, 1), call_axis(call, x, 0));
}

Tensor *import_expand(Call *call) {
    return tensor_expand(call_input(call, 0), call_shape(call, NULL, 1));
}

static Tensor *tile(Call *call) {
    Tensor *x = call_input(call, 0);
    Shape repeats = call_shape(call, NULL, 1), shape = x->shape;
    if (repeats.rank != shape.rank)
        call_fail(call, "it does not have one count for each axis");
    tensor_checked_size(call->importer, &repeats);
    for (int axis = 0; axis < shape.rank; axis++) {
        if (repeats.dims[axis] == 1)
            continue;
        int64_t outer = shape_span(&shape, 0, axis), inner = shape_span(&shape, axis, shape.rank);
        x = tensor_reshape(x, SHAPE(outer, 1, inner));
        x = tensor_expand(x, SHAPE(outer, repeats.dims[axis], inner));
        shape.dims[axis] *= repeats.dims[axis];
        tensor_checked_size(call->importer, &shape);
    }
    return tensor_reshape(x, shape);
}

static int64_t block_size(const Call *call) {
    int64_t block = call_required_int(call, "blocksize");
    if (call_input(call, 0)->shape.rank != 4 || block < 1 || block > INT16_MAX)
        call_fail(call, "the input's rank or the block's size is invalid");
    return block;
}

static Tensor *depth_to_space(Call *call) {
    Tensor *x = call_input(call, 0);
    int64_t block = block_size(call), batch = x->shape.dims[0];
    int64_t depth = x->shape.dims[1] / (block * block);
    int64_t height = x->shape.dims[2], width = x->shape.dims[3];
    if (call_choice(call, "mode", "DCR CRD") == 0)
        x = tensor_transpose(tensor_reshape(x, SHAPE(batch, block, block, depth, height, width)),
                             (int[]){0, 3, 4, 1, 5, 2});
    else
        x = tensor_transpose(tensor_reshape(x, SHAPE(batch, depth, block, block, height, width)),
                             (int[]){0, 1, 4, 2, 5, 3});
    return tensor_reshape(x, SHAPE(batch, depth, height * block, width * block));
}

static Tensor *space_to_depth(Call *call) {
    Tensor *x = call_input(call, 0);
    int64_t block = block_size(call), batch = x->shape.dims[0], depth = x->shape.dims[1];
    int64_t height = x->shape.dims[2] / block, width = x->shape.dims[3] / block;
    bool is_dcr = call_choice(call, "mode", "DCR CRD") == 0;
    x = tensor_transpose(tensor_reshape(x, SHAPE(batch, depth, height, block, width, block)),
                         is_dcr ? (int[]){0, 3, 5, 1, 2, 4} : (int[]){0, 1, 3, 5, 2, 4});
    return tensor_reshape(x, SHAPE(batch, depth * block * block, height, width));
}

const Operator IMPORT_LAYOUTS[] = {
    {"Squeeze", squeeze, 2, "axes", 0},
    {"Unsqueeze", unsqueeze, 2, "axes", 0},
    {"Tile", tile, 2, "", 0},
    {"DepthToSpace", depth_to_space, 1, "blocksize mode", 0},
    {"SpaceToDepth", space_to_depth, 1, "blocksize mode", 0},
    {0},
};
