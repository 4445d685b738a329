// Builds graphs for tests, and checks what rewriting makes of them.
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "graph/evaluate.h"
#include "graph/rewrite.h"

// A test whose *state is an empty Graph.
#define GRAPH_TEST(test) cmocka_unit_test_setup_teardown(test, fixture_set_up, fixture_tear_down)
int fixture_set_up(void **state);
int fixture_tear_down(void **state);

// From 0 up to, but not including, 1.
float random_fraction(uint32_t *seed);

// Random numbers between `low` and `high`.
ValueId between(Graph *graph, Shape shape, float low, float high);
ValueId weights(Graph *graph, Shape shape);
ValueId numbers(Graph *graph, Shape shape, const float *contents);
ValueId apply(Graph *graph, Op op, ValueId x, Attributes attributes);
ValueId with_number(Graph *graph, Op op, ValueId x, float number);
ValueId number_with(Graph *graph, Op op, float number, ValueId x);
ValueId where(Graph *graph, ValueId condition, ValueId then, ValueId otherwise);
ValueId reduce(Graph *graph, Op op, ValueId x, unsigned axes);
ValueId concat(Graph *graph, int axis, ValueId a, ValueId b);
Window square_window(int64_t kernel, int64_t stride, int64_t pad);
// As the lifter makes them: on their own view of x, and without bias. The Conv keeps the map's
// size.
ValueId conv(Graph *graph, ValueId x, Shape view, int64_t outputs, int64_t kernel);
ValueId gemm(Graph *graph, ValueId x, int64_t outputs);

// Makes `output` an output and rewrites the graph. Checks that every value that can still be
// evaluated has the contents that it had, and that the operators are `expected`, as "Conv Relu".
// `expected` may be NULL.
void rewrite_to(Graph *graph, ValueId output, const char *expected);
// The same, but empties the graph afterwards.
void expect_rewrite(Graph *graph, ValueId output, const char *expected);

const Node *node_of(const Graph *graph, ValueId id);
void assert_shape(const Graph *graph, ValueId id, const char *expected);
