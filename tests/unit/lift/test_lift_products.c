// Dense layers, products of two tensors, rotations, and how a sum is taken apart.
#include <math.h>

#include "lift/decompose.h"
#include "rig.h"

// With `stray`, that row takes element 0 in place of element 3.
static const Word *run_dense(Rig *rig, int rows, int width, bool is_transposed, int stray) {
    const Word *x = rig_input(rig, SHAPE(width)), *stored = rig_constants(rig, NULL, rows * width);
    Word *weights = arena_array(&rig->arena, Word, rows * width);
    for (int row = 0; row < rows; row++) {
        Word sum = ZERO;
        for (int k = 0; k < width; k++) {
            weights[row * width + k] = stored[is_transposed ? k * rows + row : row * width + k];
            sum = accumulate(rig, sum, x[row == stray && k == 3 ? 0 : k], weights[row * width + k]);
        }
        store(rig, row, sum);
    }
    return weights;
}

static void a_dense_layer_is_a_gemm_in_either_layout(void **state) {
    Rig *rig = *state;
    for (int is_transposed = 0; is_transposed < 2; is_transposed++) {
        const Word *weights = run_dense(rig, 5, 12, is_transposed, -1);
        assert_string_equal(rig_lift(rig), "Gemm");
        const Node *gemm = rig_node(rig, OP_GEMM);
        assert_weights(rig, gemm, 1, SHAPE(5, 12), weights);
        assert_string_equal(graph_value(&rig->graph, gemm->inputs.items[1])->layout,
                            is_transposed ? "IO" : "OI");
        rig_reset(rig);
    }
}

static void a_row_with_other_elements_stays_out_of_the_gemm(void **state) {
    Rig *rig = *state;
    run_dense(rig, 5, 12, false, 4);
    rig_lift(rig);
    assert_string_equal(
        shape_text(&graph_value(&rig->graph, rig_node(rig, OP_GEMM)->output)->shape).text, "1x1");
}

// So many products are kept as runs, and go into the matrix a row at a time.
static void a_large_dense_layer_is_lifted_from_runs(void **state) {
    Rig *rig = *state;
    const Word *weights = run_dense(rig, 1024, 1024, false, -1);
    assert_true(rig->formula.nodes.count < 1024 * 1024 / 8);
    assert_string_equal(rig_lift(rig), "Gemm");
    assert_weights(rig, rig_node(rig, OP_GEMM), 1, SHAPE(1024, 1024), weights);
}

enum { BATCH = 2, HEIGHT = 3, DEPTH = 5, WIDTH = 4 };

static void run_matmul(Rig *rig, bool is_transposed, int stray) {
    const Word *a = rig_input(rig, SHAPE(BATCH, HEIGHT, DEPTH));
    const Word *b =
        rig_input(rig, is_transposed ? SHAPE(BATCH, WIDTH, DEPTH) : SHAPE(BATCH, DEPTH, WIDTH));
    for (int i = 0; i < BATCH * HEIGHT * WIDTH; i++) {
        const Word *matrix = b + i / (HEIGHT * WIDTH) * DEPTH * WIDTH;
        Word sum = ZERO;
        for (int k = 0; k < DEPTH; k++) {
            int row = i == stray ? DEPTH - 1 - k : k;
            sum = accumulate(
                rig, sum, a[i / WIDTH * DEPTH + k],
                matrix[is_transposed ? i % WIDTH * DEPTH + row : row * WIDTH + i % WIDTH]);
        }
        store(rig, i, sum);
    }
}

static void products_of_two_tensors_are_a_matmul(void **state) {
    run_matmul(*state, false, -1);
    assert_string_equal(rig_lift(*state), "MatMul");
    rig_reset(*state);
    run_matmul(*state, true, -1);
    assert_string_equal(rig_lift(*state), "Transpose MatMul");
}

static void the_same_factors_in_other_pairs_are_no_matmul(void **state) {
    Rig *rig = *state;
    rig->target.may_spell_out = true;
    run_matmul(rig, false, 6);
    rig_lift(rig);
    assert_null(rig_node(rig, OP_MATMUL));
}

