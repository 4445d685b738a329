#pragma once

#include "graph/graph.h"

// Writes a rewritten, named graph as an opset 17 model. Placeholders become nodes of the domain
// "bin2onnx".
bool onnx_write(const Graph *graph, FILE *out, Error *error);
