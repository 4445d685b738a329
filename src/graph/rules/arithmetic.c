// Rules for arithmetic with one constant operand.
#include <math.h>

#include "graph/rules/curve.h"
#include "graph/rules/forms.h"
#include "graph/rules/rules.h"

enum { X, C, TERM };
// An inlined exp or log adds two or three multiples. More are rather channels.
enum { MOST_TERMS = 4 };

static bool is_per_channel(const Shape *constant, const Shape *result) {
    Shape aligned = shape_with_rank(constant, result->rank);
    return shape_size(constant) == aligned.dims[1];
}

// NO_VALUE unless `product` is a layer of this shape that can take the bias.
static ValueId with_bias(Rewriter *rewriter, ValueId product, ValueId bias, const Shape *shape) {
    Graph *graph = rewriter->graph;
    const Node *layer = graph_producer(graph, product);
    if (!layer || !op_is_contraction(layer->op) || layer->op == OP_MATMUL ||
        layer->inputs.count != 2 || rewriter_uses(rewriter, product) != 1 ||
        !shape_equal(graph_shape(graph, product), shape) ||
        !is_per_channel(graph_shape(graph, bias), shape))
        return NO_VALUE;
    ValueId inputs[] = {match_input(layer, 0), match_input(layer, 1),
                        match_as_vector(graph, bias, shape->dims[1])};
    return graph_add_node(graph, layer->op, inputs, COUNT_OF(inputs), &layer->attributes);
}

// Conv(x, W) + b -> Conv(x, W, b), and the same for Gemm. Exact but for the order of the sum.
ValueId rule_bias(Rewriter *rewriter, const Node *node) {
    Match sum;
    return pattern_match(rewriter->graph, node->output, NODE(OP_ADD, ANY(X), FLOATS(C)), &sum)
               ? with_bias(rewriter, sum.at[X], sum.at[C],
                           graph_shape(rewriter->graph, node->output))
               : NO_VALUE;
}

// (Conv(x, W) + r) + b -> Conv(x, W, b) + r, where one call does both additions and so may have
// reordered them. Exact but for the order of the sum.
ValueId rule_bias_past_residual(Rewriter *rewriter, const Node *node) {
    Graph *graph = rewriter->graph;
    Match outer;
    pattern_match(graph, node->output, NODE(OP_ADD, ANY(X), FLOATS(C)), &outer);
    const Node *sum = match_op(graph, outer.at[X], OP_ADD);
    if (!sum || sum->region != node->region || rewriter_uses(rewriter, sum->output) != 1)
        return NO_VALUE;
    for (size_t slot = 2; slot-- > 0;) {
        ValueId layer = with_bias(rewriter, match_input(sum, slot), outer.at[C],
                                  graph_shape(graph, node->output));
        if (layer != NO_VALUE)
            return graph_add_binary(graph, OP_ADD, layer, match_input(sum, 1 - slot));
    }
    return NO_VALUE;
}

// x + 0, x - 0, x * 1 and x / 1 -> x. Exact but for the sign of zero.
ValueId rule_neutral_operand(Rewriter *rewriter, const Node *node) {
    bool scales = node->op == OP_MUL || node->op == OP_DIV;
    return pattern_find(rewriter->graph, node->output, NODE(node->op, ANY(X), EXACTLY(scales)));
}

// Whether moderate operands can make the value the infinity that this bound would catch.
static bool may_be_infinite(const Graph *graph, ValueId id, Op bound) {
    return bound == OP_MAX ? match_root_op(graph, id, OP_LOG) != NULL
                           : match_root_op(graph, id, OP_EXP) || match_root_op(graph, id, OP_POW);
}

// Max(x, -FLT_MAX) and Min(x, FLT_MAX) -> x; such bounds start a reduction. Exact for finite x.
ValueId rule_idle_bound(Rewriter *rewriter, const Node *node) {
    for (size_t side = 0; side < 2; side++) {
        double bound;
        if (match_number(rewriter->graph, match_input(node, side), &bound) &&
            (node->op == OP_MAX ? -bound : bound) >=
                TYPE_INFO[graph_type(rewriter->graph, node->output)].highest &&
            (isinf(bound) ||
             !may_be_infinite(rewriter->graph, match_input(node, 1 - side), node->op)))
            return match_input(node, 1 - side);
    }
    return NO_VALUE;
}

