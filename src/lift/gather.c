// Gathers with constant indices, for orders of elements that no few slices give.
#include "lift/lifter.h"

ValueId gather_along(Lifter *lifter, ValueId source, int axis, const uint32_t *indices,
                     int64_t count) {
    ValueId id;
    int64_t *data = lifter_constant(lifter, TYPE_INT64, SHAPE(count), &id)->data;
    for (int64_t i = 0; i < count; i++)
        data[i] = indices[i];
    return lifter_add(lifter, OP_GATHER, &(Attributes){.axis = axis}, source, id);
}

// The length of the runs of neighbouring elements that the table is made of, if each is also a row
// of its one tensor.
static int64_t row_length(const Tensor *tensor, const Tag *table, size_t count) {
    int64_t length = gcd_of((int64_t)count, tensor->size);
    for (size_t i = 0; i < count && length > 1; i++)
        if (i == 0 || table[i] != table[i - 1] + 1)
            length = gcd_of(gcd_of(length, (int64_t)i), table[i] - tensor->first);
    return length;
}

// Whole rows, such as the tokens of shifted windows.
static ValueId gather_rows(Lifter *lifter, const Tag *table, Shape shape) {
    size_t count = (size_t)shape_size(&shape);
    Tensor tensor = *tensor_of(lifter->tensors, table[0]);
    int64_t length = row_length(&tensor, table, count);
    if (length <= 1)
        return NO_VALUE;
    size_t row_count = count / (size_t)length;
    uint32_t *rows = scratch(lifter, uint32_t, row_count);
    for (size_t i = 0; i < row_count; i++)
        rows[i] = (uint32_t)((table[i * (size_t)length] - tensor.first) / length);
    ValueId source = lifter_reshape(lifter, tensor.value, SHAPE(tensor.size / length, length));
    return gather_along(lifter, source, 0, rows, (int64_t)row_count);
}

// The same where those rows lie along an earlier axis, as for the keys of an attention.
static ValueId gather_columns(Lifter *lifter, const Tag *table, Shape shape) {
    int64_t units[MAX_RANK];
    shape_strides(&shape, units);
    int axis = shape.rank - 2;
    while (axis >= 0 && (shape.dims[axis] == 1 || table[units[axis]] != table[0] + 1))
        axis--;
    if (axis < 0)
        return NO_VALUE;
    const Tag *transposed =
        table_transposed(lifter, table, shape_span(&shape, 0, axis), shape.dims[axis], units[axis]);
    Attributes back = {0};
    Shape rows = shape;
    for (int k = 0; k < shape.rank; k++) {
        back.perm[k] = k == axis ? shape.rank - 1 : k - (k > axis);
        rows.dims[back.perm[k]] = shape.dims[k];
    }
    ValueId value = gather_rows(lifter, transposed, rows);
    return value == NO_VALUE
               ? NO_VALUE
               : lifter_add(lifter, OP_TRANSPOSE, &back, lifter_reshape(lifter, value, rows));
}

ValueId gather_runs(Lifter *lifter, const Tag *table, Shape shape) {
    ValueId value = gather_rows(lifter, table, shape);
    return value != NO_VALUE ? value : gather_columns(lifter, table, shape);
}
