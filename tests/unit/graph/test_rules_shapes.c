// Moves, the settling of shapes, and gates.
#include "fixture.h"

#define MAP SHAPE(1, 3, 2, 8)
#define GUESS SHAPE(1, 3, 4, 4)

static ValueId flat_input(Graph *graph) {
    return graph_add_input(graph, SHAPE(48));
}

static ValueId fixed_input(Graph *graph, Shape shape) {
    ValueId x = graph_add_input(graph, shape);
    graph_value(graph, x)->shape_is_fixed = true;
    return x;
}

static ValueId flat(Graph *graph, ValueId x) {
    return graph_add_reshape(graph, x, SHAPE(shape_size(&graph_value(graph, x)->shape)));
}

static ValueId relu(Graph *graph, ValueId x) {
    return with_number(graph, OP_MAX, flat(graph, x), 0);
}

static ValueId rows_with(Graph *graph, Op op, ValueId x, ValueId column) {
    int64_t rows = shape_size(&graph_value(graph, column)->shape);
    x = graph_add_reshape(graph, flat(graph, x), SHAPE(rows, 48 / rows));
    return graph_add_binary(graph, op, x, graph_add_reshape(graph, column, SHAPE(rows, 1)));
}

static ValueId transpose(Graph *graph, ValueId x, int a, int b, int c) {
    return apply(graph, OP_TRANSPOSE, x, (Attributes){.perm = {a, b, c}});
}

static void transposes_merge_and_vanish(void **state) {
    Graph *graph = *state;
    ValueId y = transpose(graph, fixed_input(graph, SHAPE(2, 3, 4)), 1, 2, 0);
    expect_rewrite(graph, transpose(graph, y, 2, 0, 1), "");
    y = transpose(graph, fixed_input(graph, SHAPE(3, 3, 3)), 1, 2, 0);
    expect_rewrite(graph, transpose(graph, y, 1, 0, 2), "Transpose");
    expect_rewrite(graph, transpose(graph, fixed_input(graph, SHAPE(2, 1, 4)), 1, 0, 2), "Reshape");
}

static void only_an_idle_slice_vanishes(void **state) {
    Graph *graph = *state;
    Attributes whole = {.slice = {{0, 0}, {1, 1}, {2, 3}}};
    expect_rewrite(graph, apply(graph, OP_SLICE, fixed_input(graph, SHAPE(2, 3)), whole), "");
    Attributes mirrored = {.slice = {{0, 2}, {1, -1}, {2, 3}}};
    expect_rewrite(graph, apply(graph, OP_SLICE, fixed_input(graph, SHAPE(2, 3)), mirrored),
                   "Slice");
}

static void flatten_keeps_the_batch(void **state) {
    Graph *graph = *state;
    ValueId x = flat(graph, fixed_input(graph, SHAPE(2, 3, 4)));
    expect_rewrite(graph, graph_add_reshape(graph, x, SHAPE(2, 12)), "Flatten");
    x = flat(graph, fixed_input(graph, SHAPE(2, 3, 4)));
    expect_rewrite(graph, graph_add_reshape(graph, x, SHAPE(6, 4)), "Reshape");
}

static void a_window_shapes_the_input(void **state) {
    Graph *graph = *state;
    ValueId x = flat_input(graph), scale = weights(graph, SHAPE(3));
    ValueId y = relu(graph, conv(graph, rows_with(graph, OP_MUL, x, scale), GUESS, 3, 1));
    rewrite_to(graph, conv(graph, y, MAP, 2, 3), "Mul Conv Relu Conv");
    assert_shape(graph, x, "1x3x2x8");
    assert_shape(graph, graph_representative(graph, scale), "1x3x1x1");
}

static void a_broadcast_can_block_a_shape(void **state) {
    Graph *graph = *state;
    ValueId y = rows_with(graph, OP_MUL, flat_input(graph), weights(graph, SHAPE(4)));
    expect_rewrite(graph, conv(graph, y, MAP, 2, 3), "Mul Reshape Conv");
}

static void residuals_share_one_shape(void **state) {
    Graph *graph = *state;
    ValueId x = flat_input(graph), y = x;
    for (int i = 0; i < 2; i++) {
        ValueId branch = flat(graph, conv(graph, y, GUESS, 3, 1));
        y = graph_add_binary(graph, OP_ADD, flat(graph, y), branch);
    }
    rewrite_to(graph, conv(graph, y, MAP, 2, 3), "Conv Add Conv Add Conv");
    assert_shape(graph, x, "1x3x2x8");
}

static void a_flatten_stays_before_its_gemm(void **state) {
    Graph *graph = *state;
    ValueId x = flat_input(graph), y = relu(graph, conv(graph, x, GUESS, 3, 1));
    rewrite_to(graph, relu(graph, gemm(graph, y, 5)), "Conv Relu Flatten Gemm Relu");
    assert_shape(graph, x, "1x3x4x4");
}

static void a_window_wins_over_other_users(void **state) {
    Graph *graph = *state;
    ValueId x = flat_input(graph), dense = gemm(graph, x, 5);
    ValueId y = graph_add_binary(graph, OP_ADD, dense, gemm(graph, conv(graph, x, MAP, 2, 3), 5));
    rewrite_to(graph, y, "Flatten Gemm Conv Flatten Gemm Add");
    assert_shape(graph, x, "1x3x2x8");
}

