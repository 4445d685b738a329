#include "evaluation.h"

#include <math.h>

#include "expr/zeros.h"
#include "support/bits.h"

static float number_of(Evaluation *evaluation, Tag tag) {
    float number = float_of_bits(evaluation_bits(evaluation, tag));
    evaluation->is_undefined |= !isfinite(number);
    return number;
}

static float sum_of(Evaluation *evaluation, float a, float b) {
    evaluation->magnitude = fmaxf(evaluation->magnitude, fmaxf(fabsf(a), fabsf(b)));
    return a + b;
}

// Not algebra_evaluate, which is under test.
static float apply(Evaluation *evaluation, ExprOp op, float a, float b) {
    switch (op) {
    case EXPR_ADD: return sum_of(evaluation, a, b);
    case EXPR_SUB: return sum_of(evaluation, a, -b);
    case EXPR_MUL: return a * b;
    case EXPR_DIV: evaluation->is_undefined |= fpclassify(b) != FP_NORMAL; return a / b;
    case EXPR_MAX:
    case EXPR_AT_LEAST: return fmaxf(a, b);
    case EXPR_MIN:
    case EXPR_AT_MOST: return fminf(a, b);
    case EXPR_POW: return powf(a, b);
    case EXPR_NEG: return -a;
    case EXPR_ABS: return fabsf(a);
    case EXPR_SQRT:
        evaluation->is_undefined |= a < 0 || fpclassify(a) == FP_SUBNORMAL;
        return sqrtf(a);
    case EXPR_EXP: return expf(a);
    case EXPR_LOG: return logf(a);
    case EXPR_TANH: return tanhf(a);
    case EXPR_ERF: return erff(a);
    case EXPR_SIN: return sinf(a);
    case EXPR_COS: return cosf(a);
    case EXPR_FLOOR: return floorf(a);
    case EXPR_CEIL: return ceilf(a);
    case EXPR_ROUND: return rintf(a);
    case EXPR_LESS: return (float)(a < b);
    case EXPR_EQUAL: return (float)(a == b);
    case EXPR_LESS_OR_EQUAL: return (float)(a <= b);
    case EXPR_IS_NAN: return (float)(isnan(a) != 0);
    default: fail_msg("no meaning for %s", formula_op_name(op)); return NAN;
    }
}

Tag evaluation_resolve(Evaluation *evaluation, Tag tag) {
    while (formula_op(evaluation->formula, tag) == EXPR_SELECT) {
        Expr select = formula_expr(evaluation->formula, tag);
        tag = evaluation_bits(evaluation, select.a) ? select.b : select.c;
    }
    return tag;
}

// Not bytes_of_tag, which is under test.
static uint32_t chosen_bytes(uint32_t word, uint32_t places) {
    enum { IS_SIGN = 8, IS_TAKEN = 16 };
    uint32_t bits = 0;
    for (int i = 0; i < 4; i++, places >>= 8) {
        uint8_t byte = (uint8_t)(word >> 8 * (places % 4));
        if (places & IS_TAKEN)
            bits |= (places & IS_SIGN ? (byte >> 7) * 0xffU : byte) << 8 * i;
    }
    return bits;
}

// A view or a cast, as the nearest float.
static uint32_t typed_bits(Evaluation *evaluation, ExprOp op, Expr node) {
    if (op == EXPR_CAST)
        return evaluation_bits(evaluation, node.a);
    const uint8_t *bytes = (const uint8_t *)&evaluation->elements[node.a - FIRST_ELEMENT];
    return bits_of_float((float)element_get(formula_bits(evaluation->formula, node.c),
                                            bytes + formula_bits(evaluation->formula, node.b), 0));
}

uint32_t evaluation_bits(Evaluation *evaluation, Tag tag) {
    tag = evaluation_resolve(evaluation, tag);
    ExprOp op = formula_op(evaluation->formula, tag);
    if (op == EXPR_WORD)
        return tag_is_dynamic(tag) ? evaluation->elements[tag - FIRST_ELEMENT]
                                   : formula_bits(evaluation->formula, tag);
    Expr node = formula_expr(evaluation->formula, tag);
    if (op == EXPR_BYTES)
        return chosen_bytes(evaluation_bits(evaluation, node.a), node.b);
    if (op == EXPR_JOINED)
        return evaluation_bits(evaluation, node.a) | evaluation_bits(evaluation, node.b);
    if (op == EXPR_VIEW || op == EXPR_CAST)
        return typed_bits(evaluation, op, node);
    if (op == EXPR_WHOLE)
        return (uint32_t)(int64_t)number_of(evaluation, node.a)
               << formula_bits(evaluation->formula, node.b);
    // The only function of an id that the tests make is the id itself.
    if (op == EXPR_NUMBER)
        return bits_of_float((float)(int32_t)evaluation_bits(evaluation, node.a));
    // The bytes of several words may make a -0, which is not less than zero but has a sign.
    if (zeros_is_sign_test(evaluation->formula, tag))
        return bits_of_float(signbit(number_of(evaluation, node.a)) ? 1 : 0);
    evaluation->is_opaque |= op_is_opaque(op);
    evaluation->is_incomplete |= op == EXPR_ELIDED;
    if (op_is_opaque(op) || op == EXPR_ELIDED)
        return 0;
    float a = number_of(evaluation, node.a);
    float b = number_of(evaluation, node.b);
    return bits_of_float(op_is_product(op)
                             ? sum_of(evaluation, a * b, number_of(evaluation, node.c))
                             : apply(evaluation, op, a, b));
}

bool evaluation_agrees(const Evaluation *evaluation, float expected, float actual,
                       float tolerance) {
    float scale = fmaxf(evaluation->magnitude, fabsf(expected));
    return expected == actual || fabsf(expected - actual) <= tolerance * scale + 1e-30F;
}

static uint64_t tag_fingerprint(const Formula *formula, Tag tag) {
    ExprOp op = formula_op(formula, tag);
    if (op == EXPR_WORD)
        return tag_is_dynamic(tag)
                   ? tag
                   : hash_mix(formula_bits(formula, tag),
                              tag <= TAG_UNNAMED ? tag : formula_address(formula, tag) + 2);
    Tag operands[3];
    int count = formula_operands(formula, tag, operands);
    uint64_t hash = hash_mix(op, op == EXPR_ELIDED ? formula_expr(formula, tag).a : 0);
    for (int i = 0; i < count; i++)
        hash = hash_mix(hash, tag_fingerprint(formula, operands[i]));
    return hash;
}

uint64_t word_fingerprint(const Formula *formula, const Word *word) {
    // The fast path does not stop to see that a product is of two zeros.
    if (word->count == LONE_PRODUCT && word->last_x == TAG_ZERO && word->last_w == TAG_ZERO)
        return word_fingerprint(formula, &(Word){0});
    uint64_t hash = word->count;
    if (word->count != LONE_PRODUCT)
        hash = hash_mix(hash, tag_fingerprint(formula, word->tag));
    int first = word->count == LONE_PRODUCT ? PLANE_LAST_X : PLANE_FIRST_X;
    for (int plane = first; word->count != 0 && plane <= PLANE_LAST_W; plane++)
        hash = hash_mix(hash, tag_fingerprint(formula, word->planes[plane]));
    return hash;
}
