// Reductions, elementwise operators, moves, resampling and lookups.
#include "expr/ids.h"
#include "rig.h"

// With `stray`, that result takes its first element from the next one's.
static void run_reduction(Rig *rig, ExprOp op, int outer, int length, int inner, Shape shape,
                          int stray) {
    const Word *x = rig_input(rig, shape);
    for (int i = 0; i < outer * inner; i++) {
        const Word *column = x + i / inner * length * inner + i % inner;
        Word result = column[i == stray ? length * inner : 0];
        for (int k = 1; k < length; k++)
            result = op == EXPR_ADD ? add(rig, result, column[k * inner])
                                    : apply(rig, op, result, column[k * inner]);
        store(rig, i, result);
    }
}

static void reductions_find_their_axes(void **state) {
    Rig *rig = *state;
    Shape shape = SHAPE(2, 3, 4, 5);
    for (int first = 0; first < 4; first++) {
        for (int end = first + 1; end <= 4; end++) {
            run_reduction(rig, end % 2 ? EXPR_ADD : EXPR_MAX, (int)shape_span(&shape, 0, first),
                          (int)shape_span(&shape, first, end), (int)shape_span(&shape, end, 4),
                          shape, -1);
            assert_string_equal(rig_lift(rig), end % 2 ? "ReduceSum" : "ReduceMax");
            assert_int_equal(
                rig_node(rig, end % 2 ? OP_REDUCE_SUM : OP_REDUCE_MAX)->attributes.axes,
                (1 << end) - (1 << first));
            rig_reset(rig);
        }
    }
}

static void a_reduction_shows_an_axis_of_a_flat_input(void **state) {
    Rig *rig = *state;
    run_reduction(rig, EXPR_MIN, 2, 20, 3, SHAPE(120), -1);
    assert_string_equal(rig_lift(rig), "ReduceMin");
    assert_string_equal(
        shape_text(&graph_value(&rig->graph, rig_node(rig, OP_REDUCE_MIN)->output)->shape).text,
        "1x2x1x3");
}

static void a_row_with_an_element_of_another_is_no_reduction(void **state) {
    run_reduction(*state, EXPR_ADD, 4, 20, 1, SHAPE(4, 20), 1);
    expect_refusal(*state, "no pool or reduction");
}

// With `stray`, that element gets the next channel's constant.
static const Word *run_scaling(Rig *rig, int stray) {
    const Word *x = rig_input(rig, SHAPE(1, 3, 4, 4)), *scales = rig_constants(rig, NULL, 3);
    for (int i = 48; i-- > 0;)
        store(rig, i, apply(rig, EXPR_DIV, x[i], scales[i / 16 + (i == stray)]));
    assert_string_equal(rig_lift(rig), "Div");
    return scales;
}

static void constants_are_broadcast_only_where_they_repeat(void **state) {
    Rig *rig = *state;
    const Word *scales = run_scaling(rig, -1);
    assert_weights(rig, rig_node(rig, OP_DIV), 1, SHAPE(1, 3, 1, 1), scales);
    rig_reset(rig);
    run_scaling(rig, 5);
    assert_int_equal(
        shape_size(&graph_value(&rig->graph, rig_node(rig, OP_DIV)->inputs.items[1])->shape), 48);
}

static void two_tensors_broadcast_against_each_other(void **state) {
    Rig *rig = *state;
    const Word *a = rig_input(rig, SHAPE(5, 1)), *b = rig_input(rig, SHAPE(1, 6));
    for (int i = 0; i < 30; i++)
        store(rig, i, apply(rig, EXPR_SUB, a[i / 6], b[i % 6]));
    assert_string_equal(rig_lift(rig), "Sub");
}

static void an_unknown_instruction_becomes_a_placeholder_with_its_address(void **state) {
    Rig *rig = *state;
    const Word *x = rig_input(rig, SHAPE(1, 2, 3));
    uint32_t site = formula_add_site(&rig->formula, 64, "aesenc");
    for (int i = 0; i < 6; i++)
        store(rig, i, word_of(0, algebra_opaque(&rig->formula, x[i].tag, TAG_ZERO, site)));
    expect_refusal(rig, "no formula for aesenc on tensor data at test+64");
    assert_string_equal(shape_text(&rig_node(rig, OP_PLACEHOLDER)->attributes.shape).text, "1x2x3");
}

static int clamp(int at, int length) {
    return at < 0 ? 0 : at < length ? at : length - 1;
}

typedef enum { TRANSPOSED, CROPPED, REVERSED, UPSAMPLED, EDGE_PADDED, SCRAMBLED } Move;

