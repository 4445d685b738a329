// The work on one program: what the user asks for, and what the stages have found so far.
#pragma once

#include "driver/remedies.h"
#include "host/host.h"
#include "target/run_limits.h"

enum { MAX_OUTPUT_SHAPES = 64 };

typedef struct {
    char **program;     // with its arguments, up to a NULL; or NULL
    LIST(char *) files; // of a compiled model, where there is no program; ends with a NULL
    const char *entry;
    const SourceEnds *source_ends; // set by `verify`
    size_t input_count, shape_count, output_shape_count;
    const char *inputs[MAX_INPUTS];
    Shape shapes[MAX_INPUTS], output_shapes[MAX_OUTPUT_SHAPES];
    size_t network; // from 0
    bool has_picked_network, is_network_only;
    Conditions conditions;
    double max_seconds; // for the whole job
    ProbeOptions probe;
    bool lists_code;
    FILE *rule_log; // see RewriteOptions; may be NULL
} Request;

typedef struct {
    const Request *request;
    Stages stages;
    Meter meter; // for the checks
    LimitLog limit_log;
    Snapshots snapshots;
    char *program_path; // NULL if there is a host
    HostRequest host_request;
    Host *host; // NULL for a program
    LIST(Shape) output_shapes;
    Interface interface;
    Program program;
    Observation observation;
    bool is_unobserved; // the time ran out first, so the program may read more files than those
    Networks networks;  // of all inputs, if those needed separate recordings
    const DataFile *ignored_file; // see Recording
    Attempt best;
} Job;

// driver.c, in this order. driver_end is due in any case.
// Finds the program, or builds a host for a compiled model's files. The job's time starts here.
bool driver_prepare(Job *job, const Request *request, Listener listener, Meter meter, Error *error);
// Leaves the result in `best`. It is verified if it has no problems.
bool driver_run(Job *job, Error *error);
void driver_end(Job *job);
// That the time ran out before `unfinished`, such as "the checks were done".
Problem driver_time_problem(const Job *job, const char *unfinished);

// input_search.c: records the program on one candidate for its input after another, and leaves the
// winner in `best`. Fails with ERROR_PROGRAM if the program runs no network.
bool input_search(Job *job, const RecordOptions *options, Error *error);
