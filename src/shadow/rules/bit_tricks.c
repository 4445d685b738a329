// Integer instructions that code uses on floats: on the sign bit, to put a power of two
// together from its exponent, and to take a float apart. They run after the instruction's own rule,
// and replace opaque results.
#include "expr/bit_formulas.h"
#include "expr/ids.h"
#include "expr/signs.h"
#include "expr/whole.h"
#include "shadow/rules/generic.h"

enum { A, B };

// Of a shift, or the number of a bit.
static int count_of(const Execution *execution) {
    return (uint8_t)execution->effect->immediate;
}

static Tag bitwise(Execution *execution, int lane) {
    Formula *formula = execution->formula;
    Tag bit = execution_word(execution, B, lane);
    Condition condition;
    if (execution->effect->op == EFFECT_AND && !tag_is_dynamic(bit) &&
        __builtin_popcount(formula_bits(formula, bit)) == 1 &&
        signs_test(formula, execution_word(execution, A, lane), formula_bits(formula, bit),
                   &condition))
        return algebra_select(formula, condition, bit, TAG_ZERO);
    if (execution->effect->op == EFFECT_OR && signs_are(execution->formula, bit))
        return signs_join(formula, execution_word(execution, A, lane), bit);
    return algebra_bitwise(execution->formula, bitwise_of(execution->effect->op),
                           execution_word(execution, A, lane), execution_word(execution, B, lane),
                           execution_site(execution));
}

static Tag change_bit(Execution *execution, int lane) {
    const Effect *effect = execution->effect;
    uint64_t bit = (uint64_t)1 << count_of(execution) % (8 * effect->operands[0].size);
    return algebra_bitwise(execution->formula, bitwise_of(effect->op),
                           formula_literal(execution->formula, (uint32_t)(bit >> 32 * lane)),
                           execution_word(execution, A, lane), execution_site(execution));
}

static Tag shift_right(Execution *execution, int lane) {
    const Effect *effect = execution->effect;
    Formula *formula = execution->formula;
    bool is_long = type_size(effect->type) == 8;
    bool is_signed = TYPE_INFO[effect->type].kind == NUMBER_SIGNED;
    Tag signs = execution_word(execution, A, lane);
    if (signs_are(execution->formula, signs))
        return is_long || is_signed ? TAG_UNNAMED
                                    : signs_shift(formula, signs, -count_of(execution));
    if (count_of(execution) == (is_long ? 63 : 31)) {
        uint32_t if_set = is_signed ? UINT32_MAX : !is_long || lane % 2 == 0;
        return algebra_blend(formula, execution_word(execution, A, lane | is_long),
                             formula_literal(formula, if_set), TAG_ZERO);
    }
    Tag exponent = is_long ? TAG_UNNAMED
                           : whole_exponent_field(formula, signs, count_of(execution),
                                                  execution_site(execution));
    if (exponent != TAG_UNNAMED)
        return exponent;
    return is_long || !is_signed ? TAG_UNNAMED
                                 : whole_shift(formula, execution_word(execution, A, lane),
                                               -count_of(execution), execution_site(execution));
}

static Tag shift_left(Execution *execution, int lane) {
    Tag number = execution_word(execution, A, lane);
    return signs_are(execution->formula, number)
               ? signs_shift(execution->formula, number, count_of(execution))
               : whole_shift(execution->formula, number, count_of(execution),
                             execution_site(execution));
}

static Tag add_wholes(Execution *execution, int lane) {
    Tag a = execution_word(execution, A, lane);
    Tag b = execution_word(execution, B, lane);
    if (signs_are(execution->formula, a) && execution->effect->op == EFFECT_ADD)
        return signs_join(execution->formula, a, b);
    // The carry out of the sign bit is lost.
    if (formula_has_bits(execution->formula, b, 1U << 31))
        return algebra_bitwise(execution->formula, BITWISE_XOR, a, b, execution_site(execution));
    return whole_add(execution->formula, expr_op_of(execution->effect), a, b,
                     execution_site(execution));
}

// As integers, floats keep their order against zero.
static Tag clamp_at_zero(Execution *execution, int lane) {
    Tag a = execution_word(execution, A, lane);
    Tag b = execution_word(execution, B, lane);
    if (bits_are_open(execution->formula, a) || bits_are_open(execution->formula, b))
        return TAG_UNNAMED;
    return formula_has_bits(execution->formula, a, 0) || formula_has_bits(execution->formula, b, 0)
               ? algebra_apply(execution->formula, expr_op_of(execution->effect), a, b)
               : TAG_UNNAMED;
}

static Tag compare_with_zero(Execution *execution, int lane) {
    Tag a = execution_word(execution, A, lane);
    Tag b = execution_word(execution, B, lane);
    bool is_reversed = formula_has_bits(execution->formula, b, UINT32_MAX);
    if (!is_reversed && !formula_has_bits(execution->formula, a, 0))
        return TAG_UNNAMED;
    Condition negative = algebra_sign(execution->formula, is_reversed ? a : b);
    return algebra_mask(execution->formula,
                        (Condition){negative.test, negative.negated != is_reversed});
}

static Tag to_whole(Execution *execution, int lane) {
    return whole_from_float(execution->formula, execution_word(execution, A, lane),
                            execution->effect->rounding == ROUND_TOWARDS_ZERO,
                            execution_site(execution));
}

