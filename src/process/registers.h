#pragma once

#include <stdint.h>

// In the processor's own numbering.
enum { RAX, RCX, RDX, RBX, RSP, RBP, RSI, RDI, R8, R9, R10, R11, GENERAL_COUNT = 16 };
enum { VECTOR_COUNT = 16, VECTOR_LANES = 8 };

typedef struct {
    uint64_t general[GENERAL_COUNT];
    uint64_t rip, flags, fs_base, gs_base;
    uint32_t vector[VECTOR_COUNT][VECTOR_LANES];
} Registers;

typedef struct {
    long number;
    uint64_t arguments[6];
    int64_t result; // a negated errno on failure
} Syscall;
