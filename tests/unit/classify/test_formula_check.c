#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "classify/formula_check.h"

static Arithmetic arithmetic_of(const Op *ops, size_t count) {
    Arithmetic arithmetic = 0;
    for (size_t i = 0; i < count; i++)
        arithmetic |= formula_arithmetic(&(Node){.op = ops[i]});
    return arithmetic;
}

#define ARITHMETIC(...) arithmetic_of((Op[]){__VA_ARGS__}, COUNT_OF(((Op[]){__VA_ARGS__})))
#define assert_labels(labels, expected) assert_string_equal(labels_text(labels).text, expected)

static const Labels FUSED = LABEL_BIT(CONV) | LABEL_BIT(ADD) | LABEL_BIT(RELU);

static void right_labels_stay(void **state) {
    (void)state;
    assert_labels(formula_correct(FUSED, ARITHMETIC(OP_CONV, OP_ADD, OP_MAX), LABEL_BIT(RELU)),
                  "conv, add, relu");
    // A convolution of a 1x1 map is lifted as a matrix product.
    assert_labels(formula_correct(LABEL_BIT(CONV), ARITHMETIC(OP_RESHAPE, OP_GEMM), 0), "conv");
    assert_labels(formula_correct(LABEL_BIT(TRANSPOSE) | LABEL_BIT(ADD), ARITHMETIC(OP_ADD), 0),
                  "add, transpose");
}

static void no_max_no_relu(void **state) {
    (void)state;
    assert_labels(formula_correct(FUSED, ARITHMETIC(OP_CONV, OP_ADD), 0), "conv, add");
    assert_labels(formula_correct(FUSED, ARITHMETIC(OP_CONV), 0), "conv");
}

static void a_lower_bound_is_a_clip_unless_it_is_a_relu(void **state) {
    (void)state;
    assert_labels(formula_correct(LABEL_BIT(CLIP), ARITHMETIC(OP_MAX), 0), "clip");
    assert_labels(formula_correct(LABEL_BIT(CLIP), ARITHMETIC(OP_MAX), LABEL_BIT(RELU)), "relu");
}

static void the_formula_adds_what_was_missed(void **state) {
    (void)state;
    assert_labels(formula_correct(LABEL_BIT(RESHAPE), ARITHMETIC(OP_GEMM, OP_MAX), LABEL_BIT(RELU)),
                  "dense, relu");
    assert_labels(
        formula_correct(FUSED, ARITHMETIC(OP_CONV, OP_ADD, OP_MAX, OP_MIN), LABEL_BIT(CLIP)),
        "conv, add, clip");
    assert_labels(formula_correct(LABEL_BIT(CONV), ARITHMETIC(OP_MAX_POOL), LABEL_BIT(MAX_POOL)),
                  "max_pool");
}

static void only_a_sum_of_two_tensors_proves_add(void **state) {
    (void)state;
    Graph graph = {0};
    ValueId x = graph_add_input(&graph, (Shape){1, {4}});
    ValueId shifted =
        graph_add_binary(&graph, OP_ADD, x, graph_add_scalar(&graph, TYPE_FLOAT32, 1));
    ValueId joined = graph_add_binary(&graph, OP_ADD, x, shifted);
    assert_labels(
        formula_proves(&graph, graph_node(&graph, graph_value(&graph, shifted)->producer)), "");
    assert_labels(formula_proves(&graph, graph_node(&graph, graph_value(&graph, joined)->producer)),
                  "add");
    graph_free(&graph);
}

static void a_placeholder_leaves_the_formula_open(void **state) {
    (void)state;
    assert_true(formula_is_whole(ARITHMETIC(OP_CONV, OP_MAX)));
    assert_false(formula_is_whole(ARITHMETIC(OP_CONV, OP_PLACEHOLDER)));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(right_labels_stay),
        cmocka_unit_test(no_max_no_relu),
        cmocka_unit_test(a_lower_bound_is_a_clip_unless_it_is_a_relu),
        cmocka_unit_test(the_formula_adds_what_was_missed),
        cmocka_unit_test(only_a_sum_of_two_tensors_proves_add),
        cmocka_unit_test(a_placeholder_leaves_the_formula_open),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
