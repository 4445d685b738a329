// The interpreter's vector and mask registers as a replay sees them: rows of 32-bit lanes.
#pragma once

#include "shadow/interpreter.h"

// Of those that AVX-512 adds, the interpreter has none until it has been widened.
static inline int lanes_in_row(bool is_extended, int row) {
    return is_extended ? REGISTER_LANES : row < VECTOR_COUNT ? VECTOR_LANES : 0;
}

static inline Word cpu_lane(const Cpu *cpu, int row, int lane) {
    return row >= VECTOR_REGISTERS
               ? mask_word(&cpu->masks[row - VECTOR_REGISTERS], lane)
               : vector_word(&cpu->vectors[slot_of_piece(row + lane / VECTOR_LANES * WIDE_COUNT)],
                             lane % VECTOR_LANES);
}

static inline void cpu_set_lane(Cpu *cpu, int row, int lane, Word word) {
    if (row >= VECTOR_REGISTERS)
        mask_set_word(&cpu->masks[row - VECTOR_REGISTERS], lane, &word);
    else
        vector_set_word(&cpu->vectors[slot_of_piece(row + lane / VECTOR_LANES * WIDE_COUNT)],
                        lane % VECTOR_LANES, &word);
}
