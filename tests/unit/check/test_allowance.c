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
        result = graph_add_binary(graph, OP_ADD, result, graph_add_scalar(graph, c->shift));
    return graph_add_binary(graph, OP_MUL, result, scale);
}

// Whether a program passes whose element `at` is off by `change`.
static bool passes(const Case *c, size_t at, float change) {
    Graph graph = {0};
    Error error = {0};
    ValueId result = build(&graph, c);
    Evaluator *evaluator = evaluator_new(&graph, &error);
    assert_true(evaluator && evaluator_set(evaluator, graph.inputs.items[0], c->x, &error));
    const float *ours = evaluator_get(evaluator, result, PRECISION_FLOAT32, &error);
    const double *numbers = evaluator_get(evaluator, result, PRECISION_FLOAT64, &error);
    float theirs[SIZE], sizes[SIZE];
    double exact[SIZE];
    bool is_seen[SIZE];
    for (size_t i = 0; i < SIZE; i++) {
        theirs[i] = ours[i] + (i == at ? change : 0);
        sizes[i] = fabsf(ours[i]);
        exact[i] = numbers[i];
        is_seen[i] = true;
    }
    Allowance allowance = {&(Observed){result, SIZE, theirs, is_seen}, 1, ours, exact,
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

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_sigmoid_may_end_one_rounding_short),
        cmocka_unit_test(a_tanh_may_end_one_rounding_short),
        cmocka_unit_test(an_exact_zero_gets_no_allowance),
        cmocka_unit_test(a_large_element_hides_no_small_one),
        cmocka_unit_test(a_sum_that_cancels_has_the_size_of_its_terms),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
