// A compiler may multiply a channel gate into the next layer's weights, while the program runs.
#include "graph/kernels/kernels.h"
#include "graph/rules/rules.h"

// Where each element of a value comes from.
typedef struct {
    ValueId origin;
    double *indices; // NULL if memory ran out
} Trace;

static const Node *simple_move(const Graph *graph, ValueId id) {
    const Value *value = graph_value(graph, id);
    const Node *node = value->kind == VALUE_COMPUTED ? graph_node(graph, value->producer) : NULL;
    bool is_simple = node && op_info(node->op)->family == FAMILY_MOVE && node->op != OP_PAD &&
                     node->inputs.count == 1;
    return is_simple ? node : NULL;
}

static ValueId behind_moves(const Graph *graph, ValueId id) {
    while (simple_move(graph, id))
        id = match_input(simple_move(graph, id), 0);
    return id;
}

// Runs the moves on elements that hold their own index.
static Trace trace_moves(Graph *graph, ValueId id) {
    const Node *move = simple_move(graph, id);
    int64_t size = match_size(graph, id);
    Trace source = move ? trace_moves(graph, match_input(move, 0)) : (Trace){id, NULL};
    Trace trace = {source.origin, calloc(size, sizeof(double))};
    bool ok = (trace.indices && (!move || source.indices)) || error_no_memory(&graph->error);
    for (int64_t i = 0; ok && !move && i < size; i++)
        trace.indices[i] = (double)i;
    if (ok && move) {
        Operand operand = {match_shape(graph, match_input(move, 0)), .numbers = source.indices};
        ok = kernels_run_float64(move, &operand, match_shape(graph, id), trace.indices, NULL,
                                 &graph->error);
    }
    free(source.indices);
    if (!ok) {
        free(trace.indices);
        trace.indices = NULL;
    }
    return trace;
}

typedef struct {
    const Node *conv, *product;
    Trace weights, factors[2];
    size_t gate; // which of the factors
} Gating;

static int64_t factor_index(const Graph *graph, const Gating *gating, size_t side, int64_t weight) {
    int64_t index = shape_broadcast_index(match_shape(graph, match_input(gating->product, side)),
                                          match_shape(graph, gating->product->output),
                                          (int64_t)gating->weights.indices[weight]);
    return (int64_t)gating->factors[side].indices[index];
}

// Whether each weight meets the gate's element for the channel that it reads.
static bool gates_input_channels(const Graph *graph, const Gating *gating) {
    const Shape *shape = match_shape(graph, match_input(gating->conv, 1));
    int64_t taps = shape_span(shape, 2, shape->rank), inputs = shape->dims[1];
    int64_t group_size = shape_size(shape) / gating->conv->attributes.group;
    for (int64_t i = 0; i < shape_size(shape); i++)
        if (factor_index(graph, gating, gating->gate, i) !=
            i / group_size * inputs + i / taps % inputs)
            return false;
    return true;
}

static ValueId add_gated_conv(Graph *graph, const Gating *gating) {
    const Node *conv = gating->conv;
    const Shape *map = match_shape(graph, match_input(conv, 0));
    ValueId weights =
        graph_add_constant(graph, TYPE_FLOAT32, *match_shape(graph, match_input(conv, 1)));
    const float *numbers = match_floats(graph, gating->factors[1 - gating->gate].origin);
    for (int64_t i = 0; weights != NO_VALUE && i < match_size(graph, weights); i++)
        ((float *)graph_value(graph, weights)->data)[i] =
            numbers[factor_index(graph, gating, 1 - gating->gate, i)];
    ValueId gate = graph_add_reshape(graph, gating->factors[gating->gate].origin,
                                     (Shape){map->rank, {1, map->dims[1], 1, 1, 1}});
    ValueId inputs[] = {graph_add_binary(graph, OP_MUL, match_input(conv, 0), gate), weights,
                        conv->inputs.count > 2 ? match_input(conv, 2) : NO_VALUE};
    return graph_add_node(graph, OP_CONV, inputs, conv->inputs.count, &conv->attributes);
}

// Conv(x, W * gate), with one element of the gate for each input channel and any moves between
// -> Conv(x * gate, W). Rounds differently.
ValueId rule_gated_weights(Rewriter *rewriter, const Node *node) {
    Graph *graph = rewriter->graph;
    const Node *product = node->op == OP_CONV
                              ? match_op(graph, behind_moves(graph, match_input(node, 1)), OP_MUL)
                              : NULL;
    if (!product)
        return NO_VALUE;
    Gating gating = {.conv = node, .product = product};
    gating.gate = match_floats(graph, behind_moves(graph, match_input(product, 0))) ? 1 : 0;
    ValueId gate = behind_moves(graph, match_input(product, gating.gate));
    if (rewriter_is_constant(rewriter, gate) ||
        match_size(graph, gate) != match_shape(graph, match_input(node, 0))->dims[1] ||
        !match_floats(graph, behind_moves(graph, match_input(product, 1 - gating.gate))))
        return NO_VALUE;
    gating.weights = trace_moves(graph, match_input(node, 1));
    for (size_t side = 0; side < 2; side++)
        gating.factors[side] = trace_moves(graph, match_input(product, side));
    bool fits = gating.weights.indices && gating.factors[0].indices && gating.factors[1].indices &&
                gates_input_channels(graph, &gating);
    ValueId result = fits ? add_gated_conv(graph, &gating) : NO_VALUE;
    free(gating.weights.indices);
    free(gating.factors[0].indices);
    free(gating.factors[1].indices);
    return result;
}
