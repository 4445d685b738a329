#include "expr/nans.h"

#include <float.h>
#include <math.h>

#include "expr/carry.h"
#include "expr/estimates.h"
#include "expr/trees.h"

enum { MAX_DEPTH = 4, MAX_VISITS = 64 };

// 0 for tensor data.
static float number_of(const Formula *formula, Tag tag) {
    return tag_is_dynamic(tag) ? 0 : formula_float(formula, tag);
}

static bool is_extreme(const Formula *formula, Tag tag) {
    return fabsf(number_of(formula, tag)) >= FLT_MAX;
}

Condition nans_unordered(Formula *formula, Tag a, Tag b) {
    bool has_nan = isnan(number_of(formula, a)) || isnan(number_of(formula, b));
    if (has_nan || !tag_is_dynamic(a | b))
        return (Condition){TAG_ZERO, has_nan};
    if (tag_is_dynamic(a & b) && a != b)
        return (Condition){formula_node(formula, EXPR_UNORDERED, a, b, 0), false};
    return (Condition){formula_node(formula, EXPR_IS_NAN, tag_is_dynamic(a) ? a : b, 0, 0), false};
}

// Whether finite operands can make it a NaN, as in `sqrt(x) >= 0`.
static bool is_partial(const Formula *formula, Tag tag) {
    switch (formula_node_op(formula, tag)) {
        // A domain is an interval, so a function that has one is a NaN at an end of the floats.
#define F(X, NAME, name, function) \
    case EXPR_##NAME: return isnan(function(-FLT_MAX)) || isnan(function(FLT_MAX));
        LIBM_OPS(F, )
#undef F
    case EXPR_POW: return true;
    default: return false;
    }
}

// `x - m` with a maximum m, which may also be the result of an earlier loop or call.
static bool may_be_softmax_shift(const Formula *formula, Tag tag) {
    if (formula_node_op(formula, tag) != EXPR_SUB)
        return false;
    Expr difference = formula_expr(formula, tag);
    ExprOp op = formula_node_op(formula, difference.b);
    return tag_is_dynamic(difference.a & difference.b) &&
           ((carry_traits(formula, difference.b) & HOLDS_MAXIMA) || op == EXPR_MAX ||
            op == EXPR_AT_LEAST || op == EXPR_SELECT);
}

// A sum other than `x + c`, which has a root unless x is an Exp and c is positive.
static bool may_be_sum_of_exps(const Formula *formula, Tag tag) {
    if (formula_node_op(formula, tag) != EXPR_ADD)
        return op_is_sum(formula_node_op(formula, tag));
    Expr sum = formula_expr(formula, tag);
    float offset = number_of(formula, sum.a) + number_of(formula, sum.b);
    ExprOp op = formula_node_op(formula, tag_is_dynamic(sum.a) ? sum.a : sum.b);
    return offset == 0 || (offset > 0 && op == EXPR_EXP);
}

static bool may_arise(const Formula *formula, Tag tag, bool looks_back, int depth) {
    ExprOp op = depth < MAX_DEPTH ? formula_node_op(formula, tag) : EXPR_WORD;
    if (op == EXPR_WORD)
        return looks_back && (carry_traits(formula, tag) & (MAY_HOLD_NAN | MAY_HOLD_INFINITY));
    Expr node = formula_expr(formula, tag);
    switch (op) {
    // Zeros of padding meet the steps of a Softmax or a Sigmoid, which stay finite.
    case EXPR_EXP: return !may_be_softmax_shift(formula, node.a);
    case EXPR_DIV:
        // Newton's step multiplies an estimate by its error, which counts as zero. Where that is
        // a NaN, the estimate itself says so.
        if (estimate_failures(formula, tag))
            return false;
        return tag_is_dynamic(node.b) ? !may_be_sum_of_exps(formula, node.b)
                                      : may_arise(formula, node.a, looks_back, depth + 1);
    case EXPR_TERM:
    case EXPR_SAMPLE:
        return may_arise(formula, node.a, looks_back, depth + 1) ||
               may_arise(formula, node.c, looks_back, depth + 1);
    case EXPR_ADD:
    case EXPR_SUB:
    case EXPR_MUL:
    case EXPR_NEG:
    case EXPR_ABS:
        return may_arise(formula, node.a, looks_back, depth + 1) ||
               may_arise(formula, node.b, looks_back, depth + 1);
    default: return is_partial(formula, tag);
    }
}

