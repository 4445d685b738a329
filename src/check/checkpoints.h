// The values of the final graph that can be seen in the program, and those that can be replaced.
#pragma once

#include "recording/recording.h"

typedef struct {
    int region;      // at whose end the value can be seen; NO_REGION if it cannot
    bool may_change; // nothing but later calls, as the graph has them, would notice
    int last_use;    // the last region whose check needs it
} Checkpoint;

// Returns an array with an entry for each value, for the caller to free.
Checkpoint *checkpoints_find(const Recording *recording, Error *error);
// Whether every node that computes leads to a value that can be seen.
bool checkpoints_cover(const Graph *graph, const Checkpoint *points, bool *cover, Error *error);
