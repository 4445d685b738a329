#include "suite.h"

#include <limits.h>
#include <math.h>
#include <sys/stat.h>

#include "emit/onnx.h"
#include "emit/torch.h"
#include "graph/evaluate.h"

uint32_t random_bits(Suite *suite) {
    suite->seed = suite->seed * 1664525u + 1013904223u;
    return suite->seed >> 8;
}

static void fill_randomly(Suite *suite, float *numbers, int64_t count) {
    for (int64_t i = 0; i < count; i++)
        numbers[i] = (float)random_bits(suite) / (1 << 22) - 2;
}

ValueId input(Suite *suite, Shape shape) {
    return graph_add_input(&suite->graph, shape);
}

ValueId constant(Suite *suite, Shape shape) {
    ValueId id = graph_add_constant(&suite->graph, TYPE_FLOAT32, shape);
    fill_randomly(suite, graph_value(&suite->graph, id)->data, shape_size(&shape));
    return id;
}

ValueId apply(Suite *suite, Op op, ValueId x, Attributes attributes) {
    return graph_add_node(&suite->graph, op, &x, 1, &attributes);
}

void output(Suite *suite, ValueId id) {
    assert_string_equal(suite->graph.error.message, "");
    assert_true(list_push(&suite->graph.outputs, id));
}

void save(const Suite *suite, const char *name, const char *extension, const char *mode,
          const void *bytes, size_t size) {
    if (!suite->folder)
        return;
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s.%s", suite->folder, name, extension);
    FILE *file = fopen(path, mode);
    assert_non_null(file);
    assert_int_equal(fwrite(bytes, 1, size, file), size);
    assert_int_equal(fclose(file), 0);
}

static void write_for_torch(const Suite *suite, const char *name) {
    char path[PATH_MAX] = "/dev/null";
    if (suite->folder) {
        snprintf(path, sizeof path, "%s/%s", suite->folder, name);
        assert_int_equal(mkdir(path, 0777), 0);
    }
    for (int is_code = 0; is_code < 2; is_code++) {
        if (suite->folder)
            snprintf(path, sizeof path, "%s/%s/%s", suite->folder, name,
                     is_code ? TORCH_CODE_FILE : TORCH_WEIGHTS_FILE);
        FILE *file = fopen(path, "wb");
        assert_non_null(file);
        assert_true(
            (is_code ? torch_write_code : torch_write_weights)(&suite->graph, file, &(Error){0}));
        assert_int_equal(fclose(file), 0);
    }
}

Onnx__ModelProto *write_model(Suite *suite, const char *name) {
    Error error = {0};
    char *bytes;
    size_t size;
    FILE *memory = open_memstream(&bytes, &size);
    assert_true(graph_assign_names(&suite->graph, &error));
    assert_true(onnx_write(&suite->graph, NULL, memory, &error));
    fclose(memory);
    save(suite, name, "onnx", "wb", bytes, size);
    write_for_torch(suite, name);
    Onnx__ModelProto *model = onnx__model_proto__unpack(NULL, size, (uint8_t *)bytes);
    free(bytes);
    assert_non_null(model);
    assert_int_equal(model->graph->n_output, suite->graph.outputs.count);
    return model;
}

// Whether a node on the way overflows, or divides by zero.
static bool meets_infinity(const Graph *graph, Evaluator *evaluator) {
    for (size_t i = 0; i < graph->nodes.count; i++) {
        const Node *node = graph_node(graph, (NodeId)i);
        const float *numbers =
            evaluator_get(evaluator, node->output, PRECISION_FLOAT32, &(Error){0});
        for (int64_t j = 0; numbers && j < shape_size(&graph_value(graph, node->output)->shape);
             j++)
            if (isinf(numbers[j]) || (node->op == OP_DIV && isnan(numbers[j])))
                return true;
    }
    return false;
}

void finish(Suite *suite, const char *name) {
    Graph *graph = &suite->graph;
    Error error = {0};
    onnx__model_proto__free_unpacked(write_model(suite, name), NULL);
    Evaluator *evaluator = evaluator_new(graph, &error);
    for (size_t i = 0; i < graph->inputs.count; i++) {
        int64_t size = shape_size(&graph_value(graph, graph->inputs.items[i])->shape);
        float *numbers = malloc(size * sizeof *numbers);
        fill_randomly(suite, numbers, size);
        for (int64_t j = 0;
             j < size && graph_value(graph, graph->inputs.items[i])->type != TYPE_FLOAT32; j++)
            numbers[j] = roundf(numbers[j]);
        assert_true(evaluator_set(evaluator, graph->inputs.items[i], numbers, &error));
        save(suite, name, "in", i ? "ab" : "wb", numbers, size * sizeof *numbers);
        free(numbers);
    }
    for (size_t i = 0; i < graph->outputs.count; i++) {
        ValueId id = graph->outputs.items[i];
        int64_t size = shape_size(&graph_value(graph, id)->shape);
        const float *narrow = evaluator_get(evaluator, id, PRECISION_FLOAT32, &error);
        const double *wide = evaluator_get(evaluator, id, PRECISION_FLOAT64, &error);
        assert_string_equal(error.message, "");
        save(suite, name, "f32", i ? "ab" : "wb", narrow, size * sizeof *narrow);
        save(suite, name, "f64", i ? "ab" : "wb", wide, size * sizeof *wide);
    }
    if (meets_infinity(graph, evaluator))
        save(suite, name, "overflows", "wb", "", 0);
    evaluator_free(evaluator);
    graph_free(graph);
}
