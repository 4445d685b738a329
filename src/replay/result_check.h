// Checks every result of a probed nest in full: its whole sum or window, its other operands, and
// the formula that combines them.
#pragma once

#include "replay/extend.h"
#include "replay/hashing.h"
#include "replay/layer_fit.h"

enum { MAX_TAP_COLUMNS = 16, MAX_COLUMNS = MAX_ROLES + MAX_TAP_COLUMNS };

// What the graph says that the results are made of. A column has one operand's key for each word.
// A chain needs columns only for its sum or window.
typedef struct {
    Hashing hashing;
    const Recipe *recipe;
    bool is_chain; // the formula takes in one operand after the other, each once
    size_t terms;  // of the longest sum or window
    size_t column_count;
    size_t role_columns; // the last ones
    uint32_t *columns[MAX_COLUMNS];
} Expectation;

// These return NULL, or how the nest differs. The columns are used up.
const char *results_check(Lifter *lifter, const Extension *job, Expectation *expected);
// Before skipping ahead: finds the words that hold, at the trace's `first_nonlinear`, nothing but
// the addends of the fit's unfinished sample and products.
const char *results_find_plain_sums(Lifter *lifter, const Extension *job, const LayerFit *fit);
