#include "expr/estimates.h"

#include <float.h>

// In the spare field of a division.
#define IS_ESTIMATE TAG_UNNAMED

// Formula.refined holds the failures of a square root, and two more bits. That for a guard stays,
// because a product that is left in a register may be worked out again afterwards.
enum { FAILS_AT_BOTH = FAILS_AT_ZERO | FAILS_AT_INFINITY, IS_REFINED_DIVISOR = 4, IS_GUARDED = 8 };

static void note_refined(Formula *formula, Tag tag, unsigned bits) {
    MapValue *entry = map_insert(&formula->refined, tag);
    if (entry)
        entry->number |= bits;
    formula->exhausted |= !entry;
}

unsigned estimate_failures(const Formula *formula, Tag node) {
    bool divides = estimate_is(formula, node);
    const MapValue *entry =
        map_find(&formula->refined, divides ? formula_expr(formula, node).b : node);
    if (!entry)
        return 0;
    if (divides)
        return entry->number & IS_REFINED_DIVISOR ? FAILS_AT_BOTH : 0;
    unsigned possible = entry->number & IS_GUARDED ? FAILS_AT_INFINITY : FAILS_AT_BOTH;
    return formula_op(formula, node) == EXPR_SQRT ? entry->number & possible : 0;
}

static bool is_number(const Formula *formula, Tag tag, float number) {
    return !tag_is_dynamic(tag) && formula_float(formula, tag) == number;
}

static bool is_root_of(const Formula *formula, Tag root, Tag square) {
    return formula_node_op(formula, root) == EXPR_SQRT &&
           algebra_are_same(formula, formula_expr(formula, root).a, square);
}

static Tag quotient(Formula *formula, Tag dividend, Tag divisor) {
    formula->sum_work++;
    formula->has_estimates = true;
    return formula_node(formula, EXPR_DIV, dividend, divisor, IS_ESTIMATE);
}

Tag estimate_reciprocal(Formula *formula, Tag divisor) {
    return quotient(formula, formula_float_literal(formula, 1), divisor);
}

bool estimate_is(const Formula *formula, Tag tag) {
    return formula_node_op(formula, tag) == EXPR_DIV && formula_expr(formula, tag).c == IS_ESTIMATE;
}

// The step for a square root halves, and then multiplies by what has come to two.
static bool undoes_halving(const Formula *formula, Tag half, Tag factor) {
    return (is_number(formula, half, 0.5F) && is_number(formula, factor, 2)) ||
           (is_number(formula, half, -0.5F) && is_number(formula, factor, -2));
}

static Tag multiply(Formula *formula, Tag node, Tag factor) {
    ExprOp op = formula_node_op(formula, node);
    if (op != EXPR_MUL && op != EXPR_DIV && op != EXPR_SELECT)
        return TAG_UNNAMED;
    Expr parts = formula_expr(formula, node);
    // The guard for a zero may come before the estimate becomes a root.
    if (op == EXPR_SELECT) {
        bool gives_root = parts.b == TAG_ZERO && estimate_is(formula, parts.c) &&
                          is_root_of(formula, formula_expr(formula, parts.c).b, factor);
        Tag root = gives_root ? multiply(formula, parts.c, factor) : TAG_UNNAMED;
        return root == TAG_UNNAMED ? root : algebra_select_by(formula, parts.a, TAG_ZERO, root);
    }
    if (op == EXPR_MUL) {
        Tag root = tag_is_dynamic(parts.a) ? parts.a : parts.b;
        bool is_root = formula_op(formula, root) == EXPR_SQRT &&
                       undoes_halving(formula, root == parts.a ? parts.b : parts.a, factor);
        return is_root ? root : TAG_UNNAMED;
    }
    if (parts.c != IS_ESTIMATE || factor == TAG_ZERO)
        return TAG_UNNAMED;
    if (algebra_are_same(formula, factor, parts.b)) {
        note_refined(formula, parts.b, IS_REFINED_DIVISOR);
        return parts.a;
    }
    if (undoes_halving(formula, parts.a, factor))
        return estimate_reciprocal(formula, parts.b);
    // The square of a root's estimate, times the radicand.
    if (is_root_of(formula, parts.b, factor) && estimate_is(formula, parts.a) &&
        is_number(formula, formula_expr(formula, parts.a).a, 1) &&
        algebra_are_same(formula, formula_expr(formula, parts.a).b, parts.b)) {
        note_refined(formula, parts.b, IS_REFINED_DIVISOR);
        return formula_float_literal(formula, 1);
    }
    if (!is_number(formula, parts.a, 1))
        return TAG_UNNAMED;
    if (!is_root_of(formula, parts.b, factor))
        return quotient(formula, factor, parts.b);
    note_refined(formula, parts.b, FAILS_AT_BOTH);
    return parts.b;
}

Tag estimate_multiply(Formula *formula, Tag a, Tag b) {
    Tag product = multiply(formula, a, b);
    return product != TAG_UNNAMED ? product : multiply(formula, b, a);
}

Tag estimate_multiply_in_sum(Formula *formula, Tag a, Tag b) {
    Tag dynamic = tag_is_dynamic(a) ? a : b;
    bool is_weighted = !tag_is_dynamic(a & b) && estimate_is(formula, dynamic) &&
                       is_number(formula, formula_expr(formula, dynamic).a, 1) &&
                       estimate_failures(formula, dynamic);
    return is_weighted ? TAG_UNNAMED : estimate_multiply(formula, a, b);
}

Tag estimate_subtract(const Formula *formula, Tag a, Tag b) {
    if (b == TAG_ZERO && estimate_is(formula, a))
        return a;
    bool is_twice = estimate_is(formula, b) && formula_node_op(formula, a) == EXPR_ADD &&
                    formula_expr(formula, a).a == b && formula_expr(formula, a).b == b;
    return is_twice ? b : TAG_UNNAMED;
}

static bool guards_root(const Formula *formula, Tag test, Tag if_true, Tag if_false) {
    ExprOp op = formula_node_op(formula, test);
    if ((op != EXPR_EQUAL && op != EXPR_LESS) || !is_number(formula, if_true, 0))
        return false;
    Expr sides = formula_expr(formula, test);
    if (op == EXPR_EQUAL)
        return (is_number(formula, sides.a, 0) && is_root_of(formula, if_false, sides.b)) ||
               (is_number(formula, sides.b, 0) && is_root_of(formula, if_false, sides.a));
    return formula_node_op(formula, sides.a) == EXPR_ABS && is_number(formula, sides.b, FLT_MIN) &&
           is_root_of(formula, if_false, formula_expr(formula, sides.a).a);
}

bool estimate_take_guard(Formula *formula, Tag test, Tag if_true, Tag if_false) {
    if (!guards_root(formula, test, if_true, if_false))
        return false;
    note_refined(formula, if_false, IS_GUARDED);
    return true;
}
