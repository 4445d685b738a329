// What the graph's long loops do once the job's time has run out.
#include <math.h>

#include "fixture.h"
#include "support/deadline.h"

static void rewriting_only_makes_the_graph_valid(void **state) {
    Graph *graph = *state;
    ValueId x = graph_add_input(graph, SHAPE(1, 2, 6, 6));
    ValueId sums = apply(graph, OP_SUM_POOL, x, (Attributes){.window = square_window(2, 2, 0)});
    ValueId relu = with_number(graph, OP_MAX, sums, 0);
    Error error = {0};
    NodeList order = {0};
    assert_true(list_push(&graph->outputs, relu));
    deadline_set(-60);
    assert_true(graph_rewrite(graph, NULL, &error));
    assert_true(graph_order(graph, &order, &error));
    deadline_set(INFINITY);
    assert_int_equal(graph_node(graph, order.items[0])->op, OP_AVERAGE_POOL);
    assert_int_equal(graph_node(graph, *list_last(&order))->op, OP_MAX);
    list_free(&order);
}

static void evaluation_fails(void **state) {
    Graph *graph = *state;
    ValueId y = graph_add_unary(graph, OP_RELU, weights(graph, SHAPE(4)));
    Error error = {0};
    Evaluator *evaluator = evaluator_new(graph, &error);
    deadline_set(0);
    assert_false(evaluator_compute(evaluator, &y, 1, PRECISION_OWN, &error));
    assert_true(deadline_excuses(&error));
    deadline_set(INFINITY);
    assert_true(evaluator_compute(evaluator, &y, 1, PRECISION_OWN, &error));
    evaluator_free(evaluator);
}

int main(void) {
    const struct CMUnitTest tests[] = {GRAPH_TEST(rewriting_only_makes_the_graph_valid),
                                       GRAPH_TEST(evaluation_fails)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