bool nans_may_arise(const Formula *formula, Tag tag) {
    return may_arise(formula, tag, true, 0);
}

// EXPR_MAX or EXPR_MIN, for any kind of extremum.
static ExprOp plain_extremum(ExprOp op) {
    return op == EXPR_MAX || op == EXPR_AT_LEAST ? EXPR_MAX : EXPR_MIN;
}

// As nans_may_arise, and also through bounds, which pass on a NaN in their second operand.
// It does not look back at earlier calls: see has_lone_nan.
static bool may_meet_nan(const Formula *formula, Tag tag) {
    for (int depth = 0; depth < MAX_DEPTH; depth++) {
        ExprOp op = formula_node_op(formula, tag);
        if (op == EXPR_AT_LEAST || op == EXPR_AT_MOST)
            tag = formula_expr(formula, tag).b;
    }
    return may_arise(formula, tag, false, 0);
}

// Whether just one of them may be a NaN, and the other is not a pool's extremum so far. Once an
// earlier call may have made a NaN, all tensor data that meets a constant counts as such: a sum
// keeps too few of its terms to tell, and all of a tensor must get one formula.
static bool has_lone_nan(const Formula *formula, Tag a, Tag b) {
    bool meets_earlier_nan = carry_has_nans(formula) && tag_is_dynamic(a) != tag_is_dynamic(b);
    return formula_node_op(formula, a) != EXPR_MAX && formula_node_op(formula, a) != EXPR_MIN &&
           formula_node_op(formula, b) != EXPR_MAX && formula_node_op(formula, b) != EXPR_MIN &&
           !is_extreme(formula, a) && !is_extreme(formula, b) &&
           (meets_earlier_nan || may_meet_nan(formula, a) != may_meet_nan(formula, b));
}

Tag nans_ordered_extremum(Formula *formula, ExprOp op, Tag first, Tag second) {
    if (!has_lone_nan(formula, first, second) || algebra_is_neutral(formula, op, first) ||
        algebra_is_neutral(formula, op, second))
        return TAG_UNNAMED;
    return formula_node(formula, op == EXPR_MAX ? EXPR_AT_LEAST : EXPR_AT_MOST, first, second, 0);
}

Tag nans_skipping_extremum(Formula *formula, ExprOp op, Tag a, Tag b) {
    return has_lone_nan(formula, a, b) && (may_meet_nan(formula, b) || !tag_is_dynamic(a))
               ? algebra_apply(formula, op, b, a)
               : algebra_apply(formula, op, a, b);
}

// The same value, but if it is an extremum of `value`, then one that lets a NaN there through.
static Tag passing_nan(Formula *formula, Tag tag, Tag value) {
    ExprOp op = formula_node_op(formula, tag);
    if (op < EXPR_MAX || op > EXPR_AT_MOST)
        return tag;
    Expr node = formula_expr(formula, tag);
    bool may_be_nan = may_meet_nan(formula, value) || !tag_is_dynamic(node.b);
    Tag swapped = may_be_nan && algebra_are_same(formula, node.a, value)
                      ? nans_ordered_extremum(formula, plain_extremum(op), node.b, node.a)
                      : TAG_UNNAMED;
    return swapped == TAG_UNNAMED ? tag : swapped;
}

