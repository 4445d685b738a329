// Records a program on inputs that we have chosen, as well as can be done, and judges the result.
#pragma once

#include "record/record.h"

typedef enum { FOUND_NOTHING, FOUND_PART, FOUND_WHOLE } Finding;

// Zeroed, it has found nothing.
typedef struct {
    Subject subject;
    Recording recording;
    Finding finding;
    size_t placeholders, nodes;
    RecordOptions options;    // with which it was made, less those by region
    int64_t unfitted_results; // of sums and windows that fitted no operator
    bool is_doubtful;         // the inputs may really be weights
} Attempt;

// The subject's inputs are whole files or buffers. Replaces `best` if the result is better.
bool attempt_record(const Subject *subject, RecordOptions options, Attempt *best, Error *error);
// The same for inputs that have been divided already.
bool attempt_record_as_divided(const Subject *subject, RecordOptions options, Attempt *best,
                               Error *error);
// Records again with what fitted no operator spelled out, if that is small. Anything then lifts, so
// the inputs must be settled by now.
bool attempt_spell_out(Attempt *best, Error *error);
// In elements, of all outputs together.
int64_t attempt_output_size(const Attempt *attempt);
// Frees the other one.
void attempt_replace(Attempt *old, Attempt *with);
// Takes out the inputs that are for later inferences or other networks.
bool attempt_drop_unused_inputs(Attempt *attempt, Error *error);
