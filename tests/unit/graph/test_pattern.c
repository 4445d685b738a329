#include "fixture.h"
#include "graph/rules/pattern.h"

enum { X, Y, C };

// The first choice for X and Y in the product is wrong, which only the last operand shows.
static void a_late_failure_undoes_an_earlier_choice(void **state) {
    Graph *graph = *state;
    ValueId a = graph_add_input(graph, SHAPE(4)), b = graph_add_input(graph, SHAPE(4));
    ValueId product = graph_add_binary(graph, OP_MUL, a, b);
    const Pattern *pattern = NODE(OP_SUB, NODE(OP_MUL, ANY(X), ANY(Y)), ANY(X));
    Match match;
    assert_true(pattern_match(graph, graph_add_binary(graph, OP_SUB, product, b), pattern, &match));
    assert_int_equal(match.at[X], b);
    assert_int_equal(match.at[Y], a);
    assert_int_equal(match.at[C], NO_VALUE);
    assert_false(
        pattern_match(graph, graph_add_binary(graph, OP_SUB, b, product), pattern, &match));
    assert_int_equal(match.at[X], NO_VALUE);
}

static void only_a_viewed_pattern_looks_through_reshapes(void **state) {
    Graph *graph = *state;
    ValueId x = graph_add_input(graph, SHAPE(6));
    ValueId negated = graph_add_reshape(graph, with_number(graph, OP_MUL, x, -1), SHAPE(2, 3));
    assert_int_equal(pattern_find(graph, negated, NEGATED(ANY(X))), NO_VALUE);
    assert_int_equal(pattern_find(graph, negated, VIEWED(NEGATED(ANY(X)))), x);
}

static void a_reduction_must_cover_the_axes_that_are_repeated(void **state) {
    Graph *graph = *state;
    ValueId x = graph_add_input(graph, SHAPE(3, 3));
    ValueId means = reduce(graph, OP_REDUCE_MEAN, x, 1U << 1);
    const Pattern *centred = VIEWED(NODE(OP_SUB, ANY(X), REPEATED(NODE(OP_REDUCE_MEAN, ANY(X)))));
    assert_int_equal(pattern_find(graph, graph_add_binary(graph, OP_SUB, x, means), centred), x);
    ValueId turned = graph_add_reshape(graph, means, SHAPE(1, 3));
    assert_int_equal(pattern_find(graph, graph_add_binary(graph, OP_SUB, x, turned), centred),
                     NO_VALUE);
}

static void copies_of_a_constant_are_equal_only_with_the_same_numbers(void **state) {
    Graph *graph = *state;
    ValueId x = graph_add_input(graph, SHAPE(2));
    ValueId scaled = graph_add_binary(graph, OP_MUL, x, numbers(graph, SHAPE(2), (float[]){1, 2}));
    const Pattern *pattern = VIEWED(NODE(OP_ADD, NODE(OP_MUL, ANY(X), FLOATS(C)), FLOATS(C)));
    for (int last = 2; last <= 3; last++) {
        ValueId copy = numbers(graph, SHAPE(1, 2), (float[]){1, (float)last});
        assert_int_equal(
            pattern_find(graph, graph_add_binary(graph, OP_ADD, scaled, copy), pattern),
            last == 2 ? x : NO_VALUE);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        GRAPH_TEST(a_late_failure_undoes_an_earlier_choice),
        GRAPH_TEST(only_a_viewed_pattern_looks_through_reshapes),
        GRAPH_TEST(a_reduction_must_cover_the_axes_that_are_repeated),
        GRAPH_TEST(copies_of_a_constant_are_equal_only_with_the_same_numbers),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
