// The interpreter's vector and mask registers as a replay sees them: rows of 32-bit lanes.
#pragma once

#include "shadow/core/cpu.h"

// Of those that AVX-512 adds, the interpreter has none until it has the extended state.
static inline int lanes_in_row(bool is_extended, int row) {
    return is_extended ? REGISTER_LANES : row < VECTOR_COUNT ? VECTOR_LANES : 0;
}

static inline Word cpu_lane(const Cpu *cpu, int row, int lane) {
    return row >= VECTOR_REGISTERS ? mask_word(&cpu->masks[row - VECTOR_REGISTERS], lane)
                                   : cpu_vector_word(cpu, row, lane);
}

static inline void cpu_set_lane(Cpu *cpu, int row, int lane, Word word) {
    if (row >= VECTOR_REGISTERS)
        mask_set_word(&cpu->masks[row - VECTOR_REGISTERS], lane, &word);
    else
        cpu_set_vector_word(cpu, row, lane, word);
}
