// Sums, maxima and minima of several elements of one tensor.
#include "graph/kernels/indexing.h"
#include "lift/sums.h"

// Windows up to this size that fit no operator are combined one element at a time.
enum { MAX_SEPARATE_OPERANDS = 16 };

static uint32_t window_size(const Windows *windows, size_t index) {
    return windows->starts[index + 1] - windows->starts[index];
}

static const Tag *window_elements(const Windows *windows, size_t index) {
    return windows->elements + windows->starts[index];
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
    for (size_t i = 0; i < windows->count; i++) {
        int64_t at[MAX_RANK];
        split_index(window_elements(windows, i)[0] - tensor.first, shape.dims, shape.rank, at);
        int64_t index = 0;
        for (int axis = 0; axis < shape.rank; axis++) {
            if (axes >> axis & 1 ? at[axis] != 0 : axes == 0)
                return false;
            index = axes >> axis & 1 ? index : index * shape.dims[axis] + at[axis];
        }
        results[i] = (Tag)index;
    }
    // A map that is one row high is still reduced as a map.
    for (int axis = 2; axis < shape.rank && axes >> 2 && !(axes & 3); axis++)
        axes |= (unsigned)(shape.dims[axis] == 1) << axis;
    Attributes attributes = {.axes = axes, .keep_dims = true};
    ValueId value = lifter_add(lifter, reduction_of(op), &attributes,
                               lifter_reshape(lifter, tensor.value, shape));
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
            elementwise_binary(lifter, op, results, operand, windows->count);
    }
}

static void lift_size(Lifter *lifter, Op op, const Windows *windows, uint32_t size, Tag *results) {
    SCRATCH_SCOPE(&lifter->arena);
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

// From the plainest reading to the most far-fetched.
static bool lift_as_one_operator(Lifter *lifter, Op op, const Windows *windows, bool is_even,
                                 Tag *results) {
    Shape shape = shape_of_element(lifter, windows->elements[0]);
    Strides strides;
    bool is_strided = is_even && are_shifted_copies(windows) &&
                      strides_find(windows->elements, window_size(windows, 0), &strides);
    return pool_lift_small_map(lifter, op, windows, results) ||
           (is_strided &&
            reduce_axes(lifter, op, windows, shape, whole_axes(strides, &shape), results)) ||
           (is_strided && spans_channels(lifter, windows, &strides) &&
            reduce_hidden_axis(lifter, op, windows, &strides, results)) ||
           pool_lift(lifter, op, windows, true, results) ||
           (is_strided && reduce_hidden_axis(lifter, op, windows, &strides, results)) ||
           pool_lift(lifter, op, windows, false, results);
}

void reduction_lift(Lifter *lifter, Op op, const Windows *windows, Tag *results) {
    SCRATCH_SCOPE(&lifter->arena);
    uint32_t longest = 0;
    size_t longest_count = 0;
    for (size_t i = 0; i < windows->count; i++) {
        longest_count = window_size(windows, i) > longest
                            ? 1
                            : longest_count + (window_size(windows, i) == longest);
        longest = (uint32_t)max_of(longest, window_size(windows, i));
    }
    bool is_even = longest_count == windows->count;
    if (longest > 1 && lift_as_one_operator(lifter, op, windows, is_even, results))
        return;
    for (size_t i = 0; i < windows->count; i++)
        results[i] = unlifted(UNLIFTED_REDUCTION);
    if (is_even && longest <= MAX_SEPARATE_OPERANDS)
        combine_separately(lifter, op, windows, results);
    for (uint32_t size = 1; !is_even && longest <= MAX_SEPARATE_OPERANDS && size <= longest; size++)
        lift_size(lifter, op, windows, size, results);
    // The spare lane of a vector of 8 in rows of 7 windows adds up whatever lies beside them. That
    // must not cost the windows proper, which are the longest and the most.
    if (!is_even && longest > MAX_SEPARATE_OPERANDS && 2 * longest_count >= windows->count)
        lift_size(lifter, op, windows, longest, results);
}
