// The command line.
#pragma once

#include <stdio.h>

#include "graph/shape.h"
#include "probe/prober.h"
#include "record/subject.h"

typedef enum {
    DUMP_LOOPS,
    DUMP_REGIONS,
    DUMP_FORMULAS,
    DUMP_LIFTED,
    DUMP_RULES,
    DUMP_GRAPH,
    DUMP_CHECKS,
    DUMP_TIMINGS,
    DUMP_COUNT
} DumpStage;

typedef enum { COMMAND_DECOMPILE, COMMAND_HELP, COMMAND_VERSION } Command;

typedef struct {
    Command command;
    char **program; // with its arguments, up to a NULL
    const char *output, *report;
    size_t input_count, shape_count;
    size_t network; // from 0
    const char *inputs[MAX_INPUTS];
    Shape shapes[MAX_INPUTS];
    Environment environment; // ends with a NULL
    double timeout_seconds;
    int jobs; // threads; at least 1
    Probing probing;
    bool dumps[DUMP_COUNT];
    bool is_quiet;
} Options;

// The caller frees options->environment, after a failure too.
bool options_parse(int argc, char **argv, Options *options, Error *error);
void options_print_help(FILE *out);
