// A program that prints only a class shows almost nothing on fresh inputs. So the scores are
// replaced where the model ends, and the printed index or label must follow the best.
#pragma once

#include "check/sequence.h"

typedef enum { PICKS_BEST, PICKS_LOWEST, PICKS_OTHERWISE } Pick;

// `rounds` and `inputs` are those of the baseline's runs. A program that picks nothing passes.
bool picking_check(const Study *study, const Baseline *baseline, const ModelRound *rounds,
                   const InputTensors *inputs, Pick *pick, Error *error);
