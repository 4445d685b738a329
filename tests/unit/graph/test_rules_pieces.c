// Formulas that come in pieces, or that hold on one side of zero only.
#include "fixture.h"

static ValueId part(Graph *graph, ValueId x, int64_t start, int64_t count) {
    return apply(graph, OP_SLICE, x, (Attributes){.slice = {{0, start}, {1, 1}, {1, count}}});
}

// The row without its element 3, as when the lifter has given that one a formula of its own.
static ValueId all_but_one(Graph *graph, ValueId x) {
    return concat(graph, 1, part(graph, x, 0, 3), part(graph, x, 4, 4));
}

static ValueId twice(Graph *graph, ValueId x, bool is_swapped) {
    ValueId first = part(graph, x, 0, 4), second = part(graph, x, 4, 4);
    return is_swapped ? concat(graph, 1, second, first) : concat(graph, 1, first, second);
}

static ValueId input(Graph *graph) {
    return graph_add_input(graph, SHAPE(1, 8));
}

// 1 - 2 / (Exp(2x) + 1)
static ValueId tanh_of_power(Graph *graph, ValueId power) {
    ValueId quotient = number_with(graph, OP_DIV, 2, with_number(graph, OP_ADD, power, 1));
    return number_with(graph, OP_SUB, 1, quotient);
}

static ValueId exp_of_multiple(Graph *graph, ValueId x, float factor) {
    return graph_add_unary(graph, OP_EXP, with_number(graph, OP_MUL, x, factor));
}

static void a_formula_is_read_through_moves(void **state) {
    Graph *graph = *state;
    ValueId power = exp_of_multiple(graph, input(graph), 2);
    expect_rewrite(graph, tanh_of_power(graph, all_but_one(graph, power)),
                   "Slice Slice Concat Tanh");

    power = exp_of_multiple(graph, graph_add_input(graph, SHAPE(2, 3, 4)), 2);
    power = apply(graph, OP_TRANSPOSE, power, (Attributes){.perm = {2, 0, 1}});
    expect_rewrite(graph, tanh_of_power(graph, power), "Transpose Tanh");
}

// x * Clip(x + 3, 0, 6) / 6, where each factor has its own moves.
static ValueId gated(Graph *graph, bool is_gate_swapped) {
    ValueId x = input(graph);
    ValueId gate = apply(graph, OP_CLIP, with_number(graph, OP_ADD, x, 3), (Attributes){.beta = 6});
    gate = apply(graph, OP_TRANSPOSE,
                 graph_add_reshape(graph, twice(graph, gate, is_gate_swapped), SHAPE(2, 4)),
                 (Attributes){.perm = {1, 0}});
    x = apply(graph, OP_TRANSPOSE, graph_add_reshape(graph, twice(graph, x, true), SHAPE(2, 4)),
              (Attributes){.perm = {1, 0}});
    return with_number(graph, OP_DIV, graph_add_binary(graph, OP_MUL, x, gate), 6);
}

static void all_steps_must_take_the_same_element(void **state) {
    Graph *graph = *state;
    ValueId y = gated(graph, true);
    rewrite_to(graph, y, NULL);
    assert_int_equal(node_of(graph, y)->op, OP_HARD_SWISH);
    graph_free(graph);
    y = gated(graph, false);
    rewrite_to(graph, y, NULL);
    assert_int_equal(node_of(graph, y)->op, OP_DIV);
}

// (1 - e) / (1 + e) with e = Exp(-2x), which is a NaN far below zero.
static ValueId tanh_of_positive(Graph *graph, ValueId x) {
    ValueId power = exp_of_multiple(graph, x, -2);
    return graph_add_binary(graph, OP_DIV, number_with(graph, OP_SUB, 1, power),
                            with_number(graph, OP_ADD, power, 1));
}

static void half_a_formula_needs_a_bound_from_its_own_call(void **state) {
    Graph *graph = *state;
    ValueId y = tanh_of_positive(graph, graph_add_unary(graph, OP_ABS, input(graph)));
    expect_rewrite(graph, graph_add_unary(graph, OP_RELU, y), "Abs Tanh Relu");
    expect_rewrite(graph, tanh_of_positive(graph, input(graph)), "Mul Exp Add Sub Div");

    ValueId x = graph_add_unary(graph, OP_ABS, input(graph));
    graph->region++;
    expect_rewrite(graph, tanh_of_positive(graph, x), "Abs Mul Exp Add Sub Div");

    // A column times the same numbers as a row is no square.
    x = input(graph);
    x = graph_add_binary(graph, OP_MUL, graph_add_reshape(graph, x, SHAPE(8, 1)), x);
    y = tanh_of_positive(graph, x);
    rewrite_to(graph, y, NULL);
    assert_int_equal(node_of(graph, y)->op, OP_DIV);
}

static void a_choice_between_two_nans_goes(void **state) {
    Graph *graph = *state;
    ValueId x = input(graph), test = graph_add_unary(graph, OP_IS_NAN, x);
    ValueId special = with_number(graph, OP_ADD, x, 1);
    expect_rewrite(graph, where(graph, test, special, graph_add_unary(graph, OP_EXP, x)), "Exp");

    x = input(graph);
    test = graph_add_unary(graph, OP_IS_NAN, x);
    special = with_number(graph, OP_MAX, x, 1);
    expect_rewrite(graph, where(graph, test, special, graph_add_unary(graph, OP_EXP, x)),
                   "IsNaN Max Exp Where");
}

static ValueId weighted_steps(Graph *graph, int count) {
    ValueId first = graph_add_input(graph, SHAPE(1, 1, 2, 4));
    for (int i = 0; i < count; i++)
        first = graph_add_unary(graph, OP_SIN, first);
    ValueId both = concat(graph, 1, first, graph_add_unary(graph, OP_COS, first));
    return conv(graph, both, SHAPE(1, 2, 2, 4), 1, 1);
}

static void a_sum_of_a_long_formulas_steps_is_no_conv(void **state) {
    Graph *graph = *state;
    ValueId y = weighted_steps(graph, 12);
    rewrite_to(graph, y, NULL);
    assert_int_equal(node_of(graph, y)->op, OP_ADD);
    graph_free(graph);
    expect_rewrite(graph, weighted_steps(graph, 1), "Sin Cos Concat Conv");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        GRAPH_TEST(a_formula_is_read_through_moves),
        GRAPH_TEST(all_steps_must_take_the_same_element),
        GRAPH_TEST(half_a_formula_needs_a_bound_from_its_own_call),
        GRAPH_TEST(a_choice_between_two_nans_goes),
        GRAPH_TEST(a_sum_of_a_long_formulas_steps_is_no_conv),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
