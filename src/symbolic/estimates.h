// Fast code divides by multiplying with an estimate of the reciprocal, which it improves by a step
// of Newton's method. The estimate counts as exact, so that step comes to nothing and what is left
// is the division that the loop's scalar tail has.
#pragma once

#include "symbolic/algebra.h"

Tag estimate_reciprocal(Formula *formula, Tag divisor);
// Whether it is such a reciprocal, or a quotient made from one.
bool estimate_is(const Formula *formula, Tag tag);
// TAG_UNNAMED unless the result is a step of such a division.
Tag estimate_subtract(const Formula *formula, Tag a, Tag b);
Tag estimate_multiply(Formula *formula, Tag a, Tag b);
// Whether a select only keeps the estimate of a square root away from zero.
bool estimate_guards_root(const Formula *formula, Tag test, Tag if_true, Tag if_false);
