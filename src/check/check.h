// Tests the final graph against native runs of the program, on numbers that it has never seen.
#pragma once

#include "check/problem.h"
#include "discover/observe.h"
#include "recording/recording.h"

// What is known of a program.
typedef struct {
    const Subject *subject;
    const Observation *observation;
    const Recording *recording;
} Study;

// The worst of several comparisons, by the share of its tolerance that the error took.
typedef struct {
    bool was_made;
    double error;
    double largest;   // output
    double noise;     // of the model itself, float32 against float64; NAN if it was not needed
    double tolerance; // the greater of 1e-4 * largest and 10 * noise, or see allowance.h
} Comparison;

static inline bool comparison_failed(const Comparison *comparison) {
    return comparison->was_made && !(comparison->error <= comparison->tolerance);
}

typedef struct {
    Comparison
        *calls; // one for each region; not made for one whose results the graph has fused away
    Comparison model;   // not made if the graph has a placeholder
    int model_inputs;   // how many were tried
    Problems outside;   // what the check from outside has found; it needs the others passed
    bool picks_lowest;  // the class that the program prints is that of the lowest score
    bool shows_excerpt; // the program prints only a few elements of a large output
} Checks;

// Is told, from any thread, how many of the checks' tasks are done. May be zeroed.
typedef struct {
    void (*show)(void *context, size_t done, size_t count);
    void *context;
} Meter;

// Checks each call on fresh operands, the whole model on fresh inputs, and then what the program
// shows, on up to `jobs` threads. `checks` starts zeroed, and checks_free is due in any case.
bool check_recording(const Study *study, int jobs, Meter meter, Checks *checks, Error *error);
void checks_print(const Checks *checks, const Recording *recording, FILE *out);
void checks_free(Checks *checks);
