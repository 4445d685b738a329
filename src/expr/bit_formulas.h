// Engines compute exp, tanh and the like on the bits of floats: they round by adding a magic
// number, shift the result into an exponent, and look up tables. Such integer steps get exact
// nodes, but only while all that they rest on is one number. The formula's `namer` is asked about
// each node that follows, and puts a function of that number in its place once it has become one.
// What gets no name cannot be lifted.
#pragma once

#include "expr/formula.h"

static inline bool op_works_on_bits(ExprOp op) {
    return op == EXPR_WHOLE || (op >= EXPR_INT_ADD && op <= EXPR_TABLE);
}

// A rule that knows a meaning for the word may put that in its place.
static inline bool op_is_unexplained(ExprOp op) {
    return op == EXPR_OPAQUE || (op >= EXPR_INT_ADD && op <= EXPR_TABLE);
}

// A power of two that whole.h has put together may get a name too, but can be lifted without.
enum { RESTS_ON_POWER = 1, RESTS_ON_BITS = 2, RESTS_ON_EITHER = 3 };

// What a node rests on, if it may yet get a name; else 0.
static inline unsigned bits_beneath(const Formula *formula, Tag tag) {
    return tag_is_node(tag) && tag - FIRST_NODE < formula->open_bits.count
               ? formula->open_bits.items[tag - FIRST_NODE] & RESTS_ON_EITHER
               : 0;
}

static inline bool bits_are_open(const Formula *formula, Tag tag) {
    return bits_beneath(formula, tag) & RESTS_ON_BITS;
}

// For formula_node: returns the new node, or its function's name.
Tag bits_follow(Formula *formula, Tag node);

// False for a word that is made of bytes, or by steps that have no formula.
bool bits_may_be_float(const Formula *formula, Tag tag);
// One of the EXPR_INT_ operators. TAG_UNNAMED unless the operands rest on one number.
Tag bits_apply(Formula *formula, ExprOp op, Tag a, Tag b, uint32_t site);
// The site of one of the steps that an open node rests on.
uint32_t bits_site(const Formula *formula, Tag open);
// How many entries an index can reach, as far as a mask has limited it; otherwise 0.
size_t bits_reach(const Formula *formula, Tag index);
// The entry at `index`, likewise. The table is copied.
Tag bits_look_up(Formula *formula, Tag index, const uint32_t *entries, size_t count, uint32_t site);
// The table of an EXPR_TABLE.
const BitTable *bits_table(const Formula *formula, Expr node);

Tag bits_name(Formula *formula, ExprOp function, Tag operand, Approximation approximation);
// All zeros for a node that has not come from bits_name.
Approximation bits_approximation(const Formula *formula, Tag node);
