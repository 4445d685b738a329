// Sums, maxima and minima of several elements of one tensor.
#include "lift/lifter.h"

enum { MAX_SEPARATE_OPERANDS = 16 };

static uint32_t window_size(const Windows *windows, size_t index) {
    return windows->starts[index + 1] - windows->starts[index];
}

static const Tag *window_elements(const Windows *windows, size_t index) {
    return windows->elements + windows->starts[index];
}

static bool have_equal_sizes(const Windows *windows) {
    for (size_t i = 1; i < windows->count; i++)
        if (window_size(windows, i) != window_size(windows, 0))
            return false;
    return true;
}

static bool are_shifted_copies(const Windows *windows) {
    const Tag *first = window_elements(windows, 0);
    for (size_t i = 1; i < windows->count; i++) {
        const Tag *elements = window_elements(windows, i);
        for (uint32_t k = 1; k < window_size(windows, 0); k++)
            if (elements[k] - elements[0] != first[k] - first[0])
                return false;
    }
    return true;
}

// The axes that the digits are, if each is a whole one.
static unsigned whole_axes(Strides strides, const Shape *shape) {
    int64_t units[MAX_RANK];
    shape_strides(shape, units);
    if (!strides_split_at_values(&strides, shape))
        return 0;
    unsigned axes = 0;
    for (int i = 0; i < strides.count; i++)
        for (int axis = 0; axis < shape->rank; axis++)
            if (units[axis] == strides.digits[i].stride &&
                shape->dims[axis] == strides.digits[i].size)
                axes |= 1U << axis;
    return __builtin_popcount(axes) == strides.count ? axes : 0;
}

static bool reduce_axes(Lifter *lifter, Op op, const Windows *windows, Shape shape, unsigned axes,
                        Tag *results) {
    Tensor tensor = *tensor_of(lifter->tensors, windows->elements[0]);
    int64_t units[MAX_RANK];
    shape_strides(&shape, units);
    for (size_t i = 0; i < windows->count; i++) {
        int64_t start = window_elements(windows, i)[0] - tensor.first;
        int64_t index = 0;
        for (int axis = 0; axis < shape.rank; axis++) {
            int64_t at = start / units[axis] % shape.dims[axis];
            if (axes >> axis & 1 ? at != 0 : axes == 0)
                return false;
            index = axes >> axis & 1 ? index : index * shape.dims[axis] + at;
        }
        results[i] = (Tag)index;
    }
    // A map that is one row high is still reduced as a map.
    for (int axis = 2; axis < shape.rank && axes >> 2 && !(axes & 3); axis++)
        axes |= (unsigned)(shape.dims[axis] == 1) << axis;
    ValueId input = lifter_reshape(lifter, tensor.value, shape);
    Op reduction = op == OP_ADD ? OP_REDUCE_SUM : op == OP_MAX ? OP_REDUCE_MAX : OP_REDUCE_MIN;
    ValueId value =
        lifter_node(lifter, reduction, &input, 1, &(Attributes){.axes = axes, .keep_dims = true});
    Tag first = lifter_elements(lifter, value, false);
    for (size_t i = 0; i < windows->count; i++)
        results[i] += first;
    return true;
}

// For a tensor whose shape does not show the axis.
static bool reduce_hidden_axis(Lifter *lifter, Op op, const Windows *windows,
                               const Strides *strides, Tag *results) {
    int64_t size = tensor_of(lifter->tensors, windows->elements[0])->size;
    Digit digit = strides->digits[0];
    if (strides->count != 1 || digit.stride == 0 || size % (digit.size * digit.stride) != 0)
        return false;
    Shape shape = SHAPE(1);
    if (size > digit.size * digit.stride)
        shape.dims[shape.rank++] = size / (digit.size * digit.stride);
    int axis = shape.rank++;
    shape.dims[axis] = digit.size;
    if (digit.stride > 1)
        shape.dims[shape.rank++] = digit.stride;
    return reduce_axes(lifter, op, windows, shape, 1U << axis, results);
}

// Groups of a map's channels, as a detector's softmax has them, would also fit a pool over the map
// turned on its side.
static bool spans_channels(const Lifter *lifter, const Windows *windows, const Strides *strides) {
    const Tensor *tensor = tensor_of(lifter->tensors, windows->elements[0]);
    Shape shape = lifter_shape(lifter, tensor->value);
    return tensor->shape_is_known && shape.rank > 3 && strides->count == 1 &&
           graph_value(lifter->graph, tensor->value)->kind == VALUE_COMPUTED &&
           strides->digits[0].stride % shape_span(&shape, 2, shape.rank) == 0;
}

