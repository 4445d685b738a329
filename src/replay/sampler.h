// Has the interpreter run a nest that computes, for just as long as it takes to know its results.
#pragma once

#include "lift/lift.h"
#include "replay/handover.h"
#include "replay/outputs.h"

typedef enum {
    SAMPLING,         // until the machine's alarm
    SAMPLING_DONE,    // the outputs have their results
    SAMPLING_FAILED,  // the interpreter can go on as if nothing had been tried
    SAMPLING_SPOILED, // it cannot, since it has been moved ahead
} SamplingState;

typedef struct {
    const LiftTarget *target; // without a graph, any one sample will do
    const Handover *handover;
    bool is_eager; // goes on even where the interpreter would be faster

    SamplingState state;
    const char *problem; // NULL if the nest has just been too short
    Output outputs[MAX_OUTPUTS];
    size_t output_count;
    uint64_t turns;         // of the nest, at the alarm
    uint64_t skipped_turns; // of those, the ones that the interpreter has not run
    bool may_be_unfinished, will_skip;
    size_t first_node, first_sampled_node;
    Tag first_fresh;
    bool avoided_runs;
    size_t kept_all_until;
} Sampler;

// Needs the first three fields, and zeros in the rest. sampler_end is due in any case.
void sampler_begin(Sampler *sampler);
// Due at each alarm.
bool sampler_step(Sampler *sampler, bool has_tile_ended, Error *error);
void sampler_end(Sampler *sampler);
