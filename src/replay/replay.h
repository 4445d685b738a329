// Runs a loop nest at native speed with keys in place of its floats.
//
// The nest's integer instructions run as they are. Its moves of floats move keys, and its
// arithmetic combines keys. A nest in which a key would decide an address or a branch is refused
// (translate/), so what a replay shows holds for every input.
#pragma once

#include "replay/footprint.h"

typedef struct Replay Replay;

// NULL when memory runs out, or if this processor cannot replay.
Replay *replay_new(Machine *machine, TargetThread *thread, int jobs);
void replay_free(Replay *replay);

// The first replay is the trace, whose keys are the tags. So it is exact for what the nest only
// moves. Arithmetic leaves a marker instead, which says when it was last done.
#define FIRST_MARKER 0xe0000000U
enum { MARKS_SUM = 1 << 28, TURNS_IN_TICK = 16 }; // the low bits count ticks

// The turns of loops after which the marker's result was surely there.
static inline uint64_t marker_turns(Tag marker) {
    return ((uint64_t)marker % MARKS_SUM + 1) * TURNS_IN_TICK;
}

// A moment of the trace at which it came to some code for the first time.
typedef struct {
    uint64_t address, turns;
    TaggedRegisters registers; // with markers
    uint32_t known;            // the general ones whose bits the program must have too
} Waypoint;

typedef struct {
    Footprint *footprint;
    size_t tile_count;         // runs of the nest; see tiles.c
    const uint64_t *tile_ends; // the turns up to the end of each
    bool computes;
    bool is_polynomial;       // it only adds, subtracts and multiplies
    bool leaves_partial_keys; // some register or flag depends on keys in a way that no tag can say
    Waypoint exit;
    // Before the first other arithmetic, such as a Relu. It may have no address.
    Waypoint first_nonlinear;

    // Of a nest that is refused.
    uint64_t refused_at;
    bool may_start_later; // a try after its first call may do better
} Trace;

// The machine stands at the start of a nest, and stays there. Returns NULL, or why the nest cannot
// be replayed. The trace lasts until replay_forget, which is due in either case. Further
// runs of the nest belong to it if they come before the stack pointer passes `highest_stack`.
const char *replay_trace(Replay *replay, uint64_t highest_stack, Trace *trace);
void replay_forget(Replay *replay);
// By tag, with a number other than 0: the constants that the nest has from a place that never
// changes, singly or as a vector.
const Map *replay_scalars(const Replay *replay);

typedef struct {
    LIST(MemoryRange) ranges;
    size_t count; // of words
} Words;

typedef struct {
    Keying keying;
    uint32_t *keys;  // that the words hold afterwards
    uint8_t *window; // that it has used, which keeps them until the next pass
} Pass;

// Replays the nest once for each pass, side by side. If one is KEY_HASHED, all must be, and differ
// only in their keys and in `gives_sizes`.
bool replay_passes(Replay *replay, const Words *words, Pass *passes, size_t count);
// One KEY_HASHED pass, up to the trace's `first_nonlinear`.
bool replay_to_first_nonlinear(Replay *replay, const Words *words, Pass *pass);
