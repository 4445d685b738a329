// Writes random chains of operators with random attributes, for tests/e2e/test_portability.py:
// test_random_models [FOLDER FIRST_SEED COUNT]. Each model is named by its seed.
#include <math.h>
#include <string.h>

#include "graph/kernels/indexing.h"
#include "suite.h"
#include "support/bits.h"
#include "support/map.h"

enum { MOST_STEPS = 5, MOST_TRIES = 200, MOST_ELEMENTS = 1 << 16 };

static const ElementType TYPES[] = {TYPE_FLOAT32, TYPE_INT64, TYPE_INT32, TYPE_BOOL};

typedef struct {
    Suite suite;
    ValueId x, earlier; // the chain's end, and some value before it
    // Nothing has been rounded so far. Only then may a step be discontinuous, like Floor.
    bool is_exact;
} Chain;

static int64_t pick(Chain *chain, int64_t lowest, int64_t highest) {
    return lowest + (int64_t)((uint64_t)random_bits(&chain->suite) * (highest - lowest + 1) >> 24);
}

static bool one_in(Chain *chain, int count) {
    return pick(chain, 1, count) == 1;
}

// Runtimes have special cases for these.
static float pick_number(Chain *chain) {
    static const float NUMBERS[] = {0, 1, -1, 2, 3, 0.5f, -0.5f, 6, 1.f / 6, 0.2f, -2.5f, 1.7f};
    return NUMBERS[pick(chain, 0, COUNT_OF(NUMBERS) - 1)];
}

static Value *value_of(Chain *chain, ValueId id) {
    return graph_value(&chain->suite.graph, id);
}

static Shape shape_of(Chain *chain) {
    return value_of(chain, chain->x)->shape;
}

// Quarters, or for integers any but zero.
static ValueId exact_constant(Chain *chain, ElementType type, Shape shape) {
    ValueId id = graph_add_constant(&chain->suite.graph, type, shape);
    for (int64_t i = 0; i < shape_size(&shape); i++) {
        double number = (double)(pick(chain, 1, 9) * (one_in(chain, 2) ? 1 : -1));
        graph_set_constant_element(value_of(chain, id), i,
                                   type == TYPE_FLOAT32 ? number / 4
                                   : type == TYPE_BOOL  ? number > 0
                                                        : number);
    }
    return id;
}

static ValueId broadcast_operand(Chain *chain, ElementType type) {
    if (one_in(chain, 4))
        return chain->earlier;
    if (type == TYPE_FLOAT32 && one_in(chain, 2))
        return graph_add_scalar(&chain->suite.graph, TYPE_FLOAT32, pick_number(chain));
    Shape full = shape_of(chain), shape = {(int)pick(chain, 0, full.rank), {0}};
    for (int axis = 0; axis < shape.rank; axis++)
        shape.dims[axis] = one_in(chain, 2) ? 1 : full.dims[full.rank - shape.rank + axis];
    return exact_constant(chain, type, shape);
}

// As the rules leave them, pools have no pad as wide as their kernel.
static void pick_window(Chain *chain, Op op, Attributes *attributes) {
    Window *window = &attributes->window;
    bool is_pool = op_info(op)->family == FAMILY_POOL, pads_evenly = one_in(chain, 2);
    window->rank = (int)min_of(shape_of(chain).rank - 2, MAX_SPATIAL_RANK);
    for (int axis = 0; axis < window->rank; axis++) {
        window->kernel[axis] = pick(chain, 1, 4);
        window->stride[axis] = pick(chain, 1, 3);
        window->dilation[axis] = op != OP_AVERAGE_POOL && one_in(chain, 4) ? 2 : 1;
        int64_t widest = one_in(chain, 3) ? 0 : window->kernel[axis] - is_pool;
        window->pad_begin[axis] = pick(chain, 0, widest);
        window->pad_end[axis] = pads_evenly ? window->pad_begin[axis] : pick(chain, 0, widest);
        if (op == OP_CONV_TRANSPOSE)
            attributes->output_padding[axis] = pick(chain, 0, window->stride[axis] - 1);
    }
    attributes->ceil_mode = is_pool && one_in(chain, 2);
    attributes->count_include_pad = one_in(chain, 2);
}

