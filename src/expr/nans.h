// Tests for NaNs and infinities. One that gives the program another result stays in the formula, as
// in `isnan(x) ? 0 : x`. One that only passes a NaN on, or that completes a maximum or an equality,
// is how compilers spell an ordinary operator, and leaves no trace.
#pragma once

#include "expr/algebra.h"

// Whether `a` or `b` is a NaN.
Condition nans_unordered(Formula *formula, Tag a, Tag b);
// That, or `op`, which is EXPR_LESS or EXPR_EQUAL. The flags and half of the predicates mean this.
// It is `op` alone unless the comparison is there to catch a NaN.
Condition nans_or_unordered(Formula *formula, ExprOp op, Tag a, Tag b);

// Whether operands of ordinary size can make it a NaN or an infinity, so that neither `tag * 0` nor
// `tag - tag` is sure to be zero.
bool nans_may_arise(const Formula *formula, Tag tag);

// The processor's maximum or minimum gives its second operand if either is a NaN. This is a node
// with its operands in that order, or TAG_UNNAMED if they may change places: where no NaN can
// arise, and in the steps of a pool.
Tag nans_ordered_extremum(Formula *formula, ExprOp op, Tag first, Tag second);
// fmaxf or fminf, which gives the other operand for a NaN.
Tag nans_skipping_extremum(Formula *formula, ExprOp op, Tag a, Tag b);

// The value that `test` checks for a NaN or an infinity, or TAG_ZERO. `outcome` gets the test's
// outcome for those.
Tag nans_tested_value(const Formula *formula, Tag test, bool *outcome);
// A simpler form of `test ? yes : no`, or TAG_UNNAMED.
Tag nans_simplify_select(Formula *formula, Tag test, Tag yes, Tag no);
