// The command line.
#pragma once

#include "driver/job.h"

typedef enum {
    DUMP_LOOPS,
    DUMP_REMEDIES,
    DUMP_REGIONS,
    DUMP_SAMPLES,
    DUMP_LIFTED,
    DUMP_RULES,
    DUMP_GRAPH,
    DUMP_FORMULAS,
    DUMP_CHECKS,
    DUMP_RUNS,
    DUMP_PACE,
    DUMP_TIMINGS,
    DUMP_FEATURES,
    DUMP_COUNT
} DumpStage;

typedef enum {
    COMMAND_DECOMPILE,
    COMMAND_VERIFY,
    COMMAND_INSPECT,
    COMMAND_HELP,
    COMMAND_VERSION
} Command;

typedef struct {
    Command command;
    Request request;
    const char *source; // the ONNX file to verify against
    const char *output, *report, *html, *torch, *counterexample;
    Environment environment; // these two are for the request's conditions
    LIST(char *) readable;
    bool dumps[DUMP_COUNT];
    bool is_quiet, prints_json;
} Options;

// options_free is due after a failure too.
bool options_parse(int argc, char **argv, Options *options, Error *error);
void options_free(Options *options);
void options_print_help(FILE *out);
