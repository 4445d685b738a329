// Encodes the instructions of a replay with Zydis.
//
// The stack pointer points at the context, so a memory operand that is based on it lies there. Any
// other is given the GS segment and 32-bit addresses, which confines it to the window.
#pragma once

#include "isa/replay_code.h"
#include "isa/x86/decode.h"

typedef ZydisEncoderOperand Argument;

Argument memory_argument(Location location, int bytes);

static inline Argument register_argument(int reg) {
    return (Argument){ZYDIS_OPERAND_TYPE_REGISTER, .reg.value = (ZydisRegister)reg};
}
static inline Argument immediate_argument(int64_t number) {
    return (Argument){ZYDIS_OPERAND_TYPE_IMMEDIATE, .imm.s = number};
}

// Sets the code's `has_failed` if it cannot.
void encode(Code *code, ZydisEncoderRequest *request);
