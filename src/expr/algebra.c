#include "expr/algebra.h"

#include <math.h>

#include "expr/bit_formulas.h"
#include "expr/carry.h"
#include "expr/estimates.h"
#include "expr/nans.h"
#include "expr/trees.h"
#include "expr/whole.h"
#include "expr/zeros.h"
#include "support/bits.h"

#define ALL_ONES 0xffffffffU
#define SIGN_BIT 0x80000000U

enum { MAX_MASK_DEPTH = 8, DEPTH_OF_FORK = 4, MAX_COMPARED_DEPTH = 6 };

static bool same_expression(const Formula *formula, Tag a, Tag b, int depth) {
    if (a == b || !tag_is_node(a) || !tag_is_node(b))
        return a == b || (!tag_is_dynamic(a | b) &&
                          formula_exact_bits(formula, a) == formula_exact_bits(formula, b));
    ExprOp op = formula_op(formula, a);
    if (depth == MAX_COMPARED_DEPTH || op != formula_op(formula, b) ||
        (op_is_opaque(op) && op != EXPR_INTEGER))
        return false;
    Expr first = formula_expr(formula, a);
    Expr second = formula_expr(formula, b);
    if (op_is_tally(op))
        return first.a == second.a && first.b == second.b &&
               same_expression(formula, first.c, second.c, depth + 1);
    return same_expression(formula, first.a, second.a, depth + 1) &&
           same_expression(formula, first.b, second.b, depth + 1) &&
           (op == EXPR_INTEGER || same_expression(formula, first.c, second.c, depth + 1));
}

bool algebra_are_same(const Formula *formula, Tag a, Tag b) {
    return same_expression(formula, a, b, 0);
}

bool algebra_is_extremum_of(const Formula *formula, Tag tag, Tag a, Tag b) {
    ExprOp op = formula_node_op(formula, tag);
    if (op < EXPR_MAX || op > EXPR_AT_MOST)
        return false;
    Expr node = formula_expr(formula, tag);
    return (algebra_are_same(formula, node.a, a) && algebra_are_same(formula, node.b, b)) ||
           (algebra_are_same(formula, node.a, b) && algebra_are_same(formula, node.b, a));
}

// Different values can have the same EXPR_OPAQUE node, and so can what is computed from them.
// Returns such a node that the tag rests on, or TAG_ZERO. Chains are never shared.
static Tag opaque_source(const Formula *formula, Tag tag, int depth) {
    ExprOp op = formula_node_op(formula, tag);
    if (op == EXPR_OPAQUE)
        return tag;
    if (op <= EXPR_MIN || op == EXPR_SIGNS || depth >= MAX_COMPARED_DEPTH)
        return TAG_ZERO;
    Tag operands[3];
    Tag source = TAG_ZERO;
    for (int i = formula_operands(formula, tag, operands); source == TAG_ZERO && i-- > 0;)
        source = opaque_source(formula, operands[i], depth + 1 + (op == EXPR_SELECT));
    return source;
}

static bool are_one_value(const Formula *formula, Tag a, Tag b) {
    return a == b && opaque_source(formula, a, 0) == TAG_ZERO;
}

float algebra_evaluate(ExprOp op, float a, float b) {
    switch (op) {
    case EXPR_ADD: return a + b;
    case EXPR_SUB: return a - b;
    case EXPR_MUL: return a * b;
    case EXPR_DIV: return a / b;
    case EXPR_MAX: return a > b ? a : b;
    case EXPR_MIN: return a < b ? a : b;
    case EXPR_POW: return powf(a, b);
    case EXPR_NEG: return -a;
    case EXPR_ABS: return fabsf(a);
#define F(X, NAME, name, function) \
    case EXPR_##NAME: return function(a);
        LIBM_OPS(F, )
#undef F
    case EXPR_LESS: return (float)(a < b);
    case EXPR_EQUAL: return (float)(a == b);
    default: return NAN;
    }
}

bool algebra_is_neutral(const Formula *formula, ExprOp op, Tag tag) {
    if (tag_is_dynamic(tag))
        return false;
    // Compilers write the lowest float with as few as six digits.
    const float extreme = 3.4e38F;
    float number = formula_float(formula, tag);
    return op == EXPR_MAX ? number <= -extreme : op == EXPR_MIN ? number >= extreme : number == 0;
}

