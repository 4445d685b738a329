// Tells a network from the steps that an application takes before its first layer and after its
// last, such as normalising a picture, or a Softmax.
#pragma once

#include "graph/graph.h"

// The nodes that have been left out, in order.
typedef struct {
    NodeList before, after;
} Steps;

// Makes the graph begin and end where its network does. What joins the network's results with the
// input, or with each other, stays. So do the last `state_count` inputs and outputs.
bool graph_keep_network(Graph *graph, size_t state_count, Steps *steps, Error *error);
void steps_free(Steps *steps);
