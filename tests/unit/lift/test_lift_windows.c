// Operators that slide a window over a map: Conv, ConvTranspose and the pools.
#include <float.h>

#include "rig.h"

typedef enum { NCHW, NHWC, BLOCKS_OF_TWO } Layout;
typedef enum { NO_FAULT, OTHER_ELEMENT, MISSING_TAP } Fault;

typedef struct {
    int batch, groups, channels, filters; // the last two for each group
    int size[2];
    Window window;
    Layout input, output;
    bool weights_are_hwio, multiplies_padding, hides_shape;
    Fault fault; // in the middle of one result in the middle of the map
} Layer;

static Window square(int kernel, int stride, int pad) {
    return (Window){2, {kernel, kernel}, {stride, stride}, {1, 1}, {pad, pad}, {pad, pad}};
}

static int64_t place(Layout layout, int channels, const int size[2], int n, int c, int64_t y,
                     int64_t x) {
    int block = layout == NCHW ? 1 : layout == NHWC ? channels : 2;
    return (((n * channels + c) / block * size[0] + y) * size[1] + x) * block + c % block;
}

static int outputs_along(const Layer *layer, int axis) {
    const Window *w = &layer->window;
    int64_t padded = layer->size[axis] + w->pad_begin[axis] + w->pad_end[axis];
    return (int)((padded - (w->kernel[axis] - 1) * w->dilation[axis] - 1) / w->stride[axis] + 1);
}

static Word *add_map(Rig *rig, const Layer *layer) {
    int n = layer->batch, c = layer->groups * layer->channels, h = layer->size[0],
        w = layer->size[1];
    return rig_input(rig, layer->hides_shape     ? SHAPE(n * c * h * w)
                          : layer->input == NHWC ? SHAPE(n, h, w, c)
                                                 : SHAPE(n, c, h, w));
}

// The element that a tap of the window at `at` meets, or NULL in the padding.
static const Word *under_tap(const Layer *layer, const Word *map, int n, int c, const int at[2],
                             int tap) {
    const Window *w = &layer->window;
    int64_t y = at[0] * w->stride[0] - w->pad_begin[0] + tap / w->kernel[1] * w->dilation[0];
    int64_t x = at[1] * w->stride[1] - w->pad_begin[1] + tap % w->kernel[1] * w->dilation[1];
    if (y < 0 || y >= layer->size[0] || x < 0 || x >= layer->size[1])
        return NULL;
    bool is_faulty = c == 0 && at[0] == 2 && at[1] == 2 && tap == w->kernel[0] * w->kernel[1] / 2;
    if (is_faulty && layer->fault == MISSING_TAP)
        return NULL;
    x += is_faulty && layer->fault == OTHER_ELEMENT ? 2 : 0;
    return &map[place(layer->input, layer->groups * layer->channels, layer->size, n, c, y, x)];
}

// Returns the weights in OIHW order.
static const Word *run_conv(Rig *rig, const Layer *layer) {
    const Word *map = add_map(rig, layer);
    int taps = (int)(layer->window.kernel[0] * layer->window.kernel[1]),
        depth = layer->channels * taps;
    int filters = layer->groups * layer->filters,
        size[] = {outputs_along(layer, 0), outputs_along(layer, 1)};
    const Word *stored = rig_constants(rig, NULL, filters * depth);
    Word *weights = arena_array(&rig->arena, Word, filters * depth);
    for (int i = 0; i < filters * depth; i++)
        weights[i] =
            stored[layer->weights_are_hwio
                       ? (i % taps * layer->channels + i % depth / taps) * filters + i / depth
                       : i];
    for (int i = 0; i < layer->batch * filters * size[0] * size[1]; i++) {
        int at[] = {i / size[1] % size[0], i % size[1]};
        int n = i / (size[0] * size[1]) / filters, f = i / (size[0] * size[1]) % filters;
        Word sum = ZERO;
        for (int k = 0; k < depth; k++) {
            const Word *x = under_tap(
                layer, map, n, f / layer->filters * layer->channels + k / taps, at, k % taps);
            if (x || layer->multiplies_padding)
                sum = accumulate(rig, sum, x ? *x : ZERO, weights[f * depth + k]);
        }
        store(rig, place(layer->output, filters, size, n, f, at[0], at[1]), sum);
    }
    return weights;
}

static const Node *expect_conv(Rig *rig, const Layer *layer) {
    const Word *weights = run_conv(rig, layer);
    rig_lift(rig);
    const Node *conv = rig_node(rig, OP_CONV);
    assert_non_null(conv);
    assert_window(&conv->attributes.window, &layer->window);
    assert_int_equal(conv->attributes.group, layer->groups);
    assert_weights(rig, conv, 1,
                   SHAPE(layer->groups * layer->filters, layer->channels, layer->window.kernel[0],
                         layer->window.kernel[1]),
                   weights);
    return conv;
}

