// Follows what one inference leaves behind into the next. A latch such as `z = fmaxf(z, x[2] -
// 1e6f)` is zero on every fresh input, so only the flow of data shows it.
#pragma once

#include "record/recording.h"

// Records the program on two frames. `frame` is the part of the subject's one file that an
// inference takes. Sets `is_found`, and `code`, if the results of the second depend on the first.
bool state_find(const Subject *subject, const Recording *recording, MemoryRange frame, int jobs,
                bool *is_found, CodeAddress *code, Error *error);
