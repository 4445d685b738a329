// Batch norm, bias, constants and duplicates.
#include <float.h>
#include <string.h>

#include "fixture.h"

enum { CHANNELS = 3 };

typedef struct {
    ValueId gamma, beta, mean, variance;
} Parameters;

static Parameters parameters(Graph *graph, Shape shape) {
    return (Parameters){weights(graph, shape), weights(graph, shape), weights(graph, shape),
                        between(graph, shape, 0.5f, 2)};
}

static ValueId deviation(Graph *graph, ValueId variance) {
    return graph_add_unary(graph, OP_SQRT, with_number(graph, OP_ADD, variance, 1e-3f));
}

static ValueId scale_of(Graph *graph, const Parameters *p) {
    ValueId inverse = number_with(graph, OP_DIV, 1, deviation(graph, p->variance));
    return graph_add_binary(graph, OP_MUL, inverse, p->gamma);
}

static ValueId shift_of(Graph *graph, const Parameters *p, ValueId scale) {
    ValueId product =
        graph_add_binary(graph, OP_MUL, number_with(graph, OP_SUB, 0, p->mean), scale);
    return graph_add_binary(graph, OP_ADD, product, p->beta);
}

// Two kernels, each of which sees the data as channels x positions.
static ValueId scale_and_shift(Graph *graph, ValueId x, ValueId scale, ValueId shift) {
    Shape rows = SHAPE(CHANNELS, shape_size(&graph_value(graph, x)->shape) / CHANNELS);
    graph->region = 5;
    x = graph_add_reshape(graph, x, rows);
    x = graph_add_binary(graph, OP_MUL, graph_add_reshape(graph, scale, SHAPE(CHANNELS, 1)), x);
    graph->region = 9;
    return graph_add_binary(graph, OP_ADD, x, graph_add_reshape(graph, shift, SHAPE(CHANNELS, 1)));
}

static ValueId conv_of_input(Graph *graph) {
    return conv(graph, graph_add_input(graph, SHAPE(40)), SHAPE(1, 2, 4, 5), CHANNELS, 3);
}

static void batch_norm_keeps_vectors_and_regions(void **state) {
    Graph *graph = *state;
    ValueId x = conv_of_input(graph);
    Parameters p = parameters(graph, SHAPE(CHANNELS));
    ValueId ids[] = {p.gamma, p.beta, p.mean, p.variance};
    float originals[4][CHANNELS];
    for (size_t i = 0; i < 4; i++)
        memcpy(originals[i], graph_value(graph, ids[i])->data, sizeof originals[i]);
    graph->region = 1;
    ValueId scale = scale_of(graph, &p);
    ValueId y = scale_and_shift(graph, x, scale, shift_of(graph, &p, scale));
    rewrite_to(graph, y, "Conv BatchNormalization");
    const Node *norm = node_of(graph, y);
    for (size_t i = 0; i < 4; i++)
        assert_memory_equal(graph_value(graph, norm->inputs.items[i + 1])->data, originals[i],
                            sizeof originals[i]);
    assert_true(norm->attributes.alpha == 1e-3f);
    assert_int_equal(norm->first_region, 5);
    assert_int_equal(norm->region, 9);
}

static void batch_norm_survives_trivial_and_collapsed_vectors(void **state) {
    Graph *graph = *state;
    ValueId x = conv_of_input(graph);
    Parameters p = {
        graph_add_scalar(graph, TYPE_FLOAT32, 1), graph_add_scalar(graph, TYPE_FLOAT32, 0),
        graph_add_scalar(graph, TYPE_FLOAT32, 0), graph_add_scalar(graph, TYPE_FLOAT32, 1)};
    ValueId scale = graph_add_binary(graph, OP_DIV, p.gamma, deviation(graph, p.variance));
    ValueId shift = graph_add_binary(graph, OP_SUB, p.beta,
                                     graph_add_binary(graph, OP_MUL, scale_of(graph, &p), p.mean));
    ValueId y = graph_add_binary(graph, OP_ADD, shift, graph_add_binary(graph, OP_MUL, x, scale));
    rewrite_to(graph, y, "Conv BatchNormalization");
    assert_true(node_of(graph, y)->attributes.alpha == 1e-3f);
}

static ValueId centred_norm(Graph *graph, ValueId x, const Parameters *p, ValueId divisor,
                            bool inverts) {
    x = graph_add_binary(graph, OP_SUB, x, p->mean);
    x = inverts ? graph_add_binary(graph, OP_MUL, x, number_with(graph, OP_DIV, 1, divisor))
                : graph_add_binary(graph, OP_DIV, x, divisor);
    return graph_add_binary(graph, OP_ADD, graph_add_binary(graph, OP_MUL, x, p->gamma), p->beta);
}

