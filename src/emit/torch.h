// The graph as a PyTorch module: Python code, and its weights as safetensors.
#pragma once

#include "graph/graph.h"

#define TORCH_CODE_FILE "model.py"
#define TORCH_WEIGHTS_FILE "model.safetensors"
// How the code begins, by which a file of ours is known.
#define TORCH_CODE_START "\"\"\"A model recovered by bin2onnx"
// The same for the weights, after the length of their header.
#define TORCH_WEIGHTS_START "{\"__metadata__\":{\"producer\":\"bin2onnx\""

// The graph must have its names.
bool torch_write_code(const Graph *graph, FILE *out, Error *error);
bool torch_write_weights(const Graph *graph, FILE *out, Error *error);
