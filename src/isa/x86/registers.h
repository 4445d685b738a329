#pragma once

#include <stdint.h>

// In the processor's own numbering.
enum { RAX, RCX, RDX, RBX, RSP, RBP, RSI, RDI, R8, R9, R10, R11, GENERAL_COUNT = 16 };
// What the calling convention uses them for.
enum { STACK_POINTER = RSP, FRAME_POINTER = RBP, RETURNED_INTEGER = RAX };
enum { FIRST_ARGUMENT = RDI, SECOND_ARGUMENT = RSI, THIRD_ARGUMENT = RDX, FOURTH_ARGUMENT = RCX };
enum { VECTOR_ARGUMENT_COUNT = RAX }; // which a caller of printf must state
enum { SAVED_BY_CALLEE = 1 << RBX | 1 << RBP | 0xf000 };
enum {
    SYSCALL_NUMBER = RAX,
    SYSCALL_RESULT = RAX,
    CHANGED_BY_SYSCALL = 1 << RAX | 1 << RCX | 1 << R11
};
enum { SHORTEST_CALL = 5, LONGEST_CALL = 6 }; // in bytes, unless it goes through a register
// In MXCSR: the floating-point exceptions that have occurred, and those that do not trap.
enum { EXCEPTION_FLAGS = 0x3f, EXCEPTION_MASKS = 0x1f80 };

enum { VECTOR_COUNT = 16, VECTOR_LANES = 8 };
// The extended state, AVX-512, has twice as many vectors, twice as long, and the mask registers.
// The vectors' halves are kept as separate pieces: the lower ones, then the upper ones.
enum { VECTOR_REGISTERS = 32, PIECE_COUNT = 2 * VECTOR_REGISTERS, MASK_COUNT = 8 };
// A replay has one row of 32-bit lanes for each vector register, and then for each mask register.
enum { LANE_REGISTERS = VECTOR_REGISTERS + MASK_COUNT, REGISTER_LANES = 16 };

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

static inline int syscall_argument_register(int argument) {
    return (const int[]){RDI, RSI, RDX, R10, R8, R9}[argument];
}

// The call that a thread with these general registers is about to make.
static inline Syscall syscall_of(const uint64_t *general) {
    Syscall call = {.number = (long)general[RAX]};
    for (int i = 0; i < 6; i++)
        call.arguments[i] = general[syscall_argument_register(i)];
    return call;
}