static void a_flat_input_gets_a_batch(void **state) {
    Graph *graph = *state;
    ValueId x = flat_input(graph);
    rewrite_to(graph, relu(graph, x), "Relu");
    assert_shape(graph, x, "1x48");
}

static void a_fixed_shape_travels_downstream(void **state) {
    Graph *graph = *state;
    ValueId x = fixed_input(graph, MAP), y = conv(graph, relu(graph, x), GUESS, 5, 1);
    rewrite_to(graph, y, "Relu Conv");
    assert_shape(graph, y, "1x5x2x8");
    graph_free(graph);

    x = fixed_input(graph, SHAPE(48));
    rewrite_to(graph, conv(graph, x, MAP, 2, 3), "Reshape Conv");
    assert_shape(graph, x, "48");
}

static void a_gemm_keeps_its_bias_before_a_map(void **state) {
    Graph *graph = *state;
    ValueId y = flat(graph, gemm(graph, flat_input(graph), 48));
    y = graph_add_binary(graph, OP_ADD, y, weights(graph, SHAPE(48)));
    expect_rewrite(graph, conv(graph, y, MAP, 2, 3), "Gemm Reshape Conv");
}

static void flat_concats_and_slices_find_the_channels(void **state) {
    Graph *graph = *state;
    ValueId x = flat_input(graph), wide = flat(graph, conv(graph, x, MAP, 2, 3));
    ValueId y = concat(graph, 0, wide, flat(graph, conv(graph, x, GUESS, 2, 1)));
    y = apply(graph, OP_SLICE, y, (Attributes){.slice = {{16}, {1}, {48}}});
    rewrite_to(graph, conv(graph, y, MAP, 2, 3), "Conv Conv Concat Slice Conv");
    assert_int_equal(node_of(graph, y)->attributes.slice.start[1], 1);
}

static void maps_of_different_sizes_are_joined_flat(void **state) {
    Graph *graph = *state;
    ValueId large = conv(graph, flat_input(graph), GUESS, 1, 3);
    ValueId small =
        apply(graph, OP_MAX_POOL, large, (Attributes){.window = square_window(2, 2, 0)});
    large = graph_add_reshape(graph, large, SHAPE(1, 16));
    expect_rewrite(graph, concat(graph, 1, large, graph_add_reshape(graph, small, SHAPE(1, 4))),
                   "Conv MaxPool Flatten Flatten Concat");
}

static void a_placeholder_takes_its_neighbours_shapes(void **state) {
    Graph *graph = *state;
    ValueId y = flat(graph, conv(graph, flat_input(graph), MAP, 2, 3));
    y = apply(graph, OP_PLACEHOLDER, y, (Attributes){.shape = SHAPE(48)});
    expect_rewrite(graph, conv(graph, y, MAP, 2, 3), "Conv Unlifted Conv");
}

static ValueId excitation(Graph *graph, ValueId map) {
    ValueId y = reduce(graph, OP_REDUCE_SUM, graph_add_reshape(graph, map, SHAPE(3, 16)), 2);
    y = gemm(graph, with_number(graph, OP_DIV, y, 16), 2);
    y = relu(graph, graph_add_binary(graph, OP_ADD, y, weights(graph, SHAPE(1, 2))));
    return graph_add_unary(graph, OP_SIGMOID, gemm(graph, y, 3));
}

static void gemms_of_a_gate_become_convs(void **state) {
    Graph *graph = *state;
    ValueId map = conv(graph, flat_input(graph), MAP, 3, 3);
    expect_rewrite(graph, rows_with(graph, OP_MUL, map, excitation(graph, map)),
                   "Conv GlobalAveragePool Conv Relu Conv Sigmoid Mul");
    map = conv(graph, flat_input(graph), MAP, 3, 3);
    expect_rewrite(graph, rows_with(graph, OP_MUL, map, gemm(graph, map, 3)), "Conv Conv Mul");
}

static void other_gemms_stay(void **state) {
    Graph *graph = *state;
    expect_rewrite(graph, excitation(graph, conv(graph, flat_input(graph), MAP, 3, 3)),
                   "Conv GlobalAveragePool Flatten Gemm Relu Gemm Sigmoid");
    // This gate comes from a vector, not from a map.
    ValueId map = conv(graph, flat_input(graph), MAP, 3, 3);
    ValueId gate = gemm(graph, flat_input(graph), 3);
    expect_rewrite(graph, rows_with(graph, OP_MUL, map, gate), "Conv Gemm Reshape Mul");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        GRAPH_TEST(transposes_merge_and_vanish),
        GRAPH_TEST(only_an_idle_slice_vanishes),
        GRAPH_TEST(flatten_keeps_the_batch),
        GRAPH_TEST(a_window_shapes_the_input),
        GRAPH_TEST(a_broadcast_can_block_a_shape),
        GRAPH_TEST(residuals_share_one_shape),
        GRAPH_TEST(a_flatten_stays_before_its_gemm),
        GRAPH_TEST(a_window_wins_over_other_users),
        GRAPH_TEST(a_flat_input_gets_a_batch),
        GRAPH_TEST(a_fixed_shape_travels_downstream),
        GRAPH_TEST(a_gemm_keeps_its_bias_before_a_map),
        GRAPH_TEST(flat_concats_and_slices_find_the_channels),
        GRAPH_TEST(maps_of_different_sizes_are_joined_flat),
        GRAPH_TEST(a_placeholder_takes_its_neighbours_shapes),
        GRAPH_TEST(gemms_of_a_gate_become_convs),
        GRAPH_TEST(other_gemms_stay),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
