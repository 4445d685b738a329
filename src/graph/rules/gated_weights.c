// A compiler may multiply a channel gate into the next layer's weights, while the program runs.
#include "graph/rules/elements.h"
#include "graph/rules/rules.h"

static const Node *simple_move(const Graph *graph, ValueId id) {
    const Node *move = elements_move(graph, id);
    return move && move->inputs.count == 1 ? move : match_op(graph, id, OP_EXPAND);
}

static Element behind_moves(const Graph *graph, ValueId id, int64_t index) {
    Element element = {index, id};
    for (const Node *move; (move = simple_move(graph, element.value));)
        element = elements_behind(graph, move, element.index);
    return element;
}

// The element of one factor that goes into that element of the product.
static Element factor_of(const Graph *graph, const Node *product, size_t side, int64_t index) {
    ValueId factor = match_input(product, side);
    return behind_moves(graph, factor,
                        shape_broadcast_index(graph_shape(graph, factor),
                                              graph_shape(graph, product->output), index));
}

// The weights without the gate. NO_VALUE unless each meets the gate's element for its channel.
static ValueId add_plain_weights(Graph *graph, const Node *conv, const Node *product, size_t gate) {
    const Shape *shape = match_input_shape(graph, conv, 1);
    int64_t taps = shape_area(shape), inputs = shape->dims[1];
    int64_t size = shape_size(shape), group_size = size / conv->attributes.group;
    const Value *numbers = match_floats(graph, factor_of(graph, product, 1 - gate, 0).value);
    ValueId weights = numbers ? graph_add_constant(graph, numbers->type, *shape) : NO_VALUE;
    for (int64_t i = 0; weights != NO_VALUE && i < size; i++) {
        int64_t index = behind_moves(graph, match_input(conv, 1), i).index;
        if (factor_of(graph, product, gate, index).index !=
            i / group_size * inputs + i / taps % inputs)
            return NO_VALUE;
        graph_set_constant_element(
            graph_value(graph, weights), i,
            graph_constant_element(numbers, factor_of(graph, product, 1 - gate, index).index));
    }
    return weights;
}

// Conv(x, W * gate), with one element of the gate for each input channel and any moves between
// -> Conv(x * gate, W). Rounds differently.
ValueId rule_gated_weights(Rewriter *rewriter, const Node *node) {
    Graph *graph = rewriter->graph;
    const Node *product =
        match_op(graph, behind_moves(graph, match_input(node, 1), 0).value, OP_MUL);
    if (!product)
        return NO_VALUE;
    size_t side = match_floats(graph, factor_of(graph, product, 0, 0).value) ? 1 : 0;
    ValueId gate = factor_of(graph, product, side, 0).value;
    const Shape *map = match_input_shape(graph, node, 0);
    ValueId weights =
        rewriter_is_constant(rewriter, gate) || graph_size(graph, gate) != map->dims[1]
            ? NO_VALUE
            : add_plain_weights(graph, node, product, side);
    if (weights == NO_VALUE)
        return NO_VALUE;
    gate = graph_add_reshape(graph, gate, (Shape){map->rank, {1, map->dims[1], 1, 1, 1}});
    ValueId inputs[] = {graph_add_binary(graph, OP_MUL, match_input(node, 0), gate), weights,
                        node->inputs.count > 2 ? match_input(node, 2) : NO_VALUE};
    return graph_add_node(graph, OP_CONV, inputs, node->inputs.count, &node->attributes);
}
