// The wall time of each stage, for `--dump timings`.
#pragma once

#include <stdbool.h>
#include <stdio.h>

typedef enum {
    STAGE_OBSERVE,
    STAGE_RECORD,
    STAGE_REWRITE,
    STAGE_CHECK,
    STAGE_WRITE,
    STAGE_EXTRAS, // --html and --torch
    STAGE_COUNT
} Stage;

typedef struct {
    double last; // when the latest stage ended
    double seconds[STAGE_COUNT];
} Timings;

Timings timings_start(void);
// Books the time since the stage before. Always true, so that it fits in a chain of stages.
bool timings_end_stage(Timings *timings, Stage stage);
void timings_print(const Timings *timings, FILE *out);
