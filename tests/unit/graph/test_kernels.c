// The kernels that are arranged for speed, against their definitions.
#include <float.h>
#include <math.h>

#include "fixture.h"
#include "graph/kernels/indexing.h"

static int64_t pick(uint32_t *seed, int low, int high) {
    return low + (int64_t)(random_fraction(seed) * (float)(high - low + 1));
}

static const float *data_of(const Graph *graph, const Node *node, size_t slot) {
    return graph_value(graph, node->inputs.items[slot])->data;
}

// One element of a Conv or a pool of constants.
static double by_definition(const Graph *graph, const Node *node, int64_t index) {
    const Window *window = &node->attributes.window;
    const Shape *in = &graph_value(graph, node->inputs.items[0])->shape;
    const Shape *out = &graph_value(graph, node->output)->shape;
    int64_t at[MAX_RANK], tap[MAX_SPATIAL_RANK], taps = window_tap_count(window), counted = 0;
    split_index(index, out->dims, out->rank, at);
    bool is_conv = node->op == OP_CONV;
    int64_t groups = is_conv ? node->attributes.group : in->dims[1], inputs = in->dims[1] / groups;
    int64_t first_plane = at[0] * in->dims[1] + at[1] / (out->dims[1] / groups) * inputs;
    double sum = is_conv ? data_of(graph, node, 2)[at[1]] : 0, highest = -INFINITY;
    for (int64_t k = 0; k < inputs * taps; k++) {
        split_index(k % taps, window->kernel, window->rank, tap);
        int32_t offset = window_offset(window, in->dims + 2, tap, at + 2);
        counted += offset >= 0 || (offset == TAP_IN_PAD && node->attributes.count_include_pad);
        if (offset < 0)
            continue;
        double x = data_of(graph, node,
                           0)[(first_plane + k / taps) * shape_span(in, 2, in->rank) + offset];
        highest = fmax(highest, x);
        sum += is_conv ? x * data_of(graph, node, 1)[at[1] * inputs * taps + k] : x;
    }
    return is_conv ? sum : node->op == OP_MAX_POOL ? highest : sum / (double)counted;
}

static ValueId random_window_node(Graph *graph, uint32_t *seed, Op op) {
    int rank = (int)pick(seed, 1, MAX_SPATIAL_RANK);
    Attributes attributes = {.window.rank = rank,
                             .group = pick(seed, 1, 3),
                             .count_include_pad = pick(seed, 0, 1),
                             .ceil_mode = op != OP_CONV && pick(seed, 0, 1)};
    Shape filters = {rank + 2, {attributes.group * pick(seed, 1, 3), pick(seed, 1, 2)}};
    Shape shape = {rank + 2, {pick(seed, 1, 2), attributes.group * filters.dims[1]}};
    Window *window = &attributes.window;
    bool is_pointwise = pick(seed, 0, 9) == 0;
    for (int axis = 0; axis < rank; axis++) {
        shape.dims[axis + 2] = pick(seed, 1, rank == 1 ? 90 : rank == 2 ? 20 : 8);
        filters.dims[axis + 2] = window->kernel[axis] = is_pointwise ? 1 : pick(seed, 1, 4);
        window->stride[axis] = is_pointwise ? 1 : pick(seed, 1, 4);
        window->dilation[axis] = op == OP_AVERAGE_POOL ? 1 : pick(seed, 1, 3);
        window->pad_begin[axis] = pick(seed, 0, (int)window->kernel[axis] - 1);
        window->pad_end[axis] = pick(seed, 0, (int)window->kernel[axis] - 1);
    }
    ValueId inputs[] = {between(graph, shape, -1, 1), between(graph, filters, -1, 1),
                        between(graph, SHAPE(filters.dims[0]), -1, 1)};
    return graph_add_node(graph, op, inputs, op == OP_CONV ? 3 : 1, &attributes);
}

static void assert_as_defined(const Graph *graph, ValueId id) {
    Error error = {0};
    Evaluator *evaluator = evaluator_new(graph, &error);
    const float *narrow = evaluator_get(evaluator, id, PRECISION_OWN, &error);
    const double *wide = evaluator_get(evaluator, id, PRECISION_FLOAT64, &error);
    assert_true(narrow && wide);
    for (int64_t i = 0; narrow && wide && i < shape_size(&graph_value(graph, id)->shape); i++) {
        double expected = by_definition(graph, node_of(graph, id), i);
        assert_true(narrow[i] == expected || fabs(narrow[i] - expected) < 1e-4);
        assert_true(wide[i] == expected || fabs(wide[i] - expected) < 1e-12);
    }
    evaluator_free(evaluator);
}

