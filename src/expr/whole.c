#include "expr/whole.h"

#include <float.h>
#include <math.h>

#include "expr/carry.h"
#include "expr/types.h"
#include "support/bits.h"

enum { MANTISSA_BITS = 23, EXPONENT_BIAS = 127, MAX_DEPTH = 12 };

// Sums of such numbers are exact.
static const float LARGEST = 0x1p22F;

typedef struct {
    float low, high;
    bool is_whole;
} Range;

// The integer is the float `number` times two to the power `shift`.
typedef struct {
    Tag number;
    int shift;
} Whole;

static Range range_sum(Range a, Range b) {
    return (Range){a.low + b.low, a.high + b.high, a.is_whole && b.is_whole};
}

static Range range_product(Range a, Range b) {
    if (!isfinite(a.high - a.low) || !isfinite(b.high - b.low))
        return (Range){-INFINITY, INFINITY, false};
    float ends[] = {a.low * b.low, a.low * b.high, a.high * b.low, a.high * b.high};
    return (Range){fminf(fminf(ends[0], ends[1]), fminf(ends[2], ends[3])),
                   fmaxf(fmaxf(ends[0], ends[1]), fmaxf(ends[2], ends[3])),
                   a.is_whole && b.is_whole};
}

static Range range_of_type(ElementType type) {
    return (Range){(float)TYPE_INFO[type].lowest, (float)TYPE_INFO[type].highest,
                   type_is_integer(type)};
}

static Range range_of(const Formula *formula, Tag tag, int depth) {
    const Range any = {-INFINITY, INFINITY, false};
    if (!tag_is_dynamic(tag)) {
        float number = formula_float(formula, tag);
        return isfinite(number) ? (Range){number, number, number == floorf(number)} : any;
    }
    ExprOp op = formula_op(formula, tag);
    Tag source = op == EXPR_CAST ? formula_expr(formula, tag).a : TAG_ZERO;
    if (formula_op(formula, source) == EXPR_VIEW)
        return range_of_type(formula_bits(formula, formula_expr(formula, source).c));
    if (op == EXPR_WORD || op == EXPR_RUN || op == EXPR_ELIDED || op >= EXPR_LOOKUP ||
        depth == MAX_DEPTH)
        return any;
    Expr node = formula_expr(formula, tag);
    Range a = range_of(formula, op == EXPR_SELECT ? node.c : node.a, depth + 1);
    Range b = range_of(formula, node.b, depth + 1);
    bool is_whole = a.is_whole && b.is_whole;
    switch (op) {
    case EXPR_TERM:
    case EXPR_SAMPLE: return range_sum(range_product(a, b), range_of(formula, node.c, depth + 1));
    case EXPR_ADD: return range_sum(a, b);
    case EXPR_SUB: return range_sum(a, (Range){-b.high, -b.low, b.is_whole});
    case EXPR_NEG: return (Range){-a.high, -a.low, a.is_whole};
    case EXPR_ABS: return (Range){0, fmaxf(a.high, -a.low), a.is_whole};
    case EXPR_MUL: return range_product(a, b);
    case EXPR_MAX:
    case EXPR_AT_LEAST: return (Range){fmaxf(a.low, b.low), fmaxf(a.high, b.high), is_whole};
    case EXPR_MIN:
    case EXPR_AT_MOST: return (Range){fminf(a.low, b.low), fminf(a.high, b.high), is_whole};
    case EXPR_SELECT: return (Range){fminf(a.low, b.low), fmaxf(a.high, b.high), is_whole};
    case EXPR_LOG:
        return a.low > 0 ? (Range){logf(a.low), logf(fminf(a.high, FLT_MAX)), false} : any;
    case EXPR_FLOOR:
    case EXPR_CEIL:
    case EXPR_ROUND:
        return (Range){algebra_evaluate(op, a.low, 0), algebra_evaluate(op, a.high, 0), true};
    default: return any;
    }
}

// Constants are gathered, so that adding the bias and taking it away again leaves nothing.
static Tag less_constant(Formula *formula, Tag number, float constant) {
    Expr inner = formula_op(formula, number) == EXPR_SUB ? formula_expr(formula, number)
                                                         : (Expr){.b = number};
    if (!tag_is_dynamic(inner.b) && range_of(formula, inner.b, 0).is_whole) {
        constant += formula_float(formula, inner.b);
        number = inner.a;
    }
    return constant == 0
               ? number
               : algebra_apply(formula, EXPR_SUB, number, formula_float_literal(formula, constant));
}

