// Keeps the upper pieces right under instructions that know nothing of them.
#include "shadow/wide/wide.h"

uint16_t wide_cleared_vectors(const Decoded *decoded) {
    if (decoded->info.encoding != ZYDIS_INSTRUCTION_ENCODING_VEX)
        return 0;
    if (text_starts_with(decode_base_name(decoded), "zero"))
        return UINT16_MAX;
    uint16_t vectors = 0;
    for (int i = 0; i < decoded->info.operand_count; i++) {
        const ZydisDecodedOperand *operand = &decoded->operands[i];
        if (operand->type == ZYDIS_OPERAND_TYPE_REGISTER &&
            (operand->actions & ZYDIS_OPERAND_ACTION_MASK_WRITE) &&
            decode_vector_number(operand->reg.value) >= 0)
            vectors |= 1 << decode_vector_number(operand->reg.value);
    }
    return vectors;
}

static void run_and_clear(Machine *machine, Instruction *instruction) {
    instruction->run_narrow(machine, instruction);
    if (machine->requests & WANTS_STEP)
        return;
    for (unsigned vectors = instruction->cleared_vectors; vectors; vectors &= vectors - 1)
        piece_clear(&machine->cpu.vectors[wide_slot(__builtin_ctz(vectors), 1)]);
}

void wide_watch_block(const Machine *machine, Block *block) {
    for (size_t i = 0; machine->has_wide_state && i < block->count; i++) {
        Instruction *instruction = &block->instructions[i];
        if (instruction->cleared_vectors) {
            instruction->run_narrow = instruction->run;
            instruction->run = run_and_clear;
        }
    }
}

void wide_notice(Machine *machine) {
    if (machine->has_wide_state)
        return;
    machine->has_wide_state = true;
    for (size_t i = 0; i < machine->blocks.count; i++)
        wide_watch_block(machine, machine->blocks.items[i]);
}

void wide_free(WideForm *wide) {
    if (!wide)
        return;
    for (size_t i = 0; i < wide->parts.count; i++)
        instruction_free(&wide->parts.items[i]);
    list_free(&wide->parts);
    free(wide);
}
