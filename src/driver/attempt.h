// One pass over the program on inputs that we have chosen, and what has become of it.
#pragma once

#include "check/check.h"
#include "classify/call_labels.h"
#include "record/record.h"

typedef enum {
    FOUND_NOTHING,
    FOUND_BEGINNING, // the layers that were lifted before the time ran out
    FOUND_PART,      // the model has placeholders
    FOUND_WHOLE,
} Finding;

enum { MAX_REMEDIES = 24 };

// Zeroed, it has found nothing.
typedef struct {
    Subject subject;
    RecordOptions options;
    uint8_t remedy_uses[MAX_REMEDIES]; // by row of the table, on the way to this attempt
    bool seeks_state;                  // before it is recorded
    bool has_other_networks;           // which the search has recorded on other inputs

    Recording recording;
    bool has_diverged; // see ERROR_DIVERGED; the recording is then empty
    Finding finding;
    size_t placeholders, nodes;
    int64_t unfitted_results;  // of sums and windows that fitted no operator
    bool may_follow_weights;   // what was taken for the input may be a layer's weights
    bool joins_rows;           // its first layer takes all that looked like several frames
    CodeAddress unlifted_step; // the last before its first layer, if there is one
    bool has_separate_frames;  // the outputs need later frames, but none is combined with the first

    bool is_checked;       // the graph has been rewritten, and the rest is filled in
    Subject final_subject; // without the inputs that the graph does not use
    CallLabels labels;
    Checks checks;
    Problems problems;
    bool has_passed_limit; // some run has, so a failed check says nothing about the graph
} Attempt;

// Records `subject` under `options`, and assesses the result.
bool attempt_record(Attempt *attempt, Error *error);
bool attempt_is_more_complete(const Attempt *attempt, const Attempt *other);
// Whether it has ended at a second inference, in a program that will exit and runs no other
// network.
bool attempt_repeats_one_network(const Attempt *attempt);
// Puts `attempt` in the place of `best` if it is better, and frees the loser.
void attempt_keep_if(bool is_better, Attempt *best, Attempt *attempt);
// Sets `final_subject`, and takes the inputs of later inferences or other networks from the graph.
bool attempt_drop_unused_inputs(Attempt *attempt, Error *error);
void attempt_free(Attempt *attempt);
