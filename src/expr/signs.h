// movmskps and pmovmskb gather sign bits into an integer, which compilers shift, join and test bit
// by bit. Such an integer is a chain of EXPR_SIGNS nodes, the lowest bit first.
// The functions that return a tag give TAG_UNNAMED for any other operands.
#pragma once

#include "expr/algebra.h"

enum { WORD_BITS = 32 };

static inline bool signs_are(const Formula *formula, Tag tag) {
    return formula_node_op(formula, tag) == EXPR_SIGNS;
}
// Gives the word whose sign each bit is, or TAG_ZERO. False if it is no such chain.
bool signs_take_apart(const Formula *formula, Tag signs, Tag words[WORD_BITS]);
Tag signs_put_together(Formula *formula, const Tag words[WORD_BITS], uint32_t site);
// Whether any of these bits is set. False if that is unclear.
bool signs_test(Formula *formula, Tag signs, uint32_t bits, Condition *condition);
// The opposite of each bit, if `all` has one for each of the lanes and no others.
Tag signs_invert(Formula *formula, Tag signs, uint32_t all);
// To the left, or to the right if `places` is negative.
Tag signs_shift(Formula *formula, Tag signs, int places);
// The sum of two that have no bit in common.
Tag signs_join(Formula *formula, Tag a, Tag b);
// `into`, with `count` bytes from byte `at` on replaced by those of `from` from byte `skip` on, as
// when masks are spilled side by side. `from` is such a chain, and `into` one or a constant.
Tag signs_splice(Formula *formula, Tag into, size_t at, Tag from, size_t skip, size_t count);
