// Keeps the upper pieces right under instructions that know nothing of them.
#include "shadow/wide/wide.h"

uint16_t wide_cleared_vectors(const Effect *effect) {
    if (effect->op == EFFECT_CLEAR_UPPER || effect->op == EFFECT_CLEAR_VECTORS)
        return UINT16_MAX;
    uint16_t vectors = 0;
    for (int i = 0; effect->clears_upper && i < effect->operand_count; i++)
        if (effect->operands[i].kind == OPERAND_VECTOR && effect->operands[i].writes)
            vectors |= 1 << effect->operands[i].number;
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
