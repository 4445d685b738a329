// What counts as the program's own rounding, and what as a difference.
#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include <cmocka.h>

#include "check/allowance.h"

enum { SIZE = 4 };

// The graph is `op` of x, plus a shift, times a scale.
typedef struct {
    Op op;
    float shift;
    float x[SIZE], scale[SIZE];
} Case;

static ValueId build(Graph *graph, const Case *c) {
    ValueId x = graph_add_input(graph, SHAPE(SIZE));
    ValueId scale = graph_add_constant(graph, TYPE_FLOAT32, SHAPE(SIZE));
    memcpy(graph_value(graph, scale)->data, c->scale, sizeof c->scale);
    ValueId result = graph_add_unary(graph, c->op, x);
    if (c->shift != 0)
        result = graph_add_binary(graph, OP_ADD, result,
                                  graph_add_scalar(graph, TYPE_FLOAT32, c->shift));
    return graph_add_binary(graph, OP_MUL, result, scale);
}

// Whether a program passes whose element `at` is off by `change`.
static bool passes(const Case *c, size_t at, float change) {
    Graph graph = {0};
    Error error = {0};
    ValueId result = build(&graph, c);
    Evaluator *evaluator = evaluator_new(&graph, &error);
    assert_true(evaluator && evaluator_set(evaluator, graph.inputs.items[0], c->x, &error));
    float theirs[SIZE];
    double ours[SIZE], exact[SIZE], sizes[SIZE];
    bool is_seen[SIZE];
    assert_true(evaluator_list(evaluator, &result, 1, PRECISION_OWN, ours, &error) &&
                evaluator_list(evaluator, &result, 1, PRECISION_FLOAT64, exact, &error));
    for (size_t i = 0; i < SIZE; i++) {
        theirs[i] = (float)ours[i] + (i == at ? change : 0);
        sizes[i] = fabs(ours[i]);
        is_seen[i] = true;
    }
    Allowance allowance = {&(Observed){result, TYPE_FLOAT32, SIZE, theirs, is_seen}, 1, ours, exact,
                           .sizes = sizes};
    Comparison comparison;
    assert_true(allowance_judge(&allowance, &graph, evaluator, true, &comparison, &error));
    allowance_free(&allowance);
    evaluator_free(evaluator);
    graph_free(&graph);
    return !comparison_failed(&comparison);
}

static void a_sigmoid_may_end_one_rounding_short(void **state) {
    (void)state;
    const Case c = {OP_SIGMOID, 0, {-90, -90, -90, 0}, {1e9F, 1e9F, 1, 1}};
    assert_true(passes(&c, 0, 1e9F * 0x1p-24F));
    assert_false(passes(&c, 0, 1e9F * 1e-5F));
    // What one element may do, the others may not.
    assert_false(passes(&c, 2, 1e-3F));
    assert_false(passes(&c, 3, 1e-3F));
}

static void a_tanh_may_end_one_rounding_short(void **state) {
    (void)state;
    const Case c = {OP_TANH, 1, {-90, -90, -90, -90}, {-5e4F, -5e4F, -5e4F, -5e4F}};
    assert_true(passes(&c, 1, -5e4F * 0x1p-23F));
    assert_false(passes(&c, 1, -5e4F * 1e-5F));
}

static void an_exact_zero_gets_no_allowance(void **state) {
    (void)state;
    const Case c = {OP_RELU, 0, {-90, -90, -90, 1}, {1e9F, 1e9F, 1e9F, 1}};
    assert_false(passes(&c, 0, 1e-5F));
}

static void a_large_element_hides_no_small_one(void **state) {
    (void)state;
    const Case c = {OP_NEG, 0, {1, 1, 1, 1}, {1e7F, 1, 1, 1}};
    assert_true(passes(&c, 0, 100));
    assert_true(passes(&c, 1, 1e-5F));
    assert_false(passes(&c, 1, 1e-3F));
}

static void a_sum_that_cancels_has_the_size_of_its_terms(void **state) {
    (void)state;
    const Case c = {OP_NEG, 1, {1.0000001F, 3, 3, 3}, {1, 1, 1, 1}};
    assert_true(passes(&c, 0, 1e-5F));
    assert_false(passes(&c, 0, 1e-3F));
}

static void integers_must_be_identical(void **state) {
    (void)state;
    const int64_t x[SIZE] = {INT64_C(1) << 60, INT64_C(1) << 25, 1000000, 0};
    for (size_t wrong = 0; wrong <= SIZE; wrong++) {
        Graph graph = {0};
        Error error = {0};
        ValueId input = graph_add_typed_input(&graph, TYPE_INT64, SHAPE(SIZE));
        ValueId result = graph_add_with_number(&graph, OP_ADD, input, 1);
        Evaluator *evaluator = evaluator_new(&graph, &error);
        int64_t theirs[SIZE];
        double ours[SIZE];
        bool is_seen[SIZE] = {true, true, true, true};
        for (size_t i = 0; i < SIZE; i++)
            theirs[i] = x[i] + (i == wrong ? 2 : 1);
        Allowance allowance = {&(Observed){result, TYPE_INT64, SIZE, theirs, is_seen}, 1, ours,
                               ours, .sizes = ours};
        Comparison comparison = {0};
        assert_true(evaluator_set(evaluator, input, x, &error) &&
                    evaluator_list(evaluator, &result, 1, PRECISION_OWN, ours, &error) &&
                    allowance_judge(&allowance, &graph, evaluator, true, &comparison, &error));
        assert_int_equal(comparison_failed(&comparison), wrong < SIZE);
        allowance_free(&allowance);
        evaluator_free(evaluator);
        graph_free(&graph);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_sigmoid_may_end_one_rounding_short),
        cmocka_unit_test(a_tanh_may_end_one_rounding_short),
        cmocka_unit_test(an_exact_zero_gets_no_allowance),
        cmocka_unit_test(a_large_element_hides_no_small_one),
        cmocka_unit_test(a_sum_that_cancels_has_the_size_of_its_terms),
        cmocka_unit_test(integers_must_be_identical),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
