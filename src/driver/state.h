// The remedies for a program that works frame by frame, and keeps state from one to the next.
#pragma once

#include "driver/attempt.h"

// Whether the program has read all frames at once, and shows a result for each.
bool state_may_hide_frames(const Attempt *attempt);
// Makes the first frame an input of its own.
void state_divide_frames(Attempt *next, const Attempt *before);
bool state_has_same_outputs(const Attempt *next, const Attempt *before);

// Whether the model takes the later frames too, and yet has a result for each.
bool state_joins_frames(const Attempt *attempt);
// Adds the state to the subject. A program that fails meanwhile has none.
bool state_find_for(Attempt *attempt, Observation *observation, Error *error);
// Names the states of a graph that has been rewritten, gives each output the shape of its input,
// and notes their first values.
bool state_ports_describe(Recording *recording, const Subject *subject, Error *error);
