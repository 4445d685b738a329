#include "expr/signs.h"

bool signs_take_apart(const Formula *formula, Tag signs, Tag words[WORD_BITS]) {
    if (!signs_are(formula, signs))
        return false;
    for (int bit = 0; bit < WORD_BITS; bit++) {
        Expr link = signs == TAG_ZERO ? (Expr){0} : formula_expr(formula, signs);
        words[bit] = link.a;
        signs = link.b;
    }
    return true;
}

Tag signs_put_together(Formula *formula, const Tag words[WORD_BITS], uint32_t site) {
    Tag signs = TAG_ZERO;
    for (int bit = WORD_BITS; bit-- > 0;)
        if (signs != TAG_ZERO || words[bit] != TAG_ZERO)
            signs = formula_node(formula, EXPR_SIGNS, words[bit], signs, site);
    return signs;
}

// All ones if any of these bits is set.
static Tag mask_of_any(Formula *formula, Tag signs, uint32_t bits) {
    Tag any = TAG_ZERO;
    for (; signs != TAG_ZERO; signs = formula_expr(formula, signs).b, bits >>= 1)
        if (bits & 1)
            any = algebra_blend(formula, formula_expr(formula, signs).a,
                                formula_literal(formula, UINT32_MAX), any);
    return any;
}

bool signs_test(Formula *formula, Tag signs, uint32_t bits, Condition *condition) {
    if (!signs_are(formula, signs))
        return false;
    Tag lane = TAG_ZERO;
    int tested = 0;
    int lanes = 0;
    for (Tag link = signs; link != TAG_ZERO; link = formula_expr(formula, link).b) {
        if (bits >> lanes++ & 1) {
            lane = formula_expr(formula, link).a;
            tested++;
        }
    }
    // A few of the lanes are comparisons that were done side by side, as in `a && b`.
    enum { FEW_LANES = 4 };
    if (tested > 1 && tested < lanes && tested <= FEW_LANES) {
        *condition = algebra_sign(formula, mask_of_any(formula, signs, bits));
        return true;
    }
    *condition = tested > 1 ? (Condition){signs, false} : algebra_sign(formula, lane);
    return tested <= 1 || tested == lanes;
}

Tag signs_invert(Formula *formula, Tag signs, uint32_t all) {
    Tag words[WORD_BITS];
    if (!signs_take_apart(formula, signs, words))
        return TAG_UNNAMED;
    for (int bit = 0; bit < WORD_BITS; bit++) {
        if ((all >> bit & 1) != tag_is_dynamic(words[bit]) ||
            (!tag_is_dynamic(words[bit]) && words[bit] != TAG_ZERO))
            return TAG_UNNAMED;
        if (words[bit] != TAG_ZERO)
            words[bit] =
                algebra_blend(formula, words[bit], TAG_ZERO, formula_literal(formula, UINT32_MAX));
    }
    return signs_put_together(formula, words, formula_expr(formula, signs).c);
}

Tag signs_shift(Formula *formula, Tag signs, int places) {
    Tag words[WORD_BITS];
    Tag shifted[WORD_BITS];
    if (abs(places) >= WORD_BITS || !signs_take_apart(formula, signs, words))
        return TAG_UNNAMED;
    for (int bit = 0; bit < WORD_BITS; bit++)
        shifted[bit] =
            bit - places >= 0 && bit - places < WORD_BITS ? words[bit - places] : TAG_ZERO;
    return signs_put_together(formula, shifted, formula_expr(formula, signs).c);
}

Tag signs_join(Formula *formula, Tag a, Tag b) {
    Tag words[WORD_BITS];
    Tag others[WORD_BITS];
    if (!signs_take_apart(formula, a, words) || !signs_take_apart(formula, b, others))
        return TAG_UNNAMED;
    for (int bit = 0; bit < WORD_BITS; bit++) {
        if (words[bit] != TAG_ZERO && others[bit] != TAG_ZERO)
            return TAG_UNNAMED;
        words[bit] |= others[bit];
    }
    return signs_put_together(formula, words, formula_expr(formula, a).c);
}

static bool spread_bits(Formula *formula, Tag tag, Tag words[WORD_BITS]) {
    if (tag_is_dynamic(tag) || tag == TAG_UNNAMED)
        return signs_take_apart(formula, tag, words);
    for (int bit = 0; bit < WORD_BITS; bit++)
        words[bit] =
            formula_bits(formula, tag) >> bit & 1 ? formula_literal(formula, UINT32_MAX) : TAG_ZERO;
    return true;
}

Tag signs_splice(Formula *formula, Tag into, size_t at, Tag from, size_t skip, size_t count) {
    Tag words[WORD_BITS];
    Tag others[WORD_BITS];
    if (!signs_are(formula, from) || !spread_bits(formula, into, words) ||
        !spread_bits(formula, from, others))
        return TAG_UNNAMED;
    Tag any = TAG_ZERO;
    uint32_t bits = 0;
    for (size_t bit = 0; bit < WORD_BITS; bit++) {
        if (bit - 8 * at < 8 * count)
            words[bit] = others[bit - 8 * at + 8 * skip];
        any |= words[bit];
        bits |= tag_is_dynamic(words[bit]) ? 0 : formula_bits(formula, words[bit]) >> 31 << bit;
    }
    return tag_is_dynamic(any) ? signs_put_together(formula, words, formula_expr(formula, from).c)
                               : formula_literal(formula, bits);
}
