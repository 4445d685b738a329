#include "fixture.h"

#include <math.h>
#include <string.h>

int fixture_set_up(void **state) {
    *state = calloc(1, sizeof(Graph));
    return *state ? 0 : -1;
}

int fixture_tear_down(void **state) {
    graph_free(*state);
    free(*state);
    return 0;
}

float random_fraction(uint32_t *seed) {
    *seed = *seed * 1664525u + 1013904223u;
    return (float)(*seed >> 8) / (1 << 24);
}

static void fill_between(float *contents, int64_t count, ValueId id, float low, float high) {
    uint32_t seed = 2654435761u * (id + 1);
    for (int64_t i = 0; i < count; i++)
        contents[i] = low + (high - low) * random_fraction(&seed);
}

ValueId between(Graph *graph, Shape shape, float low, float high) {
    ValueId id = graph_add_constant(graph, TYPE_FLOAT32, shape);
    fill_between(graph_value(graph, id)->data, shape_size(&shape), id, low, high);
    return id;
}

ValueId weights(Graph *graph, Shape shape) {
    return between(graph, shape, -0.5f, 0.5f);
}

ValueId numbers(Graph *graph, Shape shape, const float *contents) {
    ValueId id = graph_add_constant(graph, TYPE_FLOAT32, shape);
    memcpy(graph_value(graph, id)->data, contents, shape_size(&shape) * sizeof *contents);
    return id;
}

ValueId apply(Graph *graph, Op op, ValueId x, Attributes attributes) {
    return graph_add_node(graph, op, &x, 1, &attributes);
}

ValueId with_number(Graph *graph, Op op, ValueId x, float number) {
    return graph_add_binary(graph, op, x, graph_add_scalar(graph, TYPE_FLOAT32, number));
}

ValueId number_with(Graph *graph, Op op, float number, ValueId x) {
    return graph_add_binary(graph, op, graph_add_scalar(graph, TYPE_FLOAT32, number), x);
}

ValueId where(Graph *graph, ValueId condition, ValueId then, ValueId otherwise) {
    return graph_add_node(graph, OP_WHERE, (ValueId[]){condition, then, otherwise}, 3, NULL);
}

ValueId reduce(Graph *graph, Op op, ValueId x, unsigned axes) {
    return apply(graph, op, x, (Attributes){.axes = axes, .keep_dims = true});
}

ValueId concat(Graph *graph, int axis, ValueId a, ValueId b) {
    return graph_add_node(graph, OP_CONCAT, (ValueId[]){a, b}, 2, &(Attributes){.axis = axis});
}

Window square_window(int64_t kernel, int64_t stride, int64_t pad) {
    return (Window){2, {kernel, kernel}, {stride, stride}, {1, 1}, {pad, pad}, {pad, pad}};
}

ValueId conv(Graph *graph, ValueId x, Shape view, int64_t outputs, int64_t kernel) {
    x = graph_add_reshape(graph, x, view);
    ValueId inputs[] = {x, weights(graph, SHAPE(outputs, view.dims[1], kernel, kernel))};
    Attributes attributes = {.window = square_window(kernel, 1, kernel / 2), .group = 1};
    return graph_add_node(graph, OP_CONV, inputs, 2, &attributes);
}

ValueId gemm(Graph *graph, ValueId x, int64_t outputs) {
    int64_t size = shape_size(&graph_value(graph, x)->shape);
    x = graph_add_reshape(graph, x, SHAPE(1, size));
    return graph_add_binary(graph, OP_GEMM, x, weights(graph, SHAPE(outputs, size)));
}

static int64_t size_of(const Graph *graph, ValueId id) {
    return shape_size(&graph_value(graph, id)->shape);
}

// Sets the inputs and the results of placeholders, to numbers that depend only on their ids.
static Evaluator *start_evaluator(const Graph *graph) {
    Error error = {0};
    Evaluator *evaluator = evaluator_new(graph, &error);
    for (ValueId id = 0; (size_t)id < graph->values.count; id++) {
        ValueKind kind = graph_value(graph, id)->kind;
        if (kind == VALUE_CONSTANT ||
            (kind == VALUE_COMPUTED && node_of(graph, id)->op != OP_PLACEHOLDER))
            continue;
        float *contents = malloc(size_of(graph, id) * sizeof *contents);
        fill_between(contents, size_of(graph, id), id, -3, 3);
        assert_true(evaluator_set(evaluator, id, contents, &error));
        free(contents);
    }
    return evaluator;
}

// For each value, a copy of its numbers, or NULL if it cannot be evaluated.
static double **evaluate_all(const Graph *graph) {
    Evaluator *evaluator = start_evaluator(graph);
    double **all = calloc(graph->values.count + 1, sizeof *all);
    for (ValueId id = 0; (size_t)id < graph->values.count; id++) {
        Error ignored = {0};
        double *contents = malloc(size_of(graph, id) * sizeof *contents);
        if (evaluator_list(evaluator, &id, 1, PRECISION_FLOAT64, contents, &ignored))
            all[id] = contents;
        else
            free(contents);
    }
    evaluator_free(evaluator);
    return all;
}

static void free_all(double **all, size_t count) {
    for (size_t i = 0; i < count; i++)
        free(all[i]);
    free(all);
}

static bool are_close(const double *before, const double *after, int64_t count) {
    double largest = 1e-3;
    for (int64_t i = 0; i < count; i++)
        largest = fmax(largest, fabs(before[i]));
    for (int64_t i = 0; i < count; i++)
        if (!(fabs(before[i] - after[i]) <= 1e-5 * largest))
            return false;
    return true;
}

static void assert_operators(const Graph *graph, const char *expected) {
    Error error = {0};
    NodeList order = {0};
    char found[1024] = "";
    assert_true(graph_order(graph, &order, &error));
    for (size_t i = 0, length = 0; i < order.count && length < sizeof found; i++)
        length += snprintf(found + length, sizeof found - length, "%s%s", i ? " " : "",
                           op_info(graph_node(graph, order.items[i])->op)->name);
    list_free(&order);
    if (strcmp(found, expected) != 0)
        graph_print(graph, stderr, &error);
    assert_string_equal(found, expected);
}

void rewrite_to(Graph *graph, ValueId output, const char *expected) {
    assert_string_equal(graph->error.message, "");
    assert_true(list_push(&graph->outputs, output));
    size_t old_count = graph->values.count;
    double **before = evaluate_all(graph);
    Error error = {0};
    graph_rewrite(graph, &(RewriteOptions){0}, &error);
    assert_string_equal(error.message, "");
    double **after = evaluate_all(graph);
    assert_non_null(after[output]);
    for (ValueId id = 0; (size_t)id < old_count; id++) {
        if (before[id] && after[id] && !are_close(before[id], after[id], size_of(graph, id))) {
            graph_print(graph, stderr, &error);
            fail_msg("value %d changed", id);
        }
    }
    free_all(before, old_count);
    free_all(after, graph->values.count);
    if (expected)
        assert_operators(graph, expected);
}

void expect_rewrite(Graph *graph, ValueId output, const char *expected) {
    rewrite_to(graph, output, expected);
    graph_free(graph);
}

const Node *node_of(const Graph *graph, ValueId id) {
    assert_int_equal(graph_value(graph, id)->kind, VALUE_COMPUTED);
    return graph_node(graph, graph_value(graph, id)->producer);
}

void assert_shape(const Graph *graph, ValueId id, const char *expected) {
    ShapeText found = shape_text(&graph_value(graph, id)->shape);
    assert_string_equal(found.text, expected);
}
