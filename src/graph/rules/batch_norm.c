// Batch normalisation, from the forms into which compilers expand it.
#include "graph/rules/rules.h"

// The slots from SCALE on hold the constants that meet the data. Their shapes tell which axis holds
// the channels. The arithmetic on constants runs in kernels with views of their own, so it is
// matched through Reshapes. That is sound because every vector must have one length, or length 1.
enum { X, GAMMA, BETA, MEAN, VARIANCE, EPSILON, SCALE, SHIFT, OFFSET, DIVISOR };

#define OPERAND(slot, pattern) CALLED(slot, VIEWED(pattern))
#define CENTRED                                                 \
    EITHER(NODE(OP_SUB, ANY(X), OPERAND(OFFSET, FLOATS(MEAN))), \
           NODE(OP_ADD, ANY(X), OPERAND(OFFSET, NEGATED(FLOATS(MEAN)))))

// Whether `a` is more likely than `b` to be the epsilon of their sum.
static bool is_epsilon(const Graph *graph, ValueId a, ValueId b) {
    double first, second;
    if (!match_number(graph, a, &first))
        return false;
    if (!match_number(graph, b, &second))
        return true;
    int64_t size = graph_size(graph, a), other_size = graph_size(graph, b);
    return size != other_size ? size < other_size : first <= second;
}

// The view of the data that has the channels on axis 1.
static bool find_view(const Graph *graph, const Match *norm, const Shape *shape, Shape *view) {
    Span channels = {1, 1, 1}, span;
    for (int slot = SCALE; slot <= DIVISOR; slot++) {
        if (norm->at[slot] == NO_VALUE || graph_size(graph, norm->at[slot]) == 1)
            continue;
        if (!match_varies_along(graph_shape(graph, norm->at[slot]), shape, &span) ||
            (channels.length > 1 && !match_same_span(&span, &channels)))
            return false;
        channels = span;
    }
    if (channels.length == 1)
        *view = shape->rank >= 2 ? *shape : SHAPE(1, shape_size(shape));
    else if (shape->rank >= 2 && shape->dims[0] == channels.outer &&
             shape->dims[1] == channels.length)
        *view = *shape;
    else
        *view = match_span_shape(&channels);
    return true;
}

static ValueId add_norm(Rewriter *rewriter, const Match *norm, const Shape *shape) {
    Graph *graph = rewriter->graph;
    Shape view;
    if (rewriter_is_constant(rewriter, norm->at[X]) ||
        graph_size(graph, norm->at[X]) != shape_size(shape) ||
        !find_view(graph, norm, shape, &view))
        return NO_VALUE;
    ValueId inputs[VARIANCE + 1] = {graph_add_reshape(graph, norm->at[X], view)};
    for (int slot = GAMMA; slot <= VARIANCE; slot++) {
        if (graph_size(graph, norm->at[slot]) != 1 &&
            graph_size(graph, norm->at[slot]) != view.dims[1])
            return NO_VALUE;
        inputs[slot] = match_as_vector(graph, norm->at[slot], view.dims[1]);
    }
    Attributes attributes = {0};
    match_number(graph, norm->at[EPSILON], &attributes.alpha);
    return graph_add_node(graph, OP_BATCH_NORM, inputs, COUNT_OF(inputs), &attributes);
}

static bool parse_norm(const Graph *graph, ValueId id, const Pattern *square, Match *norm) {
    const Pattern *gamma = FLOATS(GAMMA), *beta = FLOATS(BETA), *mean = FLOATS(MEAN);
    const Pattern *deviation = NODE(OP_SQRT, square), *inverse = INVERSE(deviation),
                  *centred = CENTRED;
    const Pattern *scale = EITHER(NODE(OP_DIV, gamma, deviation), NODE(OP_MUL, gamma, inverse));
    const Pattern *shift = EITHER(NODE(OP_SUB, beta, NODE(OP_MUL, mean, scale)),
                                  NODE(OP_ADD, beta, NODE(OP_MUL, NEGATED(mean), scale)));
    const Pattern *standardised = EITHER(NODE(OP_DIV, centred, OPERAND(DIVISOR, deviation)),
                                         NODE(OP_MUL, centred, OPERAND(DIVISOR, inverse)));
    const Pattern *scaled = EITHER(NODE(OP_MUL, standardised, OPERAND(SCALE, gamma)),
                                   NODE(OP_MUL, centred, OPERAND(SCALE, scale)));
    const Pattern *affine =
        NODE(OP_ADD, NODE(OP_MUL, ANY(X), OPERAND(SCALE, scale)), OPERAND(SHIFT, shift));
    return pattern_match(graph, id, EITHER(affine, NODE(OP_ADD, scaled, OPERAND(SHIFT, beta))),
                         norm);
}

