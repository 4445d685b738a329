// The type and shape of a node's result, and with them the check of its inputs and attributes.
#pragma once

#include "graph/graph.h"

// Ignores the node's output.
bool infer_result(const Graph *graph, const Node *node, ElementType *type, Shape *shape,
                  Error *error);
// Whether the node is well formed, and its output has the type and shape that follow.
bool infer_check(const Graph *graph, const Node *node, Error *error);
// The number of windows along spatial axis `axis` of that length; 0 if the window is not valid.
int64_t infer_window_count(const Window *window, int axis, int64_t length, bool ceil_mode);