// As where a bias is added to a sum over nothing but padding. Floats would lose digits.
static Tag apply_to_doubles(Formula *formula, ExprOp op, Tag a, Tag b) {
    if (formula_viewed(formula, a).type != TYPE_FLOAT64 &&
        formula_viewed(formula, b).type != TYPE_FLOAT64)
        return TAG_UNNAMED;
    double x = formula_number(formula, a), y = formula_number(formula, b), result;
    switch (op) {
    case EXPR_MAX: return x > y ? a : b;
    case EXPR_MIN: return x < y ? a : b;
    case EXPR_NEG: result = -x; break;
    case EXPR_ADD: result = x + y; break;
    case EXPR_SUB: result = x - y; break;
    case EXPR_MUL: result = x * y; break;
    case EXPR_DIV: result = x / y; break;
    default: return TAG_UNNAMED;
    }
    uint64_t bits;
    memcpy(&bits, &result, sizeof bits);
    return result == 0   ? TAG_ZERO
           : result == x ? a
           : result == y ? b
                         : formula_double_literal(formula, bits);
}

static Tag apply_to_constants(Formula *formula, ExprOp op, Tag a, Tag b) {
    Tag exact = apply_to_doubles(formula, op, a, b);
    if (exact != TAG_UNNAMED)
        return exact;
    float result = algebra_evaluate(op, formula_float(formula, a), formula_float(formula, b));
    if (op == EXPR_MAX || op == EXPR_MIN)
        return formula_has_bits(formula, a, bits_of_float(result)) ? a : b;
    if (op == EXPR_LESS || op == EXPR_EQUAL || (a == TAG_ZERO && b == TAG_ZERO) ||
        (op == EXPR_MUL && (a == TAG_ZERO || b == TAG_ZERO)))
        return formula_float_literal(formula, result);
    // The error of an estimate, which is none.
    if ((op == EXPR_ADD || op == EXPR_SUB) && result == 0 &&
        (a == formula_float_literal(formula, 1) || b == formula_float_literal(formula, 1)))
        return TAG_ZERO;
    return formula_constant_expression(formula, op, a, b, result);
}

static Tag extremum(Formula *formula, ExprOp op, Tag a, Tag b) {
    if (a == b)
        return a;
    Tag dynamic = tag_is_dynamic(a) ? a : b;
    Tag other = tag_is_dynamic(a) ? b : a;
    if (!tag_is_dynamic(other) && !algebra_is_neutral(formula, op, other))
        op = op == EXPR_MAX ? EXPR_AT_LEAST : EXPR_AT_MOST;
    return formula_node(formula, op, dynamic, other, 0);
}

// Compilers may turn a choice between two quotients into a quotient of two choices, and do so only
// in a loop's scalar tail. That is turned back, so that all of a tensor has one formula.
static Tag apply_to_sides(Formula *formula, ExprOp op, Tag a, Tag b) {
    if (op == EXPR_LESS || op == EXPR_EQUAL || formula_node_op(formula, a) != EXPR_SELECT ||
        formula_node_op(formula, b) != EXPR_SELECT)
        return TAG_UNNAMED;
    Expr left = formula_expr(formula, a);
    Expr right = formula_expr(formula, b);
    if (a == b || !algebra_are_same(formula, left.a, right.a))
        return TAG_UNNAMED;
    Tag yes = algebra_apply(formula, op, left.b, right.b);
    return algebra_select_by(formula, left.a, yes, algebra_apply(formula, op, left.c, right.c));
}

Tag algebra_apply(Formula *formula, ExprOp op, Tag a, Tag b) {
    if (!tag_is_dynamic(a | b))
        return apply_to_constants(formula, op, a, b);
    if (op == EXPR_MAX || op == EXPR_MIN) {
        // With a NaN the processor takes the second operand. A maximum that skips NaNs starts from
        // one.
        if (!tag_is_dynamic(a & b) && isnan(formula_float(formula, tag_is_dynamic(a) ? b : a)))
            return b;
        Tag ordered = nans_ordered_extremum(formula, op, a, b);
        return ordered != TAG_UNNAMED ? ordered : extremum(formula, op, a, b);
    }
    if (op == EXPR_MUL && (a == TAG_ZERO || b == TAG_ZERO) && !nans_may_arise(formula, a | b))
        return TAG_ZERO;
    if (op == EXPR_LESS && ((!tag_is_dynamic(b) && formula_float(formula, b) == -INFINITY) ||
                            (!tag_is_dynamic(a) && formula_float(formula, a) == INFINITY)))
        return TAG_ZERO;
    if ((op == EXPR_LESS || op == EXPR_SUB) && are_one_value(formula, a, b) &&
        (op == EXPR_LESS || !nans_may_arise(formula, a)))
        return TAG_ZERO;
    Tag simpler = op == EXPR_MUL   ? estimate_multiply(formula, a, b)
                  : op == EXPR_SUB ? estimate_subtract(formula, a, b)
                                   : TAG_UNNAMED;
    if (simpler == TAG_UNNAMED)
        simpler = apply_to_sides(formula, op, a, b);
    if (simpler != TAG_UNNAMED)
        return simpler;
    formula->sum_work += op == EXPR_MUL || op == EXPR_DIV || op == EXPR_SUB;
    return formula_node(formula, op, a, b, 0);
}

