// The check from outside. The other checks stop where the recording says that the model ends, so
// they share its mistakes. This one runs the program as a user would, on changed files, and wants
// the model to explain all that then changes in what the program prints and writes.
#pragma once

#include "check/model.h"

// Needs the first rounds of the model's check, all passed. It adds to `checks->outside`.
bool outside_check(const Study *study, ModelRound *rounds, Evaluator *evaluator, int jobs,
                   Checks *checks, Error *error);
