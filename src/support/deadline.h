// The one time limit of the whole job (--max-time). It belongs to the process, so that any long
// loop can ask for it, on any thread.
#pragma once

#include "support/error.h"

// Due before other threads start. Until then there is no limit.
void deadline_set(double seconds_from_now);
// Negative once the deadline has passed.
double deadline_seconds_left(void);

static inline bool deadline_has_passed(void) {
    return deadline_seconds_left() <= 0;
}

static inline bool deadline_is_kept(Error *error) {
    return !deadline_has_passed() || error_set(error, ERROR_RESOURCE, "the time has run out");
}

// The deadline kills the program and interrupts long loops, which makes things fail in many ways.
// Once it has passed, this empties the error and returns true, unless the user or a bug is to
// blame.
static inline bool deadline_excuses(Error *error) {
    if (!deadline_has_passed() || error->kind == ERROR_INPUT || error->kind == ERROR_INTERNAL)
        return false;
    *error = (Error){0};
    return true;
}
