// A loop over frames may lie in the function that calls the layers, and its files may be buffered.
// Nothing then shows that an inference is over, so it is recorded whole, like a recurrent cell.
// Unlike a cell, it never brings two frames together.
#pragma once

#include "discover/attempt.h"

// Replaces the recording of such a loop by that of its first frame.
bool frame_loop_keep_first(Attempt *best, Networks *networks, Error *error);
