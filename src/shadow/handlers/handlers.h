// Fast handlers for the common instructions. Where tensor data make the case unusual, they pass the
// instruction on to run_generic.
#pragma once

#include "shadow/core/access.h"

// Each family returns its handler for an instruction and fills in the operands, or returns NULL.
Handler *integer_handler(const Effect *effect, Instruction *instruction);
Handler *control_handler(const Effect *effect, Instruction *instruction);
Handler *block_handler(const Effect *effect, Instruction *instruction);
Handler *sum_handler(const Effect *effect, Instruction *instruction);
Handler *move_handler(Machine *machine, const Effect *effect, Instruction *instruction);
Handler *masked_handler(const Effect *effect, Instruction *instruction);

// integer.c: the source of an integer or control instruction is a register, a constant or memory
void instruction_set_source(Instruction *instruction, const Effect *effect, int operand);
uint64_t instruction_read_source(Machine *machine, Instruction *instruction, size_t size,
                                 uint64_t *tags);

// control.c: the instruction's address, except that copies of one conditional branch are alike.
// Compilers make such copies on both sides of an earlier branch, which then never meet otherwise.
uint64_t control_identity(Machine *machine, const Instruction *instruction);
// Where a processor goes that stands at a branch on no tensor data; 0 for any other.
uint64_t control_way_on(Machine *machine, const Cpu *cpu);

// rules/generic.c: runs any instruction that stub_supports, whatever its operands' tags
Handler run_generic;
