// Tests that the index which a program prints is that of its best score. Fresh inputs seldom change
// the best class, so the scores are replaced where the model ends.
#pragma once

#include "check/sequence.h"

// Sets `is_wrong` if, for some scores, another class is printed in the place of the best one.
bool picking_check(const Study *study, const Baseline *baseline, const ModelRound *rounds,
                   const InputTensors *inputs, bool *is_wrong, Error *error);