static size_t pick_filters(Chain *chain, Op op, Attributes *attributes, ValueId *inputs) {
    Shape weights = shape_of(chain);
    if (weights.rank < 3 || weights.rank > 2 + MAX_SPATIAL_RANK)
        return 0;
    int64_t channels = weights.dims[1],
            group = gcd_of(channels, one_in(chain, 4) ? channels : pick(chain, 1, 2));
    int64_t outputs = group * (one_in(chain, 3) ? 16 : pick(chain, 1, 3));
    attributes->group = group;
    pick_window(chain, op, attributes);
    weights.dims[0] = op == OP_CONV ? outputs : channels;
    weights.dims[1] = (op == OP_CONV ? channels : outputs) / group;
    memcpy(weights.dims + 2, attributes->window.kernel, (weights.rank - 2) * sizeof(int64_t));
    inputs[1] = constant(&chain->suite, weights);
    inputs[2] = constant(&chain->suite, SHAPE(outputs));
    return pick(chain, 2, 3);
}

// The inputs after the first, for an operator that has weights. Returns the number of all inputs.
static size_t pick_weights(Chain *chain, Op op, Attributes *attributes, ValueId *inputs) {
    Suite *suite = &chain->suite;
    Shape shape = shape_of(chain);
    if (shape.rank < 2 || op == OP_CONV || op == OP_CONV_TRANSPOSE)
        return pick_filters(chain, op, attributes, inputs);
    int64_t width = shape.dims[op == OP_BATCH_NORM ? 1 : shape.rank - 1];
    // A constant row has only rounding errors to normalise.
    if (op == OP_LAYER_NORM && width < 3)
        return 0;
    int64_t outputs = op_is_contraction(op) ? pick(chain, 1, 5) : width;
    for (int slot = 1; slot < 5; slot++)
        inputs[slot] = constant(suite, SHAPE(outputs));
    if (op_is_contraction(op))
        inputs[1] = constant(suite, op == OP_GEMM ? SHAPE(outputs, width) : SHAPE(width, outputs));
    if (op == OP_MATMUL && one_in(chain, 2))
        inputs[1] = chain->earlier;
    for (int64_t i = 0; op == OP_BATCH_NORM && i < width; i++)
        ((float *)value_of(chain, inputs[4])->data)[i] += 2.1f;
    attributes->axis = shape.rank - 1;
    attributes->alpha = op == OP_BATCH_NORM && one_in(chain, 3) ? 0 : 1e-3f;
    return pick(chain, op_info(op)->fewest_inputs, op_info(op)->most_inputs);
}

static size_t pick_cell(Chain *chain, Op op, Attributes *own, ValueId *inputs) {
    Shape shape = shape_of(chain);
    // Long sums of such weights only saturate the gates.
    if (shape.rank != 3 || shape.dims[2] > 16)
        return 0;
    int64_t rows = op_gate_count(op) * own->size;
    inputs[1] = constant(&chain->suite, SHAPE(1, rows, shape.dims[2]));
    inputs[2] = constant(&chain->suite, SHAPE(1, rows, own->size));
    inputs[3] = constant(&chain->suite, SHAPE(1, 2 * rows));
    own->is_reversed = one_in(chain, 2);
    own->linear_before_reset = op == OP_GRU && one_in(chain, 2);
    return 4;
}

static size_t pick_inputs(Chain *chain, Op op, Attributes *attributes, ValueId *inputs) {
    Shape shape = shape_of(chain);
    ElementType type = value_of(chain, chain->x)->type;
    if (op_gate_count(op))
        return pick_cell(chain, op, attributes, inputs);
    if (op_is_contraction(op) || op == OP_BATCH_NORM || op == OP_LAYER_NORM)
        return pick_weights(chain, op, attributes, inputs);
    if (op == OP_GATHER && type_is_integer(type)) {
        inputs[0] = constant(&chain->suite, SHAPE(5, 3));
        inputs[1] = apply(&chain->suite, OP_CLIP, chain->x, (Attributes){.alpha = -5, .beta = 4});
        attributes->axis = 0;
    } else if (op == OP_GATHER) {
        Shape count = {(int)pick(chain, 0, 2), {pick(chain, 1, 3), 2}};
        inputs[1] = graph_add_constant(&chain->suite.graph, TYPES[pick(chain, 1, 2)], count);
        int64_t length = shape.rank ? shape.dims[attributes->axis] : 1;
        for (int64_t i = 0; i < shape_size(&count); i++)
            graph_set_constant_element(value_of(chain, inputs[1]), i,
                                       (double)pick(chain, -length, length - 1));
    } else if (op == OP_CONCAT) {
        shape.dims[attributes->axis] = 2;
        inputs[1] = one_in(chain, 2) ? chain->earlier : exact_constant(chain, type, shape);
    } else if (op == OP_WHERE) {
        type = type == TYPE_BOOL ? TYPES[pick(chain, 0, 2)] : type;
        inputs[1] =
            type == value_of(chain, chain->x)->type ? chain->x : broadcast_operand(chain, type);
        inputs[0] = inputs[1] == chain->x ? broadcast_operand(chain, TYPE_BOOL) : chain->x;
        inputs[2] = broadcast_operand(chain, type);
        return 3;
    } else if (op_info(op)->most_inputs == 2) {
        // A divisor of zero would end the runtime's process.
        bool divides = op == OP_MOD || (op == OP_DIV && type != TYPE_FLOAT32);
        size_t side = !divides && one_in(chain, 3) ? 0 : 1;
        inputs[1] = chain->x;
        inputs[side] =
            divides ? exact_constant(chain, type, (Shape){0}) : broadcast_operand(chain, type);
    }
    return op_info(op)->most_inputs == 1 ? 1 : 2;
}