// A select becomes a maximum or a minimum where it can, and is still decided by its test.
static Tag extremum_given(const Formula *formula, Tag tag, Tag test, bool outcome) {
    ExprOp op = formula_node_op(formula, tag);
    if (op < EXPR_MAX || op > EXPR_AT_MOST || formula_op(formula, test) != EXPR_LESS)
        return tag;
    Expr less = formula_expr(formula, test);
    Expr choice = formula_expr(formula, tag);
    bool is_in_order =
        algebra_are_same(formula, choice.a, less.a) && algebra_are_same(formula, choice.b, less.b);
    if (!is_in_order && !(algebra_are_same(formula, choice.a, less.b) &&
                          algebra_are_same(formula, choice.b, less.a)))
        return tag;
    bool takes_larger = op == EXPR_MAX || op == EXPR_AT_LEAST;
    return (takes_larger == outcome) == is_in_order ? choice.b : choice.a;
}

Tag algebra_given(const Formula *formula, Tag tag, Tag test, bool outcome) {
    if (formula_op(formula, tag) != EXPR_SELECT)
        return extremum_given(formula, tag, test, outcome);
    Expr select = formula_expr(formula, tag);
    return !algebra_are_same(formula, select.a, test) ? tag : outcome ? select.b : select.c;
}

// What `tag` is when none of the lanes of an EXPR_SIGNS node has its sign set.
static Tag given_no_sign(Formula *formula, Tag tag, Tag signs) {
    for (; signs != TAG_ZERO; signs = formula_expr(formula, signs).b) {
        Condition lane = algebra_sign(formula, formula_expr(formula, signs).a);
        if (formula_op(formula, tag) == EXPR_SELECT)
            tag = algebra_given(formula, tag, lane.test, lane.negated);
    }
    return tag;
}

// Whether `some` is right also when no sign is set, so that skipping its computation gains only
// time.
static bool covers_no_sign(Formula *formula, Tag some, Tag none, Tag signs) {
    if (algebra_are_same(formula, given_no_sign(formula, some, signs), none))
        return true;
    for (; signs != TAG_ZERO; signs = formula_expr(formula, signs).b) {
        Condition lane = algebra_sign(formula, formula_expr(formula, signs).a);
        if (formula_op(formula, lane.test) != EXPR_LESS)
            continue;
        // The lane's select has already become a maximum or a minimum of what it compared.
        Expr less = formula_expr(formula, lane.test);
        ExprOp op = formula_op(formula, some);
        bool takes_first = (op == EXPR_MAX || op == EXPR_AT_LEAST) != lane.negated;
        if (algebra_is_extremum_of(formula, some, less.a, less.b) &&
            algebra_are_same(formula, takes_first ? less.a : less.b, none))
            return true;
    }
    return false;
}

// To give a zero its sign, code forces that of a maximum or a minimum where it is known anyway.
static Tag without_forced_sign(const Formula *formula, Tag tag, Tag test, bool is_negative) {
    if (formula_op(formula, test) != EXPR_LESS ||
        formula_node_op(formula, tag) != (is_negative ? EXPR_NEG : EXPR_ABS))
        return tag;
    Expr less = formula_expr(formula, test);
    Tag size = is_negative ? formula_expr(formula, tag).a : tag;
    if (!formula_has_bits(formula, less.b, 0) || formula_node_op(formula, size) != EXPR_ABS)
        return tag;
    Tag inner = formula_expr(formula, size).a;
    ExprOp op = formula_node_op(formula, inner);
    bool is_bound =
        is_negative ? op == EXPR_MIN || op == EXPR_AT_MOST : op == EXPR_MAX || op == EXPR_AT_LEAST;
    return inner == less.a || (is_bound && (formula_expr(formula, inner).a == less.a ||
                                            formula_expr(formula, inner).b == less.a))
               ? inner
               : tag;
}

