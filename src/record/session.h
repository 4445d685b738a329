// An interpreted run, in which what the program reads from its inputs is tensor data.
#pragma once

#include "record/frames.h"
#include "recording/recording.h"

// Counts of operations.
typedef struct {
    uint64_t dynamic;  // anything computed from tensor data
    uint64_t sums;     // of those, additions, subtractions, multiplications and divisions
    uint64_t constant; // arithmetic on constants alone
    uint64_t moves;    // stores of tensor data
} Activity;

static inline void activity_add(Activity *total, const Activity *more) {
    total->dynamic += more->dynamic;
    total->sums += more->sums;
    total->constant += more->constant;
    total->moves += more->moves;
}

typedef struct {
    Run run;
    Machine *machine;
    Formula *formula;
    const Subject *subject;
    Tag input_tags[MAX_INPUTS];

    bool starts_early, has_tagged_buffer;
    // For a subject with state: how many have begun, and whether the recording ends with that.
    uint64_t frames;
    bool is_past_first_frame;

    Pause pause;
    uint64_t previous_address;
    CallStack stack;
    bool has_transfer; // the pause is for a system call that moved bytes
    Transfer transfer;

    Activity activity; // since the pause before, under the stack as it still is
} Session;

// `input_tags` has each input's first element. session_end is due after a failure too.
bool session_start(Session *session, const Subject *subject, const Tag *input_tags,
                   Modules *modules, Error *error);
// The same with no graph: the session's `input_tags` are those of session_number_inputs.
bool session_start_numbered(Session *session, const Subject *subject, Modules *modules,
                            Error *error);
// From the program's first instruction, or else from its first read of the anchor, which is then
// the session's transfer. The subject may mix files and buffers with several starts.
bool session_start_early(Session *session, const Subject *subject, const DataFile *anchor,
                         const Tag *input_tags, Modules *modules, Error *error);
// Whether a piece of the input, or the state, has yet to get its tags.
bool session_awaits_input(const Session *session);
// The one to three bytes with which the file ends after the input's last whole word, or 0.
size_t input_spare_bytes(const Input *input);
// Tags for a run that has no graph.
bool session_number_inputs(const Subject *subject, Tag *tags, Error *error);
// Runs to the next pause.
bool session_next(Session *session, Error *error);
// Brings the stack up to date with the pause.
bool session_follow(Session *session, Error *error);
void session_end(Session *session);
