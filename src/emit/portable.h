// The graph in the operators that a runtime reads as our evaluator does, since that is what was
// checked. A node that the runtime would refuse, or read otherwise, is spelt with others.
#pragma once

#include "graph/graph.h"

typedef enum { RUNTIME_ONNX, RUNTIME_TORCH } Runtime;

// It borrows the weights and the lists of ports of the original, which must outlive it.
typedef struct {
    Graph graph;
    size_t borrowed_values, borrowed_nodes; // those that come later are new
} PortableGraph;

// The original must have its names. A spelt node's last part keeps its name and its result, and the
// other parts are named after it. portable_free is due in any case.
bool portable_make(const Graph *original, Runtime runtime, PortableGraph *portable, Error *error);
void portable_free(PortableGraph *portable);
