// Integer instructions that code uses on floats: on the sign bit, to put a power of two
// together from its exponent, and to take a float apart. They run after the instruction's own rule,
// and replace opaque results.
#include "expr/ids.h"
#include "expr/signs.h"
#include "expr/trees.h"
#include "expr/whole.h"
#include "shadow/generic.h"
#include "support/bits.h"

struct BitTrick {
    const char *name;
    Tag (*word)(Execution *execution, int lane); // TAG_UNNAMED if it has no meaning; NULL for bt
    int variant;
};

static uint32_t site_of(Execution *execution) {
    return machine_site(execution->machine, execution->machine->current);
}

// `from_end` counts the sources, among which an immediate is the last.
static Tag source(Execution *execution, int from_end, int lane) {
    const Generic *generic = execution->generic;
    if (generic->has_constant && from_end == 0)
        return formula_literal(execution->formula,
                               (uint32_t)(generic->constant >> 32 * (lane % 2)));
    int operand = generic->visible_count - 1 - from_end + generic->has_constant;
    return word_settle(execution->formula, &execution->in[operand][lane]);
}

static bool is_signs(const Execution *execution, Tag tag) {
    return formula_op(execution->formula, tag) == EXPR_SIGNS;
}

static Tag bitwise(Execution *execution, int lane) {
    Formula *formula = execution->formula;
    Tag bit = source(execution, 0, lane);
    Condition condition;
    if (execution->generic->bit_trick->variant == BITWISE_AND && !tag_is_dynamic(bit) &&
        __builtin_popcount(formula_bits(formula, bit)) == 1 &&
        signs_test(formula, source(execution, 1, lane), formula_bits(formula, bit), &condition))
        return algebra_select(formula, condition, bit, TAG_ZERO);
    if (execution->generic->bit_trick->variant == BITWISE_OR && is_signs(execution, bit))
        return signs_join(formula, source(execution, 1, lane), bit);
    return algebra_bitwise(execution->formula, execution->generic->bit_trick->variant,
                           source(execution, 1, lane), source(execution, 0, lane),
                           site_of(execution));
}

static Tag change_bit(Execution *execution, int lane) {
    const Generic *generic = execution->generic;
    if (!generic->has_constant)
        return TAG_UNNAMED;
    uint64_t bit = (uint64_t)1 << generic->immediate % (8 * generic->operands[0].size);
    return algebra_bitwise(execution->formula, generic->bit_trick->variant,
                           formula_literal(execution->formula, (uint32_t)(bit >> 32 * lane)),
                           source(execution, 1, lane), site_of(execution));
}

static bool has_wide_lanes(const Generic *generic) {
    return generic->operands[0].kind == OPERAND_VECTOR
               ? generic->name[strlen(generic->name) - 1] == 'q'
               : generic->operands[0].size == 8;
}

// The variant is 1 for a shift that copies the sign.
static Tag shift_right(Execution *execution, int lane) {
    const Generic *generic = execution->generic;
    Formula *formula = execution->formula;
    bool is_wide = has_wide_lanes(generic);
    bool is_signed = generic->bit_trick->variant;
    if (!generic->has_constant)
        return TAG_UNNAMED;
    Tag signs = source(execution, 1, lane);
    if (is_signs(execution, signs))
        return is_wide || is_signed ? TAG_UNNAMED
                                    : signs_shift(formula, signs, -generic->immediate);
    if (generic->immediate == (is_wide ? 63 : 31)) {
        uint32_t if_set = is_signed ? UINT32_MAX : !is_wide || lane % 2 == 0;
        return algebra_blend(formula, source(execution, 1, lane | is_wide),
                             formula_literal(formula, if_set), TAG_ZERO);
    }
    Tag exponent =
        is_wide ? TAG_UNNAMED
                : whole_exponent_field(formula, signs, generic->immediate, site_of(execution));
    if (exponent != TAG_UNNAMED)
        return exponent;
    return is_wide || !is_signed ? TAG_UNNAMED
                                 : whole_shift(formula, source(execution, 1, lane),
                                               -generic->immediate, site_of(execution));
}