static void pick_moves(Chain *chain, Attributes *own) {
    Shape shape = shape_of(chain);
    own->padding.mode = (PadMode)pick(chain, PAD_CONSTANT, PAD_REFLECT);
    int first_padded = one_in(chain, 4) ? 0 : 2;
    for (int axis = 0; axis < shape.rank; axis++) {
        int other = (int)pick(chain, 0, axis);
        own->perm[axis] = own->perm[other];
        own->perm[other] = axis;
        int64_t length = shape.dims[axis], step = pick(chain, 1, 2) * (one_in(chain, 4) ? -1 : 1);
        bool is_whole = one_in(chain, 2);
        int64_t start = is_whole ? 0 : pick(chain, 0, length - 1);
        own->slice.start[axis] = start;
        own->slice.step[axis] = is_whole ? 1 : step;
        own->slice.count[axis] =
            is_whole ? length : 1 + (step > 0 ? length - 1 - start : start) / llabs(step);
        own->padding.begin[axis] = axis < first_padded ? 0 : pick(chain, 0, 2);
        own->padding.end[axis] = axis < first_padded ? 0 : pick(chain, 0, 2);
    }
    int64_t length = shape.dims[own->axis], cut = pick(chain, 1, length);
    own->split = (SplitPart){1 + (cut < length), (int)pick(chain, 0, 1), {cut, length - cut}};
}

static Shape pick_target(Chain *chain, Op op) {
    Shape shape = shape_of(chain);
    if (op == OP_RESHAPE) {
        int64_t rest = shape_size(&shape);
        shape.rank = (int)pick(chain, 1, 4);
        for (int axis = 0; axis < shape.rank; rest /= shape.dims[axis++])
            shape.dims[axis] = axis + 1 < shape.rank ? gcd_of(rest, pick(chain, 1, 6)) : rest;
    }
    if (op == OP_EXPAND) {
        shape = shape_with_rank(&shape, (int)min_of(shape.rank + pick(chain, 0, 1), MAX_RANK));
        for (int axis = 0; axis < shape.rank; axis++)
            shape.dims[axis] = shape.dims[axis] == 1 ? pick(chain, 1, 3) : shape.dims[axis];
    }
    for (int axis = one_in(chain, 6) ? 0 : 2; op == OP_RESIZE && axis < shape.rank; axis++)
        shape.dims[axis] = one_in(chain, 3)
                               ? shape.dims[axis] * pick(chain, 1, axis + 1 < shape.rank ? 3 : 50)
                               : pick(chain, 1, 3 * shape.dims[axis]);
    return shape;
}

