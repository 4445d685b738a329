// Integer instructions that, on the operands at hand, only move bytes: extensions, shifts by whole
// bytes, packs that cannot saturate. Compilers widen and sort 8- and 16-bit numbers with them. They
// run after the instruction's own rule, and replace its opaque results.
#include "expr/bit_formulas.h"
#include "expr/carry.h"
#include "expr/ids.h"
#include "expr/trees.h"
#include "expr/whole.h"
#include "shadow/rules/generic.h"

enum { OPERAND_BYTES = 4 * VECTOR_LANES };

typedef struct {
    Execution *execution;
    size_t size, source_size; // of a lane of the result, and of a source
    const Byte *a, *b;        // `b` is NULL unless it is a vector
    Byte *result;             // opaque until it is known
} Lane;

static bool is_signed(ElementType type) {
    return TYPE_INFO[type].kind == NUMBER_SIGNED;
}

static bool are_constant(const Byte *bytes, size_t size, bool must_be_zero) {
    for (size_t i = 0; i < size; i++)
        if (tag_is_dynamic(bytes[i].tag) || (must_be_zero && bytes[i].value != 0))
            return false;
    return true;
}

// Byte i of the result is byte i + `skip` of the number, which goes on with zeros or its sign.
static void copy_bytes(const Lane *lane, const Byte *number, int skip, bool has_sign) {
    for (int i = 0, size = (int)lane->source_size; i < (int)lane->size; i++)
        lane->result[i] = i + skip >= 0 && i + skip < size ? number[i + skip]
                          : i + skip >= 0 && has_sign      ? byte_sign(number[size - 1])
                                                           : byte_constant(0);
}

// For a lane of at most 4 bytes.
static Tag lane_as_word(const Lane *lane, const Byte *number, bool has_sign) {
    Byte bytes[WORD_BYTES];
    copy_bytes(&(Lane){.size = WORD_BYTES, .source_size = lane->source_size, .result = bytes},
               number, 0, has_sign);
    Word word = bytes_join(lane->execution->formula, bytes, execution_site(lane->execution));
    return word_settle(lane->execution->formula, &word);
}

// Either sign gives the same low bytes. `pixel - 128` is as a rule spelt `pixel + 0x80`.
static Tag summand(const Lane *lane, const Byte *number) {
    return lane_as_word(lane, number, lane->size > 1 || !tag_is_dynamic(number->tag));
}

// TAG_UNNAMED leaves the lane opaque.
static void set_lane(const Lane *lane, Tag tag) {
    for (size_t i = 0; tag != TAG_UNNAMED && i < lane->size; i++)
        lane->result[i] = tag_is_dynamic(tag)
                              ? (Byte){tag, (uint8_t)i, false, lane->result[i].value}
                              : byte_constant(lane->result[i].value);
}

static uint32_t saturate(uint32_t leaf, const void *type) {
    return (uint32_t)type_saturate(*(const ElementType *)type, (int32_t)leaf);
}

static void pack(const Lane *lane) {
    Formula *formula = lane->execution->formula;
    ElementType type = lane->execution->effect->type;
    ElementType held;
    if ((!is_signed(type) && are_constant(lane->a + lane->size, lane->size, true)) ||
        (bytes_are_integer(formula, lane->a, lane->source_size, true, &held) &&
         type_holds(type, held))) {
        copy_bytes(lane, lane->a, 0, false);
        return;
    }
    Tag word = lane_as_word(lane, lane->a, true);
    // The upper half of a word that is 0 or 1 is a constant, which is a tree of one leaf.
    if (!tag_is_dynamic(word) || tree_is(formula, word))
        set_lane(lane, tree_map(formula, word, saturate, &type));
}

static void find_lane(const Lane *lane, const Byte *selector) {
    Execution *execution = lane->execution;
    const Effect *effect = execution->effect;
    int places = (int)effect->immediate / 8;
    switch (effect->op) {
    case EFFECT_CONVERT: copy_bytes(lane, lane->a, 0, is_signed(effect->source_type)); break;
    case EFFECT_SHIFT_LEFT: copy_bytes(lane, lane->a, -places, false); break;
    case EFFECT_SHIFT_RIGHT: copy_bytes(lane, lane->a, places, is_signed(effect->type)); break;
    case EFFECT_PACK: pack(lane); break;
    case EFFECT_BLEND:
        if (!tag_is_dynamic(selector->tag))
            copy_bytes(lane, selector->value >> 7 ? lane->b : lane->a, 0, false);
        break;
    case EFFECT_COMPARE: // SSE2 gets the upper half of a signed number from 0 > x
        if (effect->relation == WHEN_GREATER && are_constant(lane->a, lane->size, true))
            copy_bytes(lane, lane->b, (int)lane->size, true);
        break;
    case EFFECT_ADD:
    case EFFECT_SUBTRACT: // the low bytes of the sum of two words do not depend on the others
        if (!effect->saturates)
            set_lane(lane, whole_add(execution->formula, expr_op_of(effect), summand(lane, lane->a),
                                     summand(lane, lane->b), execution_site(execution)));
        break;
    default: break;
    }
}

