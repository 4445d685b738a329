// Layer normalisation. The standardising is matched first, and then takes in its scale and shift.
#include "graph/rules/rules.h"

static ValueId operand(const Graph *graph, const Node *node, size_t slot) {
    return match_root(graph, match_input(node, slot));
}

// The x of x * x or x ^ 2.
static ValueId parse_square(const Graph *graph, ValueId id) {
    const Node *product = match_root_op(graph, id, OP_MUL);
    if (product)
        return operand(graph, product, 0) == operand(graph, product, 1) ? operand(graph, product, 0)
                                                                        : NO_VALUE;
    const Node *power = match_root_op(graph, id, OP_POW);
    return power && match_is(graph, match_input(power, 1), 2) ? operand(graph, power, 0) : NO_VALUE;
}

// The x of x - mean(x).
static ValueId parse_centred(const Graph *graph, ValueId id, const Span *span) {
    const Node *difference = match_root_op(graph, id, OP_SUB);
    Span own;
    if (!difference || !match_repeats(graph, difference, 1, &own) || !match_same_span(&own, span))
        return NO_VALUE;
    ValueId x = operand(graph, difference, 0);
    return match_reduction(graph, match_input(difference, 1), OP_REDUCE_MEAN, span) == x ? x
                                                                                         : NO_VALUE;
}

// mean((x - mean(x)) ^ 2), or mean(x ^ 2) - mean(x) ^ 2.
static bool is_variance(const Graph *graph, ValueId id, ValueId x, const Span *span) {
    const Node *difference = match_root_op(graph, id, OP_SUB);
    ValueId squared =
        parse_square(graph, match_reduction(graph, difference ? match_input(difference, 0) : id,
                                            OP_REDUCE_MEAN, span));
    if (!difference)
        return parse_centred(graph, squared, span) == x;
    ValueId mean = parse_square(graph, match_input(difference, 1));
    return squared == x && match_reduction(graph, mean, OP_REDUCE_MEAN, span) == x;
}

// Sqrt(variance + epsilon), or its reciprocal.
static bool parse_deviation(const Graph *graph, ValueId id, bool is_inverse, ValueId x,
                            const Span *span, float *epsilon) {
    const Node *power = match_root_op(graph, id, OP_POW);
    ValueId root = is_inverse ? match_inverted(graph, match_root(graph, id)) : id;
    ValueId square = power && match_is(graph, match_input(power, 1), is_inverse ? -0.5f : 0.5f)
                         ? match_input(power, 0)
                         : match_input(match_root_op(graph, root, OP_SQRT), 0);
    const Node *sum = match_root_op(graph, square, OP_ADD);
    for (size_t side = 0; sum && side < 2; side++)
        if (match_number(graph, match_input(sum, side), epsilon) &&
            is_variance(graph, match_input(sum, 1 - side), x, span))
            return true;
    return false;
}

static const Attributes SWAP = {.perm = {0, 2, 1}};

// The operator works on the last axis, so any other is taken there and back.
static ValueId add_norm(Graph *graph, const ValueId *inputs, size_t count, float epsilon,
                        const Span *span) {
    Attributes attributes = {.alpha = epsilon, .axis = match_shape(graph, inputs[0])->rank - 1};
    ValueId result = graph_add_node(graph, OP_LAYER_NORM, inputs, count, &attributes);
    if (span->inner == 1)
        return result;
    result = graph_add_reshape(graph, result, SHAPE(span->outer, span->inner, span->length));
    return graph_add_node(graph, OP_TRANSPOSE, &result, 1, &SWAP);
}

// (x - mean) / Sqrt(variance + epsilon) -> LayerNormalization. Rounds differently.
ValueId rule_layer_norm(Rewriter *rewriter, const Node *node) {
    Graph *graph = rewriter->graph;
    for (size_t side = node->op == OP_DIV; (node->op == OP_DIV || node->op == OP_MUL) && side < 2;
         side++) {
        Span span;
        float epsilon;
        ValueId x = match_repeats(graph, node, side, &span)
                        ? parse_centred(graph, match_input(node, 1 - side), &span)
                        : NO_VALUE;
        if (x == NO_VALUE || !parse_deviation(graph, match_input(node, side), node->op == OP_MUL, x,
                                              &span, &epsilon))
            continue;
        Shape view = *match_shape(graph, node->output);
        if (span.inner > 1)
            view = SHAPE(span.outer, span.length, span.inner);
        else if (view.dims[view.rank - 1] != span.length)
            view = SHAPE(span.outer, span.length);
        x = graph_add_reshape(graph, x, view);
        ValueId inputs[] = {span.inner > 1 ? graph_add_node(graph, OP_TRANSPOSE, &x, 1, &SWAP) : x,
                            match_add_filled(graph, SHAPE(span.length), 1)};
        return add_norm(graph, inputs, 2, epsilon, &span);
    }
    return NO_VALUE;
}

// The LayerNormalization whose only use the value is, and the span that it normalises there.
static const Node *parse_norm(const Rewriter *rewriter, ValueId id, Span *span) {
    const Graph *graph = rewriter->graph;
    const Node *swap = match_root_op(graph, id, OP_TRANSPOSE);
    const Node *norm = match_root_op(graph, swap ? match_input(swap, 0) : id, OP_LAYER_NORM);
    if (!norm || rewriter_uses(rewriter, id) != 1 || rewriter_uses(rewriter, norm->output) != 1)
        return NULL;
    int64_t length = match_size(graph, match_input(norm, 1));
    *span = (Span){match_size(graph, id) / length, length, 1};
    if (!swap)
        return norm;
    const Shape *shape = match_shape(graph, swap->output);
    *span = (Span){shape->dims[0], length, shape->dims[2]};
    return shape->rank == 3 && shape->dims[1] == length && swap->attributes.perm[0] == 0 &&
                   swap->attributes.perm[1] == 2 && span->inner > 1
               ? norm
               : NULL;
}

// LayerNormalization(x, 1) * scale + shift -> LayerNormalization(x, scale, shift). Exact.
ValueId rule_layer_norm_parameters(Rewriter *rewriter, const Node *node) {
    Graph *graph = rewriter->graph;
    for (size_t side = 0; (node->op == OP_MUL || node->op == OP_ADD) && side < 2; side++) {
        Span span, own;
        const Node *norm = parse_norm(rewriter, match_input(node, side), &span);
        ValueId constant = match_input(node, 1 - side);
        const Shape *shape = match_shape(graph, node->output);
        if (!norm || norm->inputs.count > 2 || !match_floats(graph, constant) ||
            (node->op == OP_MUL && !match_is(graph, match_input(norm, 1), 1)))
            continue;
        if (match_size(graph, constant) > 1 &&
            (!match_span(shape, ~match_repeated_axes(match_shape(graph, constant), shape), &own) ||
             !match_same_span(&own, &span)))
            continue;
        ValueId inputs[] = {match_input(norm, 0), match_input(norm, 1), NO_VALUE};
        size_t count = node->op == OP_MUL ? 2 : 3;
        inputs[count - 1] = match_as_vector(graph, constant, span.length);
        return add_norm(graph, inputs, count, norm->attributes.alpha, &span);
    }
    return NO_VALUE;
}
