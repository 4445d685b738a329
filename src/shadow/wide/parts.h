// Adds VEX instructions to the parts of an AVX-512 instruction.
#pragma once

#include "shadow/wide/wide.h"

typedef struct {
    Machine *machine;
    const Instruction *instruction;
    WideForm *wide;
    int half; // the piece that is being computed
    bool failed;
} Lowering;

enum { NO_IMMEDIATE = -1 };

typedef struct {
    WideKind kind;
    ZydisRegister reg; // a general one
    uint8_t slot, size;
    int offset; // from the instruction's memory operand
} PartOperand;

PartOperand part_register(int number, int half, int size);
void part_add(Lowering *lowering, ZydisMnemonic mnemonic, const PartOperand *operands, int count,
              int immediate);
// The same on the current piece of three registers, at the instruction's width.
void part_add_plain(Lowering *lowering, ZydisMnemonic mnemonic, int target, int left, int right);

// ternary.c: vpternlog on the staged operands
void lower_ternary(Lowering *lowering);
