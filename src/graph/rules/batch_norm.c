// Batch normalisation, from the forms into which compilers expand it.
#include "graph/rules/rules.h"

// The arithmetic on constants runs in kernels with views of their own, so it is matched through
// Reshapes. That is sound because every vector turns out to have one length, or length 1.
typedef struct {
    ValueId x, gamma, beta, mean, variance;
    float epsilon;
    // The constants that meet the data, whose shapes tell which axis holds the channels.
    ValueId operands[4];
    int operand_count;
} Norm;

static bool take_vector(const Graph *graph, ValueId id, ValueId *vector) {
    *vector = match_root(graph, id);
    return match_floats(graph, id) != NULL;
}

// Whether `a` is more likely than `b` to be the epsilon of their sum.
static bool is_epsilon(const Graph *graph, ValueId a, ValueId b) {
    float first, second;
    if (!match_number(graph, a, &first))
        return false;
    if (!match_number(graph, b, &second))
        return true;
    int64_t size = match_size(graph, a), other_size = match_size(graph, b);
    return size != other_size ? size < other_size : first <= second;
}

// Sqrt(variance + epsilon), or Sqrt(variance) where the compiler has added them.
static bool parse_deviation(const Graph *graph, ValueId id, Norm *norm) {
    ValueId square = match_input(match_root_op(graph, id, OP_SQRT), 0);
    const Node *sum = match_root_op(graph, square, OP_ADD);
    norm->epsilon = 0;
    if (!sum)
        return take_vector(graph, square, &norm->variance);
    size_t side = is_epsilon(graph, match_input(sum, 0), match_input(sum, 1)) ? 0 : 1;
    return match_number(graph, match_input(sum, side), &norm->epsilon) &&
           take_vector(graph, match_input(sum, 1 - side), &norm->variance);
}

static bool parse_inverse_deviation(const Graph *graph, ValueId id, Norm *norm) {
    return parse_deviation(graph, match_inverted(graph, match_root(graph, id)), norm);
}

// gamma / deviation, or gamma * (1 / deviation).
static bool parse_scale(const Graph *graph, ValueId id, Norm *norm) {
    const Node *quotient = match_root_op(graph, id, OP_DIV);
    if (quotient)
        return take_vector(graph, match_input(quotient, 0), &norm->gamma) &&
               parse_deviation(graph, match_input(quotient, 1), norm);
    const Node *product = match_root_op(graph, id, OP_MUL);
    for (size_t side = 0; product && side < 2; side++)
        if (take_vector(graph, match_input(product, side), &norm->gamma) &&
            parse_inverse_deviation(graph, match_input(product, 1 - side), norm))
            return true;
    return false;
}

static bool same_vector(const Graph *graph, ValueId a, ValueId b) {
    const float *left = match_floats(graph, a), *right = match_floats(graph, b);
    int64_t size = match_size(graph, a);
    if (size != match_size(graph, b))
        return match_equal(graph, a, b);
    for (int64_t i = 0; i < size; i++)
        if (left[i] != right[i])
            return false;
    return true;
}

static bool is_scale_of(const Graph *graph, ValueId id, const Norm *norm) {
    Norm copy;
    return parse_scale(graph, id, &copy) && copy.epsilon == norm->epsilon &&
           same_vector(graph, copy.gamma, norm->gamma) &&
           same_vector(graph, copy.variance, norm->variance);
}

static bool parse_mean(const Graph *graph, ValueId id, bool negated, Norm *norm) {
    return take_vector(graph, negated ? match_negated(graph, match_root(graph, id)) : id,
                       &norm->mean);
}

static bool parse_scaled_mean(const Graph *graph, ValueId id, bool negated, Norm *norm) {
    const Node *product = match_root_op(graph, id, OP_MUL);
    for (size_t side = 0; product && side < 2; side++)
        if (parse_mean(graph, match_input(product, side), negated, norm) &&
            is_scale_of(graph, match_input(product, 1 - side), norm))
            return true;
    return false;
}

// beta - mean * scale, or -mean * scale + beta.
static bool parse_shift(const Graph *graph, ValueId id, Norm *norm) {
    const Node *difference = match_root_op(graph, id, OP_SUB);
    if (difference)
        return take_vector(graph, match_input(difference, 0), &norm->beta) &&
               parse_scaled_mean(graph, match_input(difference, 1), false, norm);
    const Node *sum = match_root_op(graph, id, OP_ADD);
    for (size_t side = 0; sum && side < 2; side++)
        if (take_vector(graph, match_input(sum, side), &norm->beta) &&
            parse_scaled_mean(graph, match_input(sum, 1 - side), true, norm))
            return true;
    return false;
}

// If norm->x is op(data, constant), moves norm->x back to the data and returns the constant.
static ValueId peel(const Rewriter *rewriter, Op op, Norm *norm) {
    const Node *node = match_op(rewriter->graph, norm->x, op);
    if (!node || norm->operand_count == COUNT_OF(norm->operands))
        return NO_VALUE;
    ValueId data = match_input(node, 0), constant = match_input(node, 1);
    if ((op == OP_ADD || op == OP_MUL) && rewriter_is_constant(rewriter, data)) {
        constant = data;
        data = match_input(node, 1);
    }
    if (rewriter_is_constant(rewriter, data) || !rewriter_is_constant(rewriter, constant))
        return NO_VALUE;
    norm->x = data;
    return norm->operands[norm->operand_count++] = constant;
}

static bool peel_deviation(const Rewriter *rewriter, Norm *norm) {
    const Graph *graph = rewriter->graph;
    if (match_op(graph, norm->x, OP_DIV))
        return parse_deviation(graph, peel(rewriter, OP_DIV, norm), norm);
    return parse_inverse_deviation(graph, peel(rewriter, OP_MUL, norm), norm);
}