Condition nans_or_unordered(Formula *formula, ExprOp op, Tag a, Tag b) {
    // `x < x` is known to be false unless the tag is opaque, and so may stand for two values.
    if (a == b && !tag_is_dynamic(algebra_apply(formula, EXPR_LESS, a, b)))
        return op == EXPR_LESS ? nans_unordered(formula, a, b) : (Condition){TAG_ZERO, true};
    Tag value = tag_is_dynamic(a) ? a : b;
    Tag bound = value == a ? b : a;
    // `|x| != infinity`, ordered, is one way to write isfinite.
    if (op == EXPR_EQUAL && number_of(formula, bound) == INFINITY &&
        formula_node_op(formula, value) == EXPR_ABS)
        return (Condition){algebra_apply(formula, EXPR_LESS, value, bound), true};
    // `|x| <= FLT_MAX` is the other, or `x >= -FLT_MAX && x <= FLT_MAX`.
    bool catches_nan = is_partial(formula, value) || number_of(formula, a) >= FLT_MAX ||
                       number_of(formula, b) <= -FLT_MAX;
    if (op == EXPR_LESS &&
        (has_lone_nan(formula, a, b) ||
         (!tag_is_dynamic(bound) && !isinf(number_of(formula, bound)) && catches_nan)))
        return (Condition){formula_node(formula, EXPR_LESS_OR_EQUAL, b, a, 0), true};
    return (Condition){algebra_apply(formula, op, a, b), false};
}

Tag nans_tested_value(const Formula *formula, Tag test, bool *outcome) {
    ExprOp op = formula_node_op(formula, test);
    if (op < EXPR_LESS || op > EXPR_UNORDERED)
        return TAG_ZERO;
    Expr sides = formula_expr(formula, test);
    *outcome = true;
    if (op == EXPR_IS_NAN || op == EXPR_UNORDERED)
        return sides.a;
    if (!is_extreme(formula, sides.a) && !is_extreme(formula, sides.b))
        return TAG_ZERO;
    if (op != EXPR_EQUAL)
        *outcome = number_of(formula, sides.a) > 0 || number_of(formula, sides.b) < 0;
    Tag value = tag_is_dynamic(sides.a) ? sides.a : sides.b;
    // Finite numbers must all go the other way, FLT_MAX itself included.
    bool is_infinite = isinf(number_of(formula, value == sides.a ? sides.b : sides.a));
    if (op == EXPR_EQUAL ? !is_infinite : !is_infinite && *outcome != (op == EXPR_LESS))
        return TAG_ZERO;
    return formula_node_op(formula, value) == EXPR_ABS ? formula_expr(formula, value).a : value;
}

// Whether `test` is a comparison of `value`, which a NaN there makes false.
static bool compares(const Formula *formula, Tag test, Tag value) {
    ExprOp op = formula_node_op(formula, test);
    if (op != EXPR_LESS && op != EXPR_EQUAL && op != EXPR_LESS_OR_EQUAL)
        return false;
    Expr sides = formula_expr(formula, test);
    return algebra_are_same(formula, sides.a, value) || algebra_are_same(formula, sides.b, value);
}

// What `tag` comes to if `value` is a NaN.
static Tag given_nan(const Formula *formula, Tag tag, Tag value) {
    while (formula_node_op(formula, tag) == EXPR_SELECT &&
           compares(formula, formula_expr(formula, tag).a, value))
        tag = formula_expr(formula, tag).c;
    return tag;
}

// Whether `tag` is not finite whenever `value` is not.
static bool passes_on(const Formula *formula, Tag tag, Tag value, int depth) {
    if (!tag_is_dynamic(tag))
        return !isfinite(number_of(formula, tag));
    if (algebra_are_same(formula, tag, value))
        return true;
    ExprOp op = depth < MAX_DEPTH ? formula_node_op(formula, tag) : EXPR_WORD;
    if (op == EXPR_WORD)
        return false;
    Expr node = formula_expr(formula, tag);
    if (op == EXPR_SELECT)
        return passes_on(formula, node.b, value, depth + 1) &&
               passes_on(formula, node.c, value, depth + 1);
    bool is_arithmetic = op == EXPR_ADD || op == EXPR_SUB || op == EXPR_MUL || op == EXPR_NEG ||
                         op == EXPR_ABS || op == EXPR_SQRT;
    return is_arithmetic && (passes_on(formula, node.a, value, depth + 1) ||
                             passes_on(formula, node.b, value, depth + 1));
}

