#include "cli/timings.h"

#include "support/clock.h"

Timings timings_start(void) {
    return (Timings){.last = clock_seconds()};
}

bool timings_end_stage(Timings *timings, Stage stage) {
    double start = timings->last;
    timings->last = clock_seconds();
    timings->seconds[stage] += timings->last - start;
    return true;
}

void timings_print(const Timings *timings, FILE *out) {
    static const char *const NAMES[STAGE_COUNT] = {"observe", "record", "rewrite",
                                                   "check",   "write",  "extras"};
    for (int i = 0; i < STAGE_COUNT; i++)
        if (i != STAGE_EXTRAS || timings->seconds[i] > 0)
            fprintf(out, "%s %.3f\n", NAMES[i], timings->seconds[i]);
}
