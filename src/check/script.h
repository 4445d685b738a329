// What a script does with the scores cannot be read off its interpreter's code. So the scores are
// replaced by ones that a test of confidence would take for sure, unsure and absurd. It must then
// still print only those, and run no further layer.
#pragma once

#include "check/sequence.h"

// `usual` are the outputs on `inputs`. Sets `fault` to what has gone wrong, or to NULL.
bool script_check(const Study *study, const Baseline *baseline, const double *usual,
                  const InputTensors *inputs, const char **fault, Error *error);