// `x < low ? low : min(x, high)` and `high < x ? high : max(x, low)`, as a loop's scalar tail has
// them, in the form of its vector body. TAG_UNNAMED for anything else.
static Tag clamp_of_select(Formula *formula, Expr less, Tag yes, Tag no) {
    ExprOp op = formula_node_op(formula, no);
    if (tag_is_dynamic(yes) || (op != EXPR_AT_MOST && op != EXPR_AT_LEAST))
        return TAG_UNNAMED;
    Expr inner = formula_expr(formula, no);
    bool tests_low = op == EXPR_AT_MOST;
    Tag x = inner.a, low = tests_low ? yes : inner.b, high = tests_low ? inner.b : yes;
    if (tag_is_dynamic(inner.b) || !algebra_are_same(formula, tests_low ? less.a : less.b, x) ||
        !algebra_are_same(formula, tests_low ? less.b : less.a, yes) ||
        !(formula_float(formula, low) < formula_float(formula, high)) || carry_has_nans(formula) ||
        nans_may_arise(formula, x))
        return TAG_UNNAMED;
    return extremum(formula, EXPR_MIN, extremum(formula, EXPR_MAX, x, low), high);
}

Tag algebra_select(Formula *formula, Condition condition, Tag if_true, Tag if_false) {
    Tag test = condition.test;
    Tag yes = algebra_given(formula, condition.negated ? if_false : if_true, test, true);
    Tag no = algebra_given(formula, condition.negated ? if_true : if_false, test, false);
    if (!tag_is_dynamic(test))
        return formula_bits(formula, test) ? yes : no;
    yes = without_forced_sign(formula, yes, test, true);
    no = without_forced_sign(formula, no, test, false);
    if (algebra_are_same(formula, yes, no) ||
        (formula_op(formula, test) == EXPR_SIGNS && covers_no_sign(formula, yes, no, test)))
        return yes;
    if (formula_op(formula, test) == EXPR_LESS || formula_op(formula, test) == EXPR_LESS_OR_EQUAL) {
        Expr less = formula_expr(formula, test);
        bool is_max =
            algebra_are_same(formula, yes, less.b) && algebra_are_same(formula, no, less.a);
        if (is_max ||
            (algebra_are_same(formula, yes, less.a) && algebra_are_same(formula, no, less.b))) {
            ExprOp op = is_max ? EXPR_MAX : EXPR_MIN;
            Tag ordered = nans_ordered_extremum(formula, op, yes, no);
            return ordered != TAG_UNNAMED ? ordered : extremum(formula, op, no, yes);
        }
        Tag clamp = clamp_of_select(formula, less, yes, no);
        if (clamp != TAG_UNNAMED)
            return clamp;
    }
    Tag simpler = nans_simplify_select(formula, test, yes, no);
    if (simpler != TAG_UNNAMED)
        return simpler;
    if (estimate_take_guard(formula, test, yes, no))
        return no;
    Tag source = opaque_source(formula, test, 0);
    if (source == TAG_ZERO)
        return formula_node(formula, EXPR_SELECT, test, yes, no);
    uint32_t site = formula_expr(formula, source).c;
    return algebra_opaque(formula, algebra_opaque(formula, test, yes, site), no, site);
}

Tag algebra_mask(Formula *formula, Condition condition) {
    return algebra_select(formula, condition, formula_literal(formula, ALL_ONES), TAG_ZERO);
}

// A select that soon comes to a constant, on which bitwise operators may simplify.
static bool is_masked(const Formula *formula, Tag tag) {
    for (int depth = 0; depth < MAX_MASK_DEPTH && formula_op(formula, tag) == EXPR_SELECT;
         depth++) {
        Expr select = formula_expr(formula, tag);
        if (!tag_is_dynamic(select.b & select.c))
            return true;
        tag = select.b;
    }
    return false;
}

static Tag blend(Formula *formula, Tag control, Tag if_set, Tag if_clear, int depth) {
    if (!tag_is_dynamic(control))
        return formula_bits(formula, control) & SIGN_BIT ? if_set : if_clear;
    uint32_t unknown;
    Tag known = tree_known_part(formula, control, &unknown);
    if (bytes_are_packed(formula, control) && !(unknown & SIGN_BIT))
        return blend(formula, known, if_set, if_clear, depth);
    if (depth == MAX_MASK_DEPTH || !is_masked(formula, control))
        return algebra_select_by(formula, zeros_sign_test(formula, control), if_set, if_clear);
    Expr mask = formula_expr(formula, control);
    Tag yes = blend(formula, mask.b, if_set, if_clear, depth + 1);
    Tag no = blend(formula, mask.c, if_set, if_clear, depth + 1);
    return algebra_select_by(formula, mask.a, yes, no);
}

