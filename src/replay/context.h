// Runs replay code on our own processor. The code has every register to itself, but for the stack
// pointer, which points at its context.
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "isa/x86/registers.h"

enum { HASH_CONSTANTS = 64, MAX_SITES = 1 << 17 };
enum { MAX_LITERALS = 256, VALUE_PAGES = 32, VALUE_PAGE_BYTES = 4096 };
enum { EXIT_BY_FAULT = 0xffffffff };

typedef struct {
    uint64_t general[GENERAL_COUNT];
    uint32_t vectors[VECTOR_COUNT][VECTOR_LANES];
    uint64_t flags;
    uint64_t resume; // the code to run
    uint64_t our_stack, leave_address;
    uint32_t exit;          // why it has left
    uint64_t fault_address; // for EXIT_BY_FAULT; 0 if it was no access to memory
    uint64_t clocks[2];     // see replay.h
    uint32_t fuel;
    uint64_t lent_general;  // see stack_pointer.c
    uint64_t saved_general; // this and the next while a register is borrowed
    uint32_t saved_vector[VECTOR_LANES];
    _Alignas(32) uint32_t outgoing[VECTOR_LANES]; // numbers on their way to the window
    uint32_t tested[2];                           // the keys that the flags depend on
    uint32_t unknown_key;
    _Alignas(32) uint32_t hash_constants[HASH_CONSTANTS][VECTOR_LANES]; // see hash_code.c
    uint32_t staged[2][VECTOR_LANES];
    uint32_t literal_keys[MAX_LITERALS];
    _Alignas(64) uint8_t values[VALUE_PAGES][VALUE_PAGE_BYTES];
    // Of the trace: the first lanes of the two operands that each commutative operation last had.
    uint32_t site_operands[MAX_SITES][2];
} Context;

#define CONTEXT(field) in_context(offsetof(Context, field))

bool context_is_supported(void);
// NULL when memory runs out.
Context *context_new(void);
void context_free(Context *context);

// Makes `window` the one that this thread's code sees.
bool context_select_window(const void *window);
// Between these two, a fault of the code only makes it leave, and it can be resumed.
void context_catch_faults(void);
void context_release_faults(void);
// Unless `is_wide`, the upper halves of the vector registers stay in the context. While they are in
// use, each change between SSE and VEX instructions takes Intel's processors some hundred cycles.
void context_run(Context *context, bool is_wide);
