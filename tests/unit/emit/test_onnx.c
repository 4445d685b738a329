// Writes small models that use every operator, for tests/e2e/test_evaluator.py.
#include <float.h>
#include <math.h>
#include <string.h>

#include "emit/onnx.h"
#include "suite.h"

static void add_conv(Suite *suite, Shape shape, int64_t outputs, int64_t group, Window window,
                     bool has_bias) {
    Shape weights = {shape.rank, {outputs, shape.dims[1] / group}};
    memcpy(weights.dims + 2, window.kernel, window.rank * sizeof(int64_t));
    ValueId inputs[] = {input(suite, shape), constant(suite, weights),
                        constant(suite, SHAPE(outputs))};
    output(suite, graph_add_node(&suite->graph, OP_CONV, inputs, has_bias ? 3 : 2,
                                 &(Attributes){.window = window, .group = group}));
}

static void convolutions(void **state) {
    Suite *suite = *state;
    Window same = {2, {3, 3}, {1, 1}, {1, 1}, {1, 1}, {1, 1}};
    add_conv(suite, SHAPE(2, 4, 17), 6, 2, (Window){1, {4}, {3}, {2}, {5}, {1}}, true);
    add_conv(suite, SHAPE(2, 6, 9, 11), 9, 3, (Window){2, {3, 2}, {2, 1}, {1, 3}, {0, 2}, {3, 1}},
             true);
    add_conv(suite, SHAPE(1, 2, 5, 6, 7), 3, 1,
             (Window){3, {2, 3, 1}, {1, 2, 3}, {2, 1, 1}, {1, 0, 2}, {0, 2, 1}}, false);
    add_conv(suite, SHAPE(1, 5, 7, 6), 10, 5, same, false);
    // Several tiles of positions, then several panels of weights.
    add_conv(suite, SHAPE(1, 2, 71, 67), 3, 1, same, true);
    add_conv(suite, SHAPE(1, 70, 4, 5), 300, 1, same, true);
    ValueId computed[] = {input(suite, SHAPE(1, 2, 9)), input(suite, SHAPE(3, 2, 4))};
    output(suite,
           graph_add_node(&suite->graph, OP_CONV, computed, 2,
                          &(Attributes){.window = {1, {4}, {1}, {1}, {0}, {1}}, .group = 1}));
    finish(suite, "convolutions");
}

static void add_conv_transpose(Suite *suite, Shape shape, int64_t outputs, Attributes attributes) {
    Shape weights = {shape.rank, {shape.dims[1], outputs / attributes.group}};
    memcpy(weights.dims + 2, attributes.window.kernel, attributes.window.rank * sizeof(int64_t));
    ValueId inputs[] = {input(suite, shape), constant(suite, weights),
                        constant(suite, SHAPE(outputs))};
    for (size_t count = 2; count <= 3; count++)
        output(suite, graph_add_node(&suite->graph, OP_CONV_TRANSPOSE, inputs, count, &attributes));
}

static void transposed_convolutions(void **state) {
    Suite *suite = *state;
    add_conv_transpose(
        suite, SHAPE(2, 4, 7), 6,
        (Attributes){.window = {1, {4}, {3}, {2}, {2}, {1}}, .group = 2, .output_padding = {2}});
    add_conv_transpose(suite, SHAPE(2, 6, 5, 4), 9,
                       (Attributes){.window = {2, {3, 2}, {2, 3}, {1, 2}, {0, 2}, {1, 0}},
                                    .group = 3,
                                    .output_padding = {1, 2}});
    add_conv_transpose(
        suite, SHAPE(1, 3, 4, 5), 2,
        (Attributes){.window = {2, {2, 2}, {2, 2}, {1, 1}, {0, 0}, {0, 0}}, .group = 1});
    finish(suite, "transposed_convolutions");
}