// An exponent field of 0 is zero, which the power is too but for 6e-39. Those of -1 and 255 are
// infinities, which tensor data never are.
static bool fits_exponent_field(Range range) {
    return range.is_whole && range.low >= -1 && range.high <= 2 * EXPONENT_BIAS + 1;
}

static Tag tag_of(Formula *formula, Whole whole, uint32_t site) {
    Range range = range_of(formula, whole.number, 0);
    if (!tag_is_dynamic(whole.number) || !(range.low >= -LARGEST && range.high <= LARGEST))
        return TAG_UNNAMED;
    if (whole.shift == MANTISSA_BITS && fits_exponent_field(range))
        return algebra_apply(formula, EXPR_POW, formula_float_literal(formula, 2),
                             less_constant(formula, whole.number, EXPONENT_BIAS));
    return formula_node(formula, EXPR_WHOLE, whole.number,
                        formula_literal(formula, (uint32_t)whole.shift), site);
}

static bool read_whole(Formula *formula, Tag tag, Whole *whole) {
    ExprOp op = formula_node_op(formula, tag);
    if (op != EXPR_WHOLE && op != EXPR_POW)
        return false;
    Expr node = formula_expr(formula, tag);
    if (op == EXPR_WHOLE) {
        *whole = (Whole){node.a, (int)formula_bits(formula, node.b)};
        return true;
    }
    // What looked like a finished power may yet get its bias.
    if (node.a != formula_float_literal(formula, 2))
        return false;
    *whole = (Whole){less_constant(formula, node.b, -EXPONENT_BIAS), MANTISSA_BITS};
    return fits_exponent_field(range_of(formula, whole->number, 0));
}

Tag whole_from_float(Formula *formula, Tag number, bool truncates, uint32_t site) {
    Range range = range_of(formula, number, 0);
    Tag whole = number;
    if (!range.is_whole && (!truncates || range.low >= 0))
        whole = algebra_apply(formula, truncates ? EXPR_FLOOR : EXPR_ROUND, number, TAG_ZERO);
    else if (!range.is_whole)
        whole = algebra_truncate(formula, number);
    if (range.low >= -LARGEST && range.high <= LARGEST)
        return tag_of(formula, (Whole){whole, 0}, site);
    if (!tag_is_dynamic(number))
        return TAG_UNNAMED;
    // An inlined floor converts any number, and converts it back. What does not fit is INT32_MIN.
    Tag lowest = formula_float_literal(formula, -0x1p31F);
    Tag fits = algebra_apply(formula, EXPR_LESS, whole, formula_float_literal(formula, 0x1p31F));
    whole =
        algebra_select_by(formula, fits, algebra_apply(formula, EXPR_MAX, whole, lowest), lowest);
    return formula_node(formula, EXPR_WHOLE, whole, TAG_ZERO, site);
}

Tag whole_to_float(Formula *formula, const Byte *bytes, size_t size, bool is_signed,
                   ElementType type) {
    ElementType held;
    if (!bytes_are_integer(formula, bytes, size, is_signed, &held))
        return TAG_UNNAMED;
    if (type_size(held) < WORD_BYTES && (carry_traits(formula, bytes->tag) & IS_INPUT_WORDS))
        return types_cast(formula, types_view(formula, *bytes, held), type);
    Whole found;
    if (bytes->index != 0 || !read_whole(formula, bytes->tag, &found) || found.shift != 0)
        return TAG_UNNAMED;
    // Its low bytes alone may have wrapped around.
    Range range = range_of(formula, found.number, 0);
    Range room = range_of_type(held);
    return held == TYPE_INT32 || (range.low >= room.low && range.high <= room.high)
               ? types_cast(formula, found.number, type)
               : TAG_UNNAMED;
}

Tag whole_add(Formula *formula, ExprOp op, Tag a, Tag b, uint32_t site) {
    if (!tag_is_dynamic(a) && op == EXPR_ADD)
        return tag_is_dynamic(b) ? whole_add(formula, op, b, a, site) : TAG_UNNAMED;
    Whole left = {TAG_UNNAMED, 0};
    Whole right;
    // An input's narrow integer is centred this way. Other arithmetic on bytes is rather an id's.
    if (bytes_are_packed(formula, a) && !tag_is_dynamic(b)) {
        Byte bytes[WORD_BYTES];
        bytes_of_tag(formula, a, bytes);
        left.number = whole_to_float(formula, bytes, WORD_BYTES, true, TYPE_FLOAT32);
    }
    if (left.number == TAG_UNNAMED && !read_whole(formula, a, &left))
        return TAG_UNNAMED;
    if (!tag_is_dynamic(b)) {
        float constant = ldexpf((float)(int32_t)formula_bits(formula, b), -left.shift);
        if (formula_bits(formula, b) % (1U << left.shift) != 0 || fabsf(constant) > LARGEST)
            return TAG_UNNAMED;
        left.number = less_constant(formula, left.number, op == EXPR_ADD ? -constant : constant);
    } else if (read_whole(formula, b, &right) && right.shift == left.shift) {
        left.number = formula_node(formula, op, left.number, right.number, 0);
    } else {
        return TAG_UNNAMED;
    }
    return tag_of(formula, left, site);
}

