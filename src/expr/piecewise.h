// Exact functions of one 32-bit integer that are made of a few straight pieces. Clamps, wraps and
// remainders are such functions. One that would need more pieces is known only around zero,
// and only if nothing that it was made of changes its ways further out.
#pragma once

#include <stdbool.h>
#include <stdint.h>

typedef __int128 Wide;

enum { MAX_FUNCTION_PIECES = 16 };

// It lasts until the next piece begins. A straight one is slope * x + offset. The other fields keep
// a division by multiplication in one piece until it is complete: see piece_value. They are 0
// unless `shift` is more, and then the offset is only a fraction.
typedef struct {
    Wide slope, offset, base;
    int32_t first;
    int16_t shift, inner_shift;
} Piece;

// A count of 0 says that nothing is known, and every operation passes that on.
typedef struct {
    int count;
    int64_t last;
    Piece pieces[MAX_FUNCTION_PIECES];
} Piecewise;

Piecewise piecewise_line(Wide slope, Wide offset);
static inline Piecewise piecewise_constant(Wide value) {
    return piecewise_line(0, value);
}

// NULL where the function is not known.
const Piece *piecewise_piece_at(const Piecewise *function, int64_t x);
int64_t piecewise_piece_last(const Piecewise *function, const Piece *piece);
static inline Wide piece_value(const Piece *piece, int64_t x) {
    return piece->base +
           ((piece->slope * (x >> piece->inner_shift) + piece->offset) >> piece->shift);
}
// Whether it is known for every 32-bit integer.
bool piecewise_is_total(const Piecewise *function);
bool piecewise_is_steps(const Piecewise *function);
bool piecewise_equal(const Piecewise *a, const Piecewise *b);

// The same with no shifts.
Piecewise piecewise_straighten(Piecewise a);
Piecewise piecewise_add(Piecewise a, Piecewise b);
Piecewise piecewise_subtract(Piecewise a, Piecewise b);
Piecewise piecewise_multiply(Piecewise a, Piecewise b);
// The upper 64 bits of an unsigned product, which is too large to be kept whole.
Piecewise piecewise_multiply_high(Piecewise a, Piecewise b);
// Rounds down. The divisor is positive.
Piecewise piecewise_divide(Piecewise a, Wide divisor);
// What is left in a register of this many bits.
Piecewise piecewise_wrap(Piecewise a, int bits, bool is_signed);
// On two's complement numbers. Known where one side is a run of ones or both are constant.
Piecewise piecewise_and(Piecewise a, Piecewise b);
// These give 1 or 0.
Piecewise piecewise_less(Piecewise a, Piecewise b);
Piecewise piecewise_equals(Piecewise a, Piecewise b);
// `test` is 1 or 0.
Piecewise piecewise_select(Piecewise test, Piecewise if_true, Piecewise if_false);
