// Says on standard error what is going on: one line for each stage, and within a stage a counter
// or a bar. A terminal has those rewritten in place, and a log gets a line now and then.
#pragma once

#include <stdbool.h>

#include "recording/recording.h"

typedef struct {
    bool is_quiet;
    bool is_counting; // a counter is on the last line
    double logged_at; // the time of the last line
} Progress;

__attribute__((format(printf, 2, 3))) void progress_stage(Progress *progress, const char *format,
                                                          ...);
void progress_region(Progress *progress, size_t number, const Region *region);
// For a Meter; the context is a Progress.
void progress_bar(void *context, size_t done, size_t count);
void progress_clear(Progress *progress);
