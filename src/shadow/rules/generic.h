// Instructions whose result a stub computes, and whose tags follow from a rule for their operation.
#pragma once

#include "shadow/core/interpreter.h"

typedef struct Execution Execution;
typedef void Rule(Execution *execution);
// A meaning for one word of the target, or TAG_UNNAMED.
typedef Tag BitTrick(Execution *execution, int lane);

struct Generic {
    Effect effect; // but an operand that may keep its value counts as read
    Stub *stub;
    uint8_t slots[MAX_EFFECT_OPERANDS]; // of the vector and memory operands
    Rule *rule;
    // What may then find a meaning for the rule's opaque results.
    enum { MASKS_NEVER, MASKS_BY_WORD, MASKS_AS_A_WHOLE } passes_masks;
    BitTrick *bit_trick;
    bool has_byte_rule, has_id_rule, has_bit_step, has_field_rule;
};

// One run of an instruction. A rule reads `in` and sets the tags of `out`, whose bits are final.
// Words that it leaves alone count as concrete. Both go by the numbers of the effect's operands.
struct Execution {
    Machine *machine;
    Formula *formula;
    const Generic *generic;
    const Effect *effect;
    Word in[MAX_EFFECT_OPERANDS][VECTOR_LANES], out[MAX_EFFECT_OPERANDS][VECTOR_LANES];
    uint32_t flags_before, flags;
    FlagsOrigin flags_origin;
    Tag flags_operands[2];
};

// NULL if no stub can run the instruction.
Generic *generic_prepare(Machine *machine, Instruction *instruction, const Effect *effect);

// rules.c
Rule *rules_choose(const Effect *effect);
// For a probe: maxima, integer comparisons and blends can hide a trigger just as branches can.
void rules_note_choices(Execution *execution);
// Makes every result opaque if any operand is dynamic.
Rule rule_opaque;
// The same, but each word of the result depends only on the same word of the sources.
Rule rule_opaque_by_word;
// Copies words with their tags, as the instruction's lane map says.
Rule rule_shuffle;
// EXPR_WORD for an operation that expressions do not have.
ExprOp expr_op_of(const Effect *effect);

// shortcuts.c: false if the instruction has yet to be run
bool shortcuts_run(Machine *machine, const Generic *generic);

// bytes.c
bool byte_rules_apply_to(const Effect *effect);
void byte_rules_refine(Execution *execution);

// masks.c
void masks_choose(Generic *generic);
// After the rule: gives exact tags to the results that are made of masks alone.
void masks_refine(Execution *execution);

// bit_tricks.c
BitTrick *bit_tricks_choose(const Effect *effect);
void bit_tricks_refine(Execution *execution);
// The integer that begins with these words as a float, or else TAG_UNNAMED.
Tag machine_convert_integer(Machine *machine, const Word *words, ElementType from, ElementType to);

// bit_steps.c
bool bit_steps_apply_to(const Effect *effect);
void bit_steps_refine(Execution *execution);

// bit_fields.c
bool bit_fields_apply_to(const Effect *effect);
void bit_fields_refine(Execution *execution);

// id_rules.c
bool id_rules_apply_to(const Effect *effect);
void id_rules_refine(Execution *execution);

static inline Bitwise bitwise_of(EffectOp op) {
    return op == EFFECT_AND                                 ? BITWISE_AND
           : op == EFFECT_AND_NOT || op == EFFECT_CLEAR_BIT ? BITWISE_AND_NOT
           : op == EFFECT_OR || op == EFFECT_SET_BIT        ? BITWISE_OR
                                                            : BITWISE_XOR;
}

static inline int operand_words(const EffectOperand *operand) {
    return (operand->size + 3) / 4;
}

// The words of source a, b or c.
static inline const Word *execution_source(const Execution *execution, int index) {
    return execution->in[execution->effect->sources[index]];
}

// Of source a or b, which may be an immediate.
static inline Tag execution_word(Execution *execution, int index, int lane) {
    const Effect *effect = execution->effect;
    return effect_source(effect, index)->kind == OPERAND_IMMEDIATE
               ? formula_literal(execution->formula,
                                 (uint32_t)(effect->immediate >> 32 * (lane % 2)))
               : word_settle(execution->formula, &execution_source(execution, index)[lane]);
}

static inline uint32_t execution_site(const Execution *execution) {
    return machine_site(execution->machine, execution->machine->current);
}

// Whether the processor can be asked where each byte of the target comes from.
static inline bool only_moves_bytes(const Effect *effect) {
    bool truncates = effect->op == EFFECT_CONVERT && type_is_integer(effect->source_type) &&
                     type_is_integer(effect->type) && !effect->saturates &&
                     type_size(effect->type) < type_size(effect->source_type);
    bool rotates =
        effect->op == EFFECT_ROTATE && effect->has_immediate && effect->immediate % 8 == 0;
    return effect_is_shuffle(effect) || truncates || rotates;
}

// As `mov al, ah` does. Rules that go by words cannot follow it.
static inline bool uses_high_byte(const Effect *effect) {
    return effect->operands[0].offset || effect->operands[1].offset;
}
