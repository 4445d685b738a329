// Runs the code of a replay on our own processor. The code has every register to itself but the
// stack pointer, which points at its context.
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "isa/x86/registers.h"

enum { PLAN_CONSTANTS = 64, MAX_SITES = 1 << 17 };
enum { MAX_LITERALS = 256, VALUE_PAGES = 32, VALUE_PAGE_BYTES = 4096 };
enum { EXIT_BY_FAULT = 0xffffffff };

// A clock gains TURN_STEP in each turn of a loop. Its bytes 1 to 4 are the marker that the trace
// writes in place of a result, so 16 turns share one marker. The third counter is for the loops of
// a called function. The code leaves whenever a counter's low word wraps.
enum { OTHER_CLOCK, SUM_CLOCK, CALLEE_TURNS, COUNTERS };
enum { TURN_STEP = 16 };

typedef uint32_t Lanes[REGISTER_LANES];

typedef struct {
    // The rows after the vector registers stand in for the mask registers that hold keys.
    _Alignas(sizeof(Lanes)) Lanes vectors[LANE_REGISTERS];
    uint64_t general[GENERAL_COUNT], masks[MASK_COUNT], flags;
    uint64_t resume; // the code to run
    uint64_t our_stack, leave_address;
    uint64_t fault_address; // for EXIT_BY_FAULT; 0 if it was no access to memory
    uint64_t counters[COUNTERS];
    uint64_t saved_general[2]; // of borrowed registers
    uint32_t exit;             // the number of the exit that the code has left by
    uint32_t tested[2];        // the keys that the flags depend on
    uint32_t unknown_key;
    _Alignas(sizeof(Lanes)) Lanes saved_vectors[2];
    Lanes outgoing; // values on their way to the window
    Lanes previous; // what a register held before an instruction that tensor data may skip
    Lanes broadcast, zeros;
    Lanes plan_constants[PLAN_CONSTANTS];
    uint32_t literal_keys[MAX_LITERALS];
    // Spilled counters and the like.
    _Alignas(sizeof(Lanes)) uint8_t values[VALUE_PAGES][VALUE_PAGE_BYTES];
    // Of the trace: the first lanes of the two operands that each commutative operation last had.
    uint32_t site_operands[MAX_SITES][2];
} Context;

bool context_is_supported(void);
// NULL when memory runs out.
Context *context_new(void);
void context_free(Context *context);
void context_set_registers(Context *context, const Registers *registers);

// Makes `window` the 4 GiB of memory that this thread's code sees.
bool context_select_window(const void *window);
// Between these two, a fault of the code only makes it leave, and it can be resumed.
void context_catch_faults(void);
void context_release_faults(void);
// Loads and saves only the first `vector_bytes` of each vector register.
void context_run(Context *context, int vector_bytes);
