// Questions about an effect whose answers are the same for every instruction set.
#include "isa/effect.h"

static bool is_by_constant(const Effect *effect) {
    return effect->source_count == 2 && effect_source(effect, 1)->kind == OPERAND_IMMEDIATE;
}

bool effect_moves_words(const Effect *effect) {
    size_t size = type_size(effect->type);
    switch (effect->op) {
    case EFFECT_MOVE:
    case EFFECT_SHUFFLE:
    case EFFECT_INTERLEAVE: return size >= 4;
    // Compilers pack and unpack pairs of floats with these.
    case EFFECT_SHIFT_LEFT:
    case EFFECT_SHIFT_RIGHT:
    case EFFECT_ROTATE:
        return effect->type == TYPE_UINT64 && is_by_constant(effect) && effect->immediate == 32;
    case EFFECT_CONVERT:
        return !effect->saturates && size + type_size(effect->source_type) == 4 + 8 &&
               (effect->type == TYPE_UINT32 || effect->type == TYPE_UINT64) &&
               (effect->source_type == TYPE_UINT32 || effect->source_type == TYPE_UINT64);
    default: return false;
    }
}

bool effect_is_constant(const Effect *effect) {
    if (effect->op == EFFECT_TRUTH_TABLE)
        return (uint8_t)effect->immediate == 0 || (uint8_t)effect->immediate == UINT8_MAX;
    // x - x and x == x depend on whether the float x is a NaN.
    bool cancels = (effect->op == EFFECT_SUBTRACT || effect->op == EFFECT_COMPARE) &&
                   !type_is_float(effect->source_type) && !effect->is_pairwise;
    if (!cancels && effect->op != EFFECT_XOR)
        return false;
    const EffectOperand *a = effect_source(effect, 0);
    const EffectOperand *b = effect_source(effect, 1);
    return a->kind != OPERAND_MEMORY && operand_is_register(b, a->kind, a->number) &&
           a->offset == b->offset;
}

bool effect_computes_floats(const Effect *effect) {
    return effect->op >= EFFECT_ADD && effect->op <= EFFECT_SQUARE_ROOT && !effect->is_pairwise &&
           type_is_float(effect->type);
}

bool effect_commutes(const Effect *effect) {
    switch (effect->op) {
    case EFFECT_ADD: return !effect->is_pairwise && !effect->negated_addends;
    case EFFECT_COMPARE:
        return !(effect->relation & WHEN_LESS) == !(effect->relation & WHEN_GREATER);
    case EFFECT_MULTIPLY:
    case EFFECT_MULTIPLY_ADD:
    case EFFECT_MINIMUM:
    case EFFECT_MAXIMUM:
    case EFFECT_AND:
    case EFFECT_OR:
    case EFFECT_XOR:
    case EFFECT_TEST: return true;
    default: return false;
    }
}
