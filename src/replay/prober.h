// The fast way to lift. At each large loop nest the prober replays the nest, has the interpreter
// run it just until one result is finished, and extends that result's formula to all. The program
// then runs the rest at its own speed. Any other nest is left to the interpreter.
#pragma once

#include "lift/lift.h"
#include "shadow/machine.h"

typedef enum {
    PROBE_LARGE_NESTS,
    PROBE_NOTHING,
    PROBE_ALL_NESTS, // slower, for comparing the two ways on small models
} Probing;

typedef struct {
    Probing probing;
    bool has_tiles; // the program is known to run one nest several times for a layer
    int jobs;
    FILE *dump; // gets a line for each nest; may be NULL
} ProbeOptions;

typedef struct Prober Prober;

// What the prober has done in the open region.
typedef struct {
    size_t skipped_nests, layers;
    Tag sample;           // the latest result whose formula was extended
    const char *fallback; // why the largest of the other nests was interpreted

    bool has_erred; // the program did not do as the replay had
    bool has_tiles; // in this region or an earlier one: see ProbeOptions
} ProbeLog;

// Without a graph in `target`, the prober lifts nothing and gives all of a nest's results the
// sample's tag. NULL if this machine cannot probe.
Prober *prober_new(const LiftTarget *target, Machine *machine, TargetThread *thread,
                   Modules *modules, ProbeOptions options);
void prober_free(Prober *prober);
// Due after each pause has been looked at. Without `may_begin`, no new nest is taken up. No
// region can end before the stack pointer passes `highest_stack`, which is 0 if that is unknown.
bool prober_follow(Prober *prober, const Pause *pause, bool may_begin, uint64_t highest_stack,
                   Error *error);
// Due before a region ends. It empties the log.
ProbeLog prober_take_log(Prober *prober);
