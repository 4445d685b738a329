// Rules for pools and reductions.
#include <math.h>

#include "graph/infer.h"
#include "graph/kernels/indexing.h"
#include "graph/rules/rules.h"

// sum / constant or sum * constant.
typedef struct {
    const Node *sum;
    ValueId constant;
    bool divides;
    ElementType type;
} Scaling;

static bool parse_scaling(const Graph *graph, const Node *node, Op op, Scaling *scaling) {
    enum { SUM, FACTOR };
    Match match;
    if (!pattern_match(graph, node->output, NODE(node->op, ANY(SUM), FLOATS(FACTOR)), &match))
        return false;
    *scaling = (Scaling){match_root_op(graph, match.at[SUM], op), match.at[FACTOR],
                         node->op == OP_DIV, graph_type(graph, node->output)};
    return scaling->sum &&
           graph_size(graph, scaling->sum->output) == graph_size(graph, node->output);
}

// A compiler may round a reciprocal twice, as in 1/7 * 1/7.
static bool divides_by(const Scaling *scaling, double number, int64_t count) {
    double ratio = scaling->divides ? number / (double)count : number * (double)count;
    return fabs(ratio - 1) <= 2 * type_epsilon(scaling->type);
}

// How many elements an AveragePool counts for element `index` of its result.
static int64_t window_count(const Attributes *pool, const Shape *input, const Shape *result,
                            int64_t index) {
    const Window *window = &pool->window;
    int64_t count = 1;
    for (int axis = window->rank - 1; axis >= 0; axis--) {
        int64_t first =
            index % result->dims[axis + 2] * window->stride[axis] - window->pad_begin[axis];
        int64_t end = first + window->kernel[axis], limit = input->dims[axis + 2];
        if (pool->count_include_pad)
            limit += window->pad_end[axis];
        else if (first < 0)
            first = 0;
        count *= (end < limit ? end : limit) - first;
        index /= result->dims[axis + 2];
    }
    return count;
}

static bool explains_divisors(const Graph *graph, const Scaling *scaling, const Attributes *pool) {
    const Shape *input = match_input_shape(graph, scaling->sum, 0);
    const Shape *result = graph_shape(graph, scaling->sum->output);
    for (int axis = 0; axis < pool->window.rank; axis++)
        if (infer_window_count(&pool->window, axis, input->dims[axis + 2], pool->ceil_mode) !=
            result->dims[axis + 2])
            return false;
    const Value *numbers = match_floats(graph, scaling->constant);
    Shape divisors = shape_with_rank(graph_shape(graph, scaling->constant), result->rank);
    bool is_same_for_all_planes = shape_span(&divisors, 0, 2) == 1;
    int64_t size = shape_span(result, is_same_for_all_planes ? 2 : 0, result->rank);
    for (int64_t i = 0; i < size; i++)
        if (!divides_by(
                scaling,
                graph_constant_element(numbers, shape_broadcast_index(&divisors, result, i)),
                window_count(pool, input, result, i)))
            return false;
    return true;
}

// Steps through every pad_end up to that of `widest`, downwards. False after the last.
static bool next_narrower_pads(Window *window, const Window *widest) {
    for (int axis = 0; axis < window->rank; axis++) {
        if (window->pad_end[axis]-- > 0)
            return true;
        window->pad_end[axis] = widest->pad_end[axis];
    }
    return false;
}

static bool find_average(const Graph *graph, const Scaling *scaling, Attributes *pool) {
    const Window *window = &scaling->sum->attributes.window;
    *pool = (Attributes){.window = *window};
    if (explains_divisors(graph, scaling, pool))
        return true;
    pool->count_include_pad = true;
    if (explains_divisors(graph, scaling, pool))
        return true;
    // Some of pad_end may be the overhang of ceil_mode, which is not counted even though pads are.
    pool->ceil_mode = true;
    while (next_narrower_pads(&pool->window, window))
        if (explains_divisors(graph, scaling, pool))
            return true;
    return false;
}

static bool pads_exceed_kernel(const Window *window) {
    for (int axis = 0; axis < window->rank; axis++)
        if (window->pad_begin[axis] >= window->kernel[axis] ||
            window->pad_end[axis] >= window->kernel[axis])
            return true;
    return false;
}

static bool suits_average_pool(const Window *window) {
    return !window_is_dilated(window) && !pads_exceed_kernel(window);
}

// SumPool(x) / counts or SumPool(x) * (1 / counts) -> AveragePool. Within two ulps.
ValueId rule_average_pool(Rewriter *rewriter, const Node *node) {
    Graph *graph = rewriter->graph;
    Scaling scaling;
    Attributes pool;
    if (!parse_scaling(graph, node, OP_SUM_POOL, &scaling) ||
        !shape_equal(graph_shape(graph, scaling.sum->output), graph_shape(graph, node->output)) ||
        !suits_average_pool(&scaling.sum->attributes.window) ||
        !find_average(graph, &scaling, &pool))
        return NO_VALUE;
    return graph_add_node(graph, OP_AVERAGE_POOL, scaling.sum->inputs.items, 1, &pool);
}

// ReduceSum(x) / n or ReduceSum(x) * (1 / n) -> ReduceMean. Within two ulps.
ValueId rule_mean(Rewriter *rewriter, const Node *node) {
    Graph *graph = rewriter->graph;
    Scaling scaling;
    double number;
    if (!parse_scaling(graph, node, OP_REDUCE_SUM, &scaling) ||
        !match_number(graph, scaling.constant, &number))
        return NO_VALUE;
    ValueId x = match_input(scaling.sum, 0);
    if (!divides_by(&scaling, number, graph_size(graph, x) / graph_size(graph, node->output)))
        return NO_VALUE;
    return graph_add_node(graph, OP_REDUCE_MEAN, &x, 1, &scaling.sum->attributes);
}

