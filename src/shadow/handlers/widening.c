// SSE2 code widens integers by unpacking them into the upper halves of any register and shifting
// them down. What that register held is shifted out, but its tags would spoil whole words.
#include "shadow/handlers/handlers.h"
#include "support/bits.h"

enum { MAX_DISTANCE = 24, XMM_WORDS = 4, XMM_BYTES = 16 };

// For each register, a bit for each byte that comes from what the first one held.
typedef uint16_t Leftovers[VECTOR_COUNT];

static void run_widening(Machine *machine, Instruction *instruction) {
    Word zero = word_concrete(0);
    for (int lane = 0; lane < XMM_WORDS; lane++)
        vector_set_word(&machine->cpu.vectors[instruction->target], lane, &zero);
    run_generic(machine, instruction);
}

static int vector_of(const EffectOperand *operand) {
    return operand->kind == OPERAND_VECTOR && operand->number < VECTOR_COUNT ? operand->number : -1;
}

static uint16_t leftovers_in(const Leftovers leftovers, const EffectOperand *operand) {
    return vector_of(operand) < 0 ? 0 : leftovers[vector_of(operand)];
}

static bool unpacks(const Effect *effect) {
    return effect->op == EFFECT_INTERLEAVE && !effect->clears_upper && type_size(effect->type) < 4;
}

static uint16_t unpack(const Effect *effect, uint16_t target, uint16_t source) {
    int size = (int)type_size(effect->type);
    unsigned result = 0;
    for (int byte = 0; byte < XMM_BYTES; byte++) {
        int from = effect->takes_upper_half * XMM_BYTES / 2 + byte / size / 2 * size + byte % size;
        result |= ((byte / size % 2 ? source : target) >> from & 1U) << byte;
    }
    return (uint16_t)result;
}

// The bytes that a shift to the right drops.
static uint16_t dropped_by(const Effect *shift) {
    int size = (int)type_size(shift->type);
    if (shift->op != EFFECT_SHIFT_RIGHT || shift->clears_upper || size > 4 || !shift->has_immediate)
        return 0;
    // The highest byte gives the sign, however long the shift.
    int64_t count = min_of((uint8_t)shift->immediate / 8, size - 1);
    unsigned result = 0;
    for (int byte = 0; byte < XMM_BYTES; byte++)
        result |= (unsigned)(byte % size < count) << byte;
    return (uint16_t)result;
}

static bool overwrites_target(const Effect *effect) {
    const EffectOperand *target = &effect->operands[0];
    return vector_of(target) >= 0 && target->writes && !target->reads && !target->may_keep &&
           (effect->is_scalar ? effect->kept == NO_OPERAND : target->size == XMM_BYTES);
}

// False if the instruction may do anything else with leftovers than unpack or drop them.
static bool follow(const Effect *effect, Leftovers leftovers) {
    const EffectOperand *operands = effect->operands;
    uint16_t touched = 0;
    for (int i = overwrites_target(effect); i < effect->operand_count; i++)
        touched |= leftovers_in(leftovers, &operands[i]);
    int target = vector_of(&operands[0]);
    if (touched == 0 && target >= 0)
        leftovers[target] = 0;
    if (touched == 0 || target < 0)
        return touched == 0;
    if (!unpacks(effect)) {
        leftovers[target] = 0;
        return (touched & ~dropped_by(effect)) == 0;
    }
    leftovers[target] = unpack(effect, leftovers[target], leftovers_in(leftovers, &operands[1]));
    return true;
}

static bool is_target_shifted_out(Machine *machine, const Effect *first) {
    Leftovers leftovers = {0};
    leftovers[vector_of(&first->operands[0])] = unpack(first, UINT16_MAX, 0);
    uint64_t address = effect_end(first);
    for (int i = 0; i < MAX_DISTANCE; i++) {
        Effect next;
        if (!memory_decode(&machine->memory, address, &next) || next.control != CONTROL_NEXT ||
            !follow(&next, leftovers))
            return false;
        if (memcmp(leftovers, (Leftovers){0}, sizeof leftovers) == 0)
            return true;
        address += next.length;
    }
    return false;
}

Handler *widening_handler(Machine *machine, const Effect *effect, Instruction *instruction) {
    if (!unpacks(effect))
        return NULL;
    int target = vector_of(&effect->operands[0]);
    if (target < 0 || vector_of(&effect->operands[1]) == target ||
        !is_target_shifted_out(machine, effect))
        return NULL;
    instruction->target = (uint8_t)target;
    return run_widening;
}
