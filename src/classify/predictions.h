// The functions of a file, with what the network makes of each.
#pragma once

#include <stdio.h>

#include "classify/groups.h"
#include "classify/network.h"
#include "isa/effect.h"

typedef struct {
    const char *file;       // the caller's name for it
    const char *section;    // of an object file, within which the addresses count; else NULL
    uint64_t address, size; // as a disassembler shows them
    Role role;
    size_t leader; // of its group, among the predictions
    // A leader has these for its whole group.
    uint64_t group_size;
    bool has_arithmetic;
    Extensions extensions;
    Probabilities probabilities;
    // These are set once the file's maker is known.
    Labels labels; // none unless it leads a kernel
    float confidence;
} Prediction;

typedef LIST(Prediction) Predictions;

typedef struct {
    int jobs;
    FILE *dump; // gets a line of JSON for each group; may be NULL
    // If there are any, a large file's groups that hold none of them are taken for other code.
    const uint64_t *addresses;
    size_t address_count;
} PredictOptions;

// Adds the file's functions in order of address.
bool predictions_add(Predictions *predictions, const Layout *layout, const char *file,
                     const PredictOptions *options, Error *error);
// The leader of the group that has code at the address, from `first` on; SIZE_MAX if none has.
size_t predictions_leader_at(const Predictions *predictions, size_t first, uint64_t address);
// Sets the labels. In a file with no maker, no function is a kernel.
void predictions_label(Predictions *predictions, Maker maker);
