// Finds the comparisons that will come out otherwise after many frames, such as `++runs > 1000000`,
// and makes them do so at once.
//
// On equal frames, only state can change a comparison's operands from one inference to the next.
// So it does not matter where a counter is kept, or how wide it is.
#pragma once

#include "recording/recording.h"

typedef struct {
    uint64_t address;
    CodeAddress code;     // once it has changed
    bool runs_once;       // in an inference, so that many hits are no loop of a kernel
    size_t hits, changes; // of the gap between its operands
    double first_gap, second_gap, gap, first_bound;
    bool rises, falls;
    bool is_below, is_less; // the left operand: as an unsigned number, and as a signed one
    bool has_moving_bound, has_pointer;
    bool is_dismissed; // it has come out in two ways, or repeats itself
} Probe;

typedef struct {
    LIST(Probe) probes;
    Map numbers; // of the probes, by address
    Modules modules;
    bool forces; // their outcomes, rather than watch them
} Counters;

// Watches the comparisons that have come out in only one way in the recording.
bool counters_watch(Counters *counters, const Recording *recording);
// Forces one of those that have been watched.
bool counters_force(Counters *counters, const Probe *probe);
// Whether it tests a counter, and would still come out the same after `factor` times as many
// frames.
bool probe_tests_counter(const Probe *probe, double factor);

// Due before the run goes on for the first time.
bool counters_plant(const Counters *counters, const Run *run, Error *error);
// Due at each stop.
bool counters_follow(Counters *counters, const Run *run, const Stop *stop, Error *error);
void counters_free(Counters *counters);