static void batch_norm_from_the_centred_form(void **state) {
    Graph *graph = *state;
    Shape data[] = {SHAPE(2, 3), SHAPE(2, 3, 4), SHAPE(1, 3, 4, 2), SHAPE(2, 4, 3)};
    Shape vectors[] = {SHAPE(1, 3), SHAPE(1, 3, 1), SHAPE(1, 3, 1, 1), SHAPE(1, 1, 3)};
    for (size_t i = 0; i < COUNT_OF(data); i++) {
        ValueId x = graph_add_input(graph, data[i]);
        graph_value(graph, x)->shape_is_fixed = true;
        Parameters p = parameters(graph, vectors[i]);
        ValueId divisor =
            i == 1 ? graph_add_unary(graph, OP_SQRT, p.variance) : deviation(graph, p.variance);
        expect_rewrite(graph, centred_norm(graph, x, &p, divisor, i % 2),
                       i == 3 ? "Reshape BatchNormalization Reshape" : "BatchNormalization");
    }
}

static void batch_norm_rejects_near_misses(void **state) {
    Graph *graph = *state;
    ValueId x = conv_of_input(graph);
    Parameters p = parameters(graph, SHAPE(CHANNELS)), other = p;
    other.variance = between(graph, SHAPE(CHANNELS), 0.5f, 2);
    ValueId shift = shift_of(graph, &p, scale_of(graph, &other));
    expect_rewrite(graph, scale_and_shift(graph, x, scale_of(graph, &p), shift), "Conv Mul Add");

    x = conv_of_input(graph);
    p = parameters(graph, SHAPE(1, CHANNELS, 1, 1));
    expect_rewrite(graph, centred_norm(graph, x, &p, p.variance, false), "Conv Sub Div Mul Add");

    x = graph_add_input(graph, SHAPE(3, 3));
    p = parameters(graph, SHAPE(1, 3));
    p.mean = weights(graph, SHAPE(3, 1));
    expect_rewrite(graph, centred_norm(graph, x, &p, deviation(graph, p.variance), false),
                   "Sub Div Mul Add");
}

static void bias_joins_its_layer(void **state) {
    Graph *graph = *state;
    ValueId x = conv_of_input(graph), bias = weights(graph, SHAPE(1, CHANNELS, 1, 1));
    strcpy(graph_value(graph, bias)->layout, "O8o");
    ValueId y = graph_add_binary(graph, OP_ADD, bias, x);
    rewrite_to(graph, y, "Conv");
    assert_string_equal(graph_value(graph, node_of(graph, y)->inputs.items[2])->layout, "O8o");
    graph_free(graph);

    y = with_number(graph, OP_ADD, gemm(graph, graph_add_input(graph, SHAPE(6)), 4), 0);
    rewrite_to(graph, with_number(graph, OP_ADD, y, 2), "Gemm Add");
    assert_shape(graph, node_of(graph, y)->inputs.items[2], "4");
}

static void bias_rejects_near_misses(void **state) {
    Graph *graph = *state;
    ValueId x = conv(graph, graph_add_input(graph, SHAPE(18)), SHAPE(1, 2, 3, 3), 3, 3);
    expect_rewrite(graph, graph_add_binary(graph, OP_ADD, x, weights(graph, SHAPE(1, 1, 3, 1))),
                   "Conv Add");
    x = conv_of_input(graph);
    expect_rewrite(graph, graph_add_binary(graph, OP_MUL, with_number(graph, OP_ADD, x, 2), x),
                   "Conv Add Mul");
}

static ValueId residual_then_bias(Graph *graph, int region_of_bias) {
    ValueId x = conv_of_input(graph);
    graph->region = 1;
    x = graph_add_binary(graph, OP_ADD, graph_add_input(graph, graph_value(graph, x)->shape), x);
    graph->region = region_of_bias;
    return graph_add_binary(graph, OP_ADD, x, weights(graph, SHAPE(1, CHANNELS, 1, 1)));
}

static void bias_passes_a_residual_of_the_same_call(void **state) {
    expect_rewrite(*state, residual_then_bias(*state, 1), "Conv Add");
    expect_rewrite(*state, residual_then_bias(*state, 2), "Conv Add Add");
}

