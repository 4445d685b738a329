// Concat, Split, shared constants, and gates in weights.
#include "fixture.h"

static ValueId map(Graph *graph, int64_t channels) {
    ValueId x = graph_add_input(graph, SHAPE(2, channels, 6, 5));
    graph_value(graph, x)->shape_is_fixed = true;
    return x;
}

static ValueId pool(Graph *graph, ValueId x, int64_t kernel) {
    return apply(graph, OP_MAX_POOL, x,
                 (Attributes){.window = square_window(kernel, 1, kernel / 2)});
}

static ValueId channels(Graph *graph, ValueId x, int64_t start, int64_t count) {
    SliceRange range = {{0, start}, {1, 1, 1, 1}, {2, count, 6, 5}};
    return apply(graph, OP_SLICE, x, (Attributes){.slice = range});
}

static ValueId scaled(Graph *graph, int64_t count) {
    ValueId x =
        graph_add_binary(graph, OP_MUL, map(graph, count), weights(graph, SHAPE(count, 1, 1)));
    return graph_add_unary(graph, OP_TANH, x);
}

static ValueId normalised(Graph *graph, int64_t count) {
    ValueId inputs[5] = {map(graph, count)};
    for (int slot = 1; slot < 5; slot++)
        inputs[slot] = between(graph, SHAPE(count), 0.5f, 2);
    return graph_add_node(graph, OP_BATCH_NORM, inputs, 5, NULL);
}

static void concat_is_hoisted(void **state) {
    Graph *graph = *state;
    ValueId a = pool(graph, map(graph, 3), 3), b = pool(graph, map(graph, 4), 3);
    ValueId later = concat(graph, 1, pool(graph, a, 5), pool(graph, b, 5));
    expect_rewrite(graph, graph_add_binary(graph, OP_ADD, concat(graph, 1, a, b), later),
                   "Concat MaxPool MaxPool Add");
    a = scaled(graph, 1);
    expect_rewrite(graph, concat(graph, 1, a, scaled(graph, 4)), "Concat Mul Tanh");
    a = normalised(graph, 2);
    expect_rewrite(graph, concat(graph, 1, a, normalised(graph, 3)), "Concat BatchNormalization");
    a = with_number(graph, OP_ADD, map(graph, 2), 1);
    expect_rewrite(graph, concat(graph, 1, a, with_number(graph, OP_ADD, map(graph, 3), 2)),
                   "Concat Add");
    // A residual that was cut to fit the parts is whole again.
    ValueId y = map(graph, 5);
    a = graph_add_binary(graph, OP_ADD, map(graph, 2), channels(graph, y, 0, 2));
    b = graph_add_binary(graph, OP_ADD, map(graph, 3), channels(graph, y, 2, 3));
    expect_rewrite(graph, concat(graph, 1, a, b), "Concat Add");
}

static void hoisting_rejects_near_misses(void **state) {
    Graph *graph = *state;
    ValueId a = pool(graph, map(graph, 3), 3);
    expect_rewrite(graph, concat(graph, 1, a, pool(graph, map(graph, 4), 5)),
                   "MaxPool MaxPool Concat");
    // Windows would cross the seam.
    a = pool(graph, map(graph, 3), 3);
    expect_rewrite(graph, concat(graph, 2, a, pool(graph, map(graph, 3), 3)),
                   "MaxPool MaxPool Concat");
    // Each branch has a call of its own.
    a = graph_add_unary(graph, OP_RELU, map(graph, 3));
    graph->region++;
    ValueId b = graph_add_unary(graph, OP_RELU, map(graph, 4));
    expect_rewrite(graph, concat(graph, 1, a, b), "Relu Relu Concat");
}

static ValueId plus_view(Graph *graph, Shape view) {
    ValueId x = map(graph, 6), y = graph_add_input(graph, SHAPE(6, 5));
    graph_value(graph, y)->shape_is_fixed = true;
    return graph_add_binary(graph, OP_ADD, x, graph_add_reshape(graph, y, view));
}

static void only_leading_ones_are_implied(void **state) {
    expect_rewrite(*state, plus_view(*state, SHAPE(1, 1, 6, 5)), "Add");
    expect_rewrite(*state, plus_view(*state, SHAPE(1, 6, 1, 5)), "Reshape Add");
}

