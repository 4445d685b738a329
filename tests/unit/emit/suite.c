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

static float random_number(Suite *suite) {
    return (float)random_bits(suite) / (1 << 22) - 2;
}

ValueId input(Suite *suite, Shape shape) {
    return graph_add_typed_input(&suite->graph, suite->type, shape);
}

// In float64 it has digits that no float32 has.
ValueId constant(Suite *suite, Shape shape) {
    ValueId id = graph_add_constant(&suite->graph, suite->type, shape);
    for (int64_t i = 0; i < shape_size(&shape); i++)
        graph_set_constant_element(graph_value(&suite->graph, id), i,
                                   random_number(suite) * (1 + 1e-8));
    return id;
}

ValueId scalar(Suite *suite, double number) {
    return graph_add_scalar(&suite->graph, suite->type, number);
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
        const Value *value = graph_value(graph, node->output);
        const void *numbers = evaluator_get(evaluator, node->output, PRECISION_OWN, &(Error){0});
        for (int64_t j = 0; numbers && j < shape_size(&value->shape); j++)
            if (isinf(element_get(value->type, numbers, j)) ||
                (node->op == OP_DIV && isnan(element_get(value->type, numbers, j))))
                return true;
    }
    return false;
}

static void save_as(const Suite *suite, const char *name, const char *extension, bool is_first,
                    ElementType to, ElementType from, const void *numbers, int64_t count) {
    void *bytes = malloc(count * type_size(to));
    elements_cast(to, bytes, from, numbers, count);
    save(suite, name, extension, is_first ? "wb" : "ab", bytes, count * type_size(to));
    free(bytes);
}

void finish(Suite *suite, const char *stem) {
    Graph *graph = &suite->graph;
    Error error = {0};
    char name[64];
    snprintf(name, sizeof name, suite->type == TYPE_FLOAT32 ? "%s" : "%s_%s", stem,
             type_name(suite->type));
    onnx__model_proto__free_unpacked(write_model(suite, name), NULL);
    Evaluator *evaluator = evaluator_new(graph, &error);
    for (size_t i = 0; i < graph->inputs.count; i++) {
        const Value *value = graph_value(graph, graph->inputs.items[i]);
        int64_t size = shape_size(&value->shape);
        void *numbers = malloc(size * type_size(value->type));
        for (int64_t j = 0; j < size; j++)
            element_set(value->type, numbers, j,
                        type_is_float(value->type) ? random_number(suite)
                                                   : roundf(random_number(suite)));
        assert_true(evaluator_set(evaluator, graph->inputs.items[i], numbers, &error));
        save_as(suite, name, "in", i == 0, TYPE_FLOAT32, value->type, numbers, size);
        free(numbers);
    }
    for (size_t i = 0; i < graph->outputs.count; i++) {
        ValueId id = graph->outputs.items[i];
        ElementType type = graph_type(graph, id);
        int64_t size = shape_size(&graph_value(graph, id)->shape);
        const void *own = evaluator_get(evaluator, id, PRECISION_OWN, &error);
        const void *exact = evaluator_get(evaluator, id, PRECISION_FLOAT64, &error);
        assert_string_equal(error.message, "");
        save_as(suite, name, "f32", i == 0, TYPE_FLOAT32, type, own, size);
        save_as(suite, name, "f64", i == 0, TYPE_FLOAT64, evaluator_type(type, PRECISION_FLOAT64),
                exact, size);
    }
    if (meets_infinity(graph, evaluator))
        save(suite, name, "overflows", "wb", "", 0);
    evaluator_free(evaluator);
    graph_free(graph);
}
