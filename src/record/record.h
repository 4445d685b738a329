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

typedef enum {
    CUT_AS_SEEMS_BEST,
    CUT_BY_LIST,
    CUT_BETWEEN_TILES, // by calls, even if several seem to share one tensor
} Cutting;

typedef struct {
    const Interface *interface; // may be NULL
    const Shape *input_shapes;  // of the first inputs
    size_t shape_count;
    size_t network; // from 0; the last is taken if there are too few
    bool lists_code;

    // What the driver's remedies change.
    ProbeOptions probe;
    Cutting cutting;
    Cut extra_cut;         // see Recording.missed_cut
    Map region_tactics;    // see region_tactics_of
    bool numbers_buffers;  // see lift_buffers; nothing is probed then
    Formatting formatting; // if it has a count, those numbers are the outputs
    bool ignores_writes;   // the outputs are sought as if the program only printed
    bool may_spell_out;    // see LiftTarget

    bool ends_if_spoilt; // see Recording.was_spoilt_by_tiles

    // If not 0, the model is known to end after so many regions. The inferences that follow are
    // skipped, and what comes after them is recorded.
    size_t benchmark_regions;
    // The first inference is surveyed, and the later ones are cut where it was.
    bool repeats_cuts;
    // If given, they become a further input of the graph when the program comes to `carried_at`.
    const CarriedWords *carried;
    Milestone carried_at;

    // Sees each region as soon as it is lifted, and returns 0. With `can_redo` it may return a
    // tactic instead, and the region is then run and lifted again with that. May be NULL.
    RegionTactic (*review_region)(void *context, size_t number, const Region *region,
                                  bool can_redo);
    void *context;
} RecordOptions;

// The graph has no outputs if the program runs no network. If the job's time runs out, its outputs
// are the last tensors so far. recording_free is due in any case.
bool record(const Subject *subject, const RecordOptions *options, Recording *recording,
            Error *error);

// Fills a map for a later pass with the tactics that the recording's regions had, and `more` for
// those that `suits` picks, if given. A region is known there by the address at which it starts and
// the number of the visit, which hold however the regions before it are cut. False without memory.
bool region_tactics_of(const Recording *recording, bool (*suits)(const Region *), RegionTactic more,
                       Map *tactics);

// The way to cut that is worth a try when such cuts have failed.
static inline Cutting cutting_other_than(CutKind cuts) {
    return cuts == CUTS_LISTED_FOR_TILES ? CUT_BETWEEN_TILES : CUT_BY_LIST;
}

// Whether the sample would be small numbers if it were read as 64-bit integers.
bool input_may_be_int64(const Input *input);
