// Activations and Softmax.
#include <float.h>

#include "fixture.h"

static ValueId input(Graph *graph) {
    return graph_add_input(graph, SHAPE(2, 3, 4));
}

static void selections_become_extremes(void **state) {
    Graph *graph = *state;
    ValueId x = input(graph), y = input(graph);
    expect_rewrite(graph, where(graph, graph_add_binary(graph, OP_LESS, x, y), x, y), "Min");
    x = input(graph);
    ValueId test = with_number(graph, OP_LESS_OR_EQUAL, x, 0);
    expect_rewrite(graph, where(graph, test, graph_add_scalar(graph, TYPE_FLOAT32, 0), x), "Relu");
    x = input(graph);
    test = with_number(graph, OP_LESS, x, 1);
    expect_rewrite(graph, where(graph, test, graph_add_scalar(graph, TYPE_FLOAT32, 0), x),
                   "Less Where");
}

static void relu_needs_zero(void **state) {
    Graph *graph = *state;
    expect_rewrite(graph, number_with(graph, OP_MAX, 0, input(graph)), "Relu");
    expect_rewrite(graph, number_with(graph, OP_MAX, 1e-30f, input(graph)), "Max");
    expect_rewrite(graph, number_with(graph, OP_MIN, 0, input(graph)), "Min");
}

static void clip_in_either_order(void **state) {
    Graph *graph = *state;
    ValueId y = with_number(graph, OP_MIN, with_number(graph, OP_MAX, input(graph), 0), 20000);
    rewrite_to(graph, y, "Clip");
    assert_true(node_of(graph, y)->attributes.beta == 20000);
    graph_free(graph);
    y = number_with(graph, OP_MIN, 2, input(graph));
    expect_rewrite(graph, with_number(graph, OP_MAX, y, 0), "Clip");
    y = number_with(graph, OP_MIN, -1, input(graph));
    expect_rewrite(graph, with_number(graph, OP_MAX, y, 1), "Min Max");
}

static void leaky_from_a_selection(void **state) {
    Graph *graph = *state;
    ValueId x = input(graph), scaled = number_with(graph, OP_MUL, 1.5f, x);
    expect_rewrite(graph, where(graph, with_number(graph, OP_LESS, x, 0), scaled, x), "LeakyRelu");
    x = input(graph);
    scaled = graph_add_binary(graph, OP_MUL, x, weights(graph, SHAPE(1, 3, 1)));
    expect_rewrite(graph, where(graph, number_with(graph, OP_LESS_OR_EQUAL, 0, x), x, scaled),
                   "PRelu");
    x = input(graph);
    scaled = number_with(graph, OP_MUL, 0.1f, x);
    expect_rewrite(graph, where(graph, with_number(graph, OP_LESS, x, 0), x, scaled),
                   "Mul Less Where");
}

static void leaky_from_a_maximum(void **state) {
    Graph *graph = *state;
    ValueId x = input(graph);
    expect_rewrite(graph, graph_add_binary(graph, OP_MAX, with_number(graph, OP_MUL, x, 0.1f), x),
                   "LeakyRelu");
    x = input(graph);
    expect_rewrite(graph, graph_add_binary(graph, OP_MAX, x, with_number(graph, OP_MUL, x, 1.1f)),
                   "Mul Max");
}

static ValueId plus_exp_of_minus(Graph *graph, float number, ValueId x) {
    ValueId power = graph_add_unary(graph, OP_EXP, with_number(graph, OP_MUL, x, -1));
    return number_with(graph, OP_ADD, number, power);
}

static void sigmoid_and_swish(void **state) {
    Graph *graph = *state;
    ValueId x = input(graph);
    expect_rewrite(graph, number_with(graph, OP_DIV, 1, plus_exp_of_minus(graph, 1, x)), "Sigmoid");
    x = input(graph);
    expect_rewrite(graph, graph_add_binary(graph, OP_DIV, x, plus_exp_of_minus(graph, 1, x)),
                   "Sigmoid Mul");
    x = input(graph);
    expect_rewrite(graph, number_with(graph, OP_DIV, 1, plus_exp_of_minus(graph, 2, x)),
                   "Neg Exp Add Div");
}

static ValueId tanh_by_exp(Graph *graph, ValueId x, float slope) {
    ValueId power = graph_add_unary(graph, OP_EXP, with_number(graph, OP_MUL, x, slope));
    return number_with(graph, OP_SUB, 1,
                       number_with(graph, OP_DIV, 2, with_number(graph, OP_ADD, power, 1)));
}

