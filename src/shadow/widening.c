// SSE2 code widens integers by unpacking them into the upper halves of any register and shifting
// them down. What that register held is shifted out, but its tags would spoil whole words.
#include "shadow/interpreter.h"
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

static int vector_of(const ZydisDecodedOperand *operand) {
    int number = operand->type == ZYDIS_OPERAND_TYPE_REGISTER
                     ? decode_vector_number(operand->reg.value)
                     : -1;
    return number < VECTOR_COUNT ? number : -1;
}

static uint16_t leftovers_in(const Leftovers leftovers, const ZydisDecodedOperand *operand) {
    return vector_of(operand) < 0 ? 0 : leftovers[vector_of(operand)];
}

// The bytes of the pieces that an instruction unpacks, or 0.
static int unpacked_size(ZydisMnemonic name) {
    return name == ZYDIS_MNEMONIC_PUNPCKLBW || name == ZYDIS_MNEMONIC_PUNPCKHBW   ? 1
           : name == ZYDIS_MNEMONIC_PUNPCKLWD || name == ZYDIS_MNEMONIC_PUNPCKHWD ? 2
                                                                                  : 0;
}

static uint16_t unpack(ZydisMnemonic name, uint16_t target, uint16_t source) {
    int size = unpacked_size(name);
    bool is_high = name == ZYDIS_MNEMONIC_PUNPCKHBW || name == ZYDIS_MNEMONIC_PUNPCKHWD;
    unsigned result = 0;
    for (int byte = 0; byte < XMM_BYTES; byte++) {
        int from = is_high * XMM_BYTES / 2 + byte / size / 2 * size + byte % size;
        result |= ((byte / size % 2 ? source : target) >> from & 1U) << byte;
    }
    return (uint16_t)result;
}

// The bytes that a shift to the right drops.
static uint16_t dropped_by(const Decoded *shift) {
    ZydisMnemonic name = shift->info.mnemonic;
    int size = name == ZYDIS_MNEMONIC_PSRAW || name == ZYDIS_MNEMONIC_PSRLW   ? 2
               : name == ZYDIS_MNEMONIC_PSRAD || name == ZYDIS_MNEMONIC_PSRLD ? 4
                                                                              : 0;
    if (size == 0 || shift->operands[1].type != ZYDIS_OPERAND_TYPE_IMMEDIATE)
        return 0;
    // The highest byte gives the sign, however long the shift.
    int64_t count = min_of((int64_t)(shift->operands[1].imm.value.u & 0xff) / 8, size - 1);
    unsigned result = 0;
    for (int byte = 0; byte < XMM_BYTES; byte++)
        result |= (unsigned)(byte % size < count) << byte;
    return (uint16_t)result;
}

static bool overwrites_target(const Decoded *decoded) {
    const ZydisDecodedOperand *target = &decoded->operands[0];
    bool loads_scalar = (decoded->info.mnemonic == ZYDIS_MNEMONIC_MOVSS ||
                         decoded->info.mnemonic == ZYDIS_MNEMONIC_MOVSD) &&
                        decoded->operands[1].type == ZYDIS_OPERAND_TYPE_MEMORY;
    return decoded->info.operand_count > 1 && vector_of(target) >= 0 &&
           target->actions == ZYDIS_OPERAND_ACTION_WRITE &&
           (loads_scalar || target->size == 8 * XMM_BYTES);
}

// False if the instruction may do anything else with leftovers than unpack or drop them.
static bool follow(const Decoded *decoded, Leftovers leftovers) {
    const ZydisDecodedOperand *operands = decoded->operands;
    uint16_t touched = 0;
    for (int i = overwrites_target(decoded); i < decoded->info.operand_count; i++)
        touched |= leftovers_in(leftovers, &operands[i]);
    int target = decoded->info.operand_count > 0 ? vector_of(&operands[0]) : -1;
    if (touched == 0 && target >= 0)
        leftovers[target] = 0;
    if (touched == 0 || target < 0)
        return touched == 0;
    if (!unpacked_size(decoded->info.mnemonic)) {
        leftovers[target] = 0;
        return (touched & ~dropped_by(decoded)) == 0;
    }
    leftovers[target] =
        unpack(decoded->info.mnemonic, leftovers[target], leftovers_in(leftovers, &operands[1]));
    return true;
}

static bool is_target_shifted_out(Machine *machine, const Decoded *first) {
    Leftovers leftovers = {0};
    leftovers[vector_of(&first->operands[0])] = unpack(first->info.mnemonic, UINT16_MAX, 0);
    uint64_t address = first->address + first->info.length;
    for (int i = 0; i < MAX_DISTANCE; i++) {
        uint8_t bytes[ZYDIS_MAX_INSTRUCTION_LENGTH];
        size_t size = memory_read_code(&machine->memory, address, bytes, sizeof bytes);
        Decoded next;
        if (!decode_instruction(bytes, size, address, &next) ||
            next.info.meta.branch_type != ZYDIS_BRANCH_TYPE_NONE || !follow(&next, leftovers))
            return false;
        if (memcmp(leftovers, (Leftovers){0}, sizeof leftovers) == 0)
            return true;
        address += next.info.length;
    }
    return false;
}

Handler *widening_handler(Machine *machine, const Decoded *decoded, Instruction *instruction) {
    if (!unpacked_size(decoded->info.mnemonic))
        return NULL;
    int target = vector_of(&decoded->operands[0]);
    if (target < 0 || vector_of(&decoded->operands[1]) == target ||
        !is_target_shifted_out(machine, decoded))
        return NULL;
    instruction->target = (uint8_t)target;
    return run_widening;
}
