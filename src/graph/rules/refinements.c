// A step of Newton's method multiplies an estimate of 1 / x by x. That is 0 * infinity if x is
// either of those, so the program gets a NaN where Div and Sqrt give a number.
#include <float.h>
#include <math.h>

#include "graph/rules/rules.h"

static ValueId estimated_operand(const Node *node) {
    return match_input(node, node->op == OP_DIV);
}

static ValueId with_refinement(Graph *graph, const Node *node, Refinement refinement) {
    return graph_add_node(graph, node->op, node->inputs.items, node->inputs.count,
                          &(Attributes){.refinement = refinement});
}

// Forgets the failures that the operand's range rules out. Exact.
ValueId rule_safe_estimate(Rewriter *rewriter, const Node *node) {
    Refinement old = node->attributes.refinement, left = old;
    if (!refinement_may_fail(&old))
        return NO_VALUE;
    const ValueRange *range = &rewriter->facts.items[estimated_operand(node)].range;
    left.fails_at_zero &= !(range->low > 0 || range->high < 0);
    left.fails_at_infinity &= range->may_be_infinite || range->may_overflow;
    bool is_same =
        left.fails_at_zero == old.fails_at_zero && left.fails_at_infinity == old.fails_at_infinity;
    return is_same ? NO_VALUE : with_refinement(rewriter->graph, node, left);
}

// `bound` for the results that are refined, and `never` for those of a loop's exact tail.
static ValueId add_bounds(Graph *graph, const Node *node, float bound, float never) {
    ValueId results = node->attributes.refinement.results;
    if (match_is(graph, results, 1))
        return graph_add_scalar(graph, TYPE_FLOAT32, bound);
    ValueId bounds = graph_add_constant(graph, TYPE_FLOAT32, *graph_shape(graph, node->output));
    for (int64_t i = 0; bounds != NO_VALUE && i < graph_size(graph, results); i++)
        graph_set_constant_element(
            graph_value(graph, bounds), i,
            graph_constant_element(match_floats(graph, results), i) != 0 ? bound : never);
    return bounds;
}

static ValueId nan_if_less(Graph *graph, ValueId low, ValueId high, ValueId otherwise,
                           bool follows_overflow) {
    ValueId operands[] = {graph_add_binary(graph, OP_LESS, low, high),
                          graph_add_scalar(graph, TYPE_FLOAT32, NAN), otherwise};
    return graph_add_node(graph, OP_WHERE, operands, COUNT_OF(operands),
                          &(Attributes){.follows_overflow = follows_overflow});
}

// a / x -> Where(FLT_MAX < Abs(x), NaN, a / x), and the like for zero and for Sqrt. It waits until
// Softmax and the normalisations, whose divisors are safe, have been found.
ValueId rule_failing_estimate(Rewriter *rewriter, const Node *node) {
    Graph *graph = rewriter->graph;
    const Refinement *refinement = &node->attributes.refinement;
    if (!refinement_may_fail(refinement))
        return NO_VALUE;
    ValueId size = graph_add_unary(graph, OP_ABS, estimated_operand(node));
    ValueId result = with_refinement(graph, node, (Refinement){0});
    if (refinement->fails_at_zero)
        result = nan_if_less(graph, size, add_bounds(graph, node, FLT_MIN, 0), result, false);
    if (refinement->fails_at_infinity)
        result = nan_if_less(graph, add_bounds(graph, node, FLT_MAX, INFINITY), size, result,
                             !rewriter->facts.items[estimated_operand(node)].range.may_be_infinite);
    return result;
}
