// Index maps that are sums of strides, as every layout, slice and transposition is. A position in
// such a table is read as a number with mixed radix, and each digit has a stride: the transposition
// 0 3 1 4 2 5 has a digit of size 3 and stride 1, and a faster one of size 2 and stride 3.
#pragma once

#include "expr/formula.h"
#include "graph/shape.h"

enum { MAX_DIGITS = 12 };

typedef struct {
    int64_t size, stride;
} Digit;

typedef struct {
    int64_t offset;
    int count;
    Digit digits[MAX_DIGITS]; // the slowest first
} Strides;

bool strides_find(const Tag *table, size_t count, Strides *strides);
// Splits digits where they cross from one axis of the indexed shape to the next.
bool strides_split_at_values(Strides *strides, const Shape *indexed);
// Splits digits where the table's own axes end. False if they do not line up.
bool strides_split_at_positions(Strides *strides, const Shape *shape);

// Of element `index`, in row-major order.
void shape_coordinates(const Shape *shape, int64_t index, int64_t at[MAX_RANK]);
// Makes the fastest `inner` values of an axis an axis of their own. False if there is no room.
bool shape_split_axis(Shape *shape, int axis, int64_t inner);
