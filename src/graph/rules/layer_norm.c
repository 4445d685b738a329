// Layer normalisation. The standardising is matched first, and then takes in its scale and shift.
#include "graph/rules/rules.h"

enum { X, EPSILON, PARAMETER };

#define MEAN(x) NODE(OP_REDUCE_MEAN, x)
#define SQUARE(x) EITHER(NODE(OP_MUL, x, x), NODE(OP_POW, x, EXACTLY(2)))

static const Attributes SWAP = {.perm = {0, 2, 1}};

// The operator works on the last axis, so any other is taken there and back.
static ValueId add_norm(Graph *graph, const ValueId *inputs, size_t count, double epsilon,
                        const Span *span) {
    Attributes attributes = {.alpha = epsilon, .axis = graph_shape(graph, inputs[0])->rank - 1};
    ValueId result = graph_add_node(graph, OP_LAYER_NORM, inputs, count, &attributes);
    if (span->inner == 1)
        return result;
    result = graph_add_reshape(graph, result, SHAPE(span->outer, span->inner, span->length));
    return graph_add_node(graph, OP_TRANSPOSE, &result, 1, &SWAP);
}

// (x - mean) / Sqrt(variance + epsilon) -> LayerNormalization. Rounds differently.
ValueId rule_layer_norm(Rewriter *rewriter, const Node *node) {
    Graph *graph = rewriter->graph;
    const Pattern *x = ANY(X), *centred = NODE(OP_SUB, x, REPEATED(MEAN(x)));
    const Pattern *variance =
        EITHER(MEAN(SQUARE(centred)), NODE(OP_SUB, MEAN(SQUARE(x)), SQUARE(MEAN(x))));
    const Pattern *square = NODE(OP_ADD, NUMBER(EPSILON), variance), *root = NODE(OP_SQRT, square);
    const Pattern *deviation = EITHER(root, NODE(OP_POW, square, EXACTLY(0.5)));
    const Pattern *inverse = EITHER(INVERSE(root), NODE(OP_POW, square, EXACTLY(-0.5)));
    const Pattern *whole = EITHER(NODE(OP_DIV, centred, REPEATED(deviation)),
                                  NODE(OP_MUL, centred, REPEATED(inverse)));
    Match norm;
    if (!pattern_match(graph, node->output, VIEWED(whole), &norm))
        return NO_VALUE;
    const Span *span = &norm.span;
    Shape view = *graph_shape(graph, node->output);
    if (span->inner > 1 || view.dims[view.rank - 1] != span->length)
        view = match_span_shape(span);
    ValueId data = graph_add_reshape(graph, norm.at[X], view);
    ValueId inputs[] = {span->inner > 1 ? graph_add_node(graph, OP_TRANSPOSE, &data, 1, &SWAP)
                                        : data,
                        match_add_filled(graph, graph_type(graph, data), SHAPE(span->length), 1)};
    return add_norm(graph, inputs, 2,
                    graph_constant_element(match_floats(graph, norm.at[EPSILON]), 0), span);
}

// The LayerNormalization whose only use the value is, and the span that it normalises there.
static const Node *parse_norm(const Rewriter *rewriter, ValueId id, Span *span) {
    const Graph *graph = rewriter->graph;
    const Node *swap = match_root_op(graph, id, OP_TRANSPOSE);
    const Node *norm = match_root_op(graph, swap ? match_input(swap, 0) : id, OP_LAYER_NORM);
    if (!norm || rewriter_uses(rewriter, id) != 1 || rewriter_uses(rewriter, norm->output) != 1)
        return NULL;
    int64_t length = graph_size(graph, match_input(norm, 1));
    *span = (Span){graph_size(graph, id) / length, length, 1};
    if (!swap)
        return norm;
    const Shape *shape = graph_shape(graph, swap->output);
    *span = (Span){shape->dims[0], length, shape->dims[2]};
    return shape->rank == 3 && shape->dims[1] == length && swap->attributes.perm[0] == 0 &&
                   swap->attributes.perm[1] == 2 && span->inner > 1
               ? norm
               : NULL;
}

// LayerNormalization(x, 1) * scale + shift -> LayerNormalization(x, scale, shift). Exact.
ValueId rule_layer_norm_parameters(Rewriter *rewriter, const Node *node) {
    Graph *graph = rewriter->graph;
    Match match;
    if (!pattern_match(graph, node->output, NODE(node->op, ANY(X), FLOATS(PARAMETER)), &match))
        return NO_VALUE;
    Span span, own;
    const Node *norm = parse_norm(rewriter, match.at[X], &span);
    const Shape *shape = graph_shape(graph, match.at[PARAMETER]);
    if (!norm || norm->inputs.count > 2 ||
        (node->op == OP_MUL && !match_is(graph, match_input(norm, 1), 1)) ||
        (shape_size(shape) > 1 &&
         (!match_varies_along(shape, graph_shape(graph, node->output), &own) ||
          !match_same_span(&own, &span))))
        return NO_VALUE;
    ValueId inputs[] = {match_input(norm, 0), match_input(norm, 1), NO_VALUE};
    size_t count = node->op == OP_MUL ? 2 : 3;
    inputs[count - 1] = match_as_vector(graph, match.at[PARAMETER], span.length);
    return add_norm(graph, inputs, count, norm->attributes.alpha, &span);
}