// 0 - x and x * -1 -> Neg(x). Exact but for the sign of zero.
ValueId rule_negation(Rewriter *rewriter, const Node *node) {
    ValueId x = pattern_find(rewriter->graph, node->output, NEGATED(ANY(X)));
    return x == NO_VALUE ? NO_VALUE : graph_add_unary(rewriter->graph, OP_NEG, x);
}

// ReduceSum(x * [a, b]) over the new axis -> x * a + x * b, for up to four factors. An inlined exp
// subtracts its multiple of log(2) in two such parts. Exact but for the order of the sum.
ValueId rule_few_multiples(Rewriter *rewriter, const Node *node) {
    Graph *graph = rewriter->graph;
    Match product;
    if (!pattern_match(graph, match_input(node, 0), NODE(OP_MUL, REPEATED(ANY(X)), FLOATS(C)),
                       &product) ||
        !match_reduces(graph, node, &product.span) || product.span.length > MOST_TERMS ||
        graph_size(graph, product.at[C]) != product.span.length)
        return NO_VALUE;
    const Value *factors = match_floats(graph, product.at[C]);
    ValueId x = match_root(graph, product.at[X]), sum = NO_VALUE;
    for (int64_t i = 0; i < product.span.length; i++) {
        ValueId term = graph_add_with_number(graph, OP_MUL, x, graph_constant_element(factors, i));
        sum = i == 0 ? term : graph_add_binary(graph, OP_ADD, sum, term);
    }
    return sum;
}

// Conv(Concat(a, b), w) -> a * w[0] + b * w[1], if it is pointwise with one filter, and the parts
// are steps of one long formula. The last sum of an inlined log can look like that. Exact but for
// the order of the sum.
ValueId rule_weighted_steps(Rewriter *rewriter, const Node *node) {
    Graph *graph = rewriter->graph;
    const Node *concat =
        form_is_pointwise(node) ? match_root_op(graph, match_input(node, 0), OP_CONCAT) : NULL;
    const Value *factors = concat ? match_floats(graph, match_input(node, 1)) : NULL;
    if (!factors || concat->region != node->region || concat->inputs.count > MOST_TERMS ||
        rewriter->facts.items[concat->output].depth < STEPS_OF_A_POLYNOMIAL ||
        graph_size(graph, match_input(node, 1)) != (int64_t)concat->inputs.count)
        return NO_VALUE;
    Shape shape = *graph_shape(graph, node->output);
    if (shape.dims[1] != 1 ||
        shape_span(graph_shape(graph, concat->output), 0, concat->attributes.axis) != shape.dims[0])
        return NO_VALUE;
    ValueId sum = node->inputs.count > 2 ? match_input(node, 2) : NO_VALUE;
    for (size_t i = 0; i < concat->inputs.count; i++) {
        if (graph_size(graph, match_input(concat, i)) != shape_size(&shape))
            return NO_VALUE;
        ValueId term = graph_add_with_number(
            graph, OP_MUL, graph_add_reshape(graph, match_input(concat, i), shape),
            graph_constant_element(factors, i));
        sum = sum == NO_VALUE ? term : graph_add_binary(graph, OP_ADD, term, sum);
    }
    return sum;
}

// (x + x) * c -> x * c + x * c, which is what the program computed before the lifter took the
// factor out. Formulas of x * c need it back. Exact.
ValueId rule_doubled_product(Rewriter *rewriter, const Node *node) {
    Graph *graph = rewriter->graph;
    const Pattern *doubled = CALLED(TERM, NODE(OP_ADD, ANY(X), ANY(X)));
    Match match;
    if (!pattern_match(graph, node->output, NODE(OP_MUL, doubled, FLOATS(C)), &match) ||
        rewriter_uses(rewriter, match.at[TERM]) != 1)
        return NO_VALUE;
    ValueId product = graph_add_binary(graph, OP_MUL, match.at[X], match.at[C]);
    return graph_add_binary(graph, OP_ADD, product, product);
}