static Tag shift_left(Execution *execution, int lane) {
    const Generic *generic = execution->generic;
    if (!generic->has_constant || has_wide_lanes(generic))
        return TAG_UNNAMED;
    Tag number = source(execution, 1, lane);
    return is_signs(execution, number)
               ? signs_shift(execution->formula, number, generic->immediate)
               : whole_shift(execution->formula, number, generic->immediate, site_of(execution));
}

static bool has_bits(const Execution *execution, Tag tag, uint32_t bits) {
    return !tag_is_dynamic(tag) && formula_bits(execution->formula, tag) == bits;
}

static Tag add_wholes(Execution *execution, int lane) {
    if (has_wide_lanes(execution->generic))
        return TAG_UNNAMED;
    Tag a = source(execution, 1, lane);
    Tag b = source(execution, 0, lane);
    if (is_signs(execution, a) && execution->generic->bit_trick->variant == EXPR_ADD)
        return signs_join(execution->formula, a, b);
    // The carry out of the sign bit is lost.
    if (has_bits(execution, b, 1U << 31))
        return algebra_bitwise(execution->formula, BITWISE_XOR, a, b, site_of(execution));
    return whole_add(execution->formula, execution->generic->bit_trick->variant, a, b,
                     site_of(execution));
}

// As integers, floats keep their order against zero.
static Tag clamp_at_zero(Execution *execution, int lane) {
    Tag a = source(execution, 1, lane);
    Tag b = source(execution, 0, lane);
    return has_bits(execution, a, 0) || has_bits(execution, b, 0)
               ? algebra_apply(execution->formula, execution->generic->bit_trick->variant, a, b)
               : TAG_UNNAMED;
}

static Tag compare_with_zero(Execution *execution, int lane) {
    Tag a = source(execution, 1, lane);
    Tag b = source(execution, 0, lane);
    bool is_reversed = has_bits(execution, b, UINT32_MAX);
    if (!is_reversed && !has_bits(execution, a, 0))
        return TAG_UNNAMED;
    Condition negative = algebra_sign(execution->formula, is_reversed ? a : b);
    return algebra_mask(execution->formula,
                        (Condition){negative.test, negative.negated != is_reversed});
}

// The variant is 1 for a conversion that truncates.
static Tag to_whole(Execution *execution, int lane) {
    return has_wide_lanes(execution->generic) && execution->generic->operands[0].size == 8
               ? TAG_UNNAMED
               : whole_from_float(execution->formula, source(execution, 0, lane),
                                  execution->generic->bit_trick->variant, site_of(execution));
}

static Tag from_whole(Execution *execution, int lane) {
    const Generic *generic = execution->generic;
    int last = generic->visible_count - 1;
    size_t size = generic->is_scalar ? generic->operands[last].size : 4;
    if (generic->is_scalar && lane > 0)
        return TAG_UNNAMED;
    Byte bytes[sizeof(int64_t)];
    bytes_split(execution->formula, &execution->in[last][lane], size, bytes);
    Tag number = whole_to_float(execution->formula, bytes, size, true, TYPE_FLOAT32);
    return number == TAG_UNNAMED && execution->machine->mode != MODE_PROBE
               ? ids_number(execution->formula, &execution->in[last][lane], size, TYPE_FLOAT32)
               : number;
}

// A byte of signs is masked or shifted, to make a boolean of each. The variant is 1 for a shift.
static Tag pick_narrow_sign(Execution *execution, int lane) {
    const Generic *generic = execution->generic;
    Formula *formula = execution->formula;
    Tag words[WORD_BITS];
    if (!generic->has_constant || !signs_take_apart(formula, source(execution, 1, lane), words))
        return TAG_UNNAMED;
    int width = 8 * generic->operands[0].size;
    int left = 0;
    int last = 0;
    for (int bit = 0; bit < width; bit++) {
        int from = generic->bit_trick->variant ? bit + generic->immediate % WORD_BITS : bit;
        bool stays = generic->bit_trick->variant ? from < width : generic->constant >> bit & 1;
        words[bit] = stays ? words[from] : TAG_ZERO;
        left += words[bit] != TAG_ZERO;
        last = words[bit] != TAG_ZERO ? bit : last;
    }
    if (left != 1)
        return signs_put_together(formula, words, site_of(execution));
    Tag piece = algebra_blend(formula, words[last], formula_literal(formula, 1U << last), TAG_ZERO);
    words[last] = TAG_ZERO;
    Word rest = word_of(0, signs_put_together(formula, words, site_of(execution)));
    return bytes_replace(formula, &rest,
                         &(Word){{.bits = execution->out[0][lane].bits, .tag = piece}},
                         generic->operands[0].size, site_of(execution))
        .tag;
}

