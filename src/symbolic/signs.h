// movmskps and pmovmskb gather sign bits into an integer, which compilers shift, join and test bit
// by bit. Such an integer is a chain of EXPR_SIGNS nodes, the lowest bit first.
// The functions that return a tag give TAG_UNNAMED for any other operands.
#pragma once

#include "symbolic/algebra.h"

// Whether any of these bits is set. False if that is unclear.
bool signs_test(Formula *formula, Tag signs, uint32_t bits, Condition *condition);
// To the left, or to the right if `places` is negative.
Tag signs_shift(Formula *formula, Tag signs, int places);
// The sum of two that have no bit in common.
Tag signs_join(Formula *formula, Tag a, Tag b);
