// The ways to spell a node with other operators.
#pragma once

#include "emit/portable.h"
#include "graph/ranges.h"

typedef struct {
    Graph *graph;
    Runtime runtime;
    const ValueRange *ranges; // of the original's values
} Speller;

// Adds nodes that compute the same as `node`, and returns the last one's result. NO_VALUE if the
// node can stay, or if graph->error is set.
typedef ValueId Spelling(const Speller *speller, const Node *node);

Spelling spell_resize, spell_lrn, spell_global_pool, spell_sigmoid, spell_moment,
    spell_nan_handling;
// These also get the nodes that the others have made, and so must do without `ranges`.
Spelling spell_float64, spell_with_casts;

// Whether the runtime has no kernel for the node because it is in float64.
static inline bool lacks_float64(const Speller *speller, const Node *node) {
    return speller->runtime == RUNTIME_ONNX && !op_has(node->op, OP_ORT_FLOAT64) &&
           graph_type(speller->graph, node->inputs.items[0]) == TYPE_FLOAT64;
}
