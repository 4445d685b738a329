// Softmax and LogSoftmax. Each step may have its own view of the data, so they are matched through
// Reshapes, and every reduction and broadcast must cover the same span.
#include <float.h>
#include <math.h>
#include <string.h>

#include "graph/evaluate.h"
#include "graph/rules/rules.h"

enum { X, SHIFTED, MAXIMA, POWERS, VALUES, PRODUCT, SUM };
// Bounds the search from the maxima back to x. A longer way leaves the Softmax in primitives.
enum { MAX_VISITS = 64 };

#define SUM_OF_POWERS NODE(OP_REDUCE_SUM, NODE(OP_EXP, ANY(SHIFTED)))

// Whether each element is the largest of some of x, as when vector lanes take their maxima apart.
static bool is_made_of_maxima(const Graph *graph, ValueId id, ValueId x, int *budget) {
    const Node *node = graph_producer(graph, id);
    if (id == x || !node || --*budget < 0)
        return id == x;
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
    ElementType type = graph_type(graph, x);
    size_t bytes = (size_t)(rows * span->length) * type_size(type);
    AUTO_FREE char *numbers = array_new(char, bytes);
    Evaluator *evaluator = numbers ? evaluator_new(graph, &ignored) : NULL;
    bool fits = evaluator != NULL;
    for (int64_t trial = 0; fits && trial < 2 * span->length; trial++) {
        memset(numbers, 0, bytes);
        for (int64_t row = 0; row < rows; row++)
            element_set_integer(type, numbers,
                                (row / span->inner * span->length + trial / 2) * span->inner +
                                    row % span->inner,
                                trial % 2 ? rows - row : row + 1);
        evaluator_forget_all(evaluator);
        const void *found = evaluator_set(evaluator, x, numbers, &ignored)
                                ? evaluator_get(evaluator, maxima, PRECISION_OWN, &ignored)
                                : NULL;
        fits = found != NULL;
        for (int64_t row = 0; fits && row < rows; row++)
            fits = element_get_integer(type, found, row) == (trial % 2 ? rows - row : row + 1);
    }
    evaluator_free(evaluator);
    return fits;
}

// The x of x - ReduceMax(x), or NO_VALUE. Without that shift the code overflows where the operator
// does not, so the two are not the same.
static ValueId without_shift(const Graph *graph, const Match *softmax) {
    const Pattern *maxima = EITHER(NODE(OP_REDUCE_MAX, ANY(X)), ANY(MAXIMA));
    const Pattern *shifted = EITHER(NODE(OP_SUB, ANY(X), REPEATED(maxima)),
                                    NODE(OP_ADD, ANY(X), REPEATED(NEGATED(maxima))));
    Match shift;
    if (!pattern_match(graph, softmax->at[SHIFTED], VIEWED(shifted), &shift) ||
        !match_same_span(&shift.span, &softmax->span))
        return NO_VALUE;
    bool is_shift = shift.at[MAXIMA] == NO_VALUE ||
                    (is_made_of_maxima(graph, shift.at[MAXIMA], shift.at[X], &(int){MAX_VISITS}) &&
                     are_maxima_of_rows(graph, shift.at[MAXIMA], shift.at[X], &shift.span));
    return is_shift ? shift.at[X] : NO_VALUE;
}

