#include "cli/timings.h"

#include <time.h>

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

Timings timings_start(void) {
    return (Timings){.last = now()};
}

bool timings_end_stage(Timings *timings, Stage stage) {
    double start = timings->last;
    timings->last = now();
    timings->seconds[stage] += timings->last - start;
    return true;
}

void timings_print(const Timings *timings, FILE *out) {
    static const char *const NAMES[STAGE_COUNT] = {"observe", "record", "rewrite", "check",
                                                   "write"};
    for (int i = 0; i < STAGE_COUNT; i++)
        fprintf(out, "%s %.3f\n", NAMES[i], timings->seconds[i]);
}
