// The predicted labels of the calls that a decompilation has found.
#pragma once

#include "classify/formula_check.h"
#include "classify/provenance.h"
#include "recording/recording.h"

// The calls of one kernel, such as its padding and its sums, have the same.
typedef struct {
    Arithmetic arithmetic; // of this call alone
    Labels predicted;      // none if its code was not taken for a kernel
    float confidence;
    uint64_t kernel; // its address
    bool is_checked;
    Labels checked;
} CallLabel;

// A zeroed CallLabels is empty.
typedef struct {
    Provenance provenance;
    LIST(CallLabel) calls; // by region
} CallLabels;

// Due before the graph is rewritten.
bool call_labels_note_formulas(CallLabels *labels, const Recording *recording, Error *error);
// Due after that. Code that cannot be read gets no labels, which is no error.
bool call_labels_predict(CallLabels *labels, const Recording *recording, int jobs, Error *error);