static void slices_join_only_in_order(void **state) {
    Graph *graph = *state;
    ValueId x = map(graph, 7), a = channels(graph, x, 1, 2);
    expect_rewrite(graph, concat(graph, 1, a, channels(graph, x, 3, 3)), "Slice");
    x = map(graph, 7);
    a = channels(graph, x, 1, 2);
    expect_rewrite(graph, concat(graph, 1, a, channels(graph, x, 4, 3)), "Slice Slice Concat");
}

static void slices_merge_within_one_part(void **state) {
    Graph *graph = *state;
    expect_rewrite(graph, channels(graph, channels(graph, map(graph, 7), 1, 5), 2, 2), "Slice");
    ValueId a = map(graph, 3), both = concat(graph, 1, a, map(graph, 4));
    expect_rewrite(graph, channels(graph, both, 4, 2), "Slice");
    a = map(graph, 3);
    both = concat(graph, 1, a, map(graph, 4));
    expect_rewrite(graph, channels(graph, both, 2, 2), "Concat Slice");
}

// Two formulas that begin with the same step.
static ValueId two_gates(Graph *graph, int region_of_slices) {
    ValueId power = graph_add_unary(graph, OP_EXP, map(graph, 6));
    graph->region = region_of_slices;
    ValueId first = channels(graph, power, 0, 3), second = channels(graph, power, 3, 3);
    first = graph_add_unary(graph, OP_LOG, with_number(graph, OP_ADD, first, 1));
    second = graph_add_binary(graph, OP_DIV, second, with_number(graph, OP_ADD, second, 1));
    return graph_add_binary(graph, OP_MUL, first, second);
}

static void formulas_of_one_call_are_parted(void **state) {
    expect_rewrite(*state, two_gates(*state, 0), "Split Exp Split Exp Add Log Add Div Mul");
    expect_rewrite(*state, two_gates(*state, 1), "Exp Split Split Add Log Add Div Mul");
}

static ValueId sum_times_scale(Graph *graph, bool is_doubled) {
    ValueId x = map(graph, 3),
            sum = graph_add_binary(graph, OP_ADD, x, is_doubled ? x : map(graph, 3));
    return graph_add_binary(graph, OP_MUL, sum, weights(graph, SHAPE(3, 1, 1)));
}

static void only_a_double_takes_its_factor_back(void **state) {
    expect_rewrite(*state, sum_times_scale(*state, true), "Mul Add");
    expect_rewrite(*state, sum_times_scale(*state, false), "Add Mul");
}

static void slices_that_tile_are_a_split(void **state) {
    Graph *graph = *state;
    ValueId x = map(graph, 7), a = channels(graph, x, 3, 4);
    rewrite_to(graph, concat(graph, 1, a, channels(graph, x, 0, 3)), "Split Split Concat");
    assert_int_equal(node_of(graph, a)->attributes.split.part, 1);
    graph_free(graph);
    x = map(graph, 7);
    a = channels(graph, x, 2, 5);
    expect_rewrite(graph, concat(graph, 1, a, channels(graph, x, 0, 3)), "Slice Slice Concat");
}

// Two steps of a cell, the second with its own copy of the weights.
static bool cells_share(Graph *graph, float change) {
    ValueId first = gemm(graph, graph_add_input(graph, SHAPE(1, 40)), 40);
    const Value *original = graph_value(graph, node_of(graph, first)->inputs.items[1]);
    ValueId copy = numbers(graph, original->shape, original->data);
    ((float *)graph_value(graph, copy)->data)[1599] += change;
    ValueId second = graph_add_binary(graph, OP_GEMM, first, copy);
    rewrite_to(graph, second, "Gemm Gemm");
    bool shares = node_of(graph, first)->inputs.items[1] == node_of(graph, second)->inputs.items[1];
    graph_free(graph);
    return shares;
}

static void equal_constants_are_shared(void **state) {
    assert_true(cells_share(*state, 0));
    assert_false(cells_share(*state, 1e-6f));
}

// The product is stored with its gated axis first, as the lifter leaves it.
static ValueId conv_with_gated_weights(Graph *graph, bool gates_inputs) {
    ValueId x = map(graph, 4), gate = graph_add_input(graph, SHAPE(1, 4));
    ValueId product = graph_add_binary(graph, OP_MUL, graph_add_reshape(graph, gate, SHAPE(4, 1)),
                                       weights(graph, SHAPE(4, 36)));
    ValueId kernels = graph_add_reshape(graph, product, SHAPE(4, 4, 3, 3));
    if (gates_inputs)
        kernels = apply(graph, OP_TRANSPOSE, kernels, (Attributes){.perm = {1, 0, 2, 3}});
    return graph_add_node(graph, OP_CONV, (ValueId[]){x, kernels}, 2,
                          &(Attributes){.window = square_window(3, 1, 1), .group = 1});
}

