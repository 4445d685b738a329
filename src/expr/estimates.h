// Fast code divides by multiplying with an estimate of the reciprocal, which it improves by a step
// of Newton's method. The estimate counts as exact, so that step comes to nothing and what is left
// is the division that the loop's scalar tail has. Only at zero and at infinity does the step give
// a NaN instead, and that is noted beside the formula.
#pragma once

#include "expr/algebra.h"

Tag estimate_reciprocal(Formula *formula, Tag divisor);
// Whether it is such a reciprocal, or a quotient made from one.
bool estimate_is(const Formula *formula, Tag tag);
// TAG_UNNAMED unless the result is a step of such a division.
Tag estimate_subtract(const Formula *formula, Tag a, Tag b);
Tag estimate_multiply(Formula *formula, Tag a, Tag b);
// The same for a term of a sum. There a finished reciprocal times a constant stays a product, since
// that is how the next layer begins.
Tag estimate_multiply_in_sum(Formula *formula, Tag a, Tag b);
// Whether a select only keeps the estimate of a square root away from zero. If so, that root no
// longer fails there.
bool estimate_take_guard(Formula *formula, Tag test, Tag if_true, Tag if_false);

enum { FAILS_AT_ZERO = 1, FAILS_AT_INFINITY = 2 };

// For which divisors or radicands the program gets a NaN in the place of this node's result.
unsigned estimate_failures(const Formula *formula, Tag node);
