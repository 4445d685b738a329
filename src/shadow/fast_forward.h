// Lets the real process run through code that the interpreter has already seen.
#pragma once

#include "shadow/machine.h"

typedef struct {
    size_t old_blocks; // how many there were at the first call; 0 before it
    // The stack pointer of the loop that is to be passed. Kernels run below it, and may take ways
    // that the interpreter has left to a replay.
    uint64_t loop_stack;
} FastForward;

// Runs the program natively until the lead thread leaves the code that has been interpreted, as it
// does at the end of a loop. A word keeps its tag if it has the same bits there. Needs an empty
// region. Fails with ERROR_PROGRAM if the program exits first.
bool machine_fast_forward(Machine *machine, FastForward *forward, Error *error);
