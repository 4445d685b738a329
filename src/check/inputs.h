#pragma once

#include "check/random.h"
#include "graph/evaluate.h"
#include "record/subject.h"

// Makes fresh inputs, as `randomise` does from the sample. It starts a native run on them, and
// gives the evaluator the same; either may be NULL. run_end is due after a failure too.
bool start_on_fresh_inputs(Run *run, Evaluator *evaluator, const Subject *subject,
                           const Graph *graph, Random *random, float scale, Error *error);