static void integers(void **state) {
    Suite *suite = *state;
    Graph *graph = &suite->graph;
    ValueId table = constant(suite, SHAPE(5, 3));
    for (ElementType type = TYPE_INT64; type >= TYPE_INT32; type--) {
        ValueId x = graph_add_typed_input(graph, type, SHAPE(6, 4));
        ValueId moved = apply(suite, OP_TRANSPOSE, graph_add_reshape(graph, x, SHAPE(3, 8)),
                              (Attributes){.perm = {1, 0}});
        moved = apply(suite, OP_SLICE, moved, (Attributes){.slice = {{1, 0}, {2, 1}, {3, 3}}});
        ValueId wrapped[] = {graph_add_binary(graph, OP_LESS, x, graph_add_integer(graph, type, 0)),
                             graph_add_binary(graph, OP_ADD, x, graph_add_integer(graph, type, 4)),
                             x};
        ValueId indices[] = {
            graph_add_node(graph, OP_CONCAT, (ValueId[]){moved, moved}, 2, NULL),
            graph_add_node(graph, OP_WHERE, wrapped, 3, NULL),
            apply(suite, OP_CLIP, x, (Attributes){.alpha = 0, .beta = 1}),
            graph_add_binary(graph, OP_MOD, x, graph_add_integer(graph, type, 3)),
            graph_add_node(graph, OP_MOD, (ValueId[]){x, graph_add_integer(graph, type, 2)}, 2,
                           &(Attributes){.truncates = true}),
            apply(suite, OP_CAST, input(suite, SHAPE(9)), (Attributes){.to = type})};
        for (size_t i = 0; i < COUNT_OF(indices); i++)
            output(suite, graph_add_binary(graph, OP_GATHER, table, indices[i]));
        output(suite, apply(suite, OP_CAST, x, (Attributes){.to = TYPE_FLOAT32}));
    }
    finish(suite, "integers");
}

// Each operator that takes integers, in each type, on operands that overflow it.
static void wrap_integers(Suite *suite, ElementType first, ElementType last, const char *name) {
    Graph *graph = &suite->graph;
    ValueId x = graph_add_with_number(graph, OP_MUL, input(suite, SHAPE(4, 9)), 30000);
    x = graph_add_cast(graph, x, TYPE_INT32);
    for (ElementType type = first; type <= last; type++) {
        ValueId a = graph_add_cast(graph, x, type);
        for (Op op = 0; op < OP_COUNT; op++) {
            ValueId inputs[] = {a, graph_add_scalar(graph, type, op == OP_POW ? 1 : 101)};
            Attributes bounds = {.alpha = -3, .beta = 90};
            if (op_has(op, OP_TAKES_INTEGERS) && op != OP_WHERE)
                output(suite, graph_add_node(graph, op, inputs, op_info(op)->most_inputs, &bounds));
        }
        output(suite, graph_add_where(graph, graph_add_with_number(graph, OP_LESS, a, 9), a,
                                      graph_add_unary(graph, OP_NEG, a)));
        output(suite, apply(suite, OP_PAD, a, (Attributes){.padding.end[1] = 2, .alpha = 7}));
        output(suite, graph_add_cast(graph, a, TYPE_FLOAT64));
    }
    finish(suite, name);
}

static void wrapping_integers(void **state) {
    wrap_integers(*state, TYPE_INT8, TYPE_UINT8, "wrapping_integers");
    wrap_integers(*state, TYPE_UINT16, TYPE_UINT32, "unsigned_integers");
}

static void resizes(void **state) {
    Suite *suite = *state;
    ValueId x = input(suite, SHAPE(2, 3, 5, 8));
    Shape shapes[] = {SHAPE(2, 3, 10, 32), SHAPE(2, 3, 9, 5)};
    for (size_t i = 0; i < COUNT_OF(shapes); i++)
        for (ResizeGrid grid = 0; grid < GRID_COUNT; grid++)
            for (ResizeSample sample = 0; sample <= SAMPLE_LINEAR; sample++)
                output(suite,
                       apply(suite, OP_RESIZE, x,
                             (Attributes){.shape = shapes[i], .resampling = {grid, sample}}));
    finish(suite, "resizes");
}

static void products(void **state) {
    Suite *suite = *state;
    Graph *graph = &suite->graph;
    ValueId inputs[] = {input(suite, SHAPE(3, 600)), constant(suite, SHAPE(270, 600)),
                        constant(suite, SHAPE(270))};
    output(suite, graph_add_node(graph, OP_GEMM, inputs, 3, NULL));
    output(suite, graph_add_node(graph, OP_GEMM, inputs, 2, NULL));
    ValueId tokens = input(suite, SHAPE(2, 3, 520)), left = input(suite, SHAPE(2, 1, 4, 3));
    output(suite, graph_add_binary(graph, OP_MATMUL, tokens, constant(suite, SHAPE(520, 260))));
    output(suite, graph_add_binary(graph, OP_MATMUL, constant(suite, SHAPE(260, 3)), tokens));
    output(suite, graph_add_binary(graph, OP_MATMUL, left, input(suite, SHAPE(5, 3, 2))));
    ValueId product = graph_add_binary(graph, OP_MATMUL, left, constant(suite, SHAPE(3, 19)));
    output(suite, graph_add_binary(graph, OP_ADD, constant(suite, SHAPE(1, 19)), product));
    finish(suite, "products");
}

