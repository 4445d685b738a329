#pragma once

#include "graph/graph.h"

// Writes a rewritten, named graph as an opset 17 model. Placeholders become nodes of the domain
// "bin2onnx". With `data_name`, large tensors are left to a file of that name beside the model.
bool onnx_write(const Graph *graph, const char *data_name, FILE *out, Error *error);
// Writes that file.
bool onnx_write_data(const Graph *graph, FILE *out, Error *error);
// Whether it is needed, since one ONNX file holds at most 2 GB.
bool onnx_needs_data_file(const Graph *graph);
