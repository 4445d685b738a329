// Extends the formula of a sample to all the words of an output. Replays show each word's operands,
// and that all are made of the same constants and steps.
#pragma once

#include "lift/lifter.h"
#include "replay/outputs.h"

#define FINISHES_LATE "it finishes its results late"

typedef struct {
    Replay *replay;
    const Trace *trace;
    Tag first_fresh; // see recipe_read
    bool is_eager;
    bool only_fits;   // the products, and gives no results yet
    bool has_skipped; // so the sample's sum has only its first products
    Output *output;

    const char *problem; // NULL once the output has its results
    bool needs_more;     // a fuller sample may solve the problem
} Extension;

// A job for lifter_run.
void extend(Lifter *lifter, void *extension);