// Whether `tag` is computed from `value`. `*visits` runs out if that takes too long to tell.
static bool rests_on(const Formula *formula, Tag tag, Tag value, int *visits) {
    if (algebra_are_same(formula, tag, value))
        return true;
    Tag operands[3];
    int count = tag_is_node(tag) && --*visits > 0 ? formula_operands(formula, tag, operands) : 0;
    for (int i = 0; i < count; i++)
        if (algebra_are_same(formula, operands[i], value))
            return true;
    for (int i = 0; i < count; i++)
        if (rests_on(formula, operands[i], value, visits))
            return true;
    return false;
}

// A test that only spoils the result of a function for a spoilt operand says nothing new. One that
// spoils another number does, as a later maximum may turn that into a trigger.
static bool spoils_own_result(const Formula *formula, Tag usual, Tag value) {
    int visits = MAX_VISITS;
    return rests_on(formula, usual, value, &visits) ||
           (visits <= 0 && !nans_may_arise(formula, value));
}

// Whether a bound or a choice in the last steps of `tag` makes a number of a NaN in `value`.
static bool stops_nan(const Formula *formula, Tag tag, Tag value, int depth) {
    tag = given_nan(formula, tag, value);
    if (!tag_is_dynamic(tag))
        return !isnan(number_of(formula, tag));
    if (algebra_are_same(formula, tag, value) || !tag_is_node(tag) || depth == MAX_DEPTH)
        return false;
    ExprOp op = formula_node_op(formula, tag);
    if (op == EXPR_AT_LEAST || op == EXPR_AT_MOST)
        return stops_nan(formula, formula_expr(formula, tag).b, value, depth + 1);
    Tag operands[3];
    int count = formula_operands(formula, tag, operands), visits = MAX_VISITS;
    bool stops = false;
    for (int i = 0; i < count; i++) {
        if (!rests_on(formula, operands[i], value, &visits))
            continue;
        if (!stops_nan(formula, operands[i], value, depth + 1))
            return false;
        stops = true;
    }
    return stops;
}

// As nans_may_arise, but where the program looks for a NaN, no sum is trusted as a divisor.
static bool may_be_found_nan(const Formula *formula, Tag value) {
    Tag divisor = formula_node_op(formula, value) == EXPR_DIV ? formula_expr(formula, value).b : 0;
    if (!op_is_sum(formula_node_op(formula, divisor)))
        return nans_may_arise(formula, value);
    Expr sum = formula_expr(formula, divisor);
    return tag_is_dynamic(sum.a & sum.b) || formula_node_op(formula, divisor) != EXPR_ADD ||
           nans_may_arise(formula, value);
}

// `mask & x` is a select with a zero on one side. Another such select will be joined to it by an
// `or`, and that needs both to have kept their test.
static bool may_be_half_of_blend(const Formula *formula, Tag tag, int depth) {
    if (!tag_is_dynamic(tag))
        return formula_bits(formula, tag) == 0;
    if (depth == MAX_DEPTH || formula_node_op(formula, tag) != EXPR_SELECT)
        return false;
    Expr select = formula_expr(formula, tag);
    return tree_is(formula, tag) || may_be_half_of_blend(formula, select.b, depth + 1) ||
           may_be_half_of_blend(formula, select.c, depth + 1);
}

// The flags say "equal" and "below" for a NaN too, so code may sort it out on that side. A
// formula's comparison is false for a NaN, so there the test has to come first.
// On the other side it may as well, which lets the rest become a maximum.
static Tag test_for_nan_first(Formula *formula, Tag test, Tag yes, Tag no) {
    Tag sides[] = {yes, no};
    for (int i = 0; i < 2; i++) {
        if (formula_node_op(formula, sides[i]) != EXPR_SELECT)
            continue;
        Expr inner = formula_expr(formula, sides[i]);
        if (formula_node_op(formula, inner.a) != EXPR_IS_NAN ||
            !compares(formula, test, formula_expr(formula, inner.a).a))
            continue;
        sides[i] = inner.c;
        return algebra_select_by(formula, inner.a, inner.b,
                                 algebra_select_by(formula, test, sides[0], sides[1]));
    }
    return TAG_UNNAMED;
}

