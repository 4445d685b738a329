// The program together with the files that are the model's input.
#pragma once

#include <stdatomic.h>

#include "target/modules.h"
#include "target/target.h"
#include "target/transfer.h"

enum { MAX_INPUTS = 16 };

typedef struct DataFile DataFile;

// A native run is there when its thread comes to `address` for the `hits`th time.
typedef struct {
    uint64_t address, hits;
    CodeAddress code;
    const DataFile *anchor; // if given, the hits count from the first read of this file
} Start;

// A piece of an input that a decoder hands over when the program has come back to the start's
// address so many times.
typedef struct {
    uint64_t hits;
    MemoryRange range;
} Delivery;

typedef LIST(Delivery) Deliveries;

// A file that the program reads, or else a buffer that it fills.
struct DataFile {
    uint64_t address;          // of a buffer
    Start start;               // when a buffer is ready
    Deliveries deliveries;     // none unless it comes in pieces
    CodeAddress unlifted_step; // if given, the model would begin earlier but for that
    const DataFile *source;    // the file that a buffer is decoded from, if that has been seen
    bool is_state;             // a buffer that each frame leaves for the next; its start is theirs
    bool is_padded;            // in memory, a byte that nothing uses follows every three
    uint64_t header;           // bytes of a file that the program parses, and that are no input
    FileId id;
    char path[PATH_MAX];
    bool is_standard_input, is_regular;
    bool is_named;        // among the program's arguments
    bool is_parsed;       // the program has been seen to branch on it before it computes
    bool was_read_to_end; // a read has found no more
    size_t order;         // of its first read, among all files
    uint64_t size;        // how far the program read
    LIST(uint8_t) bytes;
};

// The bytes of a file that are one input of the model.
typedef struct {
    const DataFile *file;
    uint64_t offset, size;
    bool is_spare; // not yet read when the program began to compute, so it may be a later frame
} Input;

typedef struct {
    const Program *program;
    const DataFile *standard_input; // NULL if the program does not read it
    const DataFile *decoded; // if given, its bytes replace those of a file that fills the buffers
    const DataFile *first_read; // if given, runs start at its first read, though it is no input
    FileId image;               // the executable that fills the buffers, which a script may start
    Start start;                // when they are all ready
    uint64_t work_limit;        // if not 0, it is followed for so many operations on tensor data
    bool may_not_exit;
    bool is_followed_to_exit; // even if it repeats its inference
    bool loops_over_frames;   // so any repetition is the next inference
    bool must_not_parse;      // a branch on the input before any arithmetic gives ERROR_PARSED
    bool is_interpreter;      // its machine code says nothing of what its script does
    bool has_rivals;          // other files that may be the input of a network
    bool reads_other_data;    // from those, or from any named file
    RunKind run_kind;
    size_t input_count;
    size_t state_count; // of those, the last
    Input
        inputs[MAX_INPUTS]; // but for state: all in buffers, or all in files, each file's together
} Subject;

// No snapshot will do, since the program has read the file before any was taken.
static inline void subject_replace_decoded(Subject *subject, const DataFile *changed) {
    subject->decoded = changed;
    subject->run_kind = RUN_FRESH;
    if (changed->is_standard_input)
        subject->standard_input = changed;
}

// Where each frame begins, if it has state.
static inline const Start *subject_frame_start(const Subject *subject) {
    return &subject->inputs[subject->input_count - 1].file->start;
}

// Whether it has left at least a frame of some file for later.
static inline bool subject_may_read_frames(const Subject *subject) {
    for (size_t i = 0; i < subject->input_count; i++)
        if (subject->inputs[i].is_spare &&
            subject->inputs[i].size >= subject->inputs[i].offset - subject->inputs[i].file->header)
            return true;
    return false;
}

// The snapshots from which run_start restarts a program. It starts zeroed.
struct Snapshots {
    // One for the first choice of input files, which is the likeliest, and one for the latest.
    struct {
        uint64_t key; // of the subject
        Snapshot *snapshot;
    } kept[2];
    atomic_bool may_ask_for_avx512; // in some run so far
    atomic_uint launches, restarts;
};

// Frees those that do not serve the subject, which may be NULL. No run may be going on.
void snapshots_keep_only(Snapshots *snapshots, const Subject *subject);
// Whether a restart runs the same code as a plain run would, but for that of the system's
// libraries.
bool subject_restarts_faithfully(const Subject *subject);

// A run that has just made its first read of an input, or has its buffers ready.
typedef struct {
    Target *target;
    TargetThread *thread;
    Transfer first_read;
    Snapshots *snapshots;
    Feed feed;
    const DataFile *files[MAX_INPUTS]; // by substitute
    Substitute substitutes[MAX_INPUTS];
    int other_input;
} Run;

// contents[i] takes the place of the bytes of input i; NULL keeps the sample. `run` must stay
// where it is until run_end, which is due after a failure too. A repeatable run comes from the
// subject's snapshot if there is one, and any other is launched.
bool run_start(Run *run, const Subject *subject, void *const *contents, Error *error);
// The same on the sample, and leaves a snapshot for later runs if the program allows one. No other
// run may be going on.
bool run_start_and_keep(Run *run, const Subject *subject, Error *error);
// Stops as soon as the image has been loaded, or has first read the anchor if one is given. It
// changes no input.
bool run_start_early(Run *run, const Subject *subject, const DataFile *anchor, Error *error);
// Reads or replaces the first bytes of a buffer, in a run that has just started without contents.
// It runs on to the last delivery.
bool run_transfer_buffer(Run *run, const DataFile *buffer, uint8_t *bytes, uint64_t size,
                         bool writes, Error *error);
// For a subject with state: runs on to the start of the first frame, or else of the next.
bool run_to_frame_start(Run *run, const Subject *subject, bool is_first, Error *error);
// Replaces the state at such a start. `contents` are by input.
bool run_put_state(Run *run, const Subject *subject, void *const *contents, Error *error);
void run_end(Run *run);
// The file of which this is our copy. NULL if it holds no input.
const DataFile *run_input_file(const Run *run, FileId copy);