static void run_rotation(Rig *rig, float growth) {
    enum { COUNT = 32 };
    float cosines[COUNT], sines[COUNT];
    for (int i = 0; i < COUNT; i++) {
        float angle = (float)(i - i % 2) / 9 + 0.1F;
        cosines[i] = cosf(angle) * (1 + growth * (float)i);
        sines[i] = i % 2 ? sinf(angle) : -sinf(angle);
    }
    const Word *x = rig_input(rig, SHAPE(1, 4, 8));
    const Word *c = rig_constants(rig, cosines, COUNT), *s = rig_constants(rig, sines, COUNT);
    for (int i = 0; i < COUNT; i++)
        store(rig, i, accumulate(rig, multiply(rig, x[i], c[i]), x[i ^ 1], s[i]));
}

static void pairs_that_keep_their_length_are_a_rotation(void **state) {
    run_rotation(*state, 0);
    assert_string_equal(rig_lift(*state), "Mul Slice Mul Add");
    rig_reset(*state);
    run_rotation(*state, 0.01F);
    rig_lift(*state);
    assert_null(rig_node(*state, OP_MUL));
}

static void take_apart(Lifter *lifter, void *argument) {
    const Tag *tags = argument; // the sum, and then its expected parts
    size_t count = lifter->formula->nodes.count;
    RegionNodes nodes = {lifter, count, .flags = scratch(lifter, uint8_t, count)};
    for (size_t i = count; i-- > 0;)
        decompose_mark_operands(&nodes, i);
    Decomposition parts = decompose(&nodes, &(Keyed){.item = tags[0] - FIRST_NODE}, 1, false);
    assert_int_equal(parts.failures[0], TAG_ZERO);
    assert_int_equal(parts.weighted.totals[0], 3);
    assert_false(products_are_separate(lifter->tensors, &parts.weighted, 0));
    assert_int_equal(parts.pairs.totals[0], 1);
    assert_int_equal(parts.pairs.products[0].x, tags[1]);
    assert_int_equal(parts.constants.starts[1], 1);
    assert_int_equal(parts.constants.tags[0], tags[2]);
    assert_int_equal(parts.operands.starts[1], 1);
    assert_int_equal(parts.operands.tags[0], tags[3]);
}

// As for a recipe: nothing has been lifted, so the Exp stays a node.
static void two_lanes_of_a_sum_give_one_list_of_each_kind_of_part(void **state) {
    Rig *rig = *state;
    const Word *x = rig_input(rig, SHAPE(4)), *y = rig_input(rig, SHAPE(1)),
               *w = rig_constants(rig, NULL, 4);
    Word power = apply(rig, EXPR_EXP, *y, ZERO);
    Word first = accumulate(rig, accumulate(rig, w[3], x[0], w[0]), *y, x[3]);
    Word second = accumulate(rig, accumulate(rig, power, w[1], x[1]), x[2], w[2]);
    Word sum = add(rig, first, second);
    Tag tags[] = {word_settle(&rig->formula, &sum), x[3].tag, w[3].tag, power.tag};
    assert_true(lifter_run(&rig->target, take_apart, tags, &(Error){0}));
}

// Every order of the residual, the bias and the products gives one graph.
static void a_sum_is_its_products_then_its_bias_then_other_tensors(void **state) {
    Rig *rig = *state;
    for (int order = 0; order < 4; order++) {
        const Word *x = rig_input(rig, SHAPE(12)), *residual = rig_input(rig, SHAPE(1, 3));
        const Word *weights = rig_constants(rig, NULL, 36), *bias = rig_constants(rig, NULL, 3);
        for (int row = 0; row < 3; row++) {
            Word addends[] = {bias[row], residual[row]};
            Word sum = order / 2 ? addends[order % 2] : ZERO;
            for (int k = 0; k < 12; k++)
                sum = accumulate(rig, sum, x[k], weights[row * 12 + k]);
            sum = add(rig, sum, addends[1 - order % 2]);
            store(rig, row, order / 2 ? sum : add(rig, sum, addends[order % 2]));
        }
        assert_string_equal(rig_lift(rig), "Gemm Add Add");
        const Value *biased = graph_value(&rig->graph, rig_node(rig, OP_ADD)->inputs.items[0]);
        assert_weights(rig, graph_node(&rig->graph, biased->producer), 1, SHAPE(1, 3), bias);
        rig_reset(rig);
    }
}

