// Programs that repeat their inference, to warm up or to time it, and go on after the last.
#pragma once

#include "record/record.h"

// Both need a recording that has ended at the first repetition.

// Whether the inferences are few or small enough to be recorded up to the program's exit.
bool benchmark_is_short(const Subject *subject, const Recording *recording);
// Skips the inferences, and gives the recording the branches that follow the last.
bool benchmark_add_tail(Subject subject, RecordOptions options, Recording *recording, Error *error);
