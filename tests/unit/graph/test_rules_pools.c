// Pools and means.
#include "fixture.h"

static ValueId pool(Graph *graph, Op op, int64_t side, Window window) {
    ValueId x = graph_add_input(graph, SHAPE(1, 2, side, side));
    return apply(graph, op, x, (Attributes){.window = window});
}

// The products of the counts along the two axes, or their reciprocals.
static ValueId counts(Graph *graph, const float along[3], bool inverted) {
    float all[9];
    for (int i = 0; i < 9; i++)
        all[i] = inverted ? 1 / along[i / 3] * (1 / along[i % 3]) : along[i / 3] * along[i % 3];
    return numbers(graph, SHAPE(1, 1, 3, 3), all);
}

static void average_that_counts_pads(void **state) {
    Graph *graph = *state;
    ValueId sum = pool(graph, OP_SUM_POOL, 5, square_window(3, 2, 1));
    ValueId y = number_with(graph, OP_MUL, 1.0f / 9, sum);
    rewrite_to(graph, y, "AveragePool");
    assert_true(node_of(graph, y)->attributes.count_include_pad);
}

static void average_that_skips_pads(void **state) {
    Graph *graph = *state;
    ValueId sum = pool(graph, OP_SUM_POOL, 5, square_window(3, 2, 1));
    ValueId y = graph_add_binary(graph, OP_MUL, sum, counts(graph, (float[]){2, 3, 2}, true));
    rewrite_to(graph, y, "AveragePool");
    assert_false(node_of(graph, y)->attributes.count_include_pad);
}

static void average_with_ceil_mode(void **state) {
    Graph *graph = *state;
    Window window = square_window(3, 2, 1);
    window.pad_end[0] = window.pad_end[1] = 2;
    ValueId sum = pool(graph, OP_SUM_POOL, 4, window);
    ValueId y = graph_add_binary(graph, OP_DIV, sum, counts(graph, (float[]){3, 3, 2}, false));
    rewrite_to(graph, y, "AveragePool");
    assert_true(node_of(graph, y)->attributes.ceil_mode);
    assert_int_equal(node_of(graph, y)->attributes.window.pad_end[1], 1);
}

static void other_sums_are_lowered(void **state) {
    Graph *graph = *state;
    ValueId sum = pool(graph, OP_SUM_POOL, 5, square_window(3, 2, 1));
    expect_rewrite(graph, with_number(graph, OP_DIV, sum, 9.0001f), "AveragePool Mul Div");
    sum = pool(graph, OP_SUM_POOL, 5, square_window(3, 2, 1));
    expect_rewrite(graph,
                   graph_add_binary(graph, OP_DIV, sum, counts(graph, (float[]){2, 3, 3}, false)),
                   "AveragePool Mul Div");
    Window dilated = square_window(2, 1, 0);
    dilated.dilation[1] = 2;
    expect_rewrite(graph, with_number(graph, OP_DIV, pool(graph, OP_SUM_POOL, 5, dilated), 4),
                   "Conv Div");
    expect_rewrite(graph, pool(graph, OP_SUM_POOL, 5, square_window(2, 1, 2)), "Conv");
}

static void wide_pads_of_a_max_pool_become_borders(void **state) {
    Graph *graph = *state;
    Window window = {2, {2, 2}, {1, 1}, {3, 1}, {2, 0}, {1, 0}};
    expect_rewrite(graph, pool(graph, OP_MAX_POOL, 5, window), "Concat Concat MaxPool");
    window.pad_begin[0] = 1;
    expect_rewrite(graph, pool(graph, OP_MAX_POOL, 5, window), "MaxPool");
}

static ValueId reduce_map(Graph *graph, Op op, unsigned axes) {
    return reduce(graph, op, graph_add_input(graph, SHAPE(1, 2, 7, 7)), axes);
}

static void means_need_the_right_count(void **state) {
    Graph *graph = *state;
    ValueId sum = reduce_map(graph, OP_REDUCE_SUM, 8);
    expect_rewrite(graph, with_number(graph, OP_DIV, sum, 7), "ReduceMean");
    sum = reduce_map(graph, OP_REDUCE_SUM, 12);
    expect_rewrite(graph, with_number(graph, OP_MUL, sum, 1.0f / 49), "GlobalAveragePool");
    sum = reduce_map(graph, OP_REDUCE_SUM, 12);
    expect_rewrite(graph, with_number(graph, OP_DIV, sum, 48), "ReduceSum Div");
    sum = reduce_map(graph, OP_REDUCE_SUM, 12);
    expect_rewrite(graph, number_with(graph, OP_DIV, 49, sum), "ReduceSum Div");
}

static void global_pools_cover_exactly_the_map(void **state) {
    Graph *graph = *state;
    expect_rewrite(graph, reduce_map(graph, OP_REDUCE_MAX, 12), "GlobalMaxPool");
    expect_rewrite(graph, reduce_map(graph, OP_REDUCE_MAX, 14), "ReduceMax");
    ValueId sum = pool(graph, OP_SUM_POOL, 4, square_window(4, 1, 0));
    expect_rewrite(graph, with_number(graph, OP_DIV, sum, 16), "GlobalAveragePool");
    expect_rewrite(graph, pool(graph, OP_MAX_POOL, 4, square_window(4, 4, 1)), "MaxPool");
    expect_rewrite(graph, pool(graph, OP_MAX_POOL, 4, square_window(3, 2, 0)), "MaxPool");
}

static bool gets_ceil_mode(Graph *graph, int64_t pad_begin, int64_t pad_end) {
    Window window = {1, {3}, {2}, {1}, {pad_begin}, {pad_end}};
    ValueId y = apply(graph, OP_MAX_POOL, graph_add_input(graph, SHAPE(1, 2, 8)),
                      (Attributes){.window = window});
    rewrite_to(graph, y, "MaxPool");
    bool result = node_of(graph, y)->attributes.ceil_mode;
    graph_free(graph);
    return result;
}

static void an_overhang_is_ceil_mode(void **state) {
    assert_true(gets_ceil_mode(*state, 0, 1));
    assert_true(gets_ceil_mode(*state, 1, 2));
    assert_false(gets_ceil_mode(*state, 1, 1));
    assert_false(gets_ceil_mode(*state, 2, 0));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        GRAPH_TEST(an_overhang_is_ceil_mode),   GRAPH_TEST(average_that_counts_pads),
        GRAPH_TEST(average_that_skips_pads),    GRAPH_TEST(average_with_ceil_mode),
        GRAPH_TEST(other_sums_are_lowered),     GRAPH_TEST(wide_pads_of_a_max_pool_become_borders),
        GRAPH_TEST(means_need_the_right_count), GRAPH_TEST(global_pools_cover_exactly_the_map),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
