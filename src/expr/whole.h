// Floats that have been converted to 32-bit integers, as an inlined exp does to make a power of
// two, and the 8- and 16-bit integers of an input. An integer that is known to stay small is
// followed as the float that equals it. Each function returns TAG_UNNAMED where it cannot follow.
#pragma once

#include "expr/bytes.h"

Tag whole_from_float(Formula *formula, Tag number, bool truncates, uint32_t site);
// The integer in `size` bytes as a number of that float type. It may also be 8 or 16 bits of an
// input.
Tag whole_to_float(Formula *formula, const Byte *bytes, size_t size, bool is_signed,
                   ElementType type);
// `op` is EXPR_ADD or EXPR_SUB.
Tag whole_add(Formula *formula, ExprOp op, Tag a, Tag b, uint32_t site);
// To the left, or with its sign to the right if `places` is negative.
Tag whole_shift(Formula *formula, Tag whole, int places, uint32_t site);

// An inlined log takes apart a float that it has made positive and normal.
// The float's bits, shifted to the right.
Tag whole_exponent_field(Formula *formula, Tag number, int places, uint32_t site);
// Only the `kept` ones of its bits.
Tag whole_clear_exponent(Formula *formula, Tag number, uint32_t kept);
// The result of that, with these bits set.
Tag whole_set_exponent(Formula *formula, Tag cleared, uint32_t bits);