static Attributes pick_attributes(Chain *chain, Op op) {
    Shape shape = shape_of(chain);
    Attributes own = {.axis = (int)pick(chain, 0, max_of(shape.rank - 1, 0))};
    own.axes = one_in(chain, 2) ? 1u << own.axis : (unsigned)pick(chain, 0, (1 << shape.rank) - 1);
    own.keep_dims = !one_in(chain, 3);
    own.picks_last = own.truncates = one_in(chain, 2);
    own.to = TYPES[pick(chain, 0, 3)];
    own.resampling.grid = (ResizeGrid)pick(chain, 0, GRID_COUNT - 1);
    own.resampling.sample = (ResizeSample)min_of(pick(chain, 0, SAMPLE_LINEAR + 1), SAMPLE_LINEAR);
    own.shape = pick_target(chain, op);
    own.size = pick(chain, 1, 5);
    own.bias = 1.5f;
    own.alpha = pick_number(chain);
    own.beta = pick_number(chain);
    if (op == OP_CLIP && one_in(chain, 3))
        *(one_in(chain, 2) ? &own.alpha : &own.beta) *= INFINITY;
    if (op == OP_CLIP && !(own.alpha < INFINITY && own.beta > -INFINITY))
        own.alpha = -(own.beta = INFINITY);
    if (value_of(chain, chain->x)->type != TYPE_FLOAT32) {
        own.alpha = value_of(chain, chain->x)->type == TYPE_BOOL ? (float)(own.alpha > 0)
                                                                 : truncf(own.alpha);
        own.beta = truncf(own.beta);
    }
    if (op == OP_LRN)
        own.alpha = fabs(own.alpha);
    if (op_info(op)->family == FAMILY_POOL)
        pick_window(chain, op, &own);
    if (op_info(op)->family == FAMILY_MOVE)
        pick_moves(chain, &own);
    return own;
}

static bool is_discontinuous(Op op, const Attributes *own) {
    return op == OP_FLOOR || op == OP_CEIL || op == OP_ROUND || op == OP_MOD || op == OP_ARG_MAX ||
           op_info(op)->family == FAMILY_COMPARE || (op == OP_CAST && own->to != TYPE_FLOAT32);
}

// A sum or a product of two floats is rounded alike everywhere, unless a runtime fuses it.
static bool is_exact(Op op, const Attributes *own) {
    return op_info(op)->family == FAMILY_MOVE || is_discontinuous(op, own) ||
           (op_has(op, OP_TAKES_INTEGERS) && op != OP_MUL && op != OP_DIV && op != OP_POW) ||
           op == OP_CAST || op == OP_RELU || op == OP_MAX_POOL;
}

// Most picks do not suit the chain's type or shape, and leave it as it is.
static bool try_step(Chain *chain, Op op) {
    Graph *graph = &chain->suite.graph;
    ValueId inputs[5] = {chain->x};
    Attributes own = pick_attributes(chain, op);
    size_t count = pick_inputs(chain, op, &own, inputs);
    // PyTorch refuses negative powers of integers.
    if (op_has(op, OP_IS_NOT_ONNX) ||
        (op == OP_POW && graph_type(graph, chain->x) != TYPE_FLOAT32) ||
        (is_discontinuous(op, &own) && !chain->is_exact))
        return false;
    ValueId result = graph_add_node(graph, op, inputs, count, &own);
    graph->error = (Error){0};
    if (result == NO_VALUE || shape_size(&value_of(chain, result)->shape) > MOST_ELEMENTS)
        return false;
    chain->earlier = one_in(chain, 2) ? chain->x : chain->earlier;
    chain->x = result;
    chain->is_exact &= is_exact(op, &own) || value_of(chain, result)->type != TYPE_FLOAT32;
    return true;
}

static void start(Chain *chain) {
    static const int RANKS[] = {1, 2, 2, 3, 3, 4, 4, 4, 4, 4, 5, 6};
    Graph *graph = &chain->suite.graph;
    Shape shape = {RANKS[pick(chain, 0, COUNT_OF(RANKS) - 1)], {0}};
    for (int axis = 0; axis < shape.rank; axis++)
        shape.dims[axis] = pick(chain, 1, axis == 0 ? 2 : axis == 1 || shape.rank > 4 ? 5 : 15);
    // onnxruntime has other kernels for whole blocks of channels.
    if (shape.rank == 4 && one_in(chain, 3))
        shape.dims[1] = 16;
    if (shape.rank == 3 && one_in(chain, 6))
        shape.dims[2] = pick(chain, 1000, 4000);
    ElementType type = one_in(chain, 6) ? TYPES[pick(chain, 1, 2)] : TYPE_FLOAT32;
    ValueId x = graph_add_typed_input(graph, type, shape);
    // Wide ranges, and halves for the ties.
    if (type == TYPE_FLOAT32 && one_in(chain, 3))
        x = graph_add_binary(graph, OP_MUL, x,
                             graph_add_scalar(graph, TYPE_FLOAT32, one_in(chain, 2) ? 4 : 16));
    if (type == TYPE_FLOAT32 && one_in(chain, 6))
        x = graph_add_binary(graph, OP_MUL, graph_add_unary(graph, OP_FLOOR, x),
                             graph_add_scalar(graph, TYPE_FLOAT32, 0.5f));
    chain->x = chain->earlier = x;
    chain->is_exact = true;
}

