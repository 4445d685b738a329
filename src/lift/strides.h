// Index maps that are sums of strides, as every layout, slice and transposition is. A position in
// such a table is read as a number with mixed radix, and each digit has a stride: the transposition
// 0 3 1 4 2 5 has a digit of size 3 and stride 1, and a faster one of size 2 and stride 3.
#pragma once

#include "expr/formula.h"
#include "graph/shape.h"
#include "support/bits.h"

enum { MAX_DIGITS = 12 }; // more than the axes of any usual blocked layout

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

// Makes the fastest `inner` values of an axis an axis of their own. False if there is no room.
bool shape_split_axis(Shape *shape, int axis, int64_t inner);

// The shortest arithmetic progression that has all of some coordinates: 1, 7 and 3 give 1, 3, 5, 7.
typedef struct {
    int64_t first, low, high, step;
    bool is_started;
} Progression;

static inline void progression_add(Progression *seen, int64_t at) {
    if (!seen->is_started)
        *seen = (Progression){at, at, at, 0, true};
    seen->low = min_of(seen->low, at);
    seen->high = max_of(seen->high, at);
    if (seen->step != 1)
        seen->step = gcd_of(seen->step, at - seen->first);
}

static inline int64_t progression_count(const Progression *seen) {
    return seen->step ? (seen->high - seen->low) / seen->step + 1 : 1;
}
