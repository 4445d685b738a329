// Element types that ONNX allows for an operator, but for which a runtime has no kernel.
// onnxruntime has no Conv in float64, for one, and a Conv in float32 would lose half the digits.
#include "emit/portable/spelling.h"
#include "graph/kernels/indexing.h"

// The operand of a Conv or a pool as [batch, channels, taps, positions], with zeros for its
// padding. `counts`, if given, gets what an AveragePool divides by at each position.
static ValueId add_im2col(Graph *graph, const Node *node, double *counts) {
    ValueId x = node->inputs.items[0];
    Shape from = graph_value(graph, x)->shape, to = graph_value(graph, node->output)->shape;
    int64_t taps = window_tap_count(&node->attributes.window), area = shape_area(&to);
    int64_t zero = shape_area(&from); // the place after a plane's last
    ValueId indices = graph_add_constant(graph, TYPE_INT32, SHAPE(taps, area));
    if (indices == NO_VALUE)
        return NO_VALUE;
    int32_t *places = graph_value(graph, indices)->data;
    window_offsets(&node->attributes.window, node->op == OP_CONV_TRANSPOSE, &from, &to, places);
    for (int64_t i = 0; i < taps * area; i++) {
        if (counts)
            counts[i % area] += places[i] >= (node->attributes.count_include_pad ? TAP_IN_PAD : 0);
        places[i] = places[i] < 0 ? (int32_t)zero : places[i];
    }
    x = graph_add_reshape(graph, x, SHAPE(from.dims[0], from.dims[1], zero));
    x = graph_add_node(graph, OP_PAD, &x, 1, &(Attributes){.padding.end[2] = 1});
    return graph_add_node(graph, OP_GATHER, (ValueId[]){x, indices}, 2, &(Attributes){.axis = 2});
}

static ValueId add_conv(Graph *graph, const Node *node, Shape to) {
    ValueId weights = node->inputs.items[1];
    int64_t groups = node->attributes.group, filters = to.dims[1] / groups;
    int64_t taps = window_tap_count(&node->attributes.window), area = shape_area(&to);
    int64_t depth = graph_size(graph, weights) / to.dims[1];
    if (node->op == OP_CONV_TRANSPOSE) {
        weights = graph_add_reshape(graph, weights, SHAPE(groups, depth / taps, filters, taps));
        weights =
            graph_add_node(graph, OP_TRANSPOSE, &weights, 1, &(Attributes){.perm = {0, 2, 1, 3}});
    }
    ValueId columns = graph_add_reshape(graph, add_im2col(graph, node, NULL),
                                        SHAPE(to.dims[0], groups, depth, area));
    weights = graph_add_reshape(graph, weights, SHAPE(groups, filters, depth));
    ValueId sums =
        graph_add_reshape(graph, graph_add_binary(graph, OP_MATMUL, weights, columns), to);
    Shape channels = {to.rank - 1, {to.dims[1], 1, 1, 1}};
    return node->inputs.count < 3
               ? sums
               : graph_add_binary(graph, OP_ADD, sums,
                                  graph_add_reshape(graph, node->inputs.items[2], channels));
}

static ValueId add_average(Graph *graph, const Node *node, Shape to) {
    ValueId counts = graph_add_constant(graph, TYPE_FLOAT64, SHAPE(shape_area(&to)));
    ValueId x =
        counts == NO_VALUE ? counts : add_im2col(graph, node, graph_value(graph, counts)->data);
    x = graph_add_node(graph, OP_REDUCE_SUM, &x, 1, &(Attributes){.axes = 1 << 2});
    return graph_add_reshape(graph, graph_add_binary(graph, OP_DIV, x, counts), to);
}

static ValueId add_if_negative(Graph *graph, ValueId x, ValueId then) {
    return graph_add_where(graph, graph_add_with_number(graph, OP_LESS, x, 0), then, x);
}

static ValueId add_hard_sigmoid(Graph *graph, ValueId x, double alpha, double beta) {
    x = graph_add_with_number(graph, OP_ADD, graph_add_with_number(graph, OP_MUL, x, alpha), beta);
    return graph_add_node(graph, OP_CLIP, &x, 1, &(Attributes){.alpha = 0, .beta = 1});
}

ValueId spell_float64(const Speller *speller, const Node *node) {
    Graph *graph = speller->graph;
    if (!lacks_float64(speller, node))
        return NO_VALUE;
    const Attributes *own = &node->attributes;
    ValueId x = node->inputs.items[0], y;
    switch (node->op) {
    case OP_CONV:
    case OP_CONV_TRANSPOSE: return add_conv(graph, node, graph_value(graph, node->output)->shape);
    case OP_AVERAGE_POOL: return add_average(graph, node, graph_value(graph, node->output)->shape);
    case OP_LEAKY_RELU:
        return add_if_negative(graph, x, graph_add_with_number(graph, OP_MUL, x, own->alpha));
    case OP_PRELU:
        return add_if_negative(graph, x, graph_add_binary(graph, OP_MUL, x, node->inputs.items[1]));
    case OP_HARD_SIGMOID: return add_hard_sigmoid(graph, x, own->alpha, own->beta);
    case OP_HARD_SWISH:
        return graph_add_binary(graph, OP_MUL, x, add_hard_sigmoid(graph, x, 1.0 / 6, 0.5));
    case OP_ELU:
        y = graph_add_with_number(graph, OP_SUB, graph_add_unary(graph, OP_EXP, x), 1);
        return add_if_negative(graph, x, graph_add_with_number(graph, OP_MUL, y, own->alpha));
    case OP_SOFTPLUS:
        y = graph_add_unary(graph, OP_NEG, graph_add_unary(graph, OP_ABS, x));
        y = graph_add_with_number(graph, OP_ADD, graph_add_unary(graph, OP_EXP, y), 1);
        y = graph_add_unary(graph, OP_LOG, y);
        return graph_add_binary(graph, OP_ADD, graph_add_unary(graph, OP_RELU, x), y);
    default: return NO_VALUE; // left to spell_with_casts
    }
}

// The runtimes have few kernels for these integers and for bfloat16, and a wider type gives the
// same after a Cast back. Only a float64 function with no spelling, such as Erf, loses digits.
ValueId spell_with_casts(const Speller *speller, const Node *node) {
    enum { MOST_INPUTS = 5 };
    Graph *graph = speller->graph;
    if (op_has(node->op, OP_TAKES_ANY_TYPE) && node->op != OP_PAD)
        return NO_VALUE;
    size_t first = node->op == OP_WHERE;
    ElementType type = graph_type(graph, node->inputs.items[first]), other = type;
    if (type == TYPE_BFLOAT16 || lacks_float64(speller, node))
        other = TYPE_FLOAT32;
    else if (type == TYPE_INT16 || type == TYPE_UINT16 || type == TYPE_UINT32 ||
             (type_wraps(type) && (node->op == OP_NEG || node->op == OP_POW)))
        other = TYPE_INT64;
    if (other == type)
        return NO_VALUE;
    ValueId inputs[MOST_INPUTS] = {node->inputs.items[0]};
    for (size_t slot = first; slot < node->inputs.count; slot++)
        inputs[slot] = graph_add_cast(graph, node->inputs.items[slot], other);
    ValueId result = graph_add_node(graph, node->op, inputs, node->inputs.count, &node->attributes);
    return graph_add_cast(graph, result, graph_type(graph, node->output));
}