static void recurrences(void **state) {
    Suite *suite = *state;
    const Op ops[] = {OP_LSTM, OP_GRU, OP_RNN};
    ValueId x = input(suite, SHAPE(4, 2, 3)), first = input(suite, SHAPE(1, 2, 5));
    for (size_t i = 0; i < 4 * COUNT_OF(ops); i++) {
        Op op = ops[i / 4];
        int64_t rows = op_gate_count(op) * 5;
        bool has_states = i % 4 == 1 || i % 4 == 2, is_other_form = i % 4 >= 2;
        ValueId inputs[] = {x,
                            constant(suite, SHAPE(1, rows, 3)),
                            constant(suite, SHAPE(1, rows, 5)),
                            constant(suite, SHAPE(1, 2 * rows)),
                            first,
                            first};
        Attributes own = {.size = 5,
                          .is_reversed = i % 2,
                          .gives_cell_state = op == OP_LSTM && is_other_form,
                          .linear_before_reset = op == OP_GRU && is_other_form,
                          .is_rectified = op == OP_RNN && is_other_form};
        size_t count = has_states ? 5 + (op == OP_LSTM) : 4;
        output(suite, graph_add_node(&suite->graph, op, inputs, count, &own));
    }
    finish(suite, "recurrences");
}

static void pools(void **state) {
    Suite *suite = *state;
    ValueId maps[] = {input(suite, SHAPE(2, 3, 11)), input(suite, SHAPE(2, 3, 60, 83)),
                      input(suite, SHAPE(1, 2, 5, 6, 7))};
    Window windows[] = {{1, {4}, {3}, {1}, {1}, {3}},
                        {2, {3, 2}, {2, 1}, {1, 1}, {2, 0}, {1, 1}},
                        {3, {2, 3, 2}, {1, 2, 3}, {1, 1, 1}, {1, 0, 1}, {0, 2, 1}}};
    for (size_t i = 0; i < COUNT_OF(maps); i++) {
        Attributes attributes = {.window = windows[i]};
        output(suite, apply(suite, OP_MAX_POOL, maps[i], attributes));
        output(suite, apply(suite, OP_AVERAGE_POOL, maps[i], attributes));
        output(suite, apply(suite, OP_GLOBAL_AVERAGE_POOL, maps[i], attributes));
        output(suite, apply(suite, OP_GLOBAL_MAX_POOL, maps[i], attributes));
        attributes.count_include_pad = true;
        output(suite, apply(suite, OP_AVERAGE_POOL, maps[i], attributes));
        attributes.window.dilation[0] = 2;
        output(suite, apply(suite, OP_MAX_POOL, maps[i], attributes));
    }
    finish(suite, "pools");

    Attributes ceiling = {.window = {2, {3, 3}, {2, 2}, {1, 1}, {1, 1}, {1, 1}}, .ceil_mode = true};
    ValueId x = input(suite, SHAPE(1, 2, 8, 7));
    output(suite, apply(suite, OP_AVERAGE_POOL, x, ceiling));
    ceiling.count_include_pad = true;
    output(suite, apply(suite, OP_AVERAGE_POOL, x, ceiling));
    output(suite, apply(suite, OP_MAX_POOL, x, ceiling));
    ceiling.window.pad_end[0] = ceiling.window.pad_begin[1] = 0;
    output(suite, apply(suite, OP_AVERAGE_POOL, input(suite, SHAPE(1, 2, 7, 7)), ceiling));
    finish(suite, "ceil_mode");
}