static void neutral_operands_and_idle_bounds_vanish(void **state) {
    Graph *graph = *state;
    ValueId x = graph_add_input(graph, SHAPE(1, 4)), y = number_with(graph, OP_MUL, 1, x);
    y = graph_add_binary(graph, OP_ADD, y, graph_add_constant(graph, TYPE_FLOAT32, SHAPE(1, 4)));
    y = with_number(graph, OP_MAX, with_number(graph, OP_DIV, y, 1), -FLT_MAX);
    rewrite_to(graph, y, "");
    assert_int_equal(graph_representative(graph, y), x);
    assert_int_equal(graph->outputs.items[0], x);
    graph_free(graph);

    y = with_number(graph, OP_MIN, graph_add_input(graph, SHAPE(1, 4)), 1e38f);
    y = number_with(graph, OP_DIV, 1, with_number(graph, OP_MUL, y, 1 + FLT_EPSILON));
    y = graph_add_binary(graph, OP_ADD, y, graph_add_constant(graph, TYPE_FLOAT32, SHAPE(2, 4)));
    expect_rewrite(graph, y, "Min Mul Div Add");
}

static void negation_has_one_form(void **state) {
    Graph *graph = *state;
    ValueId y = number_with(graph, OP_SUB, 0, graph_add_input(graph, SHAPE(1, 4)));
    y = number_with(graph, OP_SUB, 1, number_with(graph, OP_MUL, -1, y));
    expect_rewrite(graph, with_number(graph, OP_MUL, y, -2), "Neg Neg Sub Mul");
}

static void constants_fold_but_placeholders_do_not(void **state) {
    Graph *graph = *state;
    ValueId c = weights(graph, SHAPE(1, 4));
    c = where(graph, with_number(graph, OP_LESS, c, 0), graph_add_unary(graph, OP_EXP, c), c);
    ValueId y = graph_add_binary(graph, OP_MUL, graph_add_input(graph, SHAPE(1, 4)), c);
    Attributes unknown = {.shape = SHAPE(1, 4)};
    y = graph_add_binary(graph, OP_ADD, y, apply(graph, OP_PLACEHOLDER, c, unknown));
    y = graph_add_binary(graph, OP_ADD, y, apply(graph, OP_PLACEHOLDER, c, unknown));
    expect_rewrite(graph, y, "Mul Unlifted Add Unlifted Add");
}

static void a_shared_constant_is_copied_to_reshape_it(void **state) {
    Graph *graph = *state;
    ValueId c = weights(graph, SHAPE(1, 3));
    ValueId y = graph_add_binary(graph, OP_MUL, graph_add_input(graph, SHAPE(3, 3)), c);
    y = graph_add_binary(graph, OP_ADD, y, graph_add_reshape(graph, c, SHAPE(3, 1)));
    rewrite_to(graph, y, "Mul Add");
    assert_shape(graph, c, "1x3");
}

static void duplicates_merge(void **state) {
    Graph *graph = *state;
    ValueId x = graph_add_input(graph, SHAPE(1, 4));
    ValueId first = with_number(graph, OP_MUL, x, 3), second = number_with(graph, OP_MUL, 3, x);
    expect_rewrite(graph, concat(graph, 1, first, second), "Mul Concat");

    x = graph_add_input(graph, SHAPE(1, 4));
    first = with_number(graph, OP_SUB, x, 3);
    expect_rewrite(graph, concat(graph, 1, first, number_with(graph, OP_SUB, 3, x)),
                   "Sub Sub Concat");

    x = graph_add_input(graph, SHAPE(1, 4));
    first = apply(graph, OP_LEAKY_RELU, x, (Attributes){.alpha = 0.1f});
    second = apply(graph, OP_LEAKY_RELU, x, (Attributes){.alpha = 0.2f});
    expect_rewrite(graph, concat(graph, 1, first, second), "LeakyRelu LeakyRelu Concat");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        GRAPH_TEST(batch_norm_keeps_vectors_and_regions),
        GRAPH_TEST(batch_norm_survives_trivial_and_collapsed_vectors),
        GRAPH_TEST(batch_norm_from_the_centred_form),
        GRAPH_TEST(batch_norm_rejects_near_misses),
        GRAPH_TEST(bias_joins_its_layer),
        GRAPH_TEST(bias_rejects_near_misses),
        GRAPH_TEST(bias_passes_a_residual_of_the_same_call),
        GRAPH_TEST(neutral_operands_and_idle_bounds_vanish),
        GRAPH_TEST(negation_has_one_form),
        GRAPH_TEST(constants_fold_but_placeholders_do_not),
        GRAPH_TEST(a_shared_constant_is_copied_to_reshape_it),
        GRAPH_TEST(duplicates_merge),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
