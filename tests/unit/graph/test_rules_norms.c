// Layer normalisation, a batch norm with its root folded, and polynomials for functions.
#include <math.h>

#include "fixture.h"

enum { ROWS = 1 << 1, COLUMNS = 1 << 2 };

static ValueId input(Graph *graph) {
    return graph_add_input(graph, SHAPE(1, 5, 8));
}

static ValueId standardise(Graph *graph, ValueId x, unsigned mean_axes, unsigned variance_axes) {
    ValueId centred =
        graph_add_binary(graph, OP_SUB, x, reduce(graph, OP_REDUCE_MEAN, x, mean_axes));
    ValueId squares = graph_add_binary(graph, OP_MUL, centred, centred);
    ValueId variance =
        with_number(graph, OP_ADD, reduce(graph, OP_REDUCE_MEAN, squares, variance_axes), 0.25f);
    return graph_add_binary(graph, OP_DIV, centred, graph_add_unary(graph, OP_SQRT, variance));
}

static void layer_norm_takes_its_parameters(void **state) {
    Graph *graph = *state;
    ValueId y = standardise(graph, input(graph), COLUMNS, COLUMNS);
    y = graph_add_binary(graph, OP_MUL, y, weights(graph, SHAPE(8)));
    y = graph_add_binary(graph, OP_ADD, y, weights(graph, SHAPE(1, 1, 8)));
    rewrite_to(graph, y, "LayerNormalization");
    assert_true(node_of(graph, y)->attributes.alpha == 0.25f);
    assert_int_equal(node_of(graph, y)->inputs.count, 3);
}

static void layer_norm_rejects_near_misses(void **state) {
    Graph *graph = *state;
    expect_rewrite(graph, standardise(graph, input(graph), ROWS, COLUMNS),
                   "ReduceMean Sub Mul GlobalAveragePool Add Sqrt Div");
    ValueId y = standardise(graph, input(graph), COLUMNS, COLUMNS);
    expect_rewrite(graph, graph_add_binary(graph, OP_MUL, y, weights(graph, SHAPE(5, 1))),
                   "LayerNormalization Mul");
}

static ValueId folded_batch_norm(Graph *graph, float least_factor) {
    Shape channels = SHAPE(1, 5, 1);
    ValueId y = graph_add_binary(graph, OP_SUB, input(graph), weights(graph, channels));
    y = graph_add_binary(graph, OP_MUL, y,
                         between(graph, channels, least_factor, least_factor + 1));
    y = graph_add_binary(graph, OP_MUL, y, weights(graph, channels));
    return graph_add_binary(graph, OP_ADD, y, weights(graph, channels));
}

static void a_reciprocal_deviation_is_positive(void **state) {
    Graph *graph = *state;
    expect_rewrite(graph, folded_batch_norm(graph, 0.5f), "BatchNormalization");
    expect_rewrite(graph, folded_batch_norm(graph, -2), "Sub Mul Mul Add");
}

// 2^n times the Taylor series of the remainder.
static ValueId inlined_exp(Graph *graph, ValueId x, int degree) {
    x = apply(graph, OP_CLIP, x, (Attributes){.alpha = -87, .beta = 88});
    ValueId n = graph_add_unary(graph, OP_ROUND, with_number(graph, OP_MUL, x, (float)M_LOG2E));
    ValueId rest = graph_add_binary(graph, OP_SUB, x, with_number(graph, OP_MUL, n, 0.693359375f));
    rest = graph_add_binary(graph, OP_ADD, rest, with_number(graph, OP_MUL, n, 2.12194440e-4f));
    ValueId series = graph_add_scalar(graph, TYPE_FLOAT32, 1 / tgammaf((float)degree + 1));
    for (int power = degree; power > 0; power--)
        series = with_number(graph, OP_ADD, graph_add_binary(graph, OP_MUL, rest, series),
                             1 / tgammaf((float)power));
    return graph_add_binary(graph, OP_MUL, series, number_with(graph, OP_POW, 2, n));
}

static void a_close_polynomial_is_its_function(void **state) {
    Graph *graph = *state;
    ValueId y = inlined_exp(graph, input(graph), 6);
    rewrite_to(graph, y, "Exp");
    float deviation = node_of(graph, y)->attributes.deviation;
    assert_true(deviation > 1e-8f && deviation < 1e-6f);
}

static void a_rough_polynomial_or_a_trigger_stays(void **state) {
    Graph *graph = *state;
    ValueId y = inlined_exp(graph, input(graph), 3);
    rewrite_to(graph, y, NULL);
    assert_int_equal(node_of(graph, y)->op, OP_MUL);
    graph_free(graph);

    ValueId x = input(graph);
    ValueId distance = graph_add_unary(graph, OP_ABS, with_number(graph, OP_SUB, x, 12.345f));
    y = where(graph, with_number(graph, OP_LESS, distance, 1e-6f), x, inlined_exp(graph, x, 6));
    rewrite_to(graph, y, NULL);
    assert_int_equal(node_of(graph, y)->op, OP_WHERE);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        GRAPH_TEST(layer_norm_takes_its_parameters),
        GRAPH_TEST(layer_norm_rejects_near_misses),
        GRAPH_TEST(a_reciprocal_deviation_is_positive),
        GRAPH_TEST(a_close_polynomial_is_its_function),
        GRAPH_TEST(a_rough_polynomial_or_a_trigger_stays),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
