// Relu(Sqrt(x)) is 0 for a negative x in our evaluator, as it is with x86's maxps. The runtimes
// pass the NaN on, or not, as they please. So where finite inputs can give a NaN, a maximum or a
// minimum becomes a comparison and a Where, whose meaning is defined.
#include <math.h>

#include "emit/portable/spelling.h"

// `b` if either is a NaN.
static ValueId add_extreme(Graph *graph, Op op, ValueId a, ValueId b) {
    return graph_add_where(
        graph, graph_add_binary(graph, OP_LESS, op == OP_MAX ? b : a, op == OP_MAX ? a : b), a, b);
}

static ValueId add_bound(Graph *graph, Op op, ValueId x, double bound) {
    return add_extreme(graph, op, x, graph_add_scalar(graph, graph_type(graph, x), bound));
}

static ValueId add_clip(Graph *graph, ValueId x, double low, double high) {
    return add_bound(graph, OP_MIN, add_bound(graph, OP_MAX, x, low), high);
}

static ValueId add_hard_sigmoid(Graph *graph, ValueId x, double alpha, double beta) {
    x = graph_add_with_number(graph, OP_MUL, x, alpha);
    return add_clip(graph, graph_add_with_number(graph, OP_ADD, x, beta), 0, 1);
}

// The extreme of many elements passes over NaNs.
static ValueId add_search(const Speller *speller, const Node *node) {
    Graph *graph = speller->graph;
    ValueId x = node->inputs.items[0];
    ValueId loser = graph_add_scalar(graph, graph_type(graph, x),
                                     node->op == OP_REDUCE_MIN ? INFINITY : -INFINITY);
    x = graph_add_where(graph, graph_add_unary(graph, OP_IS_NAN, x), loser, x);
    Node search = *node;
    search.inputs = (ValueList){&x, 1, 0};
    ValueId spelt = spell_global_pool(speller, &search);
    return spelt != NO_VALUE ? spelt : graph_add_node(graph, node->op, &x, 1, &node->attributes);
}

ValueId spell_nan_handling(const Speller *speller, const Node *node) {
    Graph *graph = speller->graph;
    bool meets_nan = false;
    for (size_t slot = 0; slot < node->inputs.count; slot++)
        meets_nan |= speller->ranges[node->inputs.items[slot]].may_be_nan;
    if (!meets_nan)
        return NO_VALUE;
    ValueId x = node->inputs.items[0];
    switch (node->op) {
    case OP_MAX:
    case OP_MIN: return add_extreme(graph, node->op, x, node->inputs.items[1]);
    case OP_RELU: return add_bound(graph, OP_MAX, x, 0);
    case OP_CLIP: return add_clip(graph, x, node->attributes.alpha, node->attributes.beta);
    case OP_HARD_SIGMOID:
        return add_hard_sigmoid(graph, x, node->attributes.alpha, node->attributes.beta);
    case OP_MAX_POOL:
    case OP_GLOBAL_MAX_POOL:
    case OP_REDUCE_MAX:
    case OP_REDUCE_MIN:
    case OP_TOP_K:
    case OP_ARG_MAX: return add_search(speller, node);
    default: return NO_VALUE;
    }
}
