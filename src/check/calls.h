// The check of each call, on fresh operands that are put into the program's memory as it runs.
#pragma once

#include "check/checkpoints.h"
#include "check/compare.h"
#include "graph/evaluate.h"

// The later rounds are needed only while some call has given nothing but one number.
enum { CALL_ROUNDS_ALWAYS = 2, CALL_ROUNDS = 4 };

// What one native run has shown. The arrays have an entry for each region.
typedef struct {
    Comparison *calls;
    bool *has_varied;
    bool was_lost; // the program did not come to the end of every region
} CallRound;

// Rounds do not depend on each other. `round` starts zeroed, and call_round_free is due in any
// case.
bool call_round_run(CallRound *round, int number, const Study *study, const Checkpoint *points,
                    Evaluator *evaluator, Error *error);
void call_round_free(CallRound *round);
