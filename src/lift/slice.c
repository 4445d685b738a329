// Turns a table of strides into Reshape, Slice, Transpose and Expand.
#include "lift/lifter.h"

// The digits of a table, each laid on an axis of the source.
typedef struct {
    Shape source;
    Strides strides;
    SliceRange range;
    int axis_of_digit[MAX_DIGITS]; // -1 for one that repeats
} Box;

static bool lay_digit(Box *box, int index, const int64_t units[MAX_RANK]) {
    Digit digit = box->strides.digits[index];
    box->axis_of_digit[index] = -1;
    if (digit.stride == 0)
        return true;
    int axis = 0;
    while (axis < box->source.rank &&
           (box->source.dims[axis] == 1 || units[axis] > llabs(digit.stride)))
        axis++;
    if (axis == box->source.rank || digit.stride % units[axis] != 0 || box->range.count[axis] != 1)
        return false;
    box->axis_of_digit[index] = axis;
    box->range.step[axis] = digit.stride / units[axis];
    box->range.count[axis] = digit.size;
    int64_t last = box->range.start[axis] + (digit.size - 1) * box->range.step[axis];
    return last >= 0 && last < box->source.dims[axis];
}

static bool lay_digits(Box *box) {
    int64_t units[MAX_RANK];
    shape_strides(&box->source, units);
    for (int axis = 0; axis < box->source.rank; axis++) {
        box->range.start[axis] = box->strides.offset / units[axis] % box->source.dims[axis];
        box->range.step[axis] = box->range.count[axis] = 1;
    }
    for (int i = 0; i < box->strides.count; i++)
        if (!lay_digit(box, i, units))
            return false;
    return true;
}

// Splits the source's axes so that one begins at each digit's stride, or at a divisor of it.
static bool split_source(Box *box) {
    for (int64_t below = INT64_MAX;;) {
        int64_t step = 0;
        for (int i = 0; i < box->strides.count; i++)
            if (llabs(box->strides.digits[i].stride) < below)
                step = max_of(step, llabs(box->strides.digits[i].stride));
        if (step <= 1)
            return true;
        below = step;
        Shape *shape = &box->source;
        int64_t units[MAX_RANK];
        shape_strides(shape, units);
        int axis = 0;
        while (shape->dims[axis] == 1 || units[axis] > step)
            axis++;
        int64_t inner = step % units[axis] == 0 ? gcd_of(step / units[axis], shape->dims[axis]) : 1;
        if (inner > 1 && !shape_split_axis(shape, axis, inner))
            return false;
    }
}

// Prefers the source's own axes, so that a slice of channels reads as one.
static bool find_box(const Tensor *tensor, Shape source, const Tag *table, size_t count, Box *box) {
    Strides strides;
    if (!strides_find(table, count, &strides))
        return false;
    strides.offset -= tensor->first;
    *box = (Box){.source = source, .strides = strides};
    if (strides_split_at_values(&box->strides, &source) &&
        (lay_digits(box) || (split_source(box) && lay_digits(box))))
        return true;
    *box = (Box){.source = SHAPE(tensor->size), .strides = strides};
    return split_source(box) && lay_digits(box);
}

// Axes of size one stay where they are.
static void order_axes(const Box *box, int perm[MAX_RANK]) {
    int digit = 0;
    for (int axis = 0; axis < box->source.rank; axis++) {
        perm[axis] = axis;
        if (box->range.count[axis] == 1)
            continue;
        while (box->axis_of_digit[digit] < 0)
            digit++;
        perm[axis] = box->axis_of_digit[digit++];
    }
}

static ValueId repeat_digits(Lifter *lifter, const Box *box, ValueId value) {
    Attributes attributes = {.shape.rank = box->strides.count};
    Shape narrow = attributes.shape;
    for (int i = 0; i < box->strides.count; i++) {
        attributes.shape.dims[i] = box->strides.digits[i].size;
        narrow.dims[i] = box->axis_of_digit[i] < 0 ? 1 : attributes.shape.dims[i];
    }
    if (shape_equal(&narrow, &attributes.shape))
        return value;
    value = lifter_reshape(lifter, value, narrow);
    return lifter_node(lifter, OP_EXPAND, &value, 1, &attributes);
}

ValueId slice_build(Lifter *lifter, const Tag *table, Shape shape, const Shape *seen_as) {
    Tensor tensor = *tensor_of(lifter->tensors, table[0]);
    Shape source = seen_as && shape_size(seen_as) == tensor.size
                       ? *seen_as
                       : lifter_shape(lifter, tensor.value);
    Box box;
    if (!find_box(&tensor, source, table, (size_t)shape_size(&shape), &box) ||
        box.strides.count > MAX_RANK)
        return NO_VALUE;
    Attributes attributes = {.slice = box.range};
    order_axes(&box, attributes.perm);
    bool slices = false;
    bool transposes = false;
    for (int axis = 0; axis < box.source.rank; axis++) {
        slices |= box.range.count[axis] != box.source.dims[axis] || box.range.step[axis] != 1;
        transposes |= attributes.perm[axis] != axis;
    }
    ValueId value =
        slices || transposes ? lifter_reshape(lifter, tensor.value, box.source) : tensor.value;
    if (slices)
        value = lifter_node(lifter, OP_SLICE, &value, 1, &attributes);
    if (transposes)
        value = lifter_node(lifter, OP_TRANSPOSE, &value, 1, &attributes);
    return lifter_reshape(lifter, repeat_digits(lifter, &box, value), shape);
}

Shape view_natural_shape(Lifter *lifter, const Tag *table, size_t count) {
    const Tensor *tensor = tensor_of(lifter->tensors, table[0]);
    Box box;
    if (!find_box(tensor, lifter_shape(lifter, tensor->value), table, count, &box))
        return SHAPE(1, (int64_t)count);
    int perm[MAX_RANK];
    order_axes(&box, perm);
    Shape shape = {.rank = box.source.rank};
    for (int axis = 0; axis < shape.rank; axis++)
        shape.dims[axis] = box.range.count[perm[axis]];
    return shape_size(&shape) == (int64_t)count ? shape : SHAPE(1, (int64_t)count);
}
