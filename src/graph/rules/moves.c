// Rules for operators that only move elements. All are exact.
#include "graph/rules/rules.h"

// Reshape(Reshape(x)) -> Reshape(x), and Reshape(x) to its own shape -> x.
ValueId rule_merge_reshapes(Rewriter *rewriter, const Node *node) {
    const Graph *graph = rewriter->graph;
    ValueId root = match_root(graph, node->output);
    bool is_idle = shape_equal(graph_shape(graph, root), graph_shape(graph, node->output));
    return is_idle || root != match_input(node, 0) ? root : NO_VALUE;
}

// Transpose(Transpose(x)) -> Transpose(x).
ValueId rule_merge_transposes(Rewriter *rewriter, const Node *node) {
    Graph *graph = rewriter->graph;
    const Node *first = match_op(graph, match_input(node, 0), OP_TRANSPOSE);
    if (!first)
        return NO_VALUE;
    Attributes both = {0};
    for (int axis = 0; axis < graph_shape(graph, node->output)->rank; axis++)
        both.perm[axis] = first->attributes.perm[node->attributes.perm[axis]];
    return graph_add_node(graph, OP_TRANSPOSE, first->inputs.items, 1, &both);
}

// Whether a move whose result has its input's size also keeps the elements' order.
static bool keeps_order(const Node *node, const Shape *result) {
    int previous = -1;
    for (int axis = 0; axis < result->rank; axis++) {
        if (result->dims[axis] == 1)
            continue;
        if (node->op == OP_SLICE && node->attributes.slice.step[axis] != 1)
            return false;
        if (node->op == OP_TRANSPOSE && node->attributes.perm[axis] < previous)
            return false;
        previous = node->attributes.perm[axis];
    }
    return true;
}

// A Transpose, Slice, Expand or Concat that leaves every element in place -> x or Reshape(x).
ValueId rule_idle_move(Rewriter *rewriter, const Node *node) {
    const Graph *graph = rewriter->graph;
    if (op_info(node->op)->family != FAMILY_MOVE || op_is_view(node->op) ||
        node->inputs.count != 1 ||
        graph_size(graph, node->output) != graph_size(graph, match_input(node, 0)))
        return NO_VALUE;
    return keeps_order(node, graph_shape(graph, node->output)) ? match_input(node, 0) : NO_VALUE;
}

// Reshape([N, C, ...]) to [N, K] -> Flatten.
ValueId rule_flatten(Rewriter *rewriter, const Node *node) {
    Graph *graph = rewriter->graph;
    const Shape *from = match_input_shape(graph, node, 0), *to = &node->attributes.shape;
    if (from->rank <= 2 || to->rank != 2 || from->dims[0] != to->dims[0])
        return NO_VALUE;
    return graph_add_node(graph, OP_FLATTEN, node->inputs.items, 1, &(Attributes){.axis = 1});
}

// An elementwise node of Reshape(x), where that only adds leading ones -> the node of x.
ValueId rule_leading_ones(Rewriter *rewriter, const Node *node) {
    Graph *graph = rewriter->graph;
    int rank = graph_shape(graph, node->output)->rank;
    for (size_t side = 0; op_info(node->op)->family == FAMILY_BINARY && side < 2; side++) {
        ValueId inputs[] = {match_input(node, 0), match_input(node, 1)};
        const Shape *view = graph_shape(graph, inputs[side]);
        inputs[side] = match_root(graph, inputs[side]);
        if (graph_shape(graph, inputs[side])->rank >= view->rank ||
            graph_shape(graph, inputs[1 - side])->rank != rank)
            continue;
        Shape widened = shape_with_rank(graph_shape(graph, inputs[side]), view->rank);
        if (shape_equal(&widened, view) && (node->op != OP_PRELU || side == 1))
            return graph_add_node(graph, node->op, inputs, 2, &node->attributes);
    }
    return NO_VALUE;
}
