// Runs of a few instructions that can be taken back.
#pragma once

#include "shadow/aside.h"
#include "shadow/interpreter.h"

// What must be put back afterwards.
typedef struct Trial {
    Cpu cpu;
    Instruction *current;
    unsigned requests;
    Mode mode;
    size_t journal_mark, node_mark;
    uint64_t dynamic_work, static_work, sum_work, dynamic_stores;
    ElidedOperands elided;
} Trial;

void trial_begin(Machine *machine, Trial *trial, Mode mode);
// Puts registers and memory back. The nodes made since can still be used.
void trial_rewind(Machine *machine, const Trial *trial);
// As if nothing had run.
void trial_erase(Machine *machine, const Trial *trial);
void trial_end(Machine *machine, const Trial *trial);

// Runs until the machine stands at `goal`, for at most `limit` instructions, and says whether it
// does. `path`, if given, gets each position passed; `steps` gets their number.
bool trial_run(Machine *machine, Position goal, int limit, Position *path, int *steps);
// The same, but it gives up where the stack pointer passes `highest_stack`, at any arithmetic on
// tensor data, and on coming back to where it began.
bool trial_walk(Machine *machine, Position goal, int limit, uint64_t highest_stack);
