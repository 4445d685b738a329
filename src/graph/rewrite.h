// Named rules that take a graph of primitive operators to the form that its source had.
#pragma once

#include "graph/graph.h"

typedef struct {
    const char *disabled_rule; // may be NULL
    FILE *log;                 // gets each rule's name and number of hits; may be NULL
} RewriteOptions;

// Applies the rules until none matches. Afterwards every needed node is an ONNX operator or a
// placeholder, and constants that are no longer needed have lost their data. An output or any other
// value may have handed its users to an equal one: see graph_representative. Such a value can still
// be evaluated, but one that lay inside a fused pattern cannot.
bool graph_rewrite(Graph *graph, const RewriteOptions *options, Error *error);