// The map is large enough to show the whole kernel, and the stride.
static Layer random_layer(Rig *rig, int most_dilation) {
    Layer layer = {.window.rank = 2};
    layer.batch = rig_random(rig, 1, 2);
    layer.groups = rig_random(rig, 1, 3);
    layer.channels = rig_random(rig, 1, 3);
    layer.filters = rig_random(rig, 1, 3);
    layer.input = rig_random(rig, NCHW, NHWC);
    layer.output = rig_random(rig, NCHW, NHWC);
    layer.weights_are_hwio = rig_random(rig, 0, 1);
    layer.multiplies_padding = rig_random(rig, 0, 1);
    Window *window = &layer.window;
    for (int axis = 0; axis < 2; axis++) {
        int kernel = rig_random(rig, 2, 4), stride = rig_random(rig, 1, 3);
        int dilation = rig_random(rig, 1, most_dilation);
        window->kernel[axis] = kernel;
        window->stride[axis] = stride;
        window->dilation[axis] = dilation;
        window->pad_begin[axis] = window->pad_end[axis] = rig_random(rig, 0, kernel / 2);
        layer.size[axis] = kernel * dilation + 2 * stride + rig_random(rig, 0, 3);
    }
    return layer;
}

static void random_convs_come_back_with_their_attributes_and_weights(void **state) {
    for (int trial = 0; trial < 200; trial++) {
        Layer layer = random_layer(*state, 2);
        expect_conv(*state, &layer);
        rig_reset(*state);
    }
}

static Layer plain_layer(void) {
    return (Layer){1, 1, 4, 4, {7, 7}, .window = square(3, 1, 1)};
}

static void a_conv_shows_the_shape_of_a_flat_input(void **state) {
    Rig *rig = *state;
    for (Layout layout = NCHW; layout <= BLOCKS_OF_TWO; layout++) {
        Layer layer = plain_layer();
        layer.hides_shape = true;
        layer.input = layout == NHWC ? NHWC : NCHW;
        layer.output = layout;
        layer.weights_are_hwio = layout == NHWC;
        const Node *conv = expect_conv(rig, &layer);
        assert_string_equal(
            shape_text(&graph_value(&rig->graph, conv->inputs.items[0])->shape).text, "1x4x7x7");
        assert_string_equal(graph_value(&rig->graph, conv->inputs.items[1])->layout,
                            layout == NHWC ? "HWIO" : "OIHW");
        rig_reset(rig);
    }
}

// The faulty product is neither a weight's first use nor an end of its sum, so it leaves no node.
static void a_conv_with_one_wrong_product_is_refused(void **state) {
    Layer layer = plain_layer();
    layer.fault = OTHER_ELEMENT;
    run_conv(*state, &layer);
    expect_refusal(*state, "take other elements or weights");
    rig_reset(*state);
    layer.fault = MISSING_TAP;
    run_conv(*state, &layer);
    expect_refusal(*state, "sums");
}

static void a_pointwise_conv_on_rows_is_a_matmul(void **state) {
    Layer layer = {1, 1, 3, 4, {5, 6}, square(1, 1, 0), .input = NHWC, .output = NHWC};
    run_conv(*state, &layer);
    assert_string_equal(rig_lift(*state), "MatMul");
}

// Gathers each output from the inputs that reach it. The weights are in IOHW order.
static const Word *run_transposed(Rig *rig, const Layer *layer) {
    const Word *map = add_map(rig, layer);
    int kernel = (int)layer->window.kernel[0], stride = (int)layer->window.stride[0],
        pad = (int)layer->window.pad_begin[0];
    int side = (layer->size[0] - 1) * stride + kernel - 2 * pad, taps = kernel * kernel;
    const Word *weights = rig_constants(rig, NULL, layer->channels * layer->filters * taps);
    for (int i = 0; i < layer->filters * side * side; i++) {
        Word sum = ZERO;
        for (int k = 0; k < layer->channels * taps; k++) {
            int y = i / side % side + pad - k % taps / kernel, x = i % side + pad - k % kernel;
            if (y < 0 || x < 0 || y % stride || x % stride || y / stride >= layer->size[0] ||
                x / stride >= layer->size[1])
                continue;
            int c = layer->fault && i == side * (side - 3) - 4 && k / taps == 1 ? 0 : k / taps;
            sum = accumulate(
                rig, sum,
                map[place(NCHW, layer->channels, layer->size, 0, c, y / stride, x / stride)],
                weights[(k / taps * layer->filters + i / side / side) * taps + k % taps]);
        }
        store(rig, i, sum);
    }
    return weights;
}