static void random_windows(void **state) {
    static const Op OPS[] = {OP_CONV, OP_CONV, OP_MAX_POOL, OP_AVERAGE_POOL};
    Graph *graph = *state;
    uint32_t seed = 1;
    int fitted = 0;
    for (int i = 0; i < 1200; i++) {
        ValueId id = random_window_node(graph, &seed, OPS[i % COUNT_OF(OPS)]);
        if (id != NO_VALUE)
            assert_as_defined(graph, id);
        fitted += id != NO_VALUE;
        graph_free(graph);
        *graph = (Graph){0};
    }
    assert_true(fitted > 600);
}

static void convolution_in_several_tiles(void **state) {
    Graph *graph = *state;
    ValueId inputs[] = {between(graph, SHAPE(1, 60, 37, 31), -1, 1),
                        between(graph, SHAPE(2, 60, 3, 3), -1, 1), between(graph, SHAPE(2), -1, 1)};
    assert_as_defined(graph,
                      graph_add_node(graph, OP_CONV, inputs, 3,
                                     &(Attributes){.window = square_window(3, 1, 1), .group = 1}));
}

static void huge_dense_layer(void **state) {
    enum { OUTPUTS = 1030, INPUTS = 1027 };
    Graph *graph = *state;
    ValueId y = graph_add_binary(graph, OP_GEMM, between(graph, SHAPE(1, INPUTS), -1, 1),
                                 between(graph, SHAPE(OUTPUTS, INPUTS), -1, 1));
    const Node *node = node_of(graph, y);
    Evaluator *evaluator = evaluator_new(graph, &(Error){0});
    const float *narrow = evaluator_get(evaluator, y, PRECISION_OWN, &(Error){0});
    const double *wide = evaluator_get(evaluator, y, PRECISION_FLOAT64, &(Error){0});
    for (int i = 0; i < OUTPUTS; i++) {
        double sum = 0;
        for (int k = 0; k < INPUTS; k++)
            sum += (double)data_of(graph, node, 0)[k] * data_of(graph, node, 1)[i * INPUTS + k];
        assert_true(fabs(narrow[i] - sum) < 1e-4 && fabs(wide[i] - sum) < 1e-11);
    }
    evaluator_free(evaluator);
}

static void sigmoid_is_accurate_everywhere(void **state) {
    enum { COUNT = 40000 };
    static const float SPECIAL[] = {INFINITY, -INFINITY, FLT_MAX, -FLT_MAX,
                                    0,        FLT_MIN,   -88.7F,  NAN};
    Graph *graph = *state;
    ValueId x = between(graph, SHAPE(COUNT), -800, 800), y = graph_add_unary(graph, OP_SIGMOID, x);
    float *xs = graph_value(graph, x)->data;
    for (size_t i = 0; i < COUNT; i++)
        xs[i] = i < COUNT_OF(SPECIAL) ? SPECIAL[i] : ldexpf(xs[i], -(int)(i % 12));
    Evaluator *evaluator = evaluator_new(graph, &(Error){0});
    const float *narrow = evaluator_get(evaluator, y, PRECISION_OWN, &(Error){0});
    const double *wide = evaluator_get(evaluator, y, PRECISION_FLOAT64, &(Error){0});
    for (size_t i = 0; i < COUNT; i++) {
        double expected = 1 / (1 + exp(-(double)xs[i]));
        if (isnan(expected)) {
            assert_true(isnan(narrow[i]) && isnan(wide[i]));
            continue;
        }
        assert_true(fabs(narrow[i] - expected) <= 2 * FLT_EPSILON * expected + FLT_MIN);
        assert_true(fabs(wide[i] - expected) <= 3 * DBL_EPSILON * expected + DBL_MIN);
    }
    evaluator_free(evaluator);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        GRAPH_TEST(random_windows),
        GRAPH_TEST(convolution_in_several_tiles),
        GRAPH_TEST(huge_dense_layer),
        GRAPH_TEST(sigmoid_is_accurate_everywhere),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
