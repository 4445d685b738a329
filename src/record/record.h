// Runs a program under the interpreter, cuts the run into regions, and has each lifted.
#pragma once

#include "recording/recording.h"
#include "replay/prober.h"

// What is known of a program that is our own host. Each of its input files is one input, and it
// runs one network.
typedef struct {
    const Shape *output_shapes; // of the words that it writes, in order
    size_t output_count;
    const Modules *objects; // that are linked into it
} Interface;

typedef struct {
    const Interface *interface; // may be NULL
    const Shape *input_shapes;  // of the first inputs
    size_t shape_count;
    size_t network; // from 0; the last is taken if there are too few
    bool has_picked_network;
    Cutting cutting;
    Cut extra_cut; // see recording_find_missed_cut
    // Regions, by number, in which no product is elided. The first use of a weight may have been
    // in a computation that the program threw away.
    bool *keeps_products;
    size_t keeps_products_count;
    bool numbers_buffers; // see lift_buffers; nothing is probed then
    bool may_spell_out;   // see LiftTarget
    ProbeOptions probe;
    // Regions, by number, that are interpreted because probing them has gone wrong.
    const bool *barred;
    size_t barred_count;
    // If not 0, the model is known to end after so many regions. The inferences that follow are
    // skipped, and what comes after them is recorded.
    size_t benchmark_regions;
    // The first inference is surveyed, and the later ones are cut where it was.
    bool repeats_cuts;
    // If given, they become a further input of the graph when the program comes to `carried_at`.
    const CarriedWords *carried;
    Milestone carried_at;
    bool lists_code;
    // If given, it is set when the program writes floats that the input has no bearing on.
    bool *has_ignored_input;
    void (*on_start)(void *context, const Subject *subject);
    void (*on_region)(void *context, size_t number, const Region *region);
    void *context;
} RecordOptions;

// The graph has no outputs if the program runs no network. recording_free is due in any case.
bool record(const Subject *subject, const RecordOptions *options, Recording *recording,
            Error *error);

// Returns `barred` for another try, with the suspects added, or NULL if there is none or memory
// runs out. The caller frees it.
bool *recording_bar_suspects(const Recording *recording);

// The call at which the model may end, though no region does. NULL if there is none.
const LibraryCall *recording_find_missed_cut(const Recording *recording);

// Whether the sample would be small numbers if it were read as 64-bit integers.
bool input_may_be_int64(const Input *input);