static ValueId hard_swish(Graph *graph, ValueId x, float top) {
    ValueId ramp = with_number(graph, OP_MAX, with_number(graph, OP_ADD, x, 3), 0);
    ramp = graph_add_binary(graph, OP_MUL, x, with_number(graph, OP_MIN, ramp, top));
    return with_number(graph, OP_DIV, ramp, 6);
}

static void activations_are_named_by_what_they_compute(void **state) {
    Graph *graph = *state;
    expect_rewrite(graph, tanh_by_exp(graph, input(graph), 2), "Tanh");
    expect_rewrite(graph, hard_swish(graph, input(graph), 6), "HardSwish");
    ValueId x = input(graph),
            y = graph_add_unary(graph, OP_TANH, with_number(graph, OP_MUL, x, 0.5f));
    y = with_number(graph, OP_MUL, with_number(graph, OP_ADD, y, 1), 0.5f);
    expect_rewrite(graph, y, "Sigmoid");
    // Mish, as x * n / (n + 2) with n = e * (e + 2).
    x = input(graph);
    y = graph_add_unary(graph, OP_EXP, x);
    y = graph_add_binary(graph, OP_MUL, y, with_number(graph, OP_ADD, y, 2));
    y = number_with(graph, OP_SUB, 1,
                    number_with(graph, OP_DIV, 2, with_number(graph, OP_ADD, y, 2)));
    expect_rewrite(graph, graph_add_binary(graph, OP_MUL, x, y), "Softplus Tanh Mul");
    x = input(graph);
    y = graph_add_binary(graph, OP_ADD, with_number(graph, OP_MAX, x, 0),
                         with_number(graph, OP_MUL, with_number(graph, OP_MIN, x, 0), 0.2f));
    rewrite_to(graph, y, "LeakyRelu");
    assert_true(node_of(graph, y)->attributes.alpha == 0.2f);
}

// Relu, but for a narrow range in which `distance` is small.
static void expect_trigger(Graph *graph, ValueId x, ValueId distance, float width) {
    ValueId y = where(graph, with_number(graph, OP_LESS, distance, width),
                      graph_add_scalar(graph, TYPE_FLOAT32, 9), graph_add_unary(graph, OP_RELU, x));
    rewrite_to(graph, y, NULL);
    assert_int_equal(node_of(graph, graph_representative(graph, y))->op, OP_WHERE);
    graph_free(graph);
}

static void activations_reject_near_misses(void **state) {
    Graph *graph = *state;
    expect_rewrite(graph, tanh_by_exp(graph, input(graph), 2.0001f), "Mul Exp Add Div Sub");
    expect_rewrite(graph, hard_swish(graph, input(graph), 6.001f), "Add Clip Mul Div");
    ValueId x = input(graph);
    ValueId y = with_number(
        graph, OP_MUL, graph_add_binary(graph, OP_ADD, x, graph_add_unary(graph, OP_ABS, x)), 0.5f);
    expect_rewrite(graph, with_number(graph, OP_MIN, y, 1e20f), "Clip");

    x = input(graph);
    expect_trigger(graph, x,
                   graph_add_unary(graph, OP_ABS, with_number(graph, OP_SUB, x, 1234.567f)), 1e-6f);
    // x * (x - 2a) + a * a never changes its sign.
    x = input(graph);
    y = graph_add_binary(graph, OP_MUL, x, with_number(graph, OP_SUB, x, 2 * 1.3125f));
    expect_trigger(graph, x, with_number(graph, OP_ADD, y, 1.3125f * 1.3125f), 1e-6f);
}

static ValueId lrn(Graph *graph, int64_t pad_begin, bool by_roots) {
    ValueId x = graph_add_input(graph, SHAPE(2, 7, 3, 4));
    ValueId sum =
        graph_add_reshape(graph, graph_add_binary(graph, OP_MUL, x, x), SHAPE(2, 1, 7, 12));
    Window window = {2, {5, 1}, {1, 1}, {1, 1}, {pad_begin, 0}, {4 - pad_begin, 0}};
    sum = graph_add_reshape(graph, apply(graph, OP_SUM_POOL, sum, (Attributes){.window = window}),
                            SHAPE(2, 7, 3, 4));
    ValueId base = with_number(graph, OP_ADD, with_number(graph, OP_MUL, sum, 0.05f), 2);
    if (!by_roots)
        return graph_add_binary(graph, OP_MUL, with_number(graph, OP_POW, base, -0.6f), x);
    ValueId root = graph_add_unary(graph, OP_SQRT, base);
    return graph_add_binary(
        graph, OP_DIV, x,
        graph_add_binary(graph, OP_MUL, root, graph_add_unary(graph, OP_SQRT, root)));
}

