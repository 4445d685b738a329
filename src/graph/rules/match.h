// The small questions that rules ask about values. Those that return a value, a node or a truth
// accept NO_VALUE, so that they can be chained.
#pragma once

#include "graph/graph.h"

// Larger constants are weights, which are never compared by their contents.
enum { SMALL_CONSTANT = 8192 };

// NO_VALUE if `node` is NULL.
static inline ValueId match_input(const Node *node, size_t slot) {
    return node ? node->inputs.items[slot] : NO_VALUE;
}
static inline const Shape *match_input_shape(const Graph *graph, const Node *node, size_t slot) {
    return graph_shape(graph, match_input(node, slot));
}

// The value's producer if it is an `op`, and otherwise NULL.
const Node *match_op(const Graph *graph, ValueId id, Op op);
// The value behind any Reshapes and Flattens.
ValueId match_root(const Graph *graph, ValueId id);
// match_op of the root.
const Node *match_root_op(const Graph *graph, ValueId id, Op op);

// The constant of any float type that the value is, or is a view of; otherwise NULL.
const Value *match_floats(const Graph *graph, ValueId id);
// Whether it is such a constant, with one number throughout.
bool match_number(const Graph *graph, ValueId id, double *number);
// Such a constant with a number for each of a few formulas that run side by side.
bool match_few_numbers(const Graph *graph, ValueId id);
bool match_is(const Graph *graph, ValueId id, double number);
bool match_same_bits(const Value *a, const Value *b);
// The same value, or small constants with the same shape and bits.
bool match_identical(const Graph *graph, ValueId a, ValueId b);
// Identical, or constants of any shape that hold the same single number.
bool match_equal(const Graph *graph, ValueId a, ValueId b);

// The first input of an elementwise node that is no constant, or its only one.
ValueId match_data_input(const Graph *graph, const Node *node);

// For nodes of the same operator.
bool match_same_attributes(const Graph *graph, const Node *a, const Node *b);

enum { NO_AXIS = -1 };

// The one axis that a Slice does not take whole; NO_AXIS if there are several or none.
int match_sliced_axis(const Graph *graph, const Node *slice);

// A tensor seen as outer x length x inner, where `length` covers some neighbouring axes.
typedef struct {
    int64_t outer, length, inner;
} Span;

// False unless the axes, of which those of length 1 do not count, exist and are neighbours.
bool match_span(const Shape *shape, unsigned axes, Span *span);
bool match_same_span(const Span *a, const Span *b);
// The axes of `result` along which `operand` is repeated.
unsigned match_repeated_axes(const Shape *operand, const Shape *result);
// Whether `operand`, broadcast to `result`, varies along one span and repeats along all else.
bool match_varies_along(const Shape *operand, const Shape *result, Span *span);
// Whether a reduction covers exactly the span.
bool match_reduces(const Graph *graph, const Node *reduction, const Span *span);
// [outer, length, inner], without an `inner` of 1.
Shape match_span_shape(const Span *span);

// A constant of `length` numbers, from one that has that many or only one.
ValueId match_as_vector(Graph *graph, ValueId constant, int64_t length);
ValueId match_add_filled(Graph *graph, ElementType type, Shape shape, double number);
