// Operators that onnxruntime has only in part, only roughly, or fuses wrongly.
#include "emit/portable/spelling.h"
#include "graph/rules/match.h"

// onnxruntime's LRN needs four axes, an odd size, and a positive alpha and beta. Here the window
// slides over the channels as over the rows of a map.
ValueId spell_lrn(const Speller *speller, const Node *node) {
    Graph *graph = speller->graph;
    if (node->op != OP_LRN)
        return NO_VALUE;
    const Attributes *own = &node->attributes;
    ValueId x = node->inputs.items[0];
    Shape shape = graph_value(graph, x)->shape;
    if (speller->runtime != RUNTIME_ONNX || (shape.rank == 4 && own->size % 2 && own->alpha > 0 &&
                                             own->beta > 0 && !lacks_float64(speller, node)))
        return NO_VALUE;
    Shape map = SHAPE(shape.dims[0], 1, shape.dims[1], shape_area(&shape));
    ValueId squares = graph_add_reshape(graph, graph_add_binary(graph, OP_MUL, x, x), map);
    Window window = {2, {own->size, 1}, {1, 1}, {1, 1}, {(own->size - 1) / 2}, {own->size / 2}};
    ValueId mean = graph_add_node(graph, OP_AVERAGE_POOL, &squares, 1,
                                  &(Attributes){.window = window, .count_include_pad = true});
    ValueId base =
        graph_add_with_number(graph, OP_MUL, graph_add_reshape(graph, mean, shape), own->alpha);
    base = graph_add_with_number(graph, OP_ADD, base, own->bias);
    return graph_add_binary(graph, OP_DIV, x,
                            graph_add_with_number(graph, OP_POW, base, own->beta));
}

// onnxruntime pools over three axes at most.
ValueId spell_global_pool(const Speller *speller, const Node *node) {
    int rank = graph_value(speller->graph, node->output)->shape.rank;
    if ((node->op != OP_GLOBAL_AVERAGE_POOL && node->op != OP_GLOBAL_MAX_POOL) ||
        (rank <= 2 + MAX_SPATIAL_RANK && !lacks_float64(speller, node)))
        return NO_VALUE;
    return graph_add_node(
        speller->graph, node->op == OP_GLOBAL_MAX_POOL ? OP_REDUCE_MAX : OP_REDUCE_MEAN,
        node->inputs.items, 1, &(Attributes){.axes = (1u << rank) - 4, .keep_dims = true});
}

// onnxruntime's Sigmoid is off by up to 1e-7 however small it is, and is 0 below -18. So its
// logarithm would be wrong, or infinite.
ValueId spell_sigmoid(const Speller *speller, const Node *node) {
    Graph *graph = speller->graph;
    if (node->op != OP_SIGMOID || speller->runtime != RUNTIME_ONNX ||
        !speller->ranges[node->output].is_magnified)
        return NO_VALUE;
    ValueId one = graph_add_scalar(graph, graph_type(graph, node->output), 1);
    ValueId power =
        graph_add_unary(graph, OP_EXP, graph_add_unary(graph, OP_NEG, node->inputs.items[0]));
    return graph_add_binary(graph, OP_DIV, one, graph_add_binary(graph, OP_ADD, power, one));
}

// onnxruntime takes ReduceMean(Pow(x)) and what follows for a layer norm or an RMS norm, whatever
// the exponent, keepdims and the order of the operands. The same power in other nodes is safe.
ValueId spell_moment(const Speller *speller, const Node *node) {
    Graph *graph = speller->graph;
    if (node->op != OP_POW || speller->runtime != RUNTIME_ONNX ||
        !speller->ranges[node->output].is_averaged)
        return NO_VALUE;
    ValueId base = node->inputs.items[0], exponent = node->inputs.items[1];
    double number;
    if (match_number(graph, exponent, &number) && number == 2 &&
        shape_equal(graph_shape(graph, base), graph_shape(graph, node->output)))
        return graph_add_binary(graph, OP_MUL, base, base);
    ValueId power = graph_add_binary(graph, OP_POW, base, exponent);
    return graph_add_unary(graph, OP_NEG, graph_add_unary(graph, OP_NEG, power));
}