Tag whole_shift(Formula *formula, Tag whole, int places, uint32_t site) {
    Whole found;
    if (!read_whole(formula, whole, &found) || found.shift != 0 || abs(places) > MANTISSA_BITS)
        return TAG_UNNAMED;
    if (places == MANTISSA_BITS)
        return tag_of(formula, (Whole){found.number, places}, site);
    Tag scaled = algebra_apply(formula, EXPR_MUL, found.number,
                               formula_float_literal(formula, ldexpf(1, places)));
    if (places < 0)
        scaled = algebra_apply(formula, EXPR_FLOOR, scaled, TAG_ZERO);
    return tag_of(formula, (Whole){scaled, 0}, site);
}

static bool is_positive_and_normal(const Formula *formula, Tag number) {
    return tag_is_dynamic(number) && range_of(formula, number, 0).low >= FLT_MIN;
}

// A logarithm may be rounded across a power of two, so a comparison has the last word.
static Tag exponent_of(Formula *formula, Tag number) {
    Tag logarithm = algebra_apply(formula, EXPR_LOG, number, TAG_ZERO);
    logarithm =
        algebra_apply(formula, EXPR_MUL, logarithm, formula_float_literal(formula, (float)M_LOG2E));
    Tag nearest = algebra_apply(formula, EXPR_ROUND, logarithm, TAG_ZERO);
    Tag power = algebra_apply(formula, EXPR_POW, formula_float_literal(formula, 2), nearest);
    return algebra_select_by(formula, algebra_apply(formula, EXPR_LESS, number, power),
                             less_constant(formula, nearest, 1), nearest);
}

Tag whole_exponent_field(Formula *formula, Tag number, int places, uint32_t site) {
    if (places != MANTISSA_BITS || !is_positive_and_normal(formula, number))
        return TAG_UNNAMED;
    Tag field = less_constant(formula, exponent_of(formula, number), -EXPONENT_BIAS);
    return tag_of(formula, (Whole){field, 0}, site);
}

// With an exponent field of zero, the bits are those of a denormal number.
Tag whole_clear_exponent(Formula *formula, Tag number, uint32_t kept) {
    if (kept << 1 != (1U << (MANTISSA_BITS + 1)) - 2 || !is_positive_and_normal(formula, number))
        return TAG_UNNAMED;
    Tag power = algebra_apply(formula, EXPR_POW, formula_float_literal(formula, 2),
                              exponent_of(formula, number));
    Tag mantissa = algebra_apply(formula, EXPR_DIV, number, power);
    Tag fraction = algebra_apply(formula, EXPR_SUB, mantissa, formula_float_literal(formula, 1));
    return formula_node(formula, EXPR_MUL, fraction, formula_float_literal(formula, FLT_MIN), 0);
}

Tag whole_set_exponent(Formula *formula, Tag cleared, uint32_t bits) {
    float power = float_of_bits(bits);
    if (formula_node_op(formula, cleared) != EXPR_MUL || bits % (1U << MANTISSA_BITS) != 0 ||
        !isnormal(power))
        return TAG_UNNAMED;
    Expr scaled = formula_expr(formula, cleared);
    if (scaled.b != formula_float_literal(formula, FLT_MIN) ||
        formula_op(formula, scaled.a) != EXPR_SUB)
        return TAG_UNNAMED;
    Tag mantissa = formula_expr(formula, scaled.a).a;
    if (formula_op(formula, mantissa) != EXPR_DIV ||
        !algebra_are_same(formula, cleared,
                          whole_clear_exponent(formula, formula_expr(formula, mantissa).a,
                                               (1U << MANTISSA_BITS) - 1)))
        return TAG_UNNAMED;
    return power == 1
               ? mantissa
               : algebra_apply(formula, EXPR_MUL, mantissa, formula_float_literal(formula, power));
}