static void gate_leaves_the_weights(void **state) {
    Graph *graph = *state;
    ValueId y = conv_with_gated_weights(graph, true);
    rewrite_to(graph, y, "Mul Conv");
    assert_int_equal(graph_value(graph, node_of(graph, y)->inputs.items[1])->kind, VALUE_CONSTANT);
    graph_free(graph);
    y = conv_with_gated_weights(graph, false);
    rewrite_to(graph, y, NULL);
    assert_int_equal(graph_value(graph, node_of(graph, y)->inputs.items[1])->kind, VALUE_COMPUTED);
}

static ValueId dense_after_transpose(Graph *graph, const char *layout) {
    ValueId y = conv(graph, graph_add_input(graph, SHAPE(1, 2, 3, 5)), SHAPE(1, 2, 3, 5), 4, 3);
    Value *filters = graph_value(graph, node_of(graph, y)->inputs.items[1]);
    snprintf(filters->layout, sizeof filters->layout, "%s", layout);
    return gemm(graph, apply(graph, OP_TRANSPOSE, y, (Attributes){.perm = {0, 2, 3, 1}}), 6);
}

static void only_a_compilers_channels_last_leaves_no_trace(void **state) {
    expect_rewrite(*state, dense_after_transpose(*state, "OHWI"), "Conv Flatten Gemm");
    expect_rewrite(*state, dense_after_transpose(*state, "OIHW"), "Conv Transpose Flatten Gemm");
}

static void blocks_of_channels_leave_no_trace(void **state) {
    Graph *graph = *state;
    ValueId y = conv(graph, graph_add_input(graph, SHAPE(1, 2, 3, 5)), SHAPE(1, 2, 3, 5), 8, 3);
    y = apply(graph, OP_TRANSPOSE, graph_add_reshape(graph, y, SHAPE(1, 2, 4, 3, 5)),
              (Attributes){.perm = {0, 1, 3, 4, 2}});
    expect_rewrite(graph, gemm(graph, y, 6), "Conv Flatten Gemm");
}

static ValueId broadcast_sum(Graph *graph, Shape large, Shape small) {
    ValueId fine = conv(graph, graph_add_input(graph, SHAPE(1, 3, 6, 4)), SHAPE(1, 3, 6, 4), 2, 3);
    ValueId coarse =
        conv(graph, graph_add_input(graph, SHAPE(1, 3, 3, 2)), SHAPE(1, 3, 3, 2), 2, 3);
    return graph_add_binary(graph, OP_ADD, graph_add_reshape(graph, fine, large),
                            graph_add_reshape(graph, coarse, small));
}

static void only_repeated_neighbours_are_upsampling(void **state) {
    Graph *graph = *state;
    expect_rewrite(graph, broadcast_sum(graph, SHAPE(2, 3, 2, 2, 2), SHAPE(2, 3, 1, 2, 1)),
                   "Conv Conv Resize Add Reshape");
    expect_rewrite(graph, broadcast_sum(graph, SHAPE(2, 2, 3, 2, 2), SHAPE(2, 1, 3, 1, 2)),
                   "Conv Conv Reshape Reshape Add");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        GRAPH_TEST(slices_merge_within_one_part),
        GRAPH_TEST(formulas_of_one_call_are_parted),
        GRAPH_TEST(only_a_double_takes_its_factor_back),
        GRAPH_TEST(only_leading_ones_are_implied),
        GRAPH_TEST(concat_is_hoisted),
        GRAPH_TEST(hoisting_rejects_near_misses),
        GRAPH_TEST(slices_join_only_in_order),
        GRAPH_TEST(slices_that_tile_are_a_split),
        GRAPH_TEST(equal_constants_are_shared),
        GRAPH_TEST(gate_leaves_the_weights),
        GRAPH_TEST(blocks_of_channels_leave_no_trace),
        GRAPH_TEST(only_repeated_neighbours_are_upsampling),
        GRAPH_TEST(only_a_compilers_channels_last_leaves_no_trace),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