Tag algebra_blend(Formula *formula, Tag control, Tag if_set, Tag if_clear) {
    return blend(formula, control, if_set, if_clear, 0);
}

Tag algebra_truncate(Formula *formula, Tag number) {
    Tag up = algebra_apply(formula, EXPR_CEIL, number, TAG_ZERO);
    Tag down = algebra_apply(formula, EXPR_FLOOR, number, TAG_ZERO);
    return algebra_blend(formula, number, up, down);
}

bool algebra_is_mask(const Formula *formula, Tag tag) {
    if (formula_op(formula, tag) != EXPR_SELECT)
        return tag == TAG_ZERO;
    Expr mask = formula_expr(formula, tag);
    return (formula_has_bits(formula, mask.b, ALL_ONES) && formula_has_bits(formula, mask.c, 0)) ||
           (formula_has_bits(formula, mask.b, 0) && formula_has_bits(formula, mask.c, ALL_ONES));
}

Condition algebra_sign(Formula *formula, Tag tag) {
    if (!tag_is_dynamic(tag))
        return (Condition){TAG_ZERO, formula_bits(formula, tag) & SIGN_BIT};
    if (!is_masked(formula, tag))
        return (Condition){zeros_sign_test(formula, tag), false};
    Expr mask = formula_expr(formula, tag);
    if (!tag_is_dynamic(mask.b | mask.c) &&
        (formula_bits(formula, mask.b) ^ formula_bits(formula, mask.c)) & SIGN_BIT)
        return (Condition){mask.a, formula_bits(formula, mask.c) & SIGN_BIT};
    Tag one = formula_float_literal(formula, 1);
    return (Condition){
        algebra_apply(formula, EXPR_LESS, TAG_ZERO, algebra_blend(formula, tag, one, TAG_ZERO)),
        false};
}

// A packed word of an earlier region names its sources again.
static Tag with_sources(Formula *formula, Tag tag, uint32_t site) {
    const Byte *bytes = carry_bytes(formula, tag);
    return bytes ? bytes_join(formula, bytes, site).tag : tag;
}

Tag algebra_opaque(Formula *formula, Tag a, Tag b, uint32_t site) {
    Tag first = tag_is_dynamic(a) ? a : b;
    Tag second = tag_is_dynamic(a) && tag_is_dynamic(b) && a != b ? b : TAG_ZERO;
    if (!tag_is_dynamic(first))
        return TAG_UNNAMED;
    // Further steps on an opaque value say nothing new.
    if (second == TAG_ZERO && formula_op(formula, first) == EXPR_OPAQUE)
        return first;
    return formula_node(formula, EXPR_OPAQUE, with_sources(formula, first, site),
                        with_sources(formula, second, site), site);
}

// TAG_UNNAMED if the constant has no meaning for floats.
static Tag bitwise_with_constant(Formula *formula, Bitwise op, uint32_t bits, Tag other) {
    if (op == BITWISE_AND_NOT) {
        op = BITWISE_AND;
        bits = ~bits;
    }
    if (bits == (op == BITWISE_AND ? ALL_ONES : 0))
        return other;
    if (op != BITWISE_XOR && bits == (op == BITWISE_AND ? 0 : ALL_ONES))
        return formula_literal(formula, bits);
    if (op == BITWISE_AND && bytes_are_packed(formula, other)) {
        uint32_t unknown;
        Tag tree = tree_known_part(formula, other, &unknown);
        if ((bits & unknown) == 0)
            return algebra_bitwise(formula, op, formula_literal(formula, bits), tree, 0);
    }
    if (is_masked(formula, other) || formula_has_bits(formula, other, 0) ||
        formula_has_bits(formula, other, ALL_ONES))
        return TAG_UNNAMED;
    if (op == BITWISE_XOR && bits == SIGN_BIT)
        return algebra_apply(formula, EXPR_NEG, other, TAG_ZERO);
    if (op == BITWISE_AND && bits == ~SIGN_BIT)
        return algebra_apply(formula, EXPR_ABS, other, TAG_ZERO);
    if (op == BITWISE_AND && bits == SIGN_BIT)
        return algebra_blend(formula, other, formula_literal(formula, SIGN_BIT), TAG_ZERO);
    if (op == BITWISE_OR && bits == ~SIGN_BIT)
        return algebra_blend(formula, other, formula_literal(formula, ALL_ONES),
                             formula_literal(formula, bits));
    if (op == BITWISE_OR && bits == SIGN_BIT)
        return algebra_apply(formula, EXPR_NEG, algebra_apply(formula, EXPR_ABS, other, 0), 0);
    return op == BITWISE_AND ? whole_clear_exponent(formula, other, bits)
                             : whole_set_exponent(formula, other, bits);
}

