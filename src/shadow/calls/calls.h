// Calls that are not interpreted, because probes have shown which function they are.
#pragma once

#include "shadow/core/translate.h"

// function.c: if `target` is a maths function called on tensor data, applies it and returns true
bool function_apply(Machine *machine, uint64_t target);

// copy_call.c: the same for memcpy from a function of an id
bool copy_call_apply(Machine *machine, uint64_t target);

// sincos.c
bool sincos_begins_at(Machine *machine, uint64_t address);
bool sincos_apply(Machine *machine);

// status.c
// May wrap the instruction's handler, to notice a read of errno.
void status_watch(const Effect *effect, Instruction *instruction);
// After the process has run the instruction.
void status_note_step(Machine *machine, const Instruction *instruction);
// After the maths function that begins there has been applied.
void status_note_function(Machine *machine, const Block *function);
