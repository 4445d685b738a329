// Convolutions and pools.
#include "graph/infer.h"
#include "graph/kernels/indexing.h"
#include "import/call.h"
#include "support/bits.h"

typedef enum { PADS_GIVEN, PADS_NONE, PADS_SAME_UPPER, PADS_SAME_LOWER } AutoPad;

// Small enough that no sum or product of a window's numbers overflows.
enum { MAX_WINDOW_NUMBER = 1 << 28 };

static AutoPad read_auto_pad(const Call *call) {
    return call_choice(call, "auto_pad", "NOTSET VALID SAME_UPPER SAME_LOWER");
}

// Each number is `lowest` if the attribute is absent.
static void read_numbers(const Call *call, const char *name, int count, int64_t lowest,
                         int64_t *numbers) {
    Integers given = call_integers(call, name, NO_SLOT);
    if (given.count && given.count != (size_t)count)
        call_fail(call, "the attribute '%s' does not suit the input's rank", name);
    for (int i = 0; i < count; i++) {
        numbers[i] = given.count ? given.items[i] : lowest;
        if (numbers[i] < lowest || numbers[i] > MAX_WINDOW_NUMBER)
            call_fail(call, "the attribute '%s' is out of range", name);
    }
}

// `weights` is NULL for a pool.
static Window read_window(const Call *call, const Tensor *weights) {
    const Shape *shape = &call_input(call, 0)->shape;
    Window window = {.rank = shape->rank - 2};
    if (window.rank < 1 || window.rank > MAX_SPATIAL_RANK)
        call_fail(call, "only 1 to %d spatial axes are supported", MAX_SPATIAL_RANK);
    bool has_kernel = call_integers(call, "kernel_shape", NO_SLOT).count;
    if (weights ? weights->shape.rank != shape->rank : !has_kernel)
        call_fail(call, "the kernel is missing or does not suit the input's rank");
    int64_t pads[2 * MAX_SPATIAL_RANK] = {0};
    read_numbers(call, "kernel_shape", window.rank, 1, window.kernel);
    read_numbers(call, "strides", window.rank, 1, window.stride);
    read_numbers(call, "dilations", window.rank, 1, window.dilation);
    if (read_auto_pad(call) == PADS_GIVEN)
        read_numbers(call, "pads", 2 * window.rank, 0, pads);
    for (int axis = 0; axis < window.rank; axis++) {
        if (weights && !has_kernel)
            window.kernel[axis] = weights->shape.dims[axis + 2];
        window.pad_begin[axis] = pads[axis];
        window.pad_end[axis] = pads[window.rank + axis];
    }
    return window;
}

static void share_padding(Window *window, int axis, int64_t total, AutoPad mode) {
    window->pad_begin[axis] = mode == PADS_SAME_UPPER ? total / 2 : total - total / 2;
    window->pad_end[axis] = total - window->pad_begin[axis];
}

static Window read_sliding_window(const Call *call, const Tensor *weights) {
    Window window = read_window(call, weights);
    AutoPad mode = read_auto_pad(call);
    Shape padded = call_input(call, 0)->shape;
    for (int axis = 0; axis < window.rank; axis++) {
        int64_t length = padded.dims[axis + 2], stride = window.stride[axis];
        int64_t last = (length - 1) / stride * stride;
        if (mode >= PADS_SAME_UPPER)
            share_padding(&window, axis, max_of(last + window_reach(&window, axis) - length, 0),
                          mode);
        padded.dims[axis + 2] += window.pad_begin[axis] + window.pad_end[axis];
    }
    // The evaluator pads its input in memory.
    tensor_checked_size(call->importer, &padded);
    return window;
}

static Tensor *apply_filter(const Call *call, Attributes *attributes) {
    attributes->group = call_int(call, "group", 1);
    return tensor_apply(call->op, call->inputs, call_optional(call, 2) ? 3 : 2, attributes);
}

Tensor *import_conv(Call *call) {
    return apply_filter(call,
                        &(Attributes){.window = read_sliding_window(call, call_input(call, 1))});
}

Tensor *import_conv_transpose(Call *call) {
    Attributes attributes = {.window = read_window(call, call_input(call, 1))};
    Window *window = &attributes.window;
    read_numbers(call, "output_padding", window->rank, 0, attributes.output_padding);
    AutoPad mode = read_auto_pad(call);
    // Some exporters give the batch and the channels too.
    Integers goal = call_integers(call, "output_shape", NO_SLOT);
    if (goal.count && goal.count != (size_t)window->rank && goal.count != (size_t)window->rank + 2)
        call_fail(call, "output_shape does not suit the input's rank");
    for (int axis = 0; axis < window->rank; axis++) {
        int64_t length = call_input(call, 0)->shape.dims[axis + 2], stride = window->stride[axis];
        int64_t *extra = &attributes.output_padding[axis];
        if (goal.count || mode >= PADS_SAME_UPPER) {
            int64_t wanted =
                goal.count ? goal.items[goal.count - window->rank + axis] : length * stride;
            if (wanted < 1 || wanted > MAX_ELEMENTS)
                call_fail(call, "the output's shape is out of range");
            int64_t total = (length - 1) * stride + *extra + window_reach(window, axis) - wanted;
            share_padding(window, axis, max_of(total, 0), mode);
            *extra += goal.count ? max_of(-total, 0) : 0;
        }
        // The graph wants it below the stride, and it only undoes padding at the end.
        int64_t undone = *extra < stride ? 0 : min_of(*extra, window->pad_end[axis]);
        *extra -= undone;
        window->pad_end[axis] -= undone;
    }
    return apply_filter(call, &attributes);
}

