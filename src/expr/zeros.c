#include "expr/zeros.h"

#include <math.h>

#include "expr/bit_formulas.h"

// The sign bit goes into the spare field of the comparison.
Tag zeros_sign_test(Formula *formula, Tag tag) {
    Tag of_bits = bits_are_open(formula, tag)
                      ? bits_apply(formula, EXPR_INT_LESS, tag, TAG_ZERO, bits_site(formula, tag))
                      : TAG_UNNAMED;
    return of_bits != TAG_UNNAMED ? of_bits
                                  : formula_node(formula, EXPR_LESS, tag, TAG_ZERO,
                                                 formula_literal(formula, 1U << 31));
}

bool zeros_is_sign_test(const Formula *formula, Tag test) {
    return formula_node_op(formula, test) == EXPR_LESS && formula_expr(formula, test).c != TAG_ZERO;
}

// A polynomial uses its argument again and again, so recent results are kept.
enum { REMEMBERED = 64, MOST_STEPS = 512 };

typedef struct {
    const Formula *formula;
    Tag variable;
    int steps_left;
    Tag tags[REMEMBERED];
    float numbers[REMEMBERED];
} Evaluation;

static float value_of(Evaluation *evaluation, Tag tag);

// Zero times an unknown number is zero.
static float product_of(Evaluation *evaluation, Expr node) {
    float a = value_of(evaluation, node.a), b = value_of(evaluation, node.b);
    return (a == 0 && !isinf(b)) || (b == 0 && !isinf(a)) ? 0 : a * b;
}

static float compute(Evaluation *evaluation, Tag tag) {
    ExprOp op = formula_op(evaluation->formula, tag);
    Expr node = formula_expr(evaluation->formula, tag);
    if (op == EXPR_MUL || op_is_product(op))
        return product_of(evaluation, node) + (op == EXPR_MUL ? 0 : value_of(evaluation, node.c));
    if (op_is_tally(op) || op > EXPR_SELECT)
        return NAN;
    float a = value_of(evaluation, node.a);
    if (isnan(a) || (a == 0 && zeros_is_sign_test(evaluation->formula, tag)))
        return NAN;
    if (op == EXPR_SELECT)
        return value_of(evaluation, a != 0 ? node.b : node.c);
    float b = value_of(evaluation, node.b);
    if (isnan(b))
        return NAN;
    switch (op) {
    case EXPR_AT_LEAST: return fmaxf(a, b);
    case EXPR_AT_MOST: return fminf(a, b);
    case EXPR_LESS_OR_EQUAL: return (float)(a <= b);
    case EXPR_IS_NAN: return 0;
    default: return algebra_evaluate(op, a, b);
    }
}

// Where the variable is a negative zero. NaN stands for a number that is not known.
static float value_of(Evaluation *evaluation, Tag tag) {
    if (!tag_is_dynamic(tag))
        return formula_float(evaluation->formula, tag);
    if (algebra_are_same(evaluation->formula, tag, evaluation->variable))
        return -0.0F;
    size_t slot = tag % REMEMBERED;
    if (evaluation->tags[slot] == tag)
        return evaluation->numbers[slot];
    float number =
        tag_is_node(tag) && evaluation->steps_left-- > 0 ? compute(evaluation, tag) : NAN;
    evaluation->tags[slot] = tag;
    return evaluation->numbers[slot] = number;
}

bool zeros_are_told_apart(const Formula *formula, Tag select) {
    if (formula_op(formula, select) != EXPR_SELECT)
        return false;
    Expr node = formula_expr(formula, select);
    if (!zeros_is_sign_test(formula, node.a))
        return false;
    Evaluation evaluation = {formula, formula_expr(formula, node.a).a, .steps_left = MOST_STEPS};
    float if_set = value_of(&evaluation, node.b), if_clear = value_of(&evaluation, node.c);
    // The two halves of a Sigmoid meet only within rounding.
    return !(fabsf(if_set - if_clear) <= 1e-6F * fabsf(if_set));
}
