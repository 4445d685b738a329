// Finds the tensors that lie one after the other in a file.
#pragma once

#include "record/record.h"

// The ways to divide a subject's files into inputs, the finest first: by the calls that read them,
// by the places in memory that they go to (those that touch are one), and not at all.
typedef struct {
    Subject subjects[3];
    size_t count;
    bool ends_undivided;
} Divisions;

// Each of the subject's inputs is a whole file or buffer. Fails with ERROR_INPUT if no division has
// one input for each of the user's shapes.
bool split_inputs(const Subject *whole, const RecordOptions *options, Divisions *divisions,
                  Error *error);