static void elementwise(void **state) {
    Suite *suite = *state;
    Graph *graph = &suite->graph;
    ValueId x = input(suite, SHAPE(2, 3, 4, 5)), y = input(suite, SHAPE(3, 1, 5));
    ValueId column = input(suite, SHAPE(2, 1, 4, 1)), size = graph_add_unary(graph, OP_ABS, x);
    ValueId whole = graph_add_unary(graph, OP_FLOOR, x);
    ValueId other_whole = graph_add_unary(graph, OP_FLOOR, y);
    for (Op op = 0; op < OP_COUNT; op++) {
        Bounds domain = op_info(op)->domain;
        ValueId operand = op == OP_POW || domain.high == INFINITY ? size
                          : domain.high > domain.low ? graph_add_unary(graph, OP_TANH, x)
                                                     : x;
        if (op == OP_IS_NAN) {
            ValueId test = graph_add_unary(graph, op, graph_add_unary(graph, OP_SQRT, x));
            output(suite, graph_add_node(graph, OP_WHERE, (ValueId[]){test, column, y}, 3, NULL));
        } else if (op == OP_MOD) {
            output(suite, graph_add_node(graph, op, (ValueId[]){x, y}, 2,
                                         &(Attributes){.truncates = true}));
        } else if (op_info(op)->family == FAMILY_UNARY) {
            output(suite, apply(suite, op, operand,
                                (Attributes){.alpha = -0.3f, .beta = 1.1f, .to = suite->type}));
        } else if (op_info(op)->family == FAMILY_BINARY) {
            output(suite, graph_add_binary(graph, op, operand, y));
            output(suite, graph_add_binary(graph, op, operand, scalar(suite, 0.7f)));
        } else if (op_info(op)->family == FAMILY_COMPARE) {
            ValueId inputs[] = {graph_add_binary(graph, op, whole, other_whole), column, y};
            output(suite, graph_add_node(graph, OP_WHERE, inputs, 3, NULL));
        }
    }
    output(suite, graph_add_binary(graph, OP_SUB, column, y));
    output(suite, graph_add_binary(graph, OP_PRELU, x, constant(suite, SHAPE(3, 1, 1))));
    output(suite, graph_add_binary(graph, OP_MAX, x, scalar(suite, -FLT_MAX)));
    output(suite, graph_add_binary(graph, OP_DIV, scalar(suite, -2), size));
    ValueId halves = graph_add_binary(graph, OP_ADD, whole, scalar(suite, 0.5f));
    output(suite, graph_add_unary(graph, OP_ROUND, halves));
    ValueId mask = graph_add_constant(graph, TYPE_BOOL, SHAPE(5));
    ((bool *)graph_value(graph, mask)->data)[3] = true;
    output(suite, graph_add_node(graph, OP_WHERE, (ValueId[]){mask, x, y}, 3, NULL));
    finish(suite, "elementwise");
}

static void normalisations(void **state) {
    Suite *suite = *state;
    Shape shapes[] = {SHAPE(4, 3), SHAPE(2, 3, 5), SHAPE(2, 3, 4, 5)};
    for (size_t i = 0; i < COUNT_OF(shapes); i++) {
        ValueId inputs[5] = {input(suite, shapes[i])};
        for (int slot = 1; slot < 5; slot++)
            inputs[slot] = constant(suite, SHAPE(3));
        output(suite, graph_add_node(&suite->graph, OP_BATCH_NORM, inputs, 5,
                                     &(Attributes){.alpha = 2.5f}));
        int last = shapes[i].rank - 1;
        inputs[1] = constant(suite, SHAPE(shapes[i].dims[last]));
        inputs[2] = constant(suite, SHAPE(shapes[i].dims[last]));
        for (size_t count = 2; count <= 3; count++)
            output(suite, graph_add_node(&suite->graph, OP_LAYER_NORM, inputs, count,
                                         &(Attributes){.axis = last, .alpha = 0.25f}));
        for (int axis = 0; axis < shapes[i].rank; axis++) {
            output(suite, apply(suite, OP_SOFTMAX, inputs[0], (Attributes){.axis = axis}));
            output(suite, apply(suite, OP_LOG_SOFTMAX, inputs[0], (Attributes){.axis = axis}));
        }
    }
    output(suite, apply(suite, OP_LRN, input(suite, SHAPE(2, 7, 3, 4)),
                        (Attributes){.size = 5, .alpha = 0.3f, .beta = 0.6f, .bias = 1.5f}));
    finish(suite, "normalisations");
}

