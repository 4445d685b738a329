// Shapes, constructors, order, names, printing and the evaluator's bookkeeping. The evaluator's
// arithmetic is compared with onnxruntime in tests/e2e/test_evaluator.py.
#include <string.h>

#include "fixture.h"

static void shapes_parse_strictly(void **state) {
    (void)state;
    Shape shape;
    assert_true(shape_parse("1x3x224x224", &shape));
    assert_true(shape_equal(&shape, &SHAPE(1, 3, 224, 224)));
    const char *bad[] = {"",    "x",    "1x",          "0x3",
                         "-1",  "1x+2", "1 x2",        "1x1x1x1x1x1x1x1x1",
                         "3.5", "2X2",  "65536x65536", "99999999999999999999"};
    for (size_t i = 0; i < COUNT_OF(bad); i++)
        assert_false(shape_parse(bad[i], &shape));
}

static void constructors_reject_misfits(void **state) {
    Graph *graph = *state;
    ValueId x = graph_add_input(graph, SHAPE(1, 4, 5, 5)), y = graph_add_input(graph, SHAPE(3));
    ValueId rejected[] = {
        graph_add_binary(graph, OP_ADD, x, y),
        graph_add_unary(graph, OP_RELU, NO_VALUE),
        graph_add_unary(graph, OP_ADD, x),
        graph_add_binary(graph, OP_GEMM, x, x),
        graph_add_input(graph, SHAPE(2, 0)),
        graph_add_reshape(graph, x, SHAPE(99)),
        where(graph, x, x, x),
        concat(graph, 1, x, y),
        reduce(graph, OP_REDUCE_SUM, y, 2),
        apply(graph, OP_MAX_POOL, x, (Attributes){.window = square_window(6, 1, 0)}),
        apply(graph, OP_MAX_POOL, x, (Attributes){.window = square_window(2, 0, 0)}),
        apply(graph, OP_TRANSPOSE, x, (Attributes){.perm = {0, 1, 1, 2}}),
        apply(graph, OP_SLICE, y, (Attributes){.slice = {{1}, {2}, {2}}}),
    };
    for (size_t i = 0; i < COUNT_OF(rejected); i++)
        assert_int_equal(rejected[i], NO_VALUE);
    assert_string_equal(graph->error.message, "Add of 1x4x5x5, 3: the inputs do not broadcast");
}

static void verify_finds_cycles_and_wrong_shapes(void **state) {
    Graph *graph = *state;
    ValueId x = graph_add_input(graph, SHAPE(4));
    ValueId y = graph_add_unary(graph, OP_RELU, x), z = graph_add_unary(graph, OP_EXP, y);
    assert_true(list_push(&graph->outputs, z));
    Error error = {0};
    assert_true(graph_verify(graph, &error));
    graph_value(graph, y)->shape = SHAPE(2, 2);
    assert_false(graph_verify(graph, &(Error){0}));
    node_of(graph, y)->inputs.items[0] = z;
    assert_false(graph_verify(graph, &error));
    assert_string_equal(error.message, "the graph has a cycle");
}

static void printing_follows_regions_and_names(void **state) {
    Graph *graph = *state;
    ValueId x = graph_add_input(graph, SHAPE(1, 4));
    graph->region = 2;
    ValueId late = with_number(graph, OP_MUL, x, 0.5f);
    graph_add_unary(graph, OP_EXP, x);
    graph->region = 1;
    ValueId early = gemm(graph, x, 4);
    graph->region = 3;
    assert_true(list_push(&graph->outputs, graph_add_binary(graph, OP_ADD, late, early)));
    char text[512] = "";
    FILE *out = fmemopen(text, sizeof text, "w");
    assert_true(graph_assign_names(graph, &(Error){0}) && graph_print(graph, out, &(Error){0}));
    fclose(out);
    assert_string_equal(text, "input input:1x4\n"
                              "gemm1.out:1x4 = Gemm(input, gemm1.weight:4x4) transB=1  # region 1\n"
                              "mul1.out:1x4 = Mul(input, 0.5)  # region 2\n"
                              "output:1x4 = Add(mul1.out, gemm1.out)  # region 3\n"
                              "output output:1x4\n");
}

static void evaluator_starts_from_the_nearest_numbers(void **state) {
    Graph *graph = *state;
    ValueId x = graph_add_input(graph, SHAPE(1));
    ValueId unknown = apply(graph, OP_PLACEHOLDER, x, (Attributes){.shape = SHAPE(1)});
    ValueId y = with_number(graph, OP_ADD, unknown, 0x1p-30f);
    Error error = {0};
    Evaluator *evaluator = evaluator_new(graph, &error);
    assert_true(evaluator_set(evaluator, x, &(float){5}, &error));
    assert_false(evaluator_can_get(evaluator, y));
    assert_null(evaluator_get(evaluator, y, PRECISION_OWN, &(Error){0}));

    assert_true(evaluator_set(evaluator, unknown, &(float){1}, &error));
    assert_true(evaluator_can_get(evaluator, y));
    assert_true(*(const float *)evaluator_get(evaluator, y, PRECISION_OWN, &error) == 1);
    assert_true(*(const double *)evaluator_get(evaluator, y, PRECISION_FLOAT64, &error) ==
                1 + 0x1p-30);

    evaluator_forget(evaluator, unknown);
    assert_true(evaluator_can_get(evaluator, y));
    evaluator_forget(evaluator, y);
    assert_false(evaluator_can_get(evaluator, y));
    evaluator_free(evaluator);
}

