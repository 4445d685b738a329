// The command line.
#pragma once

#include <stdio.h>

#include "graph/shape.h"
#include "replay/prober.h"
#include "target/subject.h"

typedef enum {
    DUMP_LOOPS,
    DUMP_REGIONS,
    DUMP_SAMPLES,
    DUMP_LIFTED,
    DUMP_RULES,
    DUMP_GRAPH,
    DUMP_FORMULAS,
    DUMP_CHECKS,
    DUMP_TIMINGS,
    DUMP_FEATURES,
    DUMP_COUNT
} DumpStage;

enum { MAX_OUTPUT_SHAPES = 64 };

typedef enum {
    COMMAND_DECOMPILE,
    COMMAND_VERIFY,
    COMMAND_INSPECT,
    COMMAND_HELP,
    COMMAND_VERSION
} Command;

typedef struct {
    Command command;
    const char *source; // the ONNX file to verify against
    char **program;     // with its arguments, up to a NULL; or NULL
    LIST(char *) files; // of a compiled model, where there is no program; ends with a NULL
    const char *entry;
    const struct SourceEnds *source_ends; // set by `verify`
    const char *output, *report, *html, *torch, *counterexample;
    size_t input_count, shape_count, output_shape_count;
    size_t network; // from 0
    bool has_picked_network;
    const char *inputs[MAX_INPUTS];
    Shape shapes[MAX_INPUTS], output_shapes[MAX_OUTPUT_SHAPES];
    Environment environment;
    LIST(char *) readable;
    Conditions conditions; // with those two
    int jobs;              // threads; at least 1
    Probing probing;
    bool dumps[DUMP_COUNT];
    bool is_quiet, prints_json;
} Options;

// options_free is due after a failure too.
bool options_parse(int argc, char **argv, Options *options, Error *error);
void options_free(Options *options);
void options_print_help(FILE *out);
