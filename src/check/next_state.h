// The other checks put the same state back before each frame, so that they meet a program without
// any. This one lets it run freely. Each state that it comes to must be the one that the model
// gives for the state before, so no error can add up.
#pragma once

#include "check/check.h"

// The graph has its states among its outputs. It adds to `checks->outside`.
bool next_state_check(const Study *study, Checks *checks, Error *error);