static bool peel_mean(const Rewriter *rewriter, Norm *norm) {
    bool negated = match_op(rewriter->graph, norm->x, OP_ADD) != NULL;
    return parse_mean(rewriter->graph, peel(rewriter, negated ? OP_ADD : OP_SUB, norm), negated,
                      norm);
}

static bool parse_norm(const Rewriter *rewriter, Norm *norm) {
    const Graph *graph = rewriter->graph;
    ValueId addend = peel(rewriter, OP_ADD, norm);
    ValueId factor = addend == NO_VALUE ? NO_VALUE : peel(rewriter, OP_MUL, norm);
    if (!take_vector(graph, addend, &norm->beta))
        return parse_scale(graph, factor, norm) && parse_shift(graph, addend, norm);
    if (take_vector(graph, factor, &norm->gamma))
        return peel_deviation(rewriter, norm) && peel_mean(rewriter, norm);
    return parse_scale(graph, factor, norm) && peel_mean(rewriter, norm);
}

// The view of the data that has the channels on axis 1.
static bool find_view(const Graph *graph, const Norm *norm, const Shape *shape, Shape *view) {
    Span channels = {1, 1, 1};
    for (int i = 0; i < norm->operand_count; i++) {
        const Shape *operand = match_shape(graph, norm->operands[i]);
        if (shape_size(operand) == 1)
            continue;
        Span span;
        if (!match_span(shape, ~match_repeated_axes(operand, shape), &span) ||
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
        *view =
            (Shape){channels.inner > 1 ? 3 : 2, {channels.outer, channels.length, channels.inner}};
    return true;
}

static ValueId add_norm(Graph *graph, const Norm *norm, const Shape *shape) {
    Shape view;
    if (match_size(graph, norm->x) != shape_size(shape) || !find_view(graph, norm, shape, &view))
        return NO_VALUE;
    ValueId inputs[] = {norm->x, norm->gamma, norm->beta, norm->mean, norm->variance};
    for (size_t slot = 1; slot < COUNT_OF(inputs); slot++)
        if (match_size(graph, inputs[slot]) != 1 && match_size(graph, inputs[slot]) != view.dims[1])
            return NO_VALUE;
    inputs[0] = graph_add_reshape(graph, norm->x, view);
    for (size_t slot = 1; slot < COUNT_OF(inputs); slot++)
        inputs[slot] = match_as_vector(graph, inputs[slot], view.dims[1]);
    return graph_add_node(graph, OP_BATCH_NORM, inputs, COUNT_OF(inputs),
                          &(Attributes){.alpha = norm->epsilon});
}

// With d = Sqrt(variance + epsilon) and scale = gamma / d,
//     x * scale + (beta - mean * scale)  or  (x - mean) / d * gamma + beta  ->  BatchNormalization.
// The four vectors are kept bit for bit; the result rounds differently.
ValueId rule_batch_norm(Rewriter *rewriter, const Node *node) {
    Norm norm = {.x = node->output};
    return parse_norm(rewriter, &norm)
               ? add_norm(rewriter->graph, &norm, match_shape(rewriter->graph, node->output))
               : NO_VALUE;
}

// From norm->x back to the x of (x - mean) * r * gamma, with a variance of 1 / r^2.
static bool peel_folded_norm(Rewriter *rewriter, Norm *norm) {
    Graph *graph = rewriter->graph;
    ValueId inverse;
    if (!take_vector(graph, peel(rewriter, OP_MUL, norm), &norm->gamma) ||
        !take_vector(graph, peel(rewriter, OP_MUL, norm), &inverse) || !peel_mean(rewriter, norm) ||
        match_size(graph, inverse) == 1)
        return false;
    int64_t channels = match_size(graph, inverse);
    norm->variance = graph_add_constant(graph, TYPE_FLOAT32, SHAPE(channels));
    for (int64_t i = 0; norm->variance != NO_VALUE && i < channels; i++) {
        double r = match_floats(graph, inverse)[i];
        if (!(r > 1e-15 && r < 1e15))
            return false;
        graph_set_constant_element(graph_value(graph, norm->variance), i, 1 / (r * r));
    }
    return norm->variance != NO_VALUE;
}

// (x - mean) * r * gamma + beta, where the compiler has worked out r = 1 / d -> BatchNormalization.
// The vectors other than the variance are kept bit for bit. Two that meet in a sum have one beta
// between them, which goes to the first.
ValueId rule_folded_batch_norm(Rewriter *rewriter, const Node *node) {
    Graph *graph = rewriter->graph;
    Shape shape = *match_shape(graph, node->output);
    Norm norm = {.x = node->output};
    if (!take_vector(graph, peel(rewriter, OP_ADD, &norm), &norm.beta))
        return NO_VALUE;
    const Node *sum = match_op(graph, norm.x, OP_ADD);
    if (!sum)
        return peel_folded_norm(rewriter, &norm) ? add_norm(graph, &norm, &shape) : NO_VALUE;
    Norm other = {.x = match_input(sum, 1)};
    norm.x = match_input(sum, 0);
    if (!peel_folded_norm(rewriter, &norm) || !peel_folded_norm(rewriter, &other))
        return NO_VALUE;
    other.beta = graph_add_constant(graph, TYPE_FLOAT32, *match_shape(graph, other.variance));
    ValueId first = other.beta == NO_VALUE ? NO_VALUE : add_norm(graph, &norm, &shape);
    ValueId second = first == NO_VALUE ? NO_VALUE : add_norm(graph, &other, &shape);
    return second == NO_VALUE
               ? NO_VALUE
               : graph_add_binary(graph, OP_ADD, graph_add_reshape(graph, first, shape),
                                  graph_add_reshape(graph, second, shape));
}
