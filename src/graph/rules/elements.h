// Follows single elements back through the operators that only move them.
#pragma once

#include "graph/graph.h"
#include "support/arena.h"

typedef struct {
    int64_t index; // in row-major order
    ValueId value;
} Element;

// The value's producer if it takes each element from a fixed place of an input; otherwise NULL.
const Node *elements_move(const Graph *graph, ValueId id);
// How many inputs of such a node hold elements. A Gather's indices do not.
size_t elements_input_count(const Node *move);
// Where such a node, or an Expand, takes that element of its result from.
Element elements_behind(const Graph *graph, const Node *move, int64_t index);
// The one value behind all the moves that lead to `id`. If they take from several, it is the result
// of the last Concat that does so.
ValueId elements_source(const Graph *graph, ValueId id);

static inline bool elements_are_one(Element a, Element b) {
    return a.value == b.value && a.index == b.index;
}
// The element behind all moves.
Element elements_origin(const Graph *graph, Element element);
// That of one operand of an element of an elementwise node.
Element elements_operand(const Graph *graph, Element result, size_t slot);

// views.c: moves that give a value with these elements. The shape has three axes.
ValueId elements_add_view(Graph *graph, Arena *arena, const Element *table, Shape shape);
// Whether those are of at most two tensors, and have no Gather.
bool elements_are_plain_view(const Element *table, Shape shape);
