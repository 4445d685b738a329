// Calls and walks that are interpreted on the side, for a nest that is being replayed, and then
// taken back.
#pragma once

#include "shadow/machine.h"

typedef struct {
    uint64_t target, return_address;
    uint64_t *general; // the registers before the call, and after it
    uint32_t hidden;   // those that may hold tensor data, as all vector registers may
    bool is_extended;  // and those that AVX-512 adds
    // These are asked about each word outside the call's own stack.
    bool (*may_read)(void *context, uint64_t address);
    bool (*may_write)(void *context, uint64_t address);
    void *context;

    uint32_t overwritten; // of the hidden ones
    uint16_t overwritten_lanes[LANE_REGISTERS];
} AsideCall;

// Each call finds memory as the one before has left it. False if it does anything with tensor data,
// makes a system call or takes long.
bool machine_call_aside(Machine *machine, AsideCall *call);

typedef struct {
    uint64_t address; // or the control_identity of the instruction there
    uint64_t stack;
} Position;

// The way from a nest's exit, through its callers, back to its start.
typedef struct {
    uint64_t from;
    Position to;
    uint64_t highest_stack;
    const uint64_t *general; // at `from`
    uint32_t hidden;
    bool is_extended;
    // Asked about each word that the walk has not written itself.
    bool (*may_read)(void *context, uint64_t address);
    // Gets each word that it has written, once it has arrived.
    bool (*note_store)(void *context, uint64_t address, uint32_t bits, Tag tag);
    void *context;
} AsideWalk;

// False unless it arrives soon, with no system call and no arithmetic on tensor data. The machine
// then has the registers there, in which whatever was hidden is opaque.
bool machine_walk_aside(Machine *machine, const AsideWalk *walk);

// Puts all back as it was before the first.
void machine_end_aside(Machine *machine);