// Sequences that onnxruntime fuses, or in which one operator magnifies the error of another. With
// random attributes, most are near misses of what it means to fuse.
static const struct {
    int count;
    Op ops[MOST_STEPS];
} MOTIFS[] = {
    {2, {OP_PAD, OP_MAX_POOL}},
    {2, {OP_PAD, OP_AVERAGE_POOL}},
    {2, {OP_PAD, OP_CONV}},
    {3, {OP_PAD, OP_CAST, OP_MAX_POOL}},
    {2, {OP_RELU, OP_CLIP}},
    {3, {OP_CAST, OP_CAST, OP_CAST}},
    {3, {OP_CONV, OP_BATCH_NORM, OP_CLIP}},
    {3, {OP_CONV, OP_MUL, OP_ADD}},
    {3, {OP_CONV, OP_ADD, OP_HARD_SIGMOID}},
    {2, {OP_CONV, OP_RESIZE}},
    {2, {OP_CONV, OP_AVERAGE_POOL}},
    {2, {OP_CONV, OP_MAX_POOL}},
    {3, {OP_TRANSPOSE, OP_RESIZE, OP_TRANSPOSE}},
    {3, {OP_TRANSPOSE, OP_MATMUL, OP_DIV}},
    {3, {OP_MUL, OP_MATMUL, OP_ADD}},
    {3, {OP_TRANSPOSE, OP_GEMM, OP_ADD}},
    {2, {OP_MATMUL, OP_BATCH_NORM}},
    {2, {OP_ADD, OP_LAYER_NORM}},
    {2, {OP_DIV, OP_MUL}},
    {3, {OP_MUL, OP_SIGMOID, OP_MUL}},
    {2, {OP_SIGMOID, OP_LOG}},
    {2, {OP_SIGMOID, OP_POW}},
    {3, {OP_SIGMOID, OP_TRANSPOSE, OP_DIV}},
    {2, {OP_SOFTPLUS, OP_SQRT}},
    {2, {OP_SQRT, OP_RELU}},
    {2, {OP_LOG, OP_CLIP}},
    {2, {OP_LOG, OP_MAX}},
    {1, {OP_RESIZE}},
};

// Mostly `usual`.
static ValueId nearly(Chain *chain, float usual) {
    return graph_add_scalar(&chain->suite.graph, TYPE_FLOAT32,
                            one_in(chain, 6) ? pick_number(chain) : usual);
}

// Mostly in this order.
static ValueId combine(Chain *chain, Op op, ValueId left, ValueId right) {
    bool swaps = one_in(chain, op == OP_ADD || op == OP_MUL ? 2 : 8);
    return graph_add_binary(&chain->suite.graph, op, swaps ? right : left, swaps ? left : right);
}

// A layer norm or an RMS norm in primitives, or something like one.
static ValueId add_normalisation(Chain *chain) {
    Suite *suite = &chain->suite;
    Attributes over = pick_attributes(chain, OP_REDUCE_MEAN);
    over.axes = one_in(chain, 3) && over.axes ? over.axes : 1u << (shape_of(chain).rank - 1);
    over.keep_dims = !one_in(chain, 8);
    ValueId x = chain->x;
    if (one_in(chain, 2))
        x = combine(chain, OP_SUB, x, apply(suite, OP_REDUCE_MEAN, x, over));
    if (one_in(chain, 8))
        over.axes = 1u << over.axis;
    ValueId square = one_in(chain, 3)
                         ? combine(chain, OP_MUL, x, x)
                         : graph_add_binary(&suite->graph, OP_POW, x,
                                            graph_add_scalar(&suite->graph, TYPE_FLOAT32,
                                                             one_in(chain, 3) ? 4 : 2));
    ValueId epsilon = one_in(chain, 6)
                          ? apply(suite, OP_ABS, broadcast_operand(chain, TYPE_FLOAT32), over)
                          : graph_add_scalar(&suite->graph, TYPE_FLOAT32, 0.1f);
    ValueId variance = combine(chain, OP_ADD, apply(suite, OP_REDUCE_MEAN, square, over), epsilon);
    x = combine(chain, OP_DIV, one_in(chain, 8) ? chain->x : x,
                apply(suite, OP_SQRT, variance, over));
    Shape row = SHAPE(shape_of(chain).dims[shape_of(chain).rank - 1]);
    for (int step = 0; step < 2; step++)
        x = combine(chain, step ? OP_ADD : OP_MUL, x,
                    one_in(chain, 3) ? broadcast_operand(chain, TYPE_FLOAT32)
                                     : constant(suite, row));
    return x;
}

