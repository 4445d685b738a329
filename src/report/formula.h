// What a layer computes, in short form: max(sum(x[c, 2h+i-1, 2w+j-1] * w[o, c, i, j]) + b[o], 0).
// It takes in the layers before it that the same call computes for it alone.
#pragma once

#include "graph/graph.h"
#include "support/arena.h"

typedef struct {
    const char *left, *right; // of the equals sign
    const char *legend;       // "x = relu1, w = conv2.weight"; may be empty
} LayerFormula;

// One for each node of `order`, in the arena.
const LayerFormula *formulas_of_layers(const Graph *graph, const NodeList *order, Arena *arena);
// The layer that computes a value, or else the value's own name.
const char *formula_source_name(const Graph *graph, ValueId id);