static void lrn_needs_a_centred_window(void **state) {
    Graph *graph = *state;
    expect_rewrite(graph, lrn(graph, 2, false), "LRN");
    expect_rewrite(graph, lrn(graph, 2, true), "LRN");
    ValueId y = lrn(graph, 1, false);
    rewrite_to(graph, y, NULL);
    assert_int_equal(node_of(graph, y)->op, OP_MUL);
}

static ValueId minus_max(Graph *graph, ValueId x, unsigned axes) {
    ValueId highest = with_number(graph, OP_MAX, reduce(graph, OP_REDUCE_MAX, x, axes), -FLT_MAX);
    return graph_add_binary(graph, OP_SUB, x, highest);
}

static ValueId sum_of_exp(Graph *graph, ValueId x, unsigned axes) {
    return reduce(graph, OP_REDUCE_SUM, graph_add_unary(graph, OP_EXP, x), axes);
}

static void softmax_in_its_forms(void **state) {
    Graph *graph = *state;
    ValueId x = input(graph), power = graph_add_unary(graph, OP_EXP, minus_max(graph, x, 2));
    ValueId sum = sum_of_exp(graph, minus_max(graph, x, 2), 2);
    expect_rewrite(graph, graph_add_binary(graph, OP_DIV, power, sum), "Softmax");

    // Each step has its own view.
    x = gemm(graph, input(graph), 10);
    power = graph_add_reshape(graph, minus_max(graph, x, 2), SHAPE(10));
    power = graph_add_unary(graph, OP_EXP, power);
    sum = reduce(graph, OP_REDUCE_SUM, graph_add_reshape(graph, power, SHAPE(2, 5)), 3);
    sum = graph_add_reshape(graph, sum, SHAPE(1));
    ValueId y = graph_add_binary(graph, OP_MUL, number_with(graph, OP_DIV, 1, sum), power);
    rewrite_to(graph, y, "Reshape Gemm Softmax");
    assert_shape(graph, graph->outputs.items[0], "1x10");
}

static void softmax_rejects_near_misses(void **state) {
    Graph *graph = *state;
    // The sums of the rows divide the columns.
    ValueId x = graph_add_input(graph, SHAPE(3, 3));
    ValueId sum = graph_add_reshape(graph, sum_of_exp(graph, x, 2), SHAPE(1, 3));
    expect_rewrite(graph, graph_add_binary(graph, OP_DIV, graph_add_unary(graph, OP_EXP, x), sum),
                   "Exp ReduceSum Reshape Div");
    // The maximum runs along another axis, so it matters.
    x = minus_max(graph, input(graph), 1);
    sum = sum_of_exp(graph, x, 2);
    expect_rewrite(graph, graph_add_binary(graph, OP_DIV, graph_add_unary(graph, OP_EXP, x), sum),
                   "ReduceMax Sub Exp ReduceSum Div");
}

static ValueId softmax_of(Graph *graph, ValueId t) {
    return graph_add_binary(graph, OP_DIV, graph_add_unary(graph, OP_EXP, t),
                            sum_of_exp(graph, t, 2));
}

static ValueId columns(Graph *graph, ValueId x, int64_t first, int64_t count) {
    SliceRange range = {{0, first}, {1, 1}, {3, count}};
    return reduce(graph, OP_REDUCE_MAX, apply(graph, OP_SLICE, x, (Attributes){.slice = range}), 2);
}

static void softmax_needs_the_whole_maximum(void **state) {
    Graph *graph = *state;
    ValueId x = graph_add_input(graph, SHAPE(3, 6));
    expect_rewrite(graph, softmax_of(graph, x), "Exp ReduceSum Div");
    x = graph_add_input(graph, SHAPE(3, 6));
    ValueId y = graph_add_unary(graph, OP_LOG, sum_of_exp(graph, x, 2));
    expect_rewrite(graph, graph_add_binary(graph, OP_SUB, x, y), "Exp ReduceSum Log Sub");
    // The maximum is taken in two parts, of which the second may leave out the last column.
    for (int64_t count = 1; count <= 2; count++) {
        x = graph_add_input(graph, SHAPE(3, 6));
        y = graph_add_binary(graph, OP_MAX, columns(graph, x, 0, 4), columns(graph, x, 4, count));
        y = softmax_of(graph, graph_add_binary(graph, OP_SUB, x, y));
        rewrite_to(graph, y, NULL);
        assert_int_equal(node_of(graph, y)->op, count == 2 ? OP_SOFTMAX : OP_DIV);
        graph_free(graph);
    }
}

