// Checks every result of a probed nest in full: its whole sum or window, its other operands, and
// the formula that combines them.
#pragma once

#include "probe/extend.h"
#include "probe/hashing.h"

enum { MAX_TAP_COLUMNS = 16, MAX_COLUMNS = MAX_ROLES + MAX_TAP_COLUMNS };

// What the graph says that the results are made of. A column has one operand's key for each word.
// A chain needs columns only for its sum or window.
typedef struct {
    Hashing hashing;
    bool is_chain; // the formula takes in one operand after the other, each once
    size_t column_count;
    uint32_t *columns[MAX_COLUMNS];
} Expectation;

// Returns NULL, or how the nest differs. The columns are used up.
const char *results_check(Lifter *lifter, const Extension *job, Expectation *expected);
