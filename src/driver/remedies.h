// What to do about a recording that is not good enough: one table of remedies, and one loop that
// applies them.
#pragma once

#include "driver/attempt.h"

typedef enum {
    PHASE_SEARCH, // for each candidate for the input
    PHASE_MODEL,  // once the input is settled
    PHASE_CHECKS, // once the graph has been checked
} RemedyPhase;

typedef struct {
    const char *name;
    const char *symptom; // in words, for --dump remedies
    RemedyPhase phase;
    int most_passes; // that it may ask for on the way to one attempt

    // The regions that get `tactic`. Such a region is redone in place if it shows the symptom as
    // soon as it is lifted, and the machine can be rewound. All else takes a new pass.
    bool (*suits_region)(const Region *region);
    RegionTactic tactic;

    bool (*is_needed)(const Attempt *attempt);            // whether a new pass is worth its time
    void (*change)(Attempt *next, const Attempt *before); // its subject or options; may be NULL
    bool (*is_better)(const Attempt *next, const Attempt *before);
    // The pass has other regions, so what the remedies above have tried on the old ones is void.
    bool starts_afresh;
} Remedy;

extern const Remedy REMEDIES[];
extern const size_t REMEDY_COUNT;

typedef enum {
    EVENT_OBSERVED,
    EVENT_SCOUT,     // the first layer is about to be sought
    EVENT_CANDIDATE, // `subject` is about to be recorded
    EVENT_REGION,    // `region` has been lifted
    EVENT_REDO,      // `remedy` has `region` redone in place
    EVENT_NEW_PASS,  // `remedy` asks for one, because of `attempt`
    EVENT_PASS_KEPT,
    EVENT_PASS_DROPPED,
    EVENT_RECORDED, // these three are about `attempt`
    EVENT_REWRITTEN,
    EVENT_CHECKED,
} EventKind;

typedef struct {
    EventKind kind;
    const Attempt *attempt;
    const Remedy *remedy;
    const Subject *subject;
    const Region *region;
    size_t region_number;
} Event;

// The driver prints nothing itself. A failure at OBSERVED or a later stage's end stops the job.
typedef struct {
    bool (*notify)(void *context, Event event, Error *error);
    void *context;
} Listener;

// What the loop can have done to an attempt. The tests put their own in.
typedef struct {
    bool (*record)(Attempt *attempt, Error *error);
    bool (*check)(void *context, Attempt *attempt, Error *error);
    void *context;
    Listener listener;
    Observation *observation; // that is to own new inputs
} Stages;

// For the events that cannot stop the job.
static inline void stages_tell(const Stages *stages, Event event) {
    stages->listener.notify(stages->listener.context, event, &(Error){0});
}

// The first remedy that suits the region and has not been applied to it, or NULL.
const Remedy *remedy_for_region(const Region *region);
// Applies the remedies of a phase until none is needed, and leaves the best result in `attempt`.
// The earlier phases must be over. After a failure it is whichever attempt failed.
bool remedies_apply(const Stages *stages, RemedyPhase phase, Attempt *attempt, Error *error);