static const BitTrick TRICKS[] = {
    {"and", bitwise, BITWISE_AND},
    {"andn", bitwise, BITWISE_AND_NOT},
    {"or", bitwise, BITWISE_OR},
    {"xor", bitwise, BITWISE_XOR},
    {"bt", NULL, 0},
    {"btr", change_bit, BITWISE_AND_NOT},
    {"bts", change_bit, BITWISE_OR},
    {"btc", change_bit, BITWISE_XOR},
    {"shr", shift_right, 0},
    {"psrld", shift_right, 0},
    {"psrlq", shift_right, 0},
    {"sar", shift_right, 1},
    {"psrad", shift_right, 1},
    {"shl", shift_left, 0},
    {"pslld", shift_left, 0},
    {"add", add_wholes, EXPR_ADD},
    {"paddd", add_wholes, EXPR_ADD},
    {"sub", add_wholes, EXPR_SUB},
    {"psubd", add_wholes, EXPR_SUB},
    {"pmaxsd", clamp_at_zero, EXPR_MAX},
    {"pminsd", clamp_at_zero, EXPR_MIN},
    {"pcmpgtd", compare_with_zero, 0},
    {"cvtps2dq", to_whole, 0},
    {"cvtss2si", to_whole, 0},
    {"cvttps2dq", to_whole, 1},
    {"cvttss2si", to_whole, 1},
    {"cvtdq2ps", from_whole, 0},
    {"cvtsi2ss", from_whole, 0},
};

static const BitTrick NARROW_TRICKS[] = {{"and", pick_narrow_sign, 0},
                                         {"shr", pick_narrow_sign, 1}};

const BitTrick *bit_tricks_choose(const Generic *generic, const Decoded *decoded) {
    const ZydisDecodedOperand *target = &decoded->operands[0];
    bool is_low_part = generic->operands[0].size < 4 &&
                       target->type == ZYDIS_OPERAND_TYPE_REGISTER &&
                       !decode_is_high_byte(target->reg.value);
    for (size_t i = 0; i < COUNT_OF(NARROW_TRICKS) && is_low_part; i++)
        if (strcmp(NARROW_TRICKS[i].name, generic->name) == 0)
            return &NARROW_TRICKS[i];
    for (size_t i = 0; i < COUNT_OF(TRICKS) && generic->operands[0].size >= 4; i++)
        if (strcmp(TRICKS[i].name, generic->name) == 0)
            return &TRICKS[i];
    return NULL;
}

static void test_bit(Execution *execution) {
    const Generic *generic = execution->generic;
    unsigned bit = generic->immediate % (8U * generic->operands[0].size);
    Condition condition;
    if (!generic->has_constant || execution->flags_origin != FLAGS_OPAQUE ||
        !signs_test(execution->formula, source(execution, 1, (int)bit / 32), 1U << bit % 32,
                    &condition))
        return;
    execution->flags_origin = FLAGS_BIT_TESTED;
    execution->flags_operands[0] = algebra_mask(execution->formula, condition);
}

void bit_tricks_refine(Execution *execution) {
    const Generic *generic = execution->generic;
    if (!generic->bit_trick->word) {
        test_bit(execution);
        return;
    }
    for (int lane = 0; lane < operand_words(&generic->operands[0]); lane++) {
        Word *result = &execution->out[0][lane];
        if (result->count != 0 || formula_op(execution->formula, result->tag) != EXPR_OPAQUE)
            continue;
        Tag tag = generic->bit_trick->word(execution, lane);
        if (tag != TAG_UNNAMED)
            result->tag = tag;
    }
}
