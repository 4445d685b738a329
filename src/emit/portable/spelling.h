// The ways to spell a node with other operators.
#pragma once

#include "emit/portable.h"

// What holds of a value for all finite inputs of the model.
typedef struct {
    float low, high;
    bool may_be_nan;   // it comes from a Sqrt, Log or Pow whose operand may be negative
    bool is_statistic; // it depends on the input only through sums and means
    bool is_averaged;  // a ReduceMean takes it
    // A later operator magnifies small absolute errors near zero, as Log does.
    bool is_magnified;
} Facts;

// By ValueId; the caller frees them. NULL if memory runs out.
Facts *facts_gather(const Graph *graph, const NodeList *order);

typedef struct {
    Graph *graph;
    Runtime runtime;
    const Facts *facts; // of the original's values
} Speller;

// Adds nodes that compute the same as `node`, and returns the last one's result. NO_VALUE if the
// node can stay, or if graph->error is set.
typedef ValueId Spelling(const Speller *speller, const Node *node);

Spelling spell_resize, spell_lrn, spell_global_pool, spell_sigmoid, spell_moment,
    spell_nan_handling;
