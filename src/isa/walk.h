// Reads instructions in the order in which they lie, and follows the constants in general
// registers. Code for the large memory model reaches its functions and data only through those.
#pragma once

#include "image/layout.h"
#include "isa/effect.h"
#include "isa/x86/registers.h"

typedef struct {
    const Extent *extent;
    uint64_t next, end;
    Effect effect;
    uint64_t values[GENERAL_COUNT];
    uint16_t known; // a bit for each register, before the current instruction
    bool is_pending;
} Walk;

static inline Walk walk_start(const Extent *extent, uint64_t begin, uint64_t end) {
    return (Walk){.extent = extent, .next = begin, .end = end};
}

// Decodes the next instruction, passing over bytes that are none. False at the end.
bool walk_step(Walk *walk);

// These are about the current instruction, and false where the answer is not a known constant.
bool walk_address(const Walk *walk, uint64_t *address); // of its memory operand
// What it leaves in its first operand, a general register.
bool walk_result(const Walk *walk, uint64_t *value);
// Where it jumps or calls.
bool walk_target(const Walk *walk, uint64_t *target);
