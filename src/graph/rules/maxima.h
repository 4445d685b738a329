// A Softmax that the program has computed in pieces gets no name, but its exp cannot overflow.
#pragma once

#include "graph/graph.h"

// Whether each element is `x - m`, for a maximum m into which that x has gone.
bool maxima_are_subtracted(const Graph *graph, ValueId id);
