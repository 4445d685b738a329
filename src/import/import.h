// Reads an ONNX file, as exporters write it, into a Graph. The file is untrusted: whatever is wrong
// with it, or not supported, is an ERROR_INPUT.
#pragma once

#include "graph/graph.h"

typedef struct {
    // The node's own name, or else its first output's. Inside a function or a branch, it comes
    // after the name of the node around it and a slash.
    char *name;
    char *op_type;
} SourceNode;

typedef struct {
    char *name;
    ElementType type;
    Shape shape; // a symbolic dimension is 0
} SourcePort;

typedef struct {
    LIST(SourcePort) inputs, outputs; // as declared; inputs that have an initializer are not inputs
    // The file's nodes, in order. import_build puts those of a function or a branch after each
    // node that runs them.
    LIST(SourceNode) nodes;
    // Its inputs and outputs match `inputs` and `outputs` one to one. A node's region is the index
    // in `nodes` of the node that it came from.
    Graph graph;

    struct SourceFile *file;  // private; released by import_build
    LIST(char *) value_names; // private; by ValueId
} SourceModel;

// Parses the file, and fills inputs, outputs and nodes. `model` need not be initialised.
bool import_open(const char *path, SourceModel *model, Error *error);
// Fills the graph, given one concrete shape for each input. It can be called once.
bool import_build(SourceModel *model, const Shape *input_shapes, Error *error);
// The value's full name in the file, or NULL. Weights that were only moved keep their name.
const char *import_value_name(const SourceModel *model, ValueId value);
// Due after import_open, whether or not anything failed.
void import_free(SourceModel *model);
