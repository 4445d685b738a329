#include "isa/walk.h"

static bool value_of(const Walk *walk, int number, uint64_t *value) {
    *value = walk->values[number];
    return walk->known >> number & 1;
}

static bool part_of_address(const Walk *walk, int number, uint64_t *value) {
    *value = 0;
    return number == UNUSED_REGISTER || value_of(walk, number, value);
}

bool walk_address(const Walk *walk, uint64_t *address) {
    const Addressing *addressing = &walk->effect.addressing;
    uint64_t base;
    uint64_t index;
    if (addressing->index_size || !part_of_address(walk, addressing->base, &base) ||
        !part_of_address(walk, addressing->index, &index))
        return false;
    *address = base + (index << addressing->shift) + (uint64_t)addressing->displacement;
    return true;
}

static bool operand_value(const Walk *walk, int index, uint64_t *value) {
    const EffectOperand *operand = &walk->effect.operands[index];
    *value = (uint64_t)walk->effect.immediate;
    return operand->kind == OPERAND_IMMEDIATE ||
           (operand->kind == OPERAND_GENERAL && value_of(walk, operand->number, value));
}

bool walk_result(const Walk *walk, uint64_t *value) {
    const Effect *effect = &walk->effect;
    const EffectOperand *target = &effect->operands[0];
    if (effect->named_count != 2 || !effect_is_general(effect) || target->kind != OPERAND_GENERAL ||
        target->size < 4)
        return false;
    uint64_t old = 0;
    bool is_known = effect->op == EFFECT_ADDRESS ? walk_address(walk, value)
                    : effect->op == EFFECT_MOVE
                        ? operand_value(walk, 1, value)
                        : effect->op == EFFECT_ADD && operand_value(walk, 0, &old) &&
                              operand_value(walk, 1, value);
    if (is_known)
        *value = target->size == 4 ? (uint32_t)(*value + old) : *value + old;
    return is_known;
}

bool walk_target(const Walk *walk, uint64_t *target) {
    *target = walk->effect.destination;
    return walk->effect.named_count == 1 &&
           (walk->effect.has_immediate || operand_value(walk, 0, target));
}

static void apply(Walk *walk) {
    const Effect *effect = &walk->effect;
    uint64_t result;
    bool has_result = walk_result(walk, &result);
    for (int i = 0; i < effect->operand_count; i++)
        if (effect->operands[i].kind == OPERAND_GENERAL && effect->operands[i].writes)
            walk->known &= (uint16_t) ~(1 << effect->operands[i].number);
    if (has_result) {
        walk->values[effect->operands[0].number] = result;
        walk->known |= (uint16_t)(1 << effect->operands[0].number);
    }
    if (effect->control == CONTROL_CALL)
        walk->known &= SAVED_BY_CALLEE;
}

bool walk_step(Walk *walk) {
    if (walk->is_pending)
        apply(walk);
    for (walk->is_pending = false; walk->next < walk->end && !walk->is_pending;) {
        const uint8_t *bytes = walk->extent->bytes + (walk->next - walk->extent->address);
        // Zeros are padding, and an odd number of them would swallow what follows.
        bool is_zero = bytes[0] == 0 &&
                       (walk->end - walk->next < 2 || bytes[1] == 0 || (walk->next + 1) % 16 == 0);
        walk->is_pending =
            !is_zero && effect_decode(bytes, walk->end - walk->next, walk->next, &walk->effect);
        walk->next += walk->is_pending ? walk->effect.length : 1;
    }
    return walk->is_pending;
}
