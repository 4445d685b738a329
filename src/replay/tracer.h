// What the parts of replay.h share.
#pragma once

#include "replay/replay.h"
#include "replay/translate/translator.h"

// What a call that the interpreter has run does to the registers.
typedef struct {
    uint64_t general[GENERAL_COUNT];
    uint32_t kept; // those that hold keys, before and after
    uint16_t overwritten_lanes[LANE_REGISTERS];
    size_t resume;
} CallResult;

// A word that is written on the way to a tile.
typedef struct {
    uint64_t address;
    uint32_t bits;
    Tag tag;
} TileWord;

// One run of the nest. Most have just one.
typedef struct {
    TaggedRegisters entry;
    Holdings holdings;
    size_t words_end, start;
} Tile;

// A copy of the trace's code, in which arithmetic follows plans.
typedef struct {
    RunnableCode runnable;
    LIST(size_t) site_ends;
} PlannedCode;

enum { MAXIMUM_CODE, HASH_CODE, SIZE_CODE, PLANNED_CODES };

struct Replay {
    Translator translator;
    Footprint footprint;
    Machine *machine;
    Formula *formula;
    Target *target;
    int jobs;
    Context *contexts[MAX_WINDOWS];
    PlannedCode codes[PLANNED_CODES];

    // The nest at hand.
    uint64_t highest_stack; // see replay_trace
    TaggedRegisters first_entry;
    LIST(Tile) tiles;
    LIST(TileWord) tile_words;
    LIST(uint64_t) tile_ends;
    Map walked; // the latest tag of each of those words
    uint64_t tile_exit;
    LIST(CallResult) calls;
    size_t first_nonlinear; // its place in the code
    bool has_maximum_code;
    bool may_start_later; // once the interpreter has made a call for real
};

static inline Tag *tag_in_trace(const Replay *replay, uint64_t address) {
    return window_words(replay->footprint.windows[0], address);
}

// calls.c: returns the place to go on at
size_t calls_make(Replay *replay, const Exit *exit);
void calls_repeat(const CallResult *result, Context *context);

// tiles.c
void tiles_begin(Replay *replay);
// Due at the nest's exit. True if it runs again, as the last of the `tiles`.
bool tiles_next(Replay *replay, const Exit *exit, uint64_t turns);
void tiles_put_value(const Replay *replay, const TileWord *word, Context *context);
// What the word held when the latest tile began, unless an earlier one has changed it.
Tag tiles_tag_before(const Replay *replay, uint64_t address);
// After the trace: clears the tags of the constants that were written between tiles, and takes
// those that vary out of the scalars.
void tiles_finish(Replay *replay);

// plans.c: after the trace
// Without `hashing`, arithmetic takes the maximum of its keys. The code faults at the place `trap`,
// unless that is SIZE_MAX. False if it is too large.
bool plans_write(const Translator *translator, const Hashing *hashing, size_t trap,
                 PlannedCode *code);
// Where a place of the trace's code is in the copy.
size_t plans_place(const Translator *translator, const PlannedCode *code, size_t place);
void plans_set_constants(const Formula *formula, const Hashing *hashing, Context *context);