// With d = Sqrt(variance + epsilon) and scale = gamma / d,
//     x * scale + (beta - mean * scale)  or  (x - mean) / d * gamma + beta  ->  BatchNormalization.
// The four vectors are kept bit for bit; the result rounds differently.
ValueId rule_batch_norm(Rewriter *rewriter, const Node *node) {
    const Graph *graph = rewriter->graph;
    Match norm;
    // The compiler may have added the epsilon itself.
    if (!parse_norm(graph, node->output, NODE(OP_ADD, FLOATS(VARIANCE), NUMBER(EPSILON)), &norm) &&
        !parse_norm(graph, node->output, FLOATS(VARIANCE), &norm))
        return NO_VALUE;
    ValueId variance = norm.at[VARIANCE], epsilon = norm.at[EPSILON];
    if (epsilon != NO_VALUE && is_epsilon(graph, variance, epsilon)) {
        norm.at[VARIANCE] = epsilon;
        norm.at[EPSILON] = variance;
    }
    return add_norm(rewriter, &norm, graph_shape(graph, node->output));
}

// (x - mean) * r * gamma -> BatchNormalization with a variance of 1 / r^2, in this shape.
static ValueId add_folded_norm(Rewriter *rewriter, ValueId id, ValueId shift, const Shape *shape) {
    const double largest = 1e15; // of r and 1 / r, so that the variance is a normal float
    Graph *graph = rewriter->graph;
    Match norm;
    const Pattern *standardised = NODE(OP_MUL, CENTRED, CALLED(DIVISOR, FLOATS(VARIANCE)));
    if (!pattern_match(graph, id, NODE(OP_MUL, standardised, OPERAND(SCALE, FLOATS(GAMMA))),
                       &norm) ||
        graph_size(graph, norm.at[DIVISOR]) == 1)
        return NO_VALUE;
    int64_t channels = graph_size(graph, norm.at[DIVISOR]);
    ElementType type = graph_type(graph, norm.at[DIVISOR]);
    norm.at[VARIANCE] = graph_add_constant(graph, type, SHAPE(channels));
    norm.at[BETA] = shift == NO_VALUE ? match_add_filled(graph, type, SHAPE(channels), 0)
                                      : match_root(graph, shift);
    norm.at[SHIFT] = shift;
    rewriter_require(rewriter, norm.at[VARIANCE] != NO_VALUE && norm.at[BETA] != NO_VALUE);
    for (int64_t i = 0; i < channels; i++) {
        double r = graph_constant_element(match_floats(graph, norm.at[DIVISOR]), i);
        if (!(r > 1 / largest && r < largest))
            return NO_VALUE;
        graph_set_constant_element(graph_value(graph, norm.at[VARIANCE]), i, 1 / (r * r));
    }
    ValueId result = add_norm(rewriter, &norm, shape);
    return result == NO_VALUE ? NO_VALUE : graph_add_reshape(graph, result, *shape);
}

// (x - mean) * r * gamma + beta, where the compiler has worked out r = 1 / d -> BatchNormalization.
// The vectors other than the variance are kept bit for bit. Two that meet in a sum have one beta
// between them, which goes to the first.
ValueId rule_folded_batch_norm(Rewriter *rewriter, const Node *node) {
    Graph *graph = rewriter->graph;
    const Shape *shape = graph_shape(graph, node->output);
    Match sum;
    if (!pattern_match(graph, node->output, NODE(OP_ADD, ANY(X), FLOATS(SHIFT)), &sum))
        return NO_VALUE;
    const Node *both = match_op(graph, sum.at[X], OP_ADD);
    ValueId first =
        add_folded_norm(rewriter, both ? match_input(both, 0) : sum.at[X], sum.at[SHIFT], shape);
    if (!both || first == NO_VALUE)
        return first;
    ValueId second = add_folded_norm(rewriter, match_input(both, 1), NO_VALUE, shape);
    return second == NO_VALUE ? NO_VALUE : graph_add_binary(graph, OP_ADD, first, second);
}
