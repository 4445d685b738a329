// Follows what one inference leaves behind into the next. A latch such as `z = fmaxf(z, x[2] -
// 1e6f)` is zero on every fresh input, and `if (runs > 1000000 && x[3] == 7)` needs both a long run
// and a rare input, so only the flow of data shows them.
#pragma once

#include "recording/recording.h"

// What differs from one inference to the next.
typedef struct {
    // By input: the part of its file that an inference takes, if the program goes on to another
    // such frame. Else it is empty.
    MemoryRange frames[MAX_INPUTS];
    const CarriedWords *carried;
} Succession;

// Records two inferences. Sets `is_found`, and `code`, if the results of the second depend on the
// first or on a counter.
bool state_find(const Subject *subject, const Recording *recording, const Succession *succession,
                int jobs, bool *is_found, CodeAddress *code, Error *error);