static void evaluator_keeps_only_its_goals(void **state) {
    Graph *graph = *state;
    ValueId x = graph_add_input(graph, SHAPE(1));
    ValueId inner = with_number(graph, OP_ADD, x, 1),
            square = graph_add_binary(graph, OP_MUL, inner, inner);
    ValueId goals[] = {graph_add_binary(graph, OP_ADD, square, inner), square, x};
    Error error = {0};
    Evaluator *evaluator = evaluator_new(graph, &error);
    assert_true(evaluator_set(evaluator, x, &(float){2}, &error));
    assert_true(evaluator_compute(evaluator, goals, COUNT_OF(goals), PRECISION_FLOAT64, &error));
    assert_true(*(const double *)evaluator_get(evaluator, x, PRECISION_FLOAT64, &error) == 2);
    evaluator_forget(evaluator, x);
    assert_true(*(const double *)evaluator_get(evaluator, goals[0], PRECISION_FLOAT64, &error) ==
                12);
    assert_true(*(const double *)evaluator_get(evaluator, square, PRECISION_FLOAT64, &error) == 9);
    assert_null(evaluator_get(evaluator, inner, PRECISION_FLOAT64, &error));
    evaluator_free(evaluator);
}

static void gather_checks_its_indices(void **state) {
    Graph *graph = *state;
    ValueId indices = graph_add_constant(graph, TYPE_INT64, SHAPE(1));
    *(int64_t *)graph_value(graph, indices)->data = 3;
    ValueId y = graph_add_binary(graph, OP_GATHER, weights(graph, SHAPE(3)), indices);
    Error error = {0};
    assert_null(evaluate_on_constants(graph, node_of(graph, y), &error));
    assert_non_null(strstr(error.message, "out of range"));
}

// Recursion would overflow the stack, and a quadratic pass would hit the timeout.
static void very_deep_graphs_work(void **state) {
    Graph *graph = *state;
    ValueId x = graph_add_input(graph, SHAPE(12)), y = x;
    for (int i = 0; i < 15000; i++) {
        y = graph_add_reshape(graph, y, i % 2 ? SHAPE(12) : SHAPE(3, 4));
        y = with_number(graph, OP_MAX, y, 0);
    }
    rewrite_to(graph, conv(graph, y, SHAPE(1, 3, 2, 2), 1, 3), NULL);
    assert_shape(graph, x, "1x3x2x2");
    Evaluator *evaluator = evaluator_new(graph, &(Error){0});
    assert_true(evaluator_set(evaluator, x, (float[12]){0}, &(Error){0}));
    assert_non_null(evaluator_get(evaluator, y, PRECISION_OWN, &(Error){0}));
    evaluator_free(evaluator);
}

static void rules_are_counted_and_can_be_disabled(void **state) {
    Graph *graph = *state;
    ValueId y = with_number(graph, OP_MAX, graph_add_input(graph, SHAPE(1, 4)), 0);
    assert_true(list_push(&graph->outputs, y));
    Error error = {0};
    assert_true(graph_rewrite(graph, &(RewriteOptions){.disabled_rule = "relu"}, &error));
    assert_int_equal(node_of(graph, y)->op, OP_MAX);

    char log[1024] = "";
    FILE *out = fmemopen(log, sizeof log, "w");
    assert_true(graph_rewrite(graph, &(RewriteOptions){.log = out}, &error));
    fclose(out);
    assert_non_null(strstr(log, "\nrelu 1\n"));

    assert_false(graph_rewrite(graph, &(RewriteOptions){.disabled_rule = "magic"}, &error));
    assert_int_equal(error.kind, ERROR_INPUT);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        GRAPH_TEST(shapes_parse_strictly),
        GRAPH_TEST(constructors_reject_misfits),
        GRAPH_TEST(verify_finds_cycles_and_wrong_shapes),
        GRAPH_TEST(printing_follows_regions_and_names),
        GRAPH_TEST(evaluator_starts_from_the_nearest_numbers),
        GRAPH_TEST(evaluator_keeps_only_its_goals),
        GRAPH_TEST(gather_checks_its_indices),
        GRAPH_TEST(very_deep_graphs_work),
        GRAPH_TEST(rules_are_counted_and_can_be_disabled),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
