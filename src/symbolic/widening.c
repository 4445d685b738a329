// SSE2 code widens integers by unpacking them into the upper halves of any register and shifting
// them down. What that register held is shifted out, but its tags would spoil whole words.
#include "symbolic/interpreter.h"

enum { MAX_DISTANCE = 8, XMM_WORDS = 4 };

static void run_widening(Machine *machine, Instruction *instruction) {
    Word zero = word_concrete(0);
    for (int lane = 0; lane < XMM_WORDS; lane++)
        vector_set_word(&machine->cpu.vectors[instruction->target], lane, &zero);
    run_generic(machine, instruction);
}

static bool uses(const Decoded *decoded, int vector) {
    for (int i = 0; i < decoded->info.operand_count; i++)
        if (decoded->operands[i].type == ZYDIS_OPERAND_TYPE_REGISTER &&
            decode_vector_number(decoded->operands[i].reg.value) == vector)
            return true;
    return false;
}

static bool drops_lower_halves(const Decoded *shift, uint64_t half_bits) {
    ZydisMnemonic name = shift->info.mnemonic;
    return (half_bits == 8 ? name == ZYDIS_MNEMONIC_PSRAW || name == ZYDIS_MNEMONIC_PSRLW
                           : name == ZYDIS_MNEMONIC_PSRAD || name == ZYDIS_MNEMONIC_PSRLD) &&
           shift->operands[1].type == ZYDIS_OPERAND_TYPE_IMMEDIATE &&
           shift->operands[1].imm.value.u >= half_bits;
}

static bool is_shifted_next(Machine *machine, uint64_t address, int vector, uint64_t half_bits) {
    for (int i = 0; i < MAX_DISTANCE; i++) {
        uint8_t bytes[ZYDIS_MAX_INSTRUCTION_LENGTH];
        size_t size = memory_read_code(&machine->memory, address, bytes, sizeof bytes);
        Decoded next;
        if (!decode_instruction(bytes, size, address, &next) ||
            next.info.meta.branch_type != ZYDIS_BRANCH_TYPE_NONE)
            return false;
        if (uses(&next, vector))
            return drops_lower_halves(&next, half_bits);
        address += next.info.length;
    }
    return false;
}

Handler *widening_handler(Machine *machine, const Decoded *decoded, Instruction *instruction) {
    ZydisMnemonic name = decoded->info.mnemonic;
    bool of_bytes = name == ZYDIS_MNEMONIC_PUNPCKLBW || name == ZYDIS_MNEMONIC_PUNPCKHBW;
    if (!of_bytes && name != ZYDIS_MNEMONIC_PUNPCKLWD && name != ZYDIS_MNEMONIC_PUNPCKHWD)
        return NULL;
    int target = decode_vector_number(decoded->operands[0].reg.value);
    const ZydisDecodedOperand *source = &decoded->operands[1];
    if (target < 0 ||
        (source->type == ZYDIS_OPERAND_TYPE_REGISTER &&
         decode_vector_number(source->reg.value) == target) ||
        !is_shifted_next(machine, decoded->address + decoded->info.length, target,
                         of_bytes ? 8 : 16))
        return NULL;
    instruction->target = (uint8_t)target;
    return run_widening;
}