Tag machine_convert_integer(Machine *machine, const Word *words, ElementType from, ElementType to) {
    bool is_signed = TYPE_INFO[from].kind == NUMBER_SIGNED;
    Byte bytes[sizeof(int64_t)];
    bytes_split(&machine->formula, words, type_size(from), bytes);
    Tag number = whole_to_float(&machine->formula, bytes, type_size(from), is_signed, to);
    return number == TAG_UNNAMED && is_signed && machine->mode != MODE_PROBE
               ? ids_number(&machine->formula, words, type_size(from), to)
               : number;
}

static Tag from_whole(Execution *execution, int lane) {
    const Effect *effect = execution->effect;
    size_t number = 4 * (size_t)lane / type_size(effect->type);
    const Word *words =
        execution_source(execution, A) + number * type_size(effect->source_type) / 4;
    return number < effect->lanes ? machine_convert_integer(execution->machine, words,
                                                            effect->source_type, effect->type)
                                  : TAG_UNNAMED;
}

// A byte of signs is masked or shifted, to make a boolean of each.
static Tag pick_narrow_sign(Execution *execution, int lane) {
    const Effect *effect = execution->effect;
    Formula *formula = execution->formula;
    bool shifts = effect->op == EFFECT_SHIFT_RIGHT;
    Tag words[WORD_BITS];
    if (!signs_take_apart(formula, execution_word(execution, A, lane), words))
        return TAG_UNNAMED;
    int width = 8 * effect->operands[0].size;
    int left = 0;
    int last = 0;
    for (int bit = 0; bit < width; bit++) {
        int from = shifts ? bit + count_of(execution) % WORD_BITS : bit;
        bool stays = shifts ? from < width : effect->immediate >> bit & 1;
        words[bit] = stays ? words[from] : TAG_ZERO;
        left += words[bit] != TAG_ZERO;
        last = words[bit] != TAG_ZERO ? bit : last;
    }
    if (left != 1)
        return signs_put_together(formula, words, execution_site(execution));
    Tag piece = algebra_blend(formula, words[last], formula_literal(formula, 1U << last), TAG_ZERO);
    words[last] = TAG_ZERO;
    Word rest = word_of(0, signs_put_together(formula, words, execution_site(execution)));
    return bytes_replace(formula, &rest,
                         &(Word){{.bits = execution->out[0][lane].bits, .tag = piece}},
                         effect->operands[0].size, execution_site(execution))
        .tag;
}

// This one gives a meaning to the carry flag, and none to a word.
static Tag test_bit(Execution *execution, int lane) {
    unsigned bit = count_of(execution) % (8U * execution->effect->operands[0].size);
    Condition condition;
    if (execution->flags_origin == FLAGS_OPAQUE && lane == (int)bit / 32 &&
        signs_test(execution->formula, execution_word(execution, A, lane), 1U << bit % 32,
                   &condition)) {
        execution->flags_origin = FLAGS_BIT_TESTED;
        execution->flags_operands[0] = algebra_mask(execution->formula, condition);
    }
    return TAG_UNNAMED;
}

static BitTrick *conversion_trick(const Effect *effect) {
    bool gives_floats = effect->type == TYPE_FLOAT32 || effect->type == TYPE_FLOAT64;
    return effect->source_type == TYPE_FLOAT32 && effect->type == TYPE_INT32 ? to_whole
           : type_is_integer(effect->source_type) && gives_floats            ? from_whole
                                                                             : NULL;
}

static BitTrick *trick_with_constant(const Effect *effect) {
    switch (effect->op) {
    case EFFECT_TEST_BIT: return test_bit;
    case EFFECT_SET_BIT:
    case EFFECT_CLEAR_BIT:
    case EFFECT_FLIP_BIT: return change_bit;
    case EFFECT_SHIFT_RIGHT: return shift_right;
    case EFFECT_SHIFT_LEFT: return effect->type == TYPE_UINT32 ? shift_left : NULL;
    default: return NULL;
    }
}

BitTrick *bit_tricks_choose(const Effect *effect) {
    if (effect->op == EFFECT_CONVERT)
        return conversion_trick(effect);
    if (type_size(effect->type) < 4) {
        bool shifts =
            effect->op == EFFECT_SHIFT_RIGHT && TYPE_INFO[effect->type].kind == NUMBER_UNSIGNED;
        return (shifts || effect->op == EFFECT_AND) && effect->has_immediate &&
                       effect->operands[0].kind == OPERAND_GENERAL && !uses_high_byte(effect)
                   ? pick_narrow_sign
                   : NULL;
    }
    bool is_int32 = effect->type == TYPE_INT32 && !effect->flags_read && !effect->is_pairwise;
    switch (effect->op) {
    case EFFECT_AND:
    case EFFECT_AND_NOT:
    case EFFECT_OR:
    case EFFECT_XOR: return effect->vector_size == 0 ? bitwise : NULL; // rule_bitwise does vectors
    case EFFECT_ADD:
    case EFFECT_SUBTRACT: return is_int32 ? add_wholes : NULL;
    case EFFECT_MINIMUM:
    case EFFECT_MAXIMUM: return is_int32 ? clamp_at_zero : NULL;
    case EFFECT_COMPARE:
        return is_int32 && effect->relation == WHEN_GREATER ? compare_with_zero : NULL;
    default: return effect->has_immediate ? trick_with_constant(effect) : NULL;
    }
}

void bit_tricks_refine(Execution *execution) {
    const EffectOperand *target = &execution->effect->operands[0];
    for (int lane = 0; lane < operand_words(target); lane++) {
        Word *result = &execution->out[0][lane];
        if (target->writes &&
            (result->count != 0 || !op_is_unexplained(formula_op(execution->formula, result->tag))))
            continue;
        Tag tag = execution->generic->bit_trick(execution, lane);
        if (tag != TAG_UNNAMED)
            result->tag = tag;
    }
}
