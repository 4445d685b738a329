// The other shapes in which a node can compute the same row-major contents. A Relu works in any
// shape; a pointwise Conv in any with its batch and channels; a 3x3 Conv only in its own.
#pragma once

#include "graph/graph.h"

typedef struct {
    Shape result;
    bool is_changed; // if not, the node keeps its attributes and its operands' shapes
    int axis;        // for a node that works along one axis: where that now is
    Shape reduced;   // for a reduction: its input
} Form;

// Whether the node has no form but its own.
bool form_is_rigid(const Graph *graph, const Node *node);
// A Conv whose kernel and strides are 1 and which has no pads.
bool form_is_pointwise(const Node *node);

Form form_own(const Graph *graph, const Node *node);
// The form in which the result has this shape; false if there is none.
bool form_for_result(const Graph *graph, const Node *node, const Shape *shape, Form *form);
// The form in which an input has this shape; false if there is none, or more than one.
bool form_for_operand(const Graph *graph, const Node *node, size_t slot, const Shape *shape,
                      Form *form);

// These read the present shapes of the node's inputs and output.
Shape form_operand(const Graph *graph, const Node *node, const Form *form, size_t slot);
Attributes form_attributes(const Graph *graph, const Node *node, const Form *form);