// Works on the node's own shape if the span is one of its axes.
static ValueId replace(Rewriter *rewriter, const Node *node, const Pattern *pattern, Op op) {
    Graph *graph = rewriter->graph;
    Match match;
    if (!pattern_match(graph, node->output, VIEWED(pattern), &match))
        return NO_VALUE;
    // A Log would show that the program's probabilities never reach zero.
    if (op == OP_SOFTMAX && rewriter->facts.items[node->output].range.is_magnified &&
        graph_producer(graph, match_root(graph, match.at[POWERS]))->attributes.limits.starts_at !=
            0)
        return NO_VALUE;
    ValueId x = without_shift(graph, &match);
    if (x == NO_VALUE || (match.at[X] != NO_VALUE && match.at[X] != x))
        return NO_VALUE;
    const Shape *shape = graph_shape(graph, node->output);
    Shape view = match_span_shape(&match.span);
    Attributes attributes = {.axis = 1};
    for (int axis = 0; axis < shape->rank; axis++) {
        if (shape->dims[axis] == match.span.length &&
            shape_span(shape, 0, axis) == match.span.outer) {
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
    const Pattern *powers = CALLED(POWERS, NODE(OP_EXP, ANY(SHIFTED))), *sum = SUM_OF_POWERS;
    return replace(
        rewriter, node,
        EITHER(NODE(OP_DIV, powers, REPEATED(sum)), NODE(OP_MUL, powers, REPEATED(INVERSE(sum)))),
        OP_SOFTMAX);
}

// With t = x - ReduceMax(x):  t - Log(ReduceSum(Exp(t))), or
// x - (ReduceMax(x) + Log(ReduceSum(Exp(t)))) -> LogSoftmax(x). Rounds differently.
ValueId rule_log_softmax(Rewriter *rewriter, const Node *node) {
    const Pattern *log = NODE(OP_LOG, SUM_OF_POWERS);
    const Pattern *shifted_log = NODE(OP_ADD, log, NODE(OP_REDUCE_MAX, ANY(X)));
    return replace(rewriter, node,
                   EITHER(NODE(OP_SUB, ANY(SHIFTED), REPEATED(log)),
                          NODE(OP_SUB, ANY(X), REPEATED(shifted_log))),
                   OP_LOG_SOFTMAX);
}

// The e of Where(test, 0, e), or the value itself. `*test` gets NO_VALUE if it is not guarded.
static ValueId without_guard(const Graph *graph, ValueId id, ValueId *test) {
    Match match;
    bool is_guarded =
        pattern_match(graph, id, VIEWED(NODE(OP_WHERE, ANY(MAXIMA), EXACTLY(0), ANY(X))), &match);
    *test = match.at[MAXIMA];
    return is_guarded ? match.at[X] : id;
}

// Whether the test is for a row that holds only -infinity. `sum` loses what a running Softmax adds
// to it for the blocks before its first, which is 0 in any other row.
static bool tests_for_empty_rows(const Graph *graph, ValueId test, const Match *softmax,
                                 ValueId *sum) {
    ValueId maxima = pattern_find(graph, test, VIEWED(NODE(OP_LESS, ANY(X), EXACTLY(-FLT_MAX))));
    const Pattern *earlier =
        NODE(OP_MUL, NODE(OP_EXP, NODE(OP_SUB, EXACTLY(-INFINITY), ANY(MAXIMA))), EXACTLY(0));
    Match match;
    if (pattern_match(graph, *sum, VIEWED(NODE(OP_ADD, ANY(SUM), earlier)), &match) &&
        match.at[MAXIMA] == maxima)
        *sum = match.at[SUM];
    return maxima != NO_VALUE &&
           pattern_match(graph, softmax->at[SHIFTED],
                         VIEWED(NODE(OP_SUB, ANY(X), REPEATED(ANY(MAXIMA)))), &match) &&
           match.at[MAXIMA] == maxima;
}

// Whether each element of the guard's test covers one row.
static bool spans_rows(const Graph *graph, ValueId guarded, ValueId test, const Span *rows) {
    Match match;
    return pattern_match(graph, guarded,
                         VIEWED(NODE(OP_WHERE, REPEATED(ANY(MAXIMA)), EXACTLY(0), ANY(X))),
                         &match) &&
           match.at[MAXIMA] == test && match_same_span(&match.span, rows);
}

// MatMul(e, v) / ReduceSum(e) -> MatMul(Softmax(x), v). Fused attention divides last, and may test
// first for a sum of zero, which the shift rules out. If it gives zeros for a row that is all
// masked, where a Softmax has NaNs, that Where stays. Rounds differently.
ValueId rule_late_division(Rewriter *rewriter, const Node *node) {
    Graph *graph = rewriter->graph;
    const Pattern *product = CALLED(PRODUCT, NODE(OP_MATMUL, ANY(POWERS), ANY(VALUES)));
    const Pattern *sum = ANY(SUM);
    const Pattern *inverse =
        NODE(OP_WHERE, NODE(OP_EQUAL, sum, EXACTLY(0)), EXACTLY(1), INVERSE(sum));
    Match match;
    bool minds_zero = pattern_match(graph, node->output,
                                    VIEWED(NODE(OP_MUL, product, REPEATED(inverse))), &match);
    if (!minds_zero && !pattern_match(graph, node->output,
                                      VIEWED(EITHER(NODE(OP_DIV, product, REPEATED(sum)),
                                                    NODE(OP_MUL, product, REPEATED(INVERSE(sum))))),
                                      &match))
        return NO_VALUE;
    ValueId test, test_of_sum;
    ValueId powers = without_guard(graph, match.at[POWERS], &test);
    ValueId total = without_guard(graph, match.at[SUM], &test_of_sum);
    match.at[SHIFTED] = pattern_find(graph, powers, VIEWED(NODE(OP_EXP, ANY(X))));
    if (match.at[SHIFTED] == NO_VALUE || test != test_of_sum ||
        (test != NO_VALUE && !(minds_zero && tests_for_empty_rows(graph, test, &match, &total))))
        return NO_VALUE;
    const Node *matmul = graph_producer(graph, match.at[PRODUCT]);
    const Node *reduction = match_op(graph, total, OP_REDUCE_SUM);
    const Shape *rows = match_input_shape(graph, matmul, 0);
    Span span = {match.span.outer, rows->dims[rows->rank - 1], 1};
    if (!reduction || match.span.inner != 1 || span.outer * span.length != shape_size(rows) ||
        graph_size(graph, matmul->output) != graph_size(graph, node->output) ||
        graph_shape(graph, matmul->output)->dims[graph_shape(graph, matmul->output)->rank - 1] !=
            match.span.length ||
        match_root(graph, match_input(reduction, 0)) != powers ||
        !match_reduces(graph, reduction, &span) ||
        (test != NO_VALUE && !spans_rows(graph, match.at[POWERS], test, &span)))
        return NO_VALUE;
    match.span = span;
    ValueId x = without_shift(graph, &match);
    if (x == NO_VALUE)
        return NO_VALUE;
    Shape shape = *rows;
    ValueId values = match_input(matmul, 1);
    x = graph_add_reshape(graph, x, shape);
    ValueId weights =
        graph_add_node(graph, OP_SOFTMAX, &x, 1, &(Attributes){.axis = shape.rank - 1});
    if (test != NO_VALUE) {
        Attributes last_axis = {.axes = 1U << (shape.rank - 1), .keep_dims = true};
        ValueId maxima = graph_add_node(graph, OP_REDUCE_MAX, &x, 1, &last_axis);
        weights = graph_add_where(graph, graph_add_with_number(graph, OP_LESS, maxima, -FLT_MAX),
                                  graph_add_scalar(graph, TYPE_FLOAT32, 0), weights);
    }
    return graph_add_binary(graph, OP_MATMUL, weights, values);
}