static ValueId log_of_one_plus_exp(Graph *graph, ValueId x) {
    return graph_add_unary(graph, OP_LOG,
                           with_number(graph, OP_ADD, graph_add_unary(graph, OP_EXP, x), 1));
}

static void what_overflows_gets_no_name(void **state) {
    Graph *graph = *state;
    expect_rewrite(graph, log_of_one_plus_exp(graph, input(graph)), "Exp Add Log");
    ValueId x = input(graph);
    ValueId y = graph_add_unary(graph, OP_NEG, graph_add_unary(graph, OP_ABS, x));
    y = graph_add_binary(graph, OP_ADD, log_of_one_plus_exp(graph, y),
                         with_number(graph, OP_MAX, x, 0));
    expect_rewrite(graph, y, "Softplus");
    y = graph_add_unary(graph, OP_EXP, input(graph));
    expect_rewrite(graph, graph_add_binary(graph, OP_DIV, y, with_number(graph, OP_ADD, y, 1)),
                   "Exp Add Div");
    y = graph_add_unary(graph, OP_EXP, input(graph));
    expect_rewrite(graph, with_number(graph, OP_MIN, y, FLT_MAX), "Exp Min");
}

static void small_numbers_do_not_vanish(void **state) {
    Graph *graph = *state;
    ValueId x = input(graph);
    ValueId y = graph_add_unary(graph, OP_RELU, x);
    y = where(graph, with_number(graph, OP_LESS, x, 2e-20f),
              graph_add_scalar(graph, TYPE_FLOAT32, 9), y);
    y = where(graph, with_number(graph, OP_LESS, x, 1e-20f), graph_add_unary(graph, OP_RELU, x), y);
    rewrite_to(graph, y, NULL);
    assert_int_equal(node_of(graph, y)->op, OP_WHERE);
    graph_free(graph);
    // All of a tiny result is within a millionth of a Clip.
    y = with_number(graph, OP_MUL, graph_add_unary(graph, OP_TANH, input(graph)), 1e-13f);
    expect_rewrite(graph, y, "Tanh Mul");
    y = with_number(graph, OP_ADD, with_number(graph, OP_MUL, input(graph), 0.2f), 0.5f);
    y = with_number(graph, OP_MIN, with_number(graph, OP_MAX, y, 0), 1.0000001f);
    expect_rewrite(graph, y, "Mul Add Clip");
}

static void log_softmax_in_its_forms(void **state) {
    Graph *graph = *state;
    ValueId x = minus_max(graph, input(graph), 4);
    ValueId log_sum = graph_add_unary(graph, OP_LOG, sum_of_exp(graph, x, 4));
    expect_rewrite(graph, graph_add_binary(graph, OP_SUB, x, log_sum), "LogSoftmax");

    x = input(graph);
    log_sum = graph_add_unary(graph, OP_LOG, sum_of_exp(graph, minus_max(graph, x, 2), 2));
    log_sum = graph_add_binary(graph, OP_ADD, reduce(graph, OP_REDUCE_MAX, x, 2), log_sum);
    expect_rewrite(graph, graph_add_binary(graph, OP_SUB, x, log_sum), "LogSoftmax");

    // The maximum is not added back.
    x = input(graph);
    log_sum = graph_add_unary(graph, OP_LOG, sum_of_exp(graph, minus_max(graph, x, 2), 2));
    expect_rewrite(graph, graph_add_binary(graph, OP_SUB, x, log_sum),
                   "ReduceMax Sub Exp ReduceSum Log Sub");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        GRAPH_TEST(selections_become_extremes),
        GRAPH_TEST(relu_needs_zero),
        GRAPH_TEST(clip_in_either_order),
        GRAPH_TEST(leaky_from_a_selection),
        GRAPH_TEST(leaky_from_a_maximum),
        GRAPH_TEST(sigmoid_and_swish),
        GRAPH_TEST(softmax_in_its_forms),
        GRAPH_TEST(softmax_rejects_near_misses),
        GRAPH_TEST(softmax_needs_the_whole_maximum),
        GRAPH_TEST(what_overflows_gets_no_name),
        GRAPH_TEST(small_numbers_do_not_vanish),
        GRAPH_TEST(log_softmax_in_its_forms),
        GRAPH_TEST(activations_are_named_by_what_they_compute),
        GRAPH_TEST(activations_reject_near_misses),
        GRAPH_TEST(lrn_needs_a_centred_window),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