// Of a map of 2 x 4 x 4.
static int moved_from(Move move, int i) {
    switch (move) {
    case TRANSPOSED: return i % 2 * 16 + i / 2;
    case CROPPED: return i / 4 * 16 + 5 + i / 2 % 2 * 4 + i % 2;
    case REVERSED: return i ^ 3;
    case UPSAMPLED: return i / 16 * 4 + i % 8 / 2;
    case EDGE_PADDED: return i / 36 * 16 + clamp(i / 6 % 6 - 1, 4) * 4 + clamp(i % 6 - 1, 4);
    default: return i * (i + 1) / 2 % 32;
    }
}

// With `is_damaged`, two of the elements change places.
static const char *lift_move(Rig *rig, Move move, int count, bool is_damaged) {
    rig_reset(rig);
    const Word *x = rig_input(rig, SHAPE(1, 2, 4, 4));
    for (int i = 0; i < count; i++)
        store(rig, i, x[moved_from(move, is_damaged && (i == 2 || i == 5) ? 7 - i : i)]);
    return rig_lift(rig);
}

static void moves_are_found_again_unless_an_element_is_out_of_place(void **state) {
    static const struct {
        int count;
        const char *operators;
    } CASES[] = {[TRANSPOSED] = {32, "Transpose"},
                 [CROPPED] = {8, "Slice"},
                 [REVERSED] = {32, "Slice"},
                 [UPSAMPLED] = {128, "Resize"},
                 [EDGE_PADDED] = {72, "Pad"}};
    for (Move move = TRANSPOSED; move < SCRAMBLED; move++) {
        assert_string_equal(lift_move(*state, move, CASES[move].count, false),
                            CASES[move].operators);
        assert_string_not_equal(lift_move(*state, move, CASES[move].count, true),
                                CASES[move].operators);
    }
    assert_string_equal(lift_move(*state, SCRAMBLED, 32, false), "Gather");
}

static void any_order_of_any_tensors_is_kept(void **state) {
    Rig *rig = *state;
    for (int trial = 0; trial < 100; trial++) {
        const Word *inputs[] = {rig_input(rig, SHAPE(1, 4, 6)), rig_input(rig, SHAPE(1, 4, 6))};
        int length = rig_random(rig, 1, 6), runs = rig_random(rig, 1, 12);
        for (int run = 0; run < runs; run++) {
            const Word *from = inputs[rig_random(rig, 0, 1)];
            from += length * rig_random(rig, 0, 24 / length - 1);
            for (int i = 0; i < length; i++)
                store(rig, run * length + i, from[i]);
        }
        rig_lift(rig);
        rig_reset(rig);
    }
}

static void channels_of_two_maps_are_joined_or_shuffled(void **state) {
    Rig *rig = *state;
    for (int shuffles = 0; shuffles < 2; shuffles++) {
        const Word *maps[] = {rig_input(rig, SHAPE(1, 4, 3, 3)), rig_input(rig, SHAPE(1, 4, 3, 3))};
        for (int i = 0; i < 72; i++)
            store(rig, i, shuffles ? maps[i / 9 % 2][i / 18 * 9 + i % 9] : maps[i / 36][i % 36]);
        assert_string_equal(rig_lift(rig), shuffles ? "Concat Transpose" : "Concat");
        assert_int_equal(rig_node(rig, OP_CONCAT)->attributes.axis, 1);
        rig_reset(rig);
    }
}

// A causal mask. With `is_uneven`, one of its numbers differs from the others.
static void run_mask(Rig *rig, bool is_uneven) {
    const Word *x = rig_input(rig, SHAPE(2, 4, 4));
    for (int i = 0; i < 32; i++)
        store(rig, i, i % 4 <= i / 4 % 4 ? x[i] : rig_literal(rig, is_uneven && i == 19 ? -8 : -9));
    rig->has_mixed_buffer = true;
}

static void one_constant_in_place_of_elements_is_a_mask(void **state) {
    Rig *rig = *state;
    run_mask(rig, false);
    assert_string_equal(rig_lift(rig), "Where");
    const Value *mask = graph_value(&rig->graph, rig_node(rig, OP_WHERE)->inputs.items[0]);
    assert_string_equal(shape_text(&mask->shape).text, "1x4x4");
    rig_reset(rig);
    run_mask(rig, true);
    rig_lift(rig);
    assert_null(rig_node(rig, OP_WHERE));
}