static bool covers_whole_map(const Node *node, const Shape *input) {
    const Window *window = &node->attributes.window;
    bool is_pool = op_info(node->op)->family == FAMILY_POOL;
    bool fits = input->rank > 2;
    for (int axis = 0; axis < input->rank; axis++)
        if (!is_pool)
            fits &= input->dims[axis] == 1 || (node->attributes.axes >> axis & 1) == (axis >= 2);
        else if (axis >= 2)
            fits &= window->kernel[axis - 2] == input->dims[axis] && !window->pad_begin[axis - 2] &&
                    !window->pad_end[axis - 2];
    return fits;
}

// A sequence of rows has three axes too, and is no map.
static bool holds_tokens(const Graph *graph, ValueId id) {
    enum { MOST_STEPS = 16 }; // enough to pass an activation and a residual
    for (int steps = graph_shape(graph, id)->rank == 3 ? MOST_STEPS : 0; steps-- > 0;) {
        const Node *node = graph_producer(graph, match_root(graph, id));
        if (!node)
            return false;
        if (!op_is_elementwise(node->op))
            return node->op == OP_MATMUL || node->op == OP_GEMM || node->op == OP_GATHER ||
                   node->op == OP_LAYER_NORM;
        id = match_data_input(graph, node);
    }
    return false;
}

// A mean or maximum over all spatial axes, as a reduction or as one window -> GlobalAveragePool or
// GlobalMaxPool. Exact but for the order of the sum.
ValueId rule_global_pool(Rewriter *rewriter, const Node *node) {
    Graph *graph = rewriter->graph;
    bool is_mean = node->op == OP_REDUCE_MEAN || node->op == OP_AVERAGE_POOL;
    if (!covers_whole_map(node, match_input_shape(graph, node, 0)) ||
        holds_tokens(graph, match_input(node, 0)))
        return NO_VALUE;
    return graph_add_unary(graph, is_mean ? OP_GLOBAL_AVERAGE_POOL : OP_GLOBAL_MAX_POOL,
                           match_input(node, 0));
}

// SumPool(x) -> AveragePool(x) * kernel size, which rounds twice more; or, for a window that
// AveragePool cannot have, a depthwise Conv with weights of 1.
ValueId rule_lower_sum_pool(Rewriter *rewriter, const Node *node) {
    Graph *graph = rewriter->graph;
    const Window *window = &node->attributes.window;
    ValueId x = match_input(node, 0);
    if (suits_average_pool(window)) {
        Attributes pool = {.window = *window, .count_include_pad = true};
        ValueId average = graph_add_node(graph, OP_AVERAGE_POOL, &x, 1, &pool);
        return graph_add_with_number(graph, OP_MUL, average, (double)window_tap_count(window));
    }
    int64_t channels = graph_shape(graph, x)->dims[1];
    Shape weights = {window->rank + 2, {channels, 1}};
    for (int axis = 0; axis < window->rank; axis++)
        weights.dims[axis + 2] = window->kernel[axis];
    return graph_add_node(graph, OP_CONV,
                          (ValueId[]){x, match_add_filled(graph, graph_type(graph, x), weights, 1)},
                          2, &(Attributes){.window = *window, .group = channels});
}

static ValueId add_lowest_border(Graph *graph, ValueId x, int axis, int64_t width, bool before) {
    if (x == NO_VALUE || width == 0)
        return x;
    Shape shape = *graph_shape(graph, x);
    shape.dims[axis] = width;
    ElementType type = graph_type(graph, x);
    ValueId border = match_add_filled(graph, type, shape, TYPE_INFO[type].lowest);
    ValueId parts[] = {before ? border : x, before ? x : border};
    return graph_add_node(graph, OP_CONCAT, parts, 2, &(Attributes){.axis = axis});
}

// A MaxPool with a pad as wide as its kernel, which runtimes refuse -> an unpadded MaxPool of x
// with borders of -FLT_MAX. Exact for windows that hold a finite element.
ValueId rule_wide_pool_pads(Rewriter *rewriter, const Node *node) {
    Graph *graph = rewriter->graph;
    if (!pads_exceed_kernel(&node->attributes.window))
        return NO_VALUE;
    Attributes pool = node->attributes;
    ValueId x = match_input(node, 0);
    for (int axis = 0; axis < pool.window.rank; axis++) {
        x = add_lowest_border(graph, x, axis + 2, pool.window.pad_begin[axis], true);
        x = add_lowest_border(graph, x, axis + 2, pool.window.pad_end[axis], false);
        pool.window.pad_begin[axis] = pool.window.pad_end[axis] = 0;
    }
    return graph_add_node(graph, OP_MAX_POOL, &x, 1, &pool);
}

// A pool whose trailing pads are what ceil_mode adds to even ones -> the pool with ceil_mode.
// Exact.
ValueId rule_ceil_mode(Rewriter *rewriter, const Node *node) {
    Graph *graph = rewriter->graph;
    if (node->attributes.ceil_mode || node->attributes.count_include_pad)
        return NO_VALUE;
    Attributes pool = node->attributes;
    const Shape *input = match_input_shape(graph, node, 0);
    for (int axis = 0; axis < pool.window.rank; axis++) {
        int64_t length = input->dims[axis + 2],
                count = graph_shape(graph, node->output)->dims[axis + 2];
        pool.window.pad_end[axis] = pool.window.pad_begin[axis];
        if (infer_window_count(&pool.window, axis, length, true) != count)
            return NO_VALUE;
        pool.ceil_mode |= infer_window_count(&pool.window, axis, length, false) != count;
    }
    return pool.ceil_mode ? graph_add_node(graph, node->op, node->inputs.items, 1, &pool)
                          : NO_VALUE;
}
