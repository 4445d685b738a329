// What `decompile` and `verify` have in common: they run the driver, and show how it gets on.
#pragma once

#include "cli/options.h"
#include "cli/progress.h"
#include "report/report.h"

// For --dump timings. The extras are --html and --torch.
typedef enum {
    STAGE_OBSERVE,
    STAGE_RECORD,
    STAGE_REWRITE,
    STAGE_CHECK,
    STAGE_WRITE,
    STAGE_EXTRAS,
    STAGE_COUNT
} Stage;

typedef struct Recovery {
    const Options *options;
    // Is asked before the program runs, and again once it is known which files it reads.
    bool (*check_outputs)(const struct Recovery *recovery, Error *error);
    Job job;
    Progress progress;
    double stage_start, region_start, seconds[STAGE_COUNT];
} Recovery;

// In this order, with the first two fields set. recovery_end is due in any case.
bool recovery_prepare(Recovery *recovery, Error *error);
bool recovery_run(Recovery *recovery, Error *error);
// Prints a host for the user to complete, if the lack of one is why the job has failed.
void recovery_end(Recovery *recovery, bool has_succeeded);

// Refuses a path that cannot be written, or that is the program or a file that it has read so far.
bool recovery_check_output(const Recovery *recovery, const char *path, Error *error);
// Books the time since the stage before. Always true, so that it fits in a chain of stages.
bool recovery_end_stage(Recovery *recovery, Stage stage);
Report recovery_report(const Recovery *recovery);