static void combine_separately(Lifter *lifter, Op op, const Windows *windows, Tag *results) {
    Tag *operand = scratch(lifter, Tag, windows->count);
    for (uint32_t k = 0; k < window_size(windows, 0); k++) {
        for (size_t i = 0; i < windows->count; i++)
            (k == 0 ? results : operand)[i] = window_elements(windows, i)[k];
        if (k > 0)
            elementwise_lift(lifter, op, 2, (const Tag *[]){results, operand}, windows->count,
                             results);
    }
}

static void lift_size(Lifter *lifter, Op op, const Windows *windows, uint32_t size, Tag *results) {
    uint32_t *starts = scratch(lifter, uint32_t, windows->count + 1);
    Tag *elements = scratch(lifter, Tag, windows->starts[windows->count]);
    Tag *lifted = scratch(lifter, Tag, windows->count);
    uint32_t count = 0;
    for (size_t i = 0; i < windows->count; i++) {
        if (window_size(windows, i) != size)
            continue;
        memcpy(elements + starts[count], window_elements(windows, i), size * sizeof(Tag));
        count++;
        starts[count] = count * size;
    }
    if (count > 0)
        reduction_lift(lifter, op,
                       &(Windows){.count = count, .starts = starts, .elements = elements}, lifted);
    for (size_t i = windows->count; i-- > 0;)
        if (window_size(windows, i) == size)
            results[i] = lifted[--count];
}

// For short windows that fit no pool.
static void lift_each_size(Lifter *lifter, Op op, const Windows *windows, Tag *results) {
    for (uint32_t size = 1; size <= MAX_SEPARATE_OPERANDS; size++) {
        ArenaMark mark = arena_mark(&lifter->arena);
        lift_size(lifter, op, windows, size, results);
        arena_release(&lifter->arena, mark);
    }
}

// The spare lane of a vector of 8 in rows of 7 windows adds up whatever lies beside them. That must
// not cost the windows proper, which are the longest and the most.
static bool lift_longest(Lifter *lifter, Op op, const Windows *windows, uint32_t longest,
                         Tag *results) {
    size_t count = 0;
    for (size_t i = 0; i < windows->count; i++) {
        count += window_size(windows, i) == longest;
        results[i] = unlifted(UNLIFTED_REDUCTION);
    }
    if (count == windows->count || 2 * count < windows->count)
        return false;
    lift_size(lifter, op, windows, longest, results);
    return true;
}

static bool lift(Lifter *lifter, Op op, const Windows *windows, Tag *results) {
    bool is_even = have_equal_sizes(windows);
    uint32_t size = window_size(windows, 0);
    if (!is_even || size > 1) {
        Shape shape = lifter_shape(lifter, tensor_of(lifter->tensors, windows->elements[0])->value);
        Strides strides;
        bool is_strided = is_even && are_shifted_copies(windows) &&
                          strides_find(windows->elements, size, &strides);
        if (pool_lift_small_map(lifter, op, windows, results) ||
            (is_strided &&
             reduce_axes(lifter, op, windows, shape, whole_axes(strides, &shape), results)) ||
            (is_strided && spans_channels(lifter, windows, &strides) &&
             reduce_hidden_axis(lifter, op, windows, &strides, results)) ||
            pool_lift(lifter, op, windows, true, results) ||
            (is_strided && reduce_hidden_axis(lifter, op, windows, &strides, results)) ||
            pool_lift(lifter, op, windows, false, results))
            return true;
    }
    uint32_t longest = 0;
    for (size_t i = 0; i < windows->count; i++)
        longest = (uint32_t)max_of(longest, window_size(windows, i));
    if (longest > MAX_SEPARATE_OPERANDS)
        return lift_longest(lifter, op, windows, longest, results);
    (is_even ? combine_separately : lift_each_size)(lifter, op, windows, results);
    return true;
}

void reduction_lift(Lifter *lifter, Op op, const Windows *windows, Tag *results) {
    ArenaMark mark = arena_mark(&lifter->arena);
    if (!lift(lifter, op, windows, results))
        for (size_t i = 0; i < windows->count; i++)
            results[i] = unlifted(UNLIFTED_REDUCTION);
    arena_release(&lifter->arena, mark);
}
