// One channel of a window's input, rearranged so that loops over it need no tests and no strides.
// The padding is written out, and each remainder of the strides has a map of its own. A tap of the
// window is then one contiguous stretch, in which the output's rows lie with gaps between them.
#pragma once

#include "graph/kernels/indexing.h"
#include "support/list.h"

// Elements that follow each other in the spread plane.
typedef struct {
    int64_t count;
    int64_t source; // of the first in the input's plane, or TAP_IN_PAD or TAP_PAST_PAD
} SpreadRun;

typedef struct {
    int64_t size;          // of the spread plane
    LIST(SpreadRun) runs;  // which fill it
    int64_t step;          // between a run's elements in the input
    int64_t taps, *starts; // where each tap's stretch starts
    int64_t span;          // the length of a stretch
    int64_t width, rows;   // of the output; all axes but the last count as rows
    int64_t *row_starts;   // within a stretch
} Spread;

// False if memory runs out. spread_free is due in any case.
bool spread_plan(Spread *spread, const Window *window, const Shape *input, const Shape *output);
void spread_free(Spread *spread);
