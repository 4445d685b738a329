#include "lift/strides.h"

#include <string.h>

// Whether the table is made of copies of its first `size` entries at this spacing, each shifted.
static bool repeats(const Tag *table, size_t count, size_t spacing, size_t size, int64_t stride) {
    for (size_t block = 0; block < count; block += spacing * size)
        for (size_t i = 1; i < size; i++)
            if ((int64_t)table[block + i * spacing] - table[block] != (int64_t)i * stride)
                return false;
    return true;
}

bool strides_find(const Tag *table, size_t count, Strides *strides) {
    Digit fastest_first[MAX_DIGITS];
    int found = 0;
    for (size_t spacing = 1; spacing < count;) {
        int64_t stride = (int64_t)table[spacing] - table[0];
        size_t size = 2;
        while (size * spacing < count &&
               (int64_t)table[size * spacing] - table[0] == (int64_t)size * stride)
            size++;
        if (found == MAX_DIGITS || count / spacing % size != 0 ||
            !repeats(table, count, spacing, size, stride))
            return false;
        fastest_first[found++] = (Digit){(int64_t)size, stride};
        spacing *= size;
    }
    *strides = (Strides){.offset = table[0], .count = found};
    for (int i = 0; i < found; i++)
        strides->digits[i] = fastest_first[found - 1 - i];
    return true;
}

// Makes the fastest `inner` values of a digit a digit of their own.
static bool split_digit(Strides *strides, int index, int64_t inner) {
    Digit digit = strides->digits[index];
    if (strides->count == MAX_DIGITS || digit.size % inner != 0)
        return false;
    memmove(&strides->digits[index + 1], &strides->digits[index],
            (size_t)(strides->count++ - index) * sizeof digit);
    strides->digits[index] = (Digit){digit.size / inner, digit.stride * inner};
    strides->digits[index + 1].size = inner;
    return true;
}

bool shape_split_axis(Shape *shape, int axis, int64_t inner) {
    if (shape->rank == MAX_RANK)
        return false;
    memmove(&shape->dims[axis + 1], &shape->dims[axis],
            (size_t)(shape->rank++ - axis) * sizeof(int64_t));
    shape->dims[axis] /= inner;
    shape->dims[axis + 1] = inner;
    return true;
}

bool strides_split_at_values(Strides *strides, const Shape *indexed) {
    int64_t units[MAX_RANK];
    shape_strides(indexed, units);
    for (int axis = 0; axis < indexed->rank; axis++) {
        for (int i = 0; i < strides->count; i++) {
            int64_t step = llabs(strides->digits[i].stride);
            bool crosses = step > 0 && step < units[axis] &&
                           step * (strides->digits[i].size - 1) >= units[axis];
            if (crosses &&
                (units[axis] % step != 0 || !split_digit(strides, i, units[axis] / step)))
                return false;
        }
    }
    return true;
}

bool strides_split_at_positions(Strides *strides, const Shape *shape) {
    int index = strides->count - 1;
    for (int axis = shape->rank - 1; axis >= 0; axis--) {
        for (int64_t left = shape->dims[axis]; left > 1; left /= strides->digits[index--].size) {
            if (strides->digits[index].size > left && !split_digit(strides, index++, left))
                return false;
            if (left % strides->digits[index].size != 0)
                return false;
        }
    }
    return true;
}
