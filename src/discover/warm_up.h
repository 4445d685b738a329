// A program that warms up, or times a few inferences, shows its result only after the last. What it
// does to the result there is not in a recording that has stopped at the first repetition.
#pragma once

#include "discover/attempt.h"

// Records such a program again, up to its exit, where that is affordable. `best` and its one entry
// of `networks` are replaced if the result is the model of one inference and of all that follows.
// Otherwise the inferences are skipped, and `best` gets the branches that follow the last.
bool warm_up_follow(Attempt *best, Networks *networks, Error *error);
