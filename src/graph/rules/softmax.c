// Softmax and LogSoftmax. Each step may have its own view of the data, so they are matched through
// Reshapes, and every reduction and broadcast must cover the same span.
#include <string.h>

#include "graph/evaluate.h"
#include "graph/rules/rules.h"

// Whether each element is the largest of some of x, as when vector lanes take their maxima apart.
static bool is_made_of_maxima(const Graph *graph, ValueId id, ValueId x, int *budget) {
    const Value *value = graph_value(graph, id);
    if (id == x || value->kind != VALUE_COMPUTED || --*budget < 0)
        return id == x;
    const Node *node = graph_node(graph, value->producer);
    bool suits = node->op == OP_MAX || node->op == OP_REDUCE_MAX || node->op == OP_MAX_POOL ||
                 node->op == OP_SLICE || node->op == OP_CONCAT || op_is_view(node->op);
    for (size_t slot = 0; suits && slot < node->inputs.count; slot++)
        suits = is_made_of_maxima(graph, match_input(node, slot), x, budget);
    return suits;
}

// Whether each of such maxima takes in its whole row of x, and no other row. Each column in turn
// holds the rows' peaks, which rise from row to row and then fall.
static bool are_maxima_of_rows(const Graph *graph, ValueId maxima, ValueId x, const Span *span) {
    Error ignored = {0};
    int64_t rows = span->outer * span->inner;
    float *numbers = calloc((size_t)(rows * span->length), sizeof *numbers);
    Evaluator *evaluator = numbers ? evaluator_new(graph, &ignored) : NULL;
    bool fits = evaluator != NULL;
    for (int64_t trial = 0; fits && trial < 2 * span->length; trial++) {
        memset(numbers, 0, (size_t)(rows * span->length) * sizeof *numbers);
        float *column = numbers + trial / 2 * span->inner;
        for (int64_t row = 0; row < rows; row++)
            column[row / span->inner * span->length * span->inner + row % span->inner] =
                (float)(trial % 2 ? rows - row : row + 1);
        evaluator_forget_all(evaluator);
        const float *found = evaluator_set(evaluator, x, numbers, &ignored)
                                 ? evaluator_get(evaluator, maxima, PRECISION_FLOAT32, &ignored)
                                 : NULL;
        fits = found != NULL;
        for (int64_t row = 0; fits && row < rows; row++)
            fits = found[row] == (float)(trial % 2 ? rows - row : row + 1);
    }
    evaluator_free(evaluator);
    free(numbers);
    return fits;
}

// The x of x - ReduceMax(x), or NO_VALUE. Without that shift the code overflows where the operator
// does not, so the two are not the same.
static ValueId without_shift(const Graph *graph, ValueId id, const Span *span) {
    const Node *shift = match_root_op(graph, id, OP_SUB);
    Span own;
    if (shift && match_repeats(graph, shift, 1, &own) && match_same_span(&own, span)) {
        ValueId x = match_root(graph, match_input(shift, 0));
        int budget = 64;
        if (match_reduction(graph, match_input(shift, 1), OP_REDUCE_MAX, span) == x ||
            (is_made_of_maxima(graph, match_input(shift, 1), x, &budget) &&
             are_maxima_of_rows(graph, match_input(shift, 1), x, span)))
            return x;
    }
    return NO_VALUE;
}

// The root of the x in Exp(x), or NO_VALUE.
static ValueId parse_exponent(const Graph *graph, ValueId id) {
    return match_root(graph, match_input(match_root_op(graph, id, OP_EXP), 0));
}

// Works on `shape` itself if the span is one of its axes.
static ValueId add_softmax(Graph *graph, Op op, ValueId x, const Shape *shape, const Span *span) {
    Shape view = {span->inner > 1 ? 3 : 2, {span->outer, span->length, span->inner}};
    Attributes attributes = {.axis = 1};
    for (int axis = 0; axis < shape->rank; axis++) {
        if (shape->dims[axis] == span->length && shape_span(shape, 0, axis) == span->outer) {
            view = *shape;
            attributes.axis = axis;
        }
    }
    x = graph_add_reshape(graph, x, view);
    return graph_add_node(graph, op, &x, 1, &attributes);
}

// With e = Exp(x - ReduceMax(x)):  e / ReduceSum(e)  or  e * (1 / ReduceSum(e))
// -> Softmax(x). Rounds differently.
ValueId rule_softmax(Rewriter *rewriter, const Node *node) {
    Graph *graph = rewriter->graph;
    if (node->op != OP_DIV && node->op != OP_MUL)
        return NO_VALUE;
    for (size_t side = node->op == OP_DIV ? 1 : 0; side < 2; side++) {
        ValueId exponent = parse_exponent(graph, match_input(node, 1 - side));
        ValueId sum = match_input(node, side);
        if (node->op == OP_MUL)
            sum = match_inverted(graph, match_root(graph, sum));
        Span span;
        if (exponent == NO_VALUE || !match_repeats(graph, node, side, &span) ||
            parse_exponent(graph, match_reduction(graph, sum, OP_REDUCE_SUM, &span)) != exponent)
            continue;
        ValueId x = without_shift(graph, exponent, &span);
        if (x != NO_VALUE)
            return add_softmax(graph, OP_SOFTMAX, x, match_shape(graph, node->output), &span);
    }
    return NO_VALUE;
}

// The root of the x in Log(ReduceSum(Exp(x))), or NO_VALUE.
static ValueId parse_log_sum(const Graph *graph, ValueId id, const Span *span) {
    ValueId sum = match_input(match_root_op(graph, id, OP_LOG), 0);
    return parse_exponent(graph, match_reduction(graph, sum, OP_REDUCE_SUM, span));
}

// Whether the value is ReduceMax(x) + Log(ReduceSum(Exp(x - ReduceMax(x)))).
static bool is_shifted_log_sum(const Graph *graph, ValueId id, ValueId x, const Span *span) {
    const Node *sum = match_root_op(graph, id, OP_ADD);
    for (size_t side = 0; sum && side < 2; side++) {
        ValueId shifted = parse_log_sum(graph, match_input(sum, side), span);
        if (without_shift(graph, shifted, span) == x &&
            match_reduction(graph, match_input(sum, 1 - side), OP_REDUCE_MAX, span) == x &&
            match_size(graph, id) == span->outer * span->inner)
            return true;
    }
    return false;
}

// With t = x - ReduceMax(x):  t - Log(ReduceSum(Exp(t))), or
// x - (ReduceMax(x) + Log(ReduceSum(Exp(t)))) -> LogSoftmax(x). Rounds differently.
ValueId rule_log_softmax(Rewriter *rewriter, const Node *node) {
    Graph *graph = rewriter->graph;
    Span span;
    if (node->op != OP_SUB || !match_repeats(graph, node, 1, &span))
        return NO_VALUE;
    ValueId x = match_root(graph, match_input(node, 0));
    if (parse_log_sum(graph, match_input(node, 1), &span) == x)
        x = without_shift(graph, x, &span);
    else if (!is_shifted_log_sum(graph, match_input(node, 1), x, &span))
        return NO_VALUE;
    return x == NO_VALUE
               ? NO_VALUE
               : add_softmax(graph, OP_LOG_SOFTMAX, x, match_shape(graph, node->output), &span);
}
