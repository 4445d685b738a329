// Decides which files or buffers are the input, and records the program on it.
#pragma once

#include "discover/observe.h"
#include "record/record.h"

typedef struct {
    const char *const *inputs; // the files that the user has named
    size_t input_count;
    RecordOptions record;
} ModelSearch;

// Needs subject->program. Fails with ERROR_PROGRAM if the program runs no network.
bool find_model(Observation *observation, const ModelSearch *request, Subject *subject,
                Recording *recording, Error *error);
