// Holds a kernel's predicted labels against what it was found to compute. The formula wins.
#pragma once

#include "classify/labels.h"
#include "graph/graph.h"

// The kinds of arithmetic in a formula, a bit for each. 0 for one that only moves numbers.
typedef uint32_t Arithmetic;

// These are for a node as it was lifted, and as it is after rewriting.
Arithmetic formula_arithmetic(const Node *lifted);
Labels formula_proves(const Graph *graph, const Node *rewritten);

// Whether all of the formula is known.
bool formula_is_whole(Arithmetic arithmetic);
// Drops the labels that the arithmetic rules out, and adds those that are proven.
Labels formula_correct(Labels predicted, Arithmetic arithmetic, Labels proven);