// (a ^ b) ^ b is a. TAG_UNNAMED for anything else.
static Tag undo_xor(const Formula *formula, Tag both, Tag one) {
    if (formula_node_op(formula, both) != EXPR_INT_XOR)
        return TAG_UNNAMED;
    Expr parts = formula_expr(formula, both);
    return algebra_are_same(formula, parts.b, one)   ? parts.a
           : algebra_are_same(formula, parts.a, one) ? parts.b
                                                     : TAG_UNNAMED;
}

static Tag bitwise_step(Formula *formula, Bitwise op, Tag a, Tag b, uint32_t site) {
    // b ^ ((a ^ b) & mask) is a choice between any two numbers.
    if (op == BITWISE_XOR && tag_is_dynamic(a & b) && bits_may_be_float(formula, a) &&
        bits_may_be_float(formula, b))
        return formula_node(formula, EXPR_INT_XOR, a, b, site);
    if (op == BITWISE_AND_NOT)
        a = tag_is_dynamic(a)
                ? bits_apply(formula, EXPR_INT_XOR, a, formula_literal(formula, ALL_ONES), site)
                : formula_literal(formula, ~formula_bits(formula, a));
    ExprOp step = op == BITWISE_OR ? EXPR_INT_OR : op == BITWISE_XOR ? EXPR_INT_XOR : EXPR_INT_AND;
    return a == TAG_UNNAMED ? a : bits_apply(formula, step, a, b, site);
}

static Tag bitwise(Formula *formula, Bitwise op, Tag a, Tag b, uint32_t site, int depth) {
    Tag result = TAG_UNNAMED;
    if (!tag_is_dynamic(a))
        result = bitwise_with_constant(formula, op, formula_bits(formula, a), b);
    if (result == TAG_UNNAMED && !tag_is_dynamic(b) && op != BITWISE_AND_NOT)
        result = bitwise_with_constant(formula, op, formula_bits(formula, b), a);
    if (result != TAG_UNNAMED)
        return result;
    if (!tag_is_dynamic(a | b))
        return formula_literal(formula, (uint32_t)bitwise_evaluate(op, formula_bits(formula, a),
                                                                   formula_bits(formula, b)));
    if (are_one_value(formula, a, b))
        return op == BITWISE_AND || op == BITWISE_OR ? a : TAG_ZERO;
    if (op == BITWISE_XOR && ((result = undo_xor(formula, a, b)) != TAG_UNNAMED ||
                              (result = undo_xor(formula, b, a)) != TAG_UNNAMED))
        return result;
    Tag masked = is_masked(formula, a) ? a : b;
    if (depth >= MAX_MASK_DEPTH * DEPTH_OF_FORK || !is_masked(formula, masked)) {
        bool is_open = bits_are_open(formula, a) || bits_are_open(formula, b);
        result = is_open ? TAG_UNNAMED : bytes_bitwise(formula, op, a, b, site);
        if (result == TAG_UNNAMED)
            result = bitwise_step(formula, op, a, b, site);
        return result != TAG_UNNAMED ? result : algebra_opaque(formula, a, b, site);
    }
    Expr select = formula_expr(formula, masked);
    Tag test = select.a, sides[2];
    // The tests for NaNs in a pool's window are a long chain, of which one side ends at once.
    bool ends = op == BITWISE_OR && formula_has_bits(formula, select.b, ALL_ONES);
    for (int outcome = 0; outcome < 2; outcome++)
        sides[outcome] = bitwise(formula, op, algebra_given(formula, a, test, outcome),
                                 algebra_given(formula, b, test, outcome), site,
                                 depth + (ends ? 1 : DEPTH_OF_FORK));
    return algebra_select_by(formula, test, sides[1], sides[0]);
}

Tag algebra_bitwise(Formula *formula, Bitwise op, Tag a, Tag b, uint32_t site) {
    return bitwise(formula, op, a, b, site, 0);
}
