// A float's sign bit says the same as `x < 0`, except for a negative zero. Most code that picks by
// the sign gives the same for a zero either way, as a LeakyRelu does, and there the comparison will
// do. Elsewhere the model needs `min(1 / x, x) < 0`.
#pragma once

#include "expr/algebra.h"

// An EXPR_LESS with zero, marked as a test of the sign bit.
Tag zeros_sign_test(Formula *formula, Tag tag);
bool zeros_is_sign_test(const Formula *formula, Tag test);
// Whether it is a select by such a test, whose choices may differ where the tested value is zero.
bool zeros_are_told_apart(const Formula *formula, Tag select);
