#pragma once

#include <stdint.h>

// In the processor's own numbering.
enum { RAX, RCX, RDX, RBX, RSP, RBP, RSI, RDI, R8, R9, R10, R11, GENERAL_COUNT = 16 };
enum { VECTOR_COUNT = 16, VECTOR_LANES = 8 };
// AVX-512 has twice as many vectors, twice as wide. Their halves are kept as separate pieces: the
// lower ones, then the upper ones.
enum { WIDE_COUNT = 32, PIECE_COUNT = 2 * WIDE_COUNT, MASK_COUNT = 8 };

typedef struct {
    uint64_t general[GENERAL_COUNT];
    uint64_t rip, flags, fs_base, gs_base;
    uint32_t vector[PIECE_COUNT][VECTOR_LANES];
    uint64_t mask[MASK_COUNT];
} Registers;

typedef struct {
    long number;
    uint64_t arguments[6];
    int64_t result; // a negated errno on failure
} Syscall;