static void interleaved_filters_are_a_conv_transpose(void **state) {
    const Window windows[] = {square(2, 2, 0), square(3, 2, 1), square(4, 2, 1), square(5, 3, 0)};
    for (size_t i = 0; i < COUNT_OF(windows); i++) {
        Layer layer = {1, 1, 3, 2, {5, 5}, .window = windows[i]};
        const Word *weights = run_transposed(*state, &layer);
        assert_string_equal(rig_lift(*state), "ConvTranspose");
        const Node *node = rig_node(*state, OP_CONV_TRANSPOSE);
        assert_window(&node->attributes.window, &windows[i]);
        assert_weights(*state, node, 1, SHAPE(3, 2, windows[i].kernel[0], windows[i].kernel[1]),
                       weights);
        rig_reset(*state);
    }
}

static void a_conv_transpose_with_a_wrong_channel_is_refused(void **state) {
    run_transposed(*state, &(Layer){1, 1, 3, 2, {5, 5}, square(4, 2, 1), .fault = OTHER_ELEMENT});
    expect_refusal(*state, "take other elements or weights");
}

static void run_pool(Rig *rig, const Layer *layer, ExprOp op) {
    const Word *map = add_map(rig, layer);
    int channels = layer->groups * layer->channels,
        size[] = {outputs_along(layer, 0), outputs_along(layer, 1)};
    for (int i = 0; i < layer->batch * channels * size[0] * size[1]; i++) {
        int at[] = {i / size[1] % size[0], i % size[1]};
        int n = i / (size[0] * size[1]) / channels, c = i / (size[0] * size[1]) % channels;
        Word result = op == EXPR_ADD ? ZERO : rig_literal(rig, op == EXPR_MAX ? -FLT_MAX : FLT_MAX);
        for (int tap = 0; tap < layer->window.kernel[0] * layer->window.kernel[1]; tap++) {
            const Word *x = under_tap(layer, map, n, c, at, tap);
            if (x)
                result = op == EXPR_ADD ? add(rig, result, *x) : apply(rig, op, result, *x);
        }
        store(rig, place(layer->output, channels, size, n, c, at[0], at[1]), result);
    }
}

static void random_pools_come_back_with_their_windows(void **state) {
    for (int trial = 0; trial < 100; trial++) {
        Layer layer = random_layer(*state, 1);
        run_pool(*state, &layer, trial % 2 ? EXPR_MAX : EXPR_ADD);
        rig_lift(*state);
        const Node *pool = rig_node(*state, trial % 2 ? OP_MAX_POOL : OP_SUM_POOL);
        assert_non_null(pool);
        assert_window(&pool->attributes.window, &layer.window);
        rig_reset(*state);
    }
}

static void a_pool_of_minima_is_negated(void **state) {
    run_pool(*state, &(Layer){1, 1, 2, 1, {6, 6}, .window = square(2, 2, 0)}, EXPR_MIN);
    assert_string_equal(rig_lift(*state), "Neg MaxPool Neg");
}

static void a_pool_may_be_wider_than_its_map(void **state) {
    Layer layer = {1, 1, 2, 1, {4, 4}, .window = square(5, 1, 2)};
    run_pool(*state, &layer, EXPR_MAX);
    assert_string_equal(rig_lift(*state), "MaxPool");
    assert_window(&rig_node(*state, OP_MAX_POOL)->attributes.window, &layer.window);
}

static void a_window_with_a_hole_is_no_pool(void **state) {
    run_pool(*state, &(Layer){1, 1, 2, 1, {9, 9}, square(5, 1, 0), .fault = MISSING_TAP}, EXPR_ADD);
    expect_refusal(*state, "no pool or reduction");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        RIG_TEST(random_convs_come_back_with_their_attributes_and_weights),
        RIG_TEST(a_conv_shows_the_shape_of_a_flat_input),
        RIG_TEST(a_conv_with_one_wrong_product_is_refused),
        RIG_TEST(a_pointwise_conv_on_rows_is_a_matmul),
        RIG_TEST(interleaved_filters_are_a_conv_transpose),
        RIG_TEST(a_conv_transpose_with_a_wrong_channel_is_refused),
        RIG_TEST(random_pools_come_back_with_their_windows),
        RIG_TEST(a_pool_of_minima_is_negated),
        RIG_TEST(a_pool_may_be_wider_than_its_map),
        RIG_TEST(a_window_with_a_hole_is_no_pool),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
