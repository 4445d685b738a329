// What `decompile` and `verify` have in common.
#pragma once

#include "cli/options.h"
#include "cli/progress.h"
#include "cli/timings.h"
#include "record/record.h"
#include "report/report.h"
#include "target/run_limits.h"

typedef struct {
    const Options *options;
    Progress progress;
    Timings timings;
    LimitLog limit_log;
    char *program_path; // NULL if there is a host
    HostRequest request;
    Host *host; // NULL for a program
    LIST(Shape) output_shapes;
    Interface interface;
    Program program;
    Observation observation;
    Subject subject;
    Recording recording;
    Checks checks;
    Problems problems;
    CallLabels labels;
    Probing probing;
    Cutting cutting;
    bool *barred; // see RecordOptions
    size_t barred_count;
} Job;

// In this order. recovery_end is due in any case.
bool recovery_prepare(Job *job, const Options *options, Error *error);
bool recovery_observe(Job *job, Error *error);
bool recovery_run(Job *job, Error *error);
// Refuses a path that cannot be written, or that is the program or a file that it has read so far.
bool recovery_check_output(const Job *job, const char *path, Error *error);
Report recovery_report(const Job *job);
// Prints a host for the user to complete, if the lack of one is why the job has failed.
void recovery_end(Job *job);
