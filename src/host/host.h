// Makes a program of a compiled model's files, so that it can be recovered like any other. Their
// metadata says how to call the code and what to name the ends, and nothing about the model.
#pragma once

#include "host/plan.h"
#include "target/modules.h"

enum { MOST_SOURCE_PORTS = 64, MOST_HOST_INPUTS = 16, FIRST_INPUT_ARGUMENT = 3 };

// The shapes that a model's source declares for its inputs or its outputs. A symbolic dimension is
// 0.
typedef struct {
    Shape items[MOST_SOURCE_PORTS];
    size_t count;
} DeclaredShapes;

typedef struct SourceEnds {
    DeclaredShapes inputs, outputs;
} SourceEnds;

typedef struct {
    char *const *paths; // up to a NULL
    const char *entry;  // may be NULL
    const Shape *input_shapes, *output_shapes;
    size_t input_shape_count, output_shape_count;
    Conditions conditions;
    const SourceEnds *source_ends; // for `entry`, where the user gives no shapes; may be NULL
} HostRequest;

typedef struct {
    const HostRequest *request;
    ModelFiles files;
    LIST(ModelFile *) code;  // one library, or object files
    const ModelFile *linked; // the library, or the runner with the objects in it
    const char *runner;
    Modules objects; // where their code lies in the runner
    RunPlan plan;
    bool only_describes; // the plan is to have its inputs and outputs, and no calls or weights
    bool needs_own_host; // it has failed since the code cannot be driven

    // The result.
    Program program;
    char words[FIRST_INPUT_ARGUMENT + MOST_HOST_INPUTS][PATH_MAX]; // of its command line
    char *arguments[FIRST_INPUT_ARGUMENT + MOST_HOST_INPUTS + 1];
    char *const *input_files;
    LIST(Shape) input_shapes; // none if they are unknown
} Host;

// `host` starts zeroed, and host_free is due in any case.
bool host_prepare(Host *host, const HostRequest *request, Error *error);
void host_free(Host *host);

// For a run that has ended with this status and last line. Always false.
bool host_explain_failure(const Host *host, int status, const char *complaint, Error *error);
// Fails if the model that was recovered shows that its weights were not there.
bool host_check_weights(const Host *host, const Graph *graph, Error *error);
// The number of 32-bit words of an output, in its shape if that is known.
Shape host_output_shape(const Host *host, size_t index);
// Gives the graph's inputs and outputs the names and shapes that the files have for them.
bool host_describe_ends(const Host *host, Graph *graph, Error *error);
// A short program for the user to complete.
void host_print_template(const Host *host, FILE *out);