static void zeros_in_memory_that_start_a_sum_are_no_bias(void **state) {
    Rig *rig = *state;
    const Word *x = rig_input(rig, SHAPE(12)), *weights = rig_constants(rig, NULL, 24);
    const Word *zeros = rig_constants(rig, (float[]){0, 0}, 2);
    for (int row = 0; row < 2; row++) {
        Word sum = zeros[row];
        for (int k = 0; k < 12; k++)
            sum = accumulate(rig, sum, x[k], weights[row * 12 + k]);
        store(rig, row, sum);
    }
    assert_string_equal(rig_lift(rig), "Gemm");
}

static void products_of_different_tensors_stay_separate(void **state) {
    Rig *rig = *state;
    const Word *a = rig_input(rig, SHAPE(1, 6)), *b = rig_input(rig, SHAPE(1, 6));
    const Word *w = rig_constants(rig, NULL, 12);
    for (int i = 0; i < 6; i++)
        store(rig, i, accumulate(rig, multiply(rig, a[i], w[i]), b[i], w[6 + i]));
    assert_string_equal(rig_lift(rig), "Mul Mul Add");
}

static void a_weight_that_all_products_share_is_taken_out(void **state) {
    Rig *rig = *state;
    const Word *x = rig_input(rig, SHAPE(3, 10)), *w = rig_constants(rig, NULL, 1);
    for (int row = 0; row < 3; row++) {
        Word sum = ZERO;
        for (int k = 0; k < 10; k++)
            sum = accumulate(rig, sum, x[row * 10 + k], *w);
        store(rig, row, sum);
    }
    assert_string_equal(rig_lift(rig), "ReduceSum Mul");
}

// s = a + b is also an operand of the Exp, so the outer sum must not go through it.
static void a_part_that_has_another_use_ends_the_sum(void **state) {
    Rig *rig = *state;
    const Word *a = rig_input(rig, SHAPE(1, 6)), *b = rig_input(rig, SHAPE(1, 6));
    for (int i = 0; i < 6; i++) {
        Word s = add(rig, a[i], b[i]);
        store(rig, i, add(rig, s, apply(rig, EXPR_EXP, s, ZERO)));
    }
    assert_string_equal(rig_lift(rig), "Add Exp Add");
}

static void a_sum_that_doubles_itself_without_end_is_refused(void **state) {
    Rig *rig = *state;
    const Word *x = rig_input(rig, SHAPE(1, 2));
    Tag sum = add(rig, x[0], x[1]).tag;
    for (int i = 0; i < 40; i++)
        sum = formula_node(&rig->formula, EXPR_ADD, sum, sum, 0);
    store(rig, 0, word_of(0, sum));
    expect_refusal(rig, "no pool or reduction");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        RIG_TEST(a_dense_layer_is_a_gemm_in_either_layout),
        RIG_TEST(a_row_with_other_elements_stays_out_of_the_gemm),
        RIG_TEST(a_large_dense_layer_is_lifted_from_runs),
        RIG_TEST(products_of_two_tensors_are_a_matmul),
        RIG_TEST(the_same_factors_in_other_pairs_are_no_matmul),
        RIG_TEST(pairs_that_keep_their_length_are_a_rotation),
        RIG_TEST(two_lanes_of_a_sum_give_one_list_of_each_kind_of_part),
        RIG_TEST(a_sum_is_its_products_then_its_bias_then_other_tensors),
        RIG_TEST(zeros_in_memory_that_start_a_sum_are_no_bias),
        RIG_TEST(products_of_different_tensors_stay_separate),
        RIG_TEST(a_weight_that_all_products_share_is_taken_out),
        RIG_TEST(a_part_that_has_another_use_ends_the_sum),
        RIG_TEST(a_sum_that_doubles_itself_without_end_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
