// What a file's data gives away: weights, an embedded graph, inputs and outputs, telling strings.
#pragma once

#include "classify/labels.h"
#include "host/plan.h"
#include "image/layout.h"

typedef struct {
    const char *file;
    uint64_t offset, size;
    uint64_t address;    // if it has a section
    const char *section; // or NULL
} WeightRegion;

typedef enum { END_INPUT, END_OUTPUT, END_PLACEHOLDER } EndKind;

// Of a placeholder, which is an input or an output, only the number of elements is known.
typedef struct {
    EndKind kind;
    char name[MAX_NAME]; // may be empty
    PlanTensor tensor;
} End;

typedef struct {
    const char *kind; // "tvm-graph", "relax-bytecode" or "glow-config"; NULL if there is none
    const char *file;
    uint64_t offset;
    size_t calls; // of kernels, in a tvm-graph
} EmbeddedGraph;

// A string that one compiler's output holds, even when stripped.
typedef struct {
    Maker maker; // MAKER_TVM_O0 stands for any TVM
    const char *text, *meaning;
} Signature;

// A zeroed Contents is empty.
typedef struct {
    LIST(WeightRegion) weights;
    EmbeddedGraph graph;
    LIST(End) ends;
    LIST(const Signature *) signatures;
} Contents;

// `layout` is NULL for a file that is not code. What is damaged is passed over.
bool contents_add(Contents *contents, ModelFile *file, const Layout *layout, Error *error);
void contents_free(Contents *contents);

// embedded_graph.c: looks for one that begins between the two offsets
bool embedded_graph_find(Contents *contents, ModelFile *file, const Layout *layout, size_t begin,
                         size_t end, Error *error);