// Doubles each row of a map, with half-pixel coordinates if `near` is 3/4.
static void run_interpolation(Rig *rig, float near) {
    const Word *x = rig_input(rig, SHAPE(1, 2, 6));
    for (int i = 0; i < 24; i++) {
        Word own = x[i / 2], other = x[i / 12 * 6 + clamp(i % 12 / 2 + (i % 2 ? 1 : -1), 6)];
        store(rig, i,
              accumulate(rig, multiply(rig, own, rig_literal(rig, near)), other,
                         rig_literal(rig, 1 - near)));
    }
}

static void only_the_weights_of_a_grid_are_a_linear_resize(void **state) {
    Rig *rig = *state;
    run_interpolation(rig, 0.75F);
    assert_string_equal(rig_lift(rig), "Resize");
    Resampling resampling = rig_node(rig, OP_RESIZE)->attributes.resampling;
    assert_int_equal(resampling.grid, GRID_HALF_PIXEL);
    assert_int_equal(resampling.sample, SAMPLE_LINEAR);
    rig_reset(rig);
    rig->target.may_spell_out = true;
    run_interpolation(rig, 0.74F);
    rig_lift(rig);
    assert_null(rig_node(rig, OP_RESIZE));
}

enum { ROWS = 10, COLUMNS = 20 };

// `row` is the function of an id by which the code picks.
static const Word *run_lookup(Rig *rig, Piecewise row) {
    static const int32_t IDS[] = {3, 1, 7};
    const Word *ids = rig_ids(rig, IDS, COUNT_OF(IDS)),
               *table = rig_constants(rig, NULL, ROWS * COLUMNS);
    for (int i = 0; i < (int)COUNT_OF(IDS) * COLUMNS; i++) {
        Piecewise offset = piecewise_multiply(row, piecewise_constant(4 * COLUMNS));
        IdFunction address = {
            .id = ids[i / COLUMNS].tag,
            .values = piecewise_add(offset, piecewise_constant(CONSTANTS + 4 * (i % COLUMNS)))};
        int32_t id = IDS[i / COLUMNS];
        Word loaded = table[piece_value(piecewise_piece_at(&row, id), id) * COLUMNS + i % COLUMNS];
        store(rig, i, word_of(loaded.bits, ids_lookup(&rig->formula, &address, loaded.tag)));
    }
    return table;
}

static Piecewise at_most(Piecewise id, int bound) {
    return piecewise_select(piecewise_less(id, piecewise_constant(bound)), id,
                            piecewise_constant(bound));
}

static void a_lookup_takes_the_rows_that_the_sample_never_read(void **state) {
    Rig *rig = *state;
    const Word *table = run_lookup(rig, piecewise_line(1, 0));
    assert_string_equal(rig_lift(rig), "Gather");
    assert_weights(rig, rig_node(rig, OP_GATHER), 0, SHAPE(ROWS, COLUMNS), table);
    const Value *ids = graph_value(&rig->graph, rig->graph.inputs.items[0]);
    assert_int_equal(ids->type, TYPE_INT32);
    assert_int_equal(ids->id_limit, ROWS);
}

static void a_clamp_of_the_ids_is_kept_and_ends_the_table(void **state) {
    Rig *rig = *state;
    const Word *table = run_lookup(rig, at_most(piecewise_line(1, 0), 5));
    assert_string_equal(rig_lift(rig), "Min Gather");
    assert_weights(rig, rig_node(rig, OP_GATHER), 0, SHAPE(6, COLUMNS), table);
}

static void rows_in_another_order_are_no_lookup(void **state) {
    run_lookup(*state, piecewise_line(-1, ROWS - 1));
    expect_refusal(*state, "not the rows of a table in order");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        RIG_TEST(reductions_find_their_axes),
        RIG_TEST(a_reduction_shows_an_axis_of_a_flat_input),
        RIG_TEST(a_row_with_an_element_of_another_is_no_reduction),
        RIG_TEST(constants_are_broadcast_only_where_they_repeat),
        RIG_TEST(two_tensors_broadcast_against_each_other),
        RIG_TEST(an_unknown_instruction_becomes_a_placeholder_with_its_address),
        RIG_TEST(moves_are_found_again_unless_an_element_is_out_of_place),
        RIG_TEST(any_order_of_any_tensors_is_kept),
        RIG_TEST(channels_of_two_maps_are_joined_or_shuffled),
        RIG_TEST(one_constant_in_place_of_elements_is_a_mask),
        RIG_TEST(only_the_weights_of_a_grid_are_a_linear_resize),
        RIG_TEST(a_lookup_takes_the_rows_that_the_sample_never_read),
        RIG_TEST(a_clamp_of_the_ids_is_kept_and_ends_the_table),
        RIG_TEST(rows_in_another_order_are_no_lookup),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
