// Runs of a few instructions that can be taken back.
#pragma once

#include "shadow/aside.h"
#include "shadow/core/access.h"

// What must be put back afterwards.
typedef struct {
    Cpu cpu;
    Instruction *current;
    unsigned requests;
    Mode mode;
    size_t journal_mark, node_mark;
    uint64_t dynamic_work, static_work, sum_work, dynamic_stores;
    ElidedOperands elided;
    bool avoided_runs;
} Trial;

enum { MAX_MERGE_DEPTH = 6 };

// The state of the trials that are under way. They nest.
typedef struct Trials {
    int merge_depth, merges_left, probe_depth;
    bool reaches_far;                     // tests for NaNs and infinities may have long sides
    Journal merge_words[MAX_MERGE_DEPTH]; // what the side not taken has stored
    const Instruction *overshot;          // the branch that no side may come to; may be NULL
    const Instruction *last_merged;       // with the stack pointer at its meeting
    uint64_t last_stack;
    bool follows_guard;                  // see guards.c
    LIST(Instruction *) probed_branches; // see machine_note_outcome
    struct SignalProbe *signal_probe;    // see calls/signals.h
    Trial *aside;                        // see aside.h
    Tag hidden_in_walks; // the opaque tag that machine_walk_aside gives to hidden registers
} Trials;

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
// The same for a whole call of a function, whose frame is to lie below `stack`.
bool trial_call(Machine *machine, uint64_t function, uint64_t stack, int limit);
// Whether each of the probed branches, from number `first` on, has gone both ways. Forgets them.
bool machine_take_coverage(Machine *machine, size_t first);

// merge.c: runs both sides of a branch on tensor data and joins them with selects
bool merge_branch(Machine *machine, Instruction *branch, Condition condition, bool taken);

// guards.c: whether the side not taken is for NaNs, infinities or stray ids alone, and ends in an
// error
bool guard_refuses_other_side(Machine *machine, Instruction *branch, Condition condition,
                              bool taken);
// For each call on that side that is no maths function. True if it need not be run.
bool guard_skips_call(Machine *machine, uint64_t target);