static void reductions(void **state) {
    Suite *suite = *state;
    ValueId x = input(suite, SHAPE(2, 3, 1, 5));
    for (Op op = OP_REDUCE_SUM; op <= OP_REDUCE_MIN; op++)
        for (unsigned axes = 1; axes < 16; axes++)
            output(suite,
                   apply(suite, op, x, (Attributes){.axes = axes, .keep_dims = axes % 4 == 2}));
    ValueId ties = graph_add_unary(&suite->graph, OP_FLOOR, x);
    for (int i = 0; i < 8; i++)
        output(suite, apply(suite, OP_ARG_MAX, ties,
                            (Attributes){.axis = i / 2, .keep_dims = i % 3, .picks_last = i % 2}));
    for (int i = 0; i < 4; i++)
        output(suite, apply(suite, OP_TOP_K, ties,
                            (Attributes){
                                .axis = 1 + i / 2 * 2, .size = 2 + i / 2, .gives_indices = i % 2}));
    finish(suite, "reductions");
}

static void moves(void **state) {
    Suite *suite = *state;
    Graph *graph = &suite->graph;
    ValueId x = input(suite, SHAPE(2, 6, 5)), y = input(suite, SHAPE(2, 1, 5));
    output(suite, graph_add_reshape(graph, x, SHAPE(3, 1, 20)));
    output(suite, graph_add_reshape(graph, input(suite, SHAPE(1, 1)), (Shape){0}));
    output(suite, apply(suite, OP_FLATTEN, x, (Attributes){.axis = 2}));
    output(suite, apply(suite, OP_TRANSPOSE, x, (Attributes){.perm = {2, 0, 1}}));
    output(suite, apply(suite, OP_EXPAND, y, (Attributes){.shape = SHAPE(3, 1, 4, 5)}));
    SliceRange ranges[] = {{{0, 1, 4}, {1, 2, -2}, {2, 3, 3}},
                           {{1, 5, 3}, {-1, -3, 1}, {2, 2, 1}},
                           {{0, 0, 0}, {1, 1, 1}, {2, 6, 5}}};
    for (size_t i = 0; i < COUNT_OF(ranges); i++)
        output(suite, apply(suite, OP_SLICE, x, (Attributes){.slice = ranges[i]}));
    ValueId parts[] = {y, x, constant(suite, SHAPE(2, 3, 5)), y};
    output(suite, graph_add_node(graph, OP_CONCAT, parts, 4, &(Attributes){.axis = 1}));
    ValueId indices = graph_add_constant(graph, TYPE_INT64, SHAPE(2, 2));
    memcpy(graph_value(graph, indices)->data, (int64_t[]){2, 0, -1, 2}, 4 * sizeof(int64_t));
    for (size_t i = 1; i < 3; i++)
        output(suite, graph_add_node(graph, OP_GATHER, (ValueId[]){parts[i], indices}, 2,
                                     &(Attributes){.axis = 1}));
    for (PadMode mode = PAD_CONSTANT; mode <= PAD_REFLECT; mode++)
        output(suite, apply(suite, OP_PAD, x,
                            (Attributes){.padding = {mode, {0, 2, 1}, {0, 3, 4}}, .alpha = 1.5f}));
    for (PadMode mode = PAD_EDGE; mode <= PAD_REFLECT; mode++)
        output(suite,
               apply(suite, OP_PAD, x, (Attributes){.padding = {mode, {0, 0, 1}, {0, 0, 3}}}));
    for (int part = 2; part >= 0; part--)
        output(suite,
               apply(suite, OP_SPLIT, x, (Attributes){.axis = 1, .split = {3, part, {1, 3, 2}}}));
    finish(suite, "moves");
}

static void outputs_that_need_an_identity(void **state) {
    Suite *suite = *state;
    ValueId x = input(suite, SHAPE(1, 4)), y = graph_add_unary(&suite->graph, OP_RELU, x);
    output(suite, x);
    output(suite, y);
    output(suite, y);
    output(suite, constant(suite, SHAPE(3)));
    finish(suite, "identities");
}

static void placeholder_keeps_its_note(void **state) {
    Suite *suite = *state;
    Attributes attributes = {.shape = SHAPE(1, 7),
                             .note = {"0x401000", "sin(x)", "\"); exit(9) #\\\n"}};
    ValueId unknown = apply(suite, OP_PLACEHOLDER, input(suite, SHAPE(1, 4)), attributes);
    output(suite, graph_add_unary(&suite->graph, OP_RELU, unknown));
    Onnx__ModelProto *model = write_model(suite, "placeholder");
    const Onnx__NodeProto *node = model->graph->node[0];
    assert_string_equal(node->domain, "bin2onnx");
    assert_int_equal(node->n_attribute, 3);
    assert_memory_equal(node->attribute[1]->s.data, "sin(x)", 6);
    assert_int_equal(model->n_opset_import, 2);
    onnx__model_proto__free_unpacked(model, NULL);
    graph_free(&suite->graph);
}