static bool tests_only_for_nans(const Formula *formula, Tag tree) {
    if (!tag_is_dynamic(tree))
        return true;
    Expr select = formula_expr(formula, tree);
    return formula_node_op(formula, select.a) == EXPR_IS_NAN &&
           tests_only_for_nans(formula, select.b) && tests_only_for_nans(formula, select.c);
}

// The choice by `0 < tree`, as one select for each of the tree's tests.
static Tag select_by_leaves(Formula *formula, Tag tree, Tag yes, Tag no) {
    if (!tag_is_dynamic(tree))
        return formula_float(formula, tree) > 0 ? yes : no;
    Expr select = formula_expr(formula, tree);
    Tag otherwise = select_by_leaves(formula, select.c, yes, no);
    return algebra_select_by(formula, select.a, select_by_leaves(formula, select.b, yes, no),
                             otherwise);
}

// Whether any lane of a vector is a NaN is the same as a test of each in turn.
static Tag select_by_lanes(Formula *formula, Tag signs, Tag yes, Tag no) {
    for (Tag link = signs, before = TAG_ZERO; link != TAG_ZERO;
         link = formula_expr(formula, link).b) {
        Tag word = formula_expr(formula, link).a;
        if (word == before)
            continue;
        Condition lane = algebra_sign(formula, before = word);
        if (lane.negated || formula_node_op(formula, lane.test) != EXPR_IS_NAN)
            return TAG_UNNAMED;
        no = algebra_select(formula, lane, yes, no);
    }
    return no;
}

Tag nans_simplify_select(Formula *formula, Tag test, Tag yes, Tag no) {
    ExprOp op = formula_node_op(formula, test);
    if (op == EXPR_SIGNS)
        return select_by_lanes(formula, test, yes, no);
    // A mask register joins the tests of a maximum's two operands into one.
    if (op == EXPR_LESS && formula_expr(formula, test).a == TAG_ZERO) {
        Tag tree = formula_expr(formula, test).b;
        if (tree_is(formula, tree) && tests_only_for_nans(formula, tree))
            return select_by_leaves(formula, tree, yes, no);
    }
    if (op == EXPR_UNORDERED) {
        Expr sides = formula_expr(formula, test);
        Tag rest =
            algebra_select_by(formula, nans_unordered(formula, sides.b, sides.b).test, yes, no);
        return algebra_select_by(formula, nans_unordered(formula, sides.a, sides.a).test, yes,
                                 rest);
    }
    bool outcome;
    Tag value = nans_tested_value(formula, test, &outcome);
    if (value == TAG_ZERO)
        return test_for_nan_first(formula, test, yes, no);
    Tag special = outcome ? yes : no;
    Tag usual = outcome ? no : yes;
    // A choice between two constants is a mask or an integer, whatever its bits look like.
    if (tag_is_dynamic(special | usual) && passes_on(formula, special, value, 0) &&
        !may_be_half_of_blend(formula, usual, 0) && spoils_own_result(formula, usual, value)) {
        Tag alone = op == EXPR_IS_NAN ? passing_nan(formula, usual, value) : usual;
        if (!may_be_found_nan(formula, value) || !stops_nan(formula, alone, value, 0))
            return alone;
    }
    if (op == EXPR_IS_NAN && algebra_are_same(formula, given_nan(formula, no, value), yes))
        return no;
    // fmaxf(a, b) is `isnan(a) ? b : max(a, b)`.
    if (op == EXPR_IS_NAN && algebra_is_extremum_of(formula, no, value, yes))
        return has_lone_nan(formula, value, yes)
                   ? nans_skipping_extremum(formula, plain_extremum(formula_node_op(formula, no)),
                                            value, yes)
                   : no;
    return test_for_nan_first(formula, test, yes, no);
}
