#pragma once

#include "check/compare.h"

// Starts a native run on fresh inputs, and gives the evaluator the same. With a scale of 0 they are
// spread over the sample's range, and otherwise normal. run_end is due after a failure too.
bool start_fresh_run(Run *run, const Subject *subject, const Graph *graph, Evaluator *evaluator,
                     Random *random, float scale, Error *error);

// Fills in fresh numbers. With a scale of 0 they stay within the range of those that are there.
void randomise(float *numbers, size_t count, Random *random, float scale);
