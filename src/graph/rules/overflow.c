// Takes out tests for what only an overflow gives. The ranges take for granted that
// no sum does, but here that must be shown: such a test may be a trigger for huge inputs.
#include <float.h>
#include <math.h>

#include "graph/rules/pattern.h"
#include "graph/rules/rules.h"

enum { X, IF_SO, OTHERWISE };
// Enough for the way from attention's scores back to the layer norm and the mask.
enum { MAX_VISITS = 128 };

static float largest_of(const Value *constant) {
    float largest = 0;
    for (int64_t i = shape_size(&constant->shape); i-- > 0;)
        largest = fmaxf(largest, fabsf((float)graph_constant_element(constant, i)));
    return largest;
}

// A crude bound on the size of its elements, whatever the model's inputs. It is not finite if none
// is found.
static float largest_size(const Rewriter *rewriter, ValueId id, int *visits) {
    const Graph *graph = rewriter->graph;
    const Node *node = graph_producer(graph, id);
    if (graph_value(graph, id)->data)
        return largest_of(graph_value(graph, id));
    const ValueRange *range = &rewriter->facts.items[id].range;
    float known = fmaxf(fabsf(range->low), fabsf(range->high));
    if (!node || isfinite(known) || ++*visits > MAX_VISITS)
        return known;
    // These do not pass on the size of their first operand.
    bool skips_first = node->op == OP_LAYER_NORM || node->op == OP_WHERE;
    float sizes[3] = {0}, most = 0;
    for (size_t slot = skips_first; slot < node->inputs.count; slot++) {
        float size = largest_size(rewriter, match_input(node, slot), visits);
        if (!isfinite(size))
            return INFINITY;
        if (slot < COUNT_OF(sizes))
            sizes[slot] = size;
        most = fmaxf(most, size);
    }
    double divisor;
    switch (node->op) {
    case OP_ADD:
    case OP_SUB: return sizes[0] + sizes[1];
    case OP_MUL: return sizes[0] * sizes[1];
    case OP_DIV:
        return match_number(graph, match_input(node, 1), &divisor)
                   ? sizes[0] / fabsf((float)divisor)
                   : INFINITY;
    case OP_GEMM:
    case OP_MATMUL:
        return sizes[0] * sizes[1] * (float)graph_size(graph, match_input(node, 1)) + sizes[2];
    case OP_LAYER_NORM: return fmaxf(sizes[1], 1) * (float)graph_size(graph, id) + sizes[2];
    case OP_WHERE:
    case OP_MAX:
    case OP_MIN:
    case OP_REDUCE_MAX:
    case OP_MAX_POOL:
    case OP_TRANSPOSE:
    case OP_SLICE:
    case OP_EXPAND:
    case OP_CONCAT:
    case OP_GATHER: return most;
    default: return op_is_view(node->op) ? most : INFINITY;
    }
}

// Where(x < -FLT_MAX, a, b) -> b, and -infinity - x -> -infinity, for an x that is finite. A
// running Softmax begins with a maximum of -infinity, and minds the rows that stay so. Exact.
ValueId rule_finite_operand(Rewriter *rewriter, const Node *node) {
    Graph *graph = rewriter->graph;
    const Pattern *x = ANY(X), *lowest = EXACTLY(-INFINITY);
    const Pattern *test = EITHER(NODE(OP_LESS, x, EXACTLY(-FLT_MAX)), NODE(OP_EQUAL, x, lowest));
    Match match;
    if (graph_type(graph, node->output) != TYPE_FLOAT32 ||
        !pattern_match(graph, node->output,
                       VIEWED(EITHER(NODE(OP_WHERE, test, ANY(IF_SO), ANY(OTHERWISE)),
                                     NODE(OP_SUB, lowest, x))),
                       &match) ||
        graph_type(graph, match.at[X]) != TYPE_FLOAT32 ||
        !isfinite(largest_size(rewriter, match.at[X], &(int){0})))
        return NO_VALUE;
    return node->op == OP_WHERE ? match_input(node, 2)
                                : match_add_filled(graph, TYPE_FLOAT32,
                                                   *graph_shape(graph, node->output), -INFINITY);
}

// Whether a constant NaN has gone into each of its elements.
static bool is_always_nan(const Graph *graph, ValueId id, int depth) {
    enum { MAX_DEPTH = 6 };
    const Value *constant = match_floats(graph, id);
    if (constant)
        return graph_size(graph, id) == 1 && isnan(graph_constant_element(constant, 0));
    const Node *node = graph_producer(graph, id);
    if (!node || depth == MAX_DEPTH)
        return false;
    bool is_binary =
        node->op == OP_ADD || node->op == OP_SUB || node->op == OP_MUL || node->op == OP_DIV;
    return (is_binary && is_always_nan(graph, match_input(node, 1), depth + 1)) ||
           ((is_binary || node->op == OP_EXP || node->op == OP_REDUCE_SUM ||
             op_is_view(node->op)) &&
            is_always_nan(graph, match_input(node, 0), depth + 1));
}

// Where(IsNaN(x), NaN, b) -> b, for an x that only an overflow makes a NaN, if that NaN reaches an
// output. The program then has no result either, so no trigger is lost.
ValueId rule_spread_nan(Rewriter *rewriter, const Node *node) {
    const Node *test = match_root_op(rewriter->graph, match_input(node, 0), OP_IS_NAN);
    bool spreads = test && rewriter->facts.items[node->output].range.spoils_output &&
                   !rewriter_may_be_nan(rewriter, match_input(test, 0)) &&
                   graph_size(rewriter->graph, match_input(node, 2)) ==
                       graph_size(rewriter->graph, node->output) &&
                   is_always_nan(rewriter->graph, match_input(node, 1), 0);
    return spreads ? match_input(node, 2) : NO_VALUE;
}
