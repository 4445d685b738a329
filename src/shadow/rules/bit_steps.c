// Integer instructions that no other rule has found a meaning for may be steps of a function of one
// float: see expr/bit_formulas.h.
#include "expr/bit_formulas.h"
#include "shadow/rules/generic.h"

enum { A, B };

static bool is_signed(const Effect *effect) {
    return TYPE_INFO[effect->type].kind == NUMBER_SIGNED;
}

bool bit_steps_apply_to(const Effect *effect) {
    if (type_size(effect->type) != 4 || type_size(effect->source_type) != 4 || effect->flags_read ||
        effect->is_pairwise || effect->saturates)
        return false;
    switch (effect->op) {
    case EFFECT_PERMUTE: return effect->selector != NO_OPERAND;
    case EFFECT_CONVERT: return effect->source_type == TYPE_INT32 && effect->type == TYPE_FLOAT32;
    case EFFECT_SHIFT_LEFT:
    case EFFECT_SHIFT_RIGHT: return effect->has_immediate;
    case EFFECT_COMPARE_FLAGS:
    case EFFECT_TEST_FLAGS: return effect->vector_size == 0;
    case EFFECT_ADD:
    case EFFECT_SUBTRACT:
    case EFFECT_NEGATE:
    case EFFECT_MINIMUM:
    case EFFECT_MAXIMUM:
    case EFFECT_COMPARE: return type_is_integer(effect->type);
    default: return false;
    }
}

static Tag step(Execution *execution, ExprOp op, Tag a, Tag b) {
    return bits_apply(execution->formula, op, a, b, execution_site(execution));
}

static Tag choose(Execution *execution, Tag test, Tag if_true, Tag if_false) {
    return test == TAG_UNNAMED ? test
                               : algebra_select_by(execution->formula, test, if_true, if_false);
}

// The processor says which word each value of the selector picks.
static Tag permute(Execution *execution, int lane) {
    const Effect *effect = execution->effect;
    Formula *formula = execution->formula;
    uint32_t entries[VECTOR_LANES], selector[VECTOR_LANES] = {0};
    for (selector[lane] = 0; selector[lane] < VECTOR_LANES; selector[lane]++) {
        LaneMap map = stub_find_lane_map(execution->machine->stubs, effect,
                                         execution->generic->stub, selector);
        if (map.from[lane].operand < 0)
            return TAG_UNNAMED;
        const Word *entry = &execution->in[map.from[lane].operand][map.from[lane].lane];
        if (word_is_dynamic(entry))
            return TAG_UNNAMED;
        entries[selector[lane]] = entry->bits;
    }
    Tag index =
        step(execution, EXPR_INT_AND, word_settle(formula, &execution->in[effect->selector][lane]),
             formula_literal(formula, VECTOR_LANES - 1));
    return index == TAG_UNNAMED
               ? index
               : bits_look_up(formula, index, entries, VECTOR_LANES, execution_site(execution));
}

static Tag find_step(Execution *execution, int lane) {
    const Effect *effect = execution->effect;
    if (effect->op == EFFECT_PERMUTE)
        return permute(execution, lane);
    Tag a = execution_word(execution, A, lane);
    Tag b = effect->source_count > 1 ? execution_word(execution, B, lane) : TAG_ZERO;
    ExprOp less = is_signed(effect) ? EXPR_INT_LESS : EXPR_INT_BELOW;
    if (effect_is_shift(effect))
        b = formula_literal(execution->formula,
                            (uint8_t)effect->immediate % (effect->vector_size ? 256 : 32));
    switch (effect->op) {
    case EFFECT_ADD: return step(execution, EXPR_INT_ADD, a, b);
    case EFFECT_SUBTRACT: return step(execution, EXPR_INT_SUB, a, b);
    case EFFECT_NEGATE: return step(execution, EXPR_INT_SUB, TAG_ZERO, a);
    case EFFECT_SHIFT_LEFT: return step(execution, EXPR_INT_SHIFT_LEFT, a, b);
    case EFFECT_SHIFT_RIGHT:
        return step(execution, is_signed(effect) ? EXPR_INT_SHIFT_SIGNED : EXPR_INT_SHIFT_RIGHT, a,
                    b);
    case EFFECT_MINIMUM: return choose(execution, step(execution, less, a, b), a, b);
    case EFFECT_MAXIMUM: return choose(execution, step(execution, less, a, b), b, a);
    case EFFECT_COMPARE:
        return choose(execution,
                      effect->relation == WHEN_EQUAL     ? step(execution, EXPR_INT_EQUAL, a, b)
                      : effect->relation == WHEN_GREATER ? step(execution, less, b, a)
                                                         : TAG_UNNAMED,
                      formula_literal(execution->formula, UINT32_MAX), TAG_ZERO);
    case EFFECT_CONVERT:
        return lane < effect->lanes ? step(execution, EXPR_INT_TO_FLOAT, a, TAG_ZERO) : TAG_UNNAMED;
    default: return TAG_UNNAMED;
    }
}

static void note_comparison(Execution *execution) {
    Tag a = execution_word(execution, A, 0), b = execution_word(execution, B, 0);
    if (execution->flags_origin != FLAGS_OPAQUE ||
        (!bits_are_open(execution->formula, a) && !bits_are_open(execution->formula, b)))
        return;
    bool tests = execution->effect->op == EFFECT_TEST_FLAGS;
    execution->flags_origin = FLAGS_WORDS_COMPARED;
    execution->flags_operands[0] =
        tests && a != b
            ? algebra_bitwise(execution->formula, BITWISE_AND, a, b, execution_site(execution))
            : a;
    execution->flags_operands[1] = tests ? TAG_ZERO : b;
}

void bit_steps_refine(Execution *execution) {
    const Effect *effect = execution->effect;
    if (effect->op == EFFECT_COMPARE_FLAGS || effect->op == EFFECT_TEST_FLAGS) {
        note_comparison(execution);
        return;
    }
    for (int lane = 0; lane < operand_words(&effect->operands[0]); lane++) {
        Word *result = &execution->out[0][lane];
        bool is_wanted =
            result->count == 0 && formula_op(execution->formula, result->tag) == EXPR_OPAQUE;
        Tag tag = is_wanted ? find_step(execution, lane) : TAG_UNNAMED;
        if (tag == TAG_UNNAMED)
            continue;
        result->tag = tag;
        // The processor clears the upper half, which an address may then take in.
        if (effect->operands[0].kind == OPERAND_GENERAL)
            execution->out[0][1] = word_concrete(0);
    }
}
