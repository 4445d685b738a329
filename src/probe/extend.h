// Extends the formula of a sample to all the words of an output. Replays show each word's operands,
// and that all have the same steps other than sums and products.
#pragma once

#include "probe/outputs.h"

typedef struct {
    Replay *replay;
    const Trace *trace;
    Tag first_fresh; // see recipe_read
    bool is_eager;
    Output *output;

    const char *problem; // NULL once the output has its results
    bool needs_more;     // a fuller sample may solve the problem
} Extension;

// A job for lifter_run.
void extend(Lifter *lifter, void *extension);
