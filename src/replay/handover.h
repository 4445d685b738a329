// Lets the program run through a nest, and gives the interpreter the tags that it would have made.
#pragma once

#include "lift/tensors.h"
#include "replay/replay.h"

typedef struct {
    Machine *machine;
    const Tensors *tensors;
    Replay *replay;
    Trace *trace;
    uint64_t address;  // of the nest
    size_t tiles_done; // by the interpreter
} Handover;

// For a nest without arithmetic: whether it moves only whole words.
bool handover_check_moves(const Handover *handover);
// For one with arithmetic, before its outputs are written: makes all else that it has changed
// opaque, so that any later use of it shows.
Tag handover_hide_scratch(const Handover *handover, Tag cause);
// Skips ahead within the nest, to a point where the words that `hold_plain_sums` all stand for one
// unfinished sum, and whatever else has been computed is opaque.
bool handover_skip_ahead(const Handover *handover, const Waypoint *point, const Words *words,
                         const bool *hold_plain_sums, Tag sum, Error *error);
// `scratch_tag` is for the markers in registers. `has_agreed` says whether the program's integers
// came out as the trace's.
bool handover_finish(const Handover *handover, Tag scratch_tag, bool *has_agreed, Error *error);
// Before that: lists the runs of elements that the nest has moved. False when memory runs out.
bool handover_list_moves(const Handover *handover, MemoryRanges *moved);
