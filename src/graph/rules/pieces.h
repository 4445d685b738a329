// The lifter may give some steps of a formula on a whole tensor and others on pieces of it, as when
// a loop's tail adds in another order. A curve is read through the moves between such steps, as if
// each step took its operands from one and the same element. Here that is checked.
#pragma once

#include "graph/rules/curve.h"

// Writes `function` in the place of `curve`, which was read from the graph with that variable.
// NO_VALUE if a result of the curve depends on more than one element.
ValueId pieces_rewrite(Graph *graph, const Curve *curve, ValueId variable, const Curve *function);