// With ceil_mode. A last window that would start after the input does not count.
static int64_t ceiled_count(const Window *window, int axis, int64_t length) {
    int64_t stride = window->stride[axis], end = window->pad_begin[axis] + length;
    int64_t room = end + window->pad_end[axis] - window_reach(window, axis);
    if (room <= -stride)
        return 0;
    int64_t last = (room + stride - 1) / stride;
    return last * stride < end ? last + 1 : last;
}

// The graph's ceil_mode neither drops a last window nor takes one that is larger than the padded
// input. Where the file needs that, the axis is cut to what its windows really cover.
static Tensor *settle_ceil_mode(const Call *call, Tensor *x, Attributes *attributes) {
    Window *window = &attributes->window;
    int64_t counts[MAX_SPATIAL_RANK];
    bool suits_ceil = true, suits_floor = true;
    for (int axis = 0; axis < window->rank; axis++) {
        int64_t length = x->shape.dims[axis + 2];
        counts[axis] = ceiled_count(window, axis, length);
        if (counts[axis] < 1)
            call_fail(call, "the window does not fit");
        suits_ceil &= infer_window_count(window, axis, length, true) == counts[axis];
        suits_floor &= infer_window_count(window, axis, length, false) == counts[axis];
    }
    attributes->ceil_mode = suits_ceil || !suits_floor;
    for (int axis = 0; attributes->ceil_mode && axis < window->rank; axis++) {
        int64_t length = x->shape.dims[axis + 2], begin = window->pad_begin[axis];
        if (infer_window_count(window, axis, length, true) == counts[axis])
            continue;
        int64_t taps = (begin + length + window->pad_end[axis] - 1) / window->dilation[axis] + 1;
        window->kernel[axis] = min_of(window->kernel[axis], taps);
        int64_t covered =
            (counts[axis] - 1) * window->stride[axis] + window_reach(window, axis) - begin;
        window->pad_end[axis] = min_of(window->pad_end[axis], max_of(covered - length, 0));
        x = tensor_slice_axis(x, axis + 2, 0, max_of(min_of(covered, length), 0));
    }
    return x;
}

static int64_t overhang(const Tensor *x, const Attributes *pool, int axis) {
    const Window *window = &pool->window;
    int64_t length = x->shape.dims[axis + 2];
    int64_t count = infer_window_count(window, axis, length, pool->ceil_mode);
    return count ? window_overhang(window, axis, length, count) : 0;
}

// A SumPool has no ceil_mode, so the last window's overhang becomes padding.
static Tensor *sum_windows(Tensor *x, const Attributes *given) {
    Attributes sums = {.window = given->window};
    for (int axis = 0; axis < sums.window.rank; axis++)
        sums.window.pad_end[axis] += overhang(x, given, axis);
    return tensor_apply(OP_SUM_POOL, &x, 1, &sums);
}

// The graph's AveragePool has no dilation, so the sums are divided by the sums of ones.
static Tensor *dilated_average(Tensor *x, const Attributes *given) {
    Attributes counts = *given;
    Shape plane = x->shape;
    plane.dims[0] = plane.dims[1] = 1;
    for (int axis = 0; given->count_include_pad && axis < counts.window.rank; axis++) {
        Window *window = &counts.window;
        plane.dims[axis + 2] += window->pad_begin[axis] + window->pad_end[axis];
        window->pad_begin[axis] = 0;
        window->pad_end[axis] = overhang(x, given, axis);
        counts.ceil_mode = false;
    }
    Tensor *sum = sum_windows(x, given);
    return tensor_binary(OP_DIV, sum,
                         sum_windows(tensor_expand(tensor_scalar(x, 1), plane), &counts));
}

Tensor *import_pool(Call *call) {
    Tensor *x = call_input(call, 0);
    Attributes attributes = {.window = read_sliding_window(call, NULL),
                             .count_include_pad = call_int(call, "count_include_pad", 0)};
    if (call_int(call, "ceil_mode", 0))
        x = settle_ceil_mode(call, x, &attributes);
    if (call->op == OP_AVERAGE_POOL && window_is_dilated(&attributes.window))
        return dilated_average(x, &attributes);
    return tensor_apply(call->op, &x, 1, &attributes);
}

// LpPool, or with OP_REDUCE_SUM GlobalLpPool.
static Tensor *lp_pool(Call *call) {
    Tensor *x = call_input(call, 0);
    int64_t order = call_int(call, "p", 2);
    if (order < 1 || x->shape.rank < 3)
        call_fail(call, "p or the input's rank is invalid");
    x = order == 2 ? tensor_binary(OP_MUL, x, x)
                   : tensor_with(OP_POW, tensor_unary(OP_ABS, x), (double)order);
    Attributes attributes = {.axes = (1u << x->shape.rank) - 4, .keep_dims = true};
    if (call->op == OP_REDUCE_SUM) {
        x = tensor_apply(OP_REDUCE_SUM, &x, 1, &attributes);
    } else {
        attributes.window = read_sliding_window(call, NULL);
        if (call_int(call, "ceil_mode", 0))
            x = settle_ceil_mode(call, x, &attributes);
        x = sum_windows(x, &attributes);
    }
    return order == 2 ? tensor_unary(OP_SQRT, x) : tensor_with(OP_POW, x, 1 / (double)order);
}

const Operator IMPORT_WINDOWS[] = {
    {"LpPool", lp_pool, 1, "auto_pad dilations kernel_shape pads strides ceil_mode p", OP_SUM_POOL},
    {"GlobalLpPool", lp_pool, 1, "p", OP_REDUCE_SUM},
    {0},
};
