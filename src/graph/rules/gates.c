// A Gemm between two maps, as in squeeze-and-excite, was a Conv in the source.
#include "graph/rules/rules.h"

typedef struct {
    bool comes_from_map;
    int gated_rank; // the rank of the map over which the value ends up broadcast, or 0
} Role;

static bool has_map_rank(const Shape *shape) {
    return shape->rank > 2 && shape->rank <= MAX_SPATIAL_RANK + 2;
}

static bool has_several_positions(const Shape *shape) {
    return has_map_rank(shape) && shape_area(shape) > 1;
}

// How many of a node's first inputs lie on the path of a gate.
static size_t path_inputs(const Node *node) {
    if (op_is_elementwise(node->op))
        return node->inputs.count;
    return op_is_view(node->op) || node->op == OP_GEMM || node->op == OP_BATCH_NORM ? 1 : 0;
}

static void mark_sources(const Rewriter *rewriter, Role *roles) {
    const Graph *graph = rewriter->graph;
    FOR_EACH (const ValueId *, input, &graph->inputs)
        roles[*input].comes_from_map = has_map_rank(graph_shape(graph, *input));
    FOR_EACH_NODE (node, graph, &rewriter->order) {
        if (rewriter_is_constant(rewriter, node->output))
            continue;
        Role *role = &roles[node->output];
        role->comes_from_map =
            !op_is_view(node->op) && has_map_rank(graph_shape(graph, node->output));
        for (size_t slot = 0; slot < path_inputs(node); slot++)
            role->comes_from_map |= roles[match_input(node, slot)].comes_from_map;
    }
}

static void mark_gates_of(const Graph *graph, const Node *node, Role *roles) {
    const Shape *result = graph_shape(graph, node->output);
    bool broadcasts = op_is_elementwise(node->op) || node->op == OP_EXPAND;
    if (!has_several_positions(result)) {
        for (size_t slot = 0; roles[node->output].gated_rank && slot < path_inputs(node); slot++)
            roles[match_input(node, slot)].gated_rank = roles[node->output].gated_rank;
        return;
    }
    for (size_t slot = 0; broadcasts && slot < node->inputs.count; slot++) {
        Shape operand = shape_with_rank(match_input_shape(graph, node, slot), result->rank);
        if (!has_several_positions(&operand))
            roles[match_input(node, slot)].gated_rank = result->rank;
    }
}

// Turns the Gemm into a Reshape of the Conv. Settling shapes then removes the Reshapes.
static void convert(Rewriter *rewriter, NodeId id, int rank) {
    Graph *graph = rewriter->graph;
    const Node gemm = *graph_node(graph, id);
    Shape matrix = *match_input_shape(graph, &gemm, 0);
    Shape map = *graph_shape(graph, match_root(graph, match_input(&gemm, 0)));
    if (!has_map_rank(&map) || map.dims[0] != matrix.dims[0])
        map = (Shape){rank, {matrix.dims[0], matrix.dims[1], 1, 1, 1}};
    Shape result = *graph_shape(graph, gemm.output), weights = map;
    weights.dims[0] = result.dims[1];
    Attributes attributes = {.window = {map.rank - 2, .stride = {1, 1, 1}, .dilation = {1, 1, 1}},
                             .group = 1};
    for (int axis = 2; axis < map.rank; axis++)
        attributes.window.kernel[axis - 2] = map.dims[axis];

    graph->region = gemm.region;
    ValueId *inputs = gemm.inputs.items;
    inputs[0] = graph_add_reshape(graph, inputs[0], map);
    inputs[1] = graph_add_reshape(graph, inputs[1], weights);
    inputs[0] = graph_add_node(graph, OP_CONV, inputs, gemm.inputs.count, &attributes);
    rewriter_require(rewriter, inputs[0] != NO_VALUE);
    list_last(&graph->nodes)->first_region = gemm.first_region;
    Node *node = graph_node(graph, id);
    node->op = OP_RESHAPE;
    node->inputs.count = 1;
    node->attributes.shape = result;
}

// Gemm(Reshape(map), W) -> Conv(map, W) with a kernel as large as the map, if its result is later
// broadcast over a map. Elementwise nodes and other such Gemms may lie between. Exact but for the
// order of the sum.
int pass_gate_conv(Rewriter *rewriter) {
    Graph *graph = rewriter->graph;
    Role *roles = arena_array(&rewriter->arena, Role, graph->values.count);
    mark_sources(rewriter, roles);
    for (size_t i = rewriter->order.count; i-- > 0;)
        mark_gates_of(graph, graph_node(graph, rewriter->order.items[i]), roles);
    int hits = 0;
    for (size_t i = 0; i < rewriter->order.count; i++) {
        const Node *node = graph_node(graph, rewriter->order.items[i]);
        const Role *role = &roles[node->output];
        if (node->op == OP_GEMM && role->comes_from_map && role->gated_rank) {
            convert(rewriter, rewriter->order.items[i], role->gated_rank);
            hits++;
        }
    }
    return hits;
}