// Likewise for GELU, by Erf or by Tanh.
static ValueId add_gelu(Chain *chain) {
    Graph *graph = &chain->suite.graph;
    ValueId x = chain->x, step;
    if (one_in(chain, 2)) {
        step = graph_add_unary(graph, OP_ERF,
                               combine(chain, OP_DIV, x, nearly(chain, (float)M_SQRT2)));
    } else {
        ValueId cube = graph_add_binary(graph, OP_POW, x, graph_add_scalar(graph, TYPE_FLOAT32, 3));
        ValueId sum =
            combine(chain, OP_ADD, x, combine(chain, OP_MUL, cube, nearly(chain, 0.044715f)));
        step = graph_add_unary(graph, OP_TANH,
                               combine(chain, OP_MUL, sum, nearly(chain, sqrtf((float)M_2_PI))));
    }
    step = combine(chain, OP_ADD, step, nearly(chain, 1));
    ValueId half = nearly(chain, 0.5f), factor = one_in(chain, 6) ? chain->earlier : x;
    return one_in(chain, 2) ? combine(chain, OP_MUL, combine(chain, OP_MUL, factor, half), step)
                            : combine(chain, OP_MUL, combine(chain, OP_MUL, factor, step), half);
}

static void try_spelt_layer(Chain *chain) {
    if (value_of(chain, chain->x)->type != TYPE_FLOAT32 || shape_of(chain).rank == 0)
        return;
    ValueId result = one_in(chain, 3) ? add_gelu(chain) : add_normalisation(chain);
    chain->suite.graph.error = (Error){0};
    chain->x = result == NO_VALUE ? chain->x : result;
}

// By a hash of its name, so that a new row in the operator table leaves most chains as they are.
static Op pick_operator(Chain *chain) {
    uint64_t draw = (uint64_t)pick(chain, 0, 1 << 20), highest = 0;
    Op best = 0;
    for (Op op = 0; op < OP_COUNT; op++) {
        uint64_t hash = draw;
        for (const char *letter = op_info(op)->name; *letter; letter++)
            hash = hash_mix(hash, (uint64_t)*letter);
        best = hash > highest ? op : best;
        highest = hash > highest ? hash : highest;
    }
    return best;
}

static void write_chain(const char *folder, uint32_t seed) {
    Chain chain = {.suite = {.folder = folder, .seed = (uint32_t)hash_mix(seed, 0)}};
    int64_t motif = pick(&chain, -(int64_t)COUNT_OF(MOTIFS), COUNT_OF(MOTIFS) - 1);
    int count = motif < 0 ? (int)pick(&chain, 1, MOST_STEPS) : MOTIFS[motif].count;
    start(&chain);
    for (int step = 0, tries = 0; step < count && tries < MOST_TRIES; tries++) {
        // After many failures, another operator may make the shape that the motif needs.
        bool follows_motif = motif >= 0 && tries % 16 != 15;
        Op op = follows_motif ? MOTIFS[motif].ops[step] : pick_operator(&chain);
        step += try_step(&chain, op) && (follows_motif || motif < 0);
    }
    if (motif < 0 && one_in(&chain, 3))
        try_spelt_layer(&chain);
    output(&chain.suite, chain.x);
    char name[16];
    snprintf(name, sizeof name, "%u", seed);
    finish(&chain.suite, name);
}

static void chains_are_written(void **state) {
    char **words = *state;
    uint32_t first = words ? strtoul(words[1], NULL, 10) : 0;
    uint32_t count = words ? strtoul(words[2], NULL, 10) : 100;
    for (uint32_t seed = first; seed < first + count; seed++)
        write_chain(words ? words[0] : NULL, seed);
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_prestate(chains_are_written, argc == 4 ? argv + 1 : NULL)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
