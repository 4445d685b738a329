#include "graph/kernels/indexing.h"

#include <math.h>

#include "support/bits.h"

void walk_broadcast(Walk *walk, int tensor, const Shape *shape) {
    Shape aligned = shape_with_rank(shape, walk->shape.rank);
    shape_strides(&aligned, walk->strides[tensor]);
    for (int axis = 0; axis < aligned.rank; axis++)
        if (aligned.dims[axis] == 1)
            walk->strides[tensor][axis] = 0;
}

static bool can_join(const Walk *walk, int outer, int inner) {
    for (int tensor = 0; tensor < MAX_WALKED; tensor++)
        if (walk->strides[tensor][outer] != walk->strides[tensor][inner] * walk->shape.dims[inner])
            return false;
    return true;
}

void walk_start(Walk *walk) {
    int64_t *dims = walk->shape.dims;
    int rank = 0;
    for (int axis = 0; axis < walk->shape.rank; axis++) {
        if (dims[axis] == 1)
            continue;
        if (rank && can_join(walk, rank - 1, axis))
            dims[rank - 1] *= dims[axis];
        else
            dims[rank++] = dims[axis];
        for (int tensor = 0; tensor < MAX_WALKED; tensor++)
            walk->strides[tensor][rank - 1] = walk->strides[tensor][axis];
    }
    walk->shape.rank = rank;
    walk->length = rank ? dims[rank - 1] : 1;
    for (int tensor = 0; tensor < MAX_WALKED; tensor++)
        walk->steps[tensor] = rank ? walk->strides[tensor][rank - 1] : 0;
}

Walk walk_operands(const KernelCall *call) {
    Walk walk = {.shape = *call->shape};
    for (size_t slot = 0; slot < call->operand_count; slot++)
        walk_broadcast(&walk, (int)slot, call->operands[slot].shape);
    walk_start(&walk);
    return walk;
}

bool walk_next(Walk *walk) {
    walk->position += walk->length;
    for (int axis = walk->shape.rank - 2; axis >= 0; axis--) {
        bool wraps = walk->counters[axis] + 1 == walk->shape.dims[axis];
        int64_t move = wraps ? -walk->counters[axis] : 1;
        walk->counters[axis] += move;
        for (int tensor = 0; tensor < MAX_WALKED; tensor++)
            walk->offsets[tensor] += move * walk->strides[tensor][axis];
        if (!wraps)
            return true;
    }
    return false;
}

int64_t window_tap_count(const Window *window) {
    int64_t count = 1;
    for (int axis = 0; axis < window->rank; axis++)
        count *= window->kernel[axis];
    return count;
}

int64_t window_overhang(const Window *window, int axis, int64_t length, int64_t count) {
    int64_t padded = window->pad_begin[axis] + length + window->pad_end[axis];
    return max_of((count - 1) * window->stride[axis] + window_reach(window, axis) - padded, 0);
}

bool window_is_pointwise(const Window *window) {
    for (int axis = 0; axis < window->rank; axis++)
        if (window->kernel[axis] != 1 || window->stride[axis] != 1 ||
            window->pad_begin[axis] != 0 || window->pad_end[axis] != 0)
            return false;
    return true;
}

bool window_is_dilated(const Window *window) {
    for (int axis = 0; axis < window->rank; axis++)
        if (window->dilation[axis] != 1)
            return true;
    return false;
}

SliceRange slice_whole(const Shape *shape) {
    SliceRange range = {0};
    for (int axis = 0; axis < shape->rank; axis++) {
        range.step[axis] = 1;
        range.count[axis] = shape->dims[axis];
    }
    return range;
}

double resize_round(ResizeSample how, double place) {
    switch (how) {
    case SAMPLE_FLOOR: return floor(place);
    case SAMPLE_ROUND_DOWN: return ceil(place - 0.5);
    case SAMPLE_ROUND_UP: return floor(place + 0.5);
    case SAMPLE_CEIL: return ceil(place);
    default: return place;
    }
}

void split_index(int64_t index, const int64_t *dims, int rank, int64_t *coordinates) {
    for (int axis = rank - 1; axis >= 0; axis--) {
        coordinates[axis] = index % dims[axis];
        index /= dims[axis];
    }
}

int32_t window_offset(const Window *window, const int64_t *lengths, const int64_t *tap,
                      const int64_t *position) {
    int64_t offset = 0;
    bool in_pad = false;
    for (int axis = 0; axis < window->rank; axis++) {
        int64_t at = position[axis] * window->stride[axis] + tap[axis] * window->dilation[axis] -
                     window->pad_begin[axis];
        if (at >= lengths[axis] + window->pad_end[axis])
            return TAP_PAST_PAD;
        if (at < 0 || at >= lengths[axis])
            in_pad = true;
        else
            offset = offset * lengths[axis] + at;
    }
    return in_pad ? TAP_IN_PAD : (int32_t)offset;
}

void window_offsets(const Window *window, bool is_transposed, const Shape *input,
                    const Shape *output, int32_t *offsets) {
    // A ConvTranspose has the windows of the Conv that leads from its output to its input.
    const Shape *from = is_transposed ? output : input, *to = is_transposed ? input : output;
    int64_t taps = window_tap_count(window), area = shape_area(output);
    for (int64_t i = 0; is_transposed && i < taps * area; i++)
        offsets[i] = TAP_IN_PAD;
    for (int64_t tap_index = 0; tap_index < taps; tap_index++, offsets += area) {
        int64_t tap[MAX_SPATIAL_RANK] = {0}, position[MAX_SPATIAL_RANK] = {0};
        split_index(tap_index, window->kernel, window->rank, tap);
        for (int64_t i = 0, count = shape_area(to); i < count; i++) {
            int32_t offset = window_offset(window, from->dims + 2, tap, position);
            if (!is_transposed)
                offsets[i] = offset;
            else if (offset >= 0)
                offsets[offset] = (int32_t)i;
            int axis = window->rank - 1;
            while (axis >= 0 && ++position[axis] == to->dims[axis + 2])
                position[axis--] = 0;
        }
    }
}
