#pragma once

#include "isa/effect.h"
#include "target/target.h"

// The instruction that the program has at this address. False if it is unmapped, or none.
static inline bool target_decode(TargetThread *thread, uint64_t address, Effect *effect) {
    uint8_t bytes[MAX_INSTRUCTION_BYTES];
    return target_read(thread, address, bytes, sizeof bytes) &&
           effect_decode(bytes, sizeof bytes, address, effect);
}