// Whether the word is better taken apart than followed as one number, as an id or an exponent is.
static bool suits_bytes(const Execution *execution, const Word *word) {
    const Formula *formula = execution->formula;
    const Effect *effect = execution->effect;
    if (type_size(effect->source_type) < WORD_BYTES || effect->op == EFFECT_PACK)
        return true;
    if (word->count != 0 || !(carry_traits(formula, word->tag) & IS_INPUT_WORDS))
        return word->count == 0 &&
               (bytes_are_packed(formula, word->tag) || tree_is(formula, word->tag));
    return !ids_is_small(formula, word->tag) ||
           (effect->op == EFFECT_SHIFT_RIGHT && type_size(effect->type) == WORD_BYTES);
}

static bool has_tensor_data(const Execution *execution) {
    for (int lane = 0; lane < operand_words(&execution->effect->operands[0]); lane++)
        if (tag_is_dynamic(execution->out[0][lane].tag))
            return true;
    return false;
}

void byte_rules_refine(Execution *execution) {
    const Effect *effect = execution->effect;
    Formula *formula = execution->formula;
    // Extending a constant's byte keeps its address.
    if (effect->op != EFFECT_CONVERT && !has_tensor_data(execution))
        return;
    const int8_t operands[] = {effect->sources[0], effect->sources[1], effect->selector};
    Byte sources[COUNT_OF(operands)][OPERAND_BYTES] = {0}; // one that is not given is constant
    bool is_given[COUNT_OF(operands)];
    for (size_t i = 0; i < COUNT_OF(operands); i++) {
        const EffectOperand *operand =
            operands[i] == NO_OPERAND ? NULL : &effect->operands[operands[i]];
        if ((is_given[i] = operand && operand->kind != OPERAND_IMMEDIATE))
            bytes_split(formula, execution->in[operands[i]],
                        (size_t)operand_width(operand) + operand->offset, sources[i]);
    }
    size_t size = type_size(effect->type);
    size_t source_size = type_size(effect->source_type);
    size_t total = effect->operands[0].size;
    Byte result[OPERAND_BYTES];
    if (total < WORD_BYTES) // the rest of the register stays
        bytes_split(formula, execution->in[0], WORD_BYTES, result);
    bytes_split(formula, execution->out[0], total, result);
    for (size_t at = 0; at < total; at += size) {
        // A pack takes half of each 16 bytes from a, and half from b.
        bool packs = effect->op == EFFECT_PACK;
        int side = packs && at % HALF_BYTES >= HALF_BYTES / 2;
        size_t from = packs ? at / HALF_BYTES * HALF_BYTES + at % (HALF_BYTES / 2) * 2
                            : at / size * source_size + effect_source(effect, 0)->offset;
        Lane lane = {
            execution,  size, source_size, sources[side] + from, sources[packs ? side : 1] + from,
            result + at};
        // A lane beside tensor data is no tensor data, as the end of a string in an old buffer.
        if (are_constant(lane.a, source_size, false) && are_constant(lane.b, source_size, false) &&
            !is_given[2] && effect->op != EFFECT_CONVERT)
            for (size_t i = 0; i < size; i++)
                lane.result[i] = byte_constant(lane.result[i].value);
        else if (suits_bytes(execution, &execution->in[operands[side]][from / 4]))
            find_lane(&lane, sources[2] + at);
    }
    for (size_t at = 0; at < total; at += WORD_BYTES) {
        Word *word = &execution->out[0][at / 4];
        if (word->count == 0 &&
            (word->tag <= TAG_UNNAMED || op_is_unexplained(formula_op(formula, word->tag))))
            *word = bytes_join(formula, result + at, execution_site(execution));
    }
}

bool byte_rules_apply_to(const Effect *effect) {
    size_t size = type_size(effect->type);
    if (!type_is_integer(effect->type) || !type_is_integer(effect->source_type) ||
        effect->operands[0].kind == OPERAND_MEMORY ||
        (effect->operands[0].size < WORD_BYTES && effect->op != EFFECT_CONVERT) ||
        effect_is_shuffle(effect) || effect_is_constant(effect) || effect->is_pairwise)
        return false;
    if (effect_is_shift(effect))
        return effect->has_immediate && effect->immediate % 8 == 0 &&
               (uint64_t)effect->immediate < 8 * size;
    if (effect->op == EFFECT_CONVERT) // one that narrows is a shuffle, unless it saturates
        return size >= type_size(effect->source_type);
    return effect->op == EFFECT_PACK || (size < WORD_BYTES && effect->type == effect->source_type &&
                                         (effect->op == EFFECT_BLEND ||
                                          (effect->op >= EFFECT_ADD && effect->op <= EFFECT_TEST)));
}
