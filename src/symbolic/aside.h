// Calls that are interpreted on the side, for a nest that is being replayed, and then taken back.
#pragma once

#include "symbolic/machine.h"

typedef struct {
    uint64_t target, return_address;
    uint64_t *general; // the registers before the call, and after it
    uint16_t hidden;   // those that may hold tensor data, as all vector registers may
    // These are asked about each word outside the call's own stack.
    bool (*may_read)(void *context, uint64_t address);
    bool (*may_write)(void *context, uint64_t address);
    void *context;

    uint16_t overwritten; // of the hidden ones
    uint8_t overwritten_lanes[VECTOR_COUNT];
} AsideCall;

// Each call finds memory as the one before has left it. False if it does anything with tensor data,
// makes a system call or takes long.
bool machine_call_aside(Machine *machine, AsideCall *call);
// Puts all back as it was before the first.
void machine_end_aside(Machine *machine);
