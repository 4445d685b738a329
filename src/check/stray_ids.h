// The check of ids outside their range, where the model says that the program clamps or wraps them.
#pragma once

#include "check/model.h"

// Adds to `worst`. It does nothing unless the model takes some such id to a row of every table,
// since a program that does not would read outside its table.
bool stray_ids_check(const Study *study, Evaluator *evaluator, Comparison *worst, Error *error);
