// Finds the memory that one inference writes and the next reads, in a program that works frame by
// frame.
#pragma once

#include "discover/observe.h"
#include "recording/recording.h"

// The subject's last input is spare, and holds the later frames. It gets an input for each stretch
// of state, which the observation owns. There may be none.
bool state_memory_add(Observation *observation, Subject *subject, Error *error);