static void weights_in_a_second_file(void **state) {
    Suite *suite = *state;
    Graph *graph = &suite->graph;
    Error error = {0};
    ValueId x = input(suite, SHAPE(3, 700));
    ValueId weights[] = {constant(suite, SHAPE(700)), constant(suite, SHAPE(3, 1)),
                         constant(suite, SHAPE(3, 700))};
    for (int i = 0; i < 3; i++)
        x = graph_add_binary(graph, OP_MUL, x, weights[i]);
    output(suite, x);
    assert_true(graph_assign_names(graph, &error));
    assert_false(onnx_needs_data_file(graph));
    for (int is_data = 0; is_data < 2; is_data++) {
        char *bytes;
        size_t size;
        FILE *memory = open_memstream(&bytes, &size);
        assert_true(is_data ? onnx_write_data(graph, memory, &error)
                            : onnx_write(graph, "apart.data", memory, &error));
        fclose(memory);
        assert_true(is_data ? size == 4 * 4096 : size < 1024);
        save(suite, "apart", is_data ? "data" : "onnx", "wb", bytes, size);
        free(bytes);
    }
    graph_value(graph, weights[0])->shape = SHAPE(1 << 29);
    assert_true(onnx_needs_data_file(graph));
    graph_value(graph, weights[0])->shape = SHAPE(700);
    finish(suite, "together");
}

static void expect_refusal(Suite *suite, const char *words) {
    Error error = {0};
    char room[16];
    FILE *small = fmemopen(room, sizeof room, "w");
    assert_true(graph_assign_names(&suite->graph, &error));
    assert_false(onnx_write(&suite->graph, NULL, small, &error));
    assert_non_null(strstr(error.message, words));
    fclose(small);
    graph_free(&suite->graph);
}

static void failures_are_reported(void **state) {
    Suite *suite = *state;
    output(suite, graph_add_unary(&suite->graph, OP_RELU, input(suite, SHAPE(1, 4))));
    expect_refusal(suite, "cannot write");

    Attributes attributes = {.window = {1, {2}, {1}, {1}, {0}, {0}}};
    output(suite, apply(suite, OP_SUM_POOL, input(suite, SHAPE(1, 1, 4)), attributes));
    expect_refusal(suite, "SumPool");

    // The writer refuses before it reads any data, so the constant need not really be so large.
    ValueId huge = constant(suite, SHAPE(1));
    graph_value(&suite->graph, huge)->shape = SHAPE(1 << 29);
    output(suite, huge);
    expect_refusal(suite, "2 GB");
}

int main(int argc, char **argv) {
    Suite suite = {.folder = argc > 1 ? argv[1] : NULL, .seed = 1};
    Suite float64 = {.folder = suite.folder, .seed = 1, .type = TYPE_FLOAT64};
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_prestate(convolutions, &suite),
        cmocka_unit_test_prestate(transposed_convolutions, &suite),
        cmocka_unit_test_prestate(integers, &suite),
        cmocka_unit_test_prestate(wrapping_integers, &suite),
        cmocka_unit_test_prestate(resizes, &suite),
        cmocka_unit_test_prestate(products, &suite),
        cmocka_unit_test_prestate(recurrences, &suite),
        cmocka_unit_test_prestate(pools, &suite),
        cmocka_unit_test_prestate(elementwise, &suite),
        cmocka_unit_test_prestate(normalisations, &suite),
        cmocka_unit_test_prestate(reductions, &suite),
        cmocka_unit_test_prestate(moves, &suite),
        cmocka_unit_test_prestate(convolutions, &float64),
        cmocka_unit_test_prestate(transposed_convolutions, &float64),
        cmocka_unit_test_prestate(resizes, &float64),
        cmocka_unit_test_prestate(products, &float64),
        cmocka_unit_test_prestate(pools, &float64),
        cmocka_unit_test_prestate(elementwise, &float64),
        cmocka_unit_test_prestate(normalisations, &float64),
        cmocka_unit_test_prestate(reductions, &float64),
        cmocka_unit_test_prestate(moves, &float64),
        cmocka_unit_test_prestate(outputs_that_need_an_identity, &suite),
        cmocka_unit_test_prestate(placeholder_keeps_its_note, &suite),
        cmocka_unit_test_prestate(weights_in_a_second_file, &suite),
        cmocka_unit_test_prestate(failures_are_reported, &suite),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
