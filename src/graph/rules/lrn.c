// Local response normalisation. Each step may have its own view of the data.
#include "graph/rules/rules.h"

enum { MAX_POWER_DEPTH = 6 }; // 1 / (sqrt(x) * sqrt(sqrt(x))) has 4

// base ^ exponent.
typedef struct {
    ValueId base;
    double exponent;
} Power;

static const Node *step(const Graph *graph, ValueId id, Op op) {
    const Node *node = match_root_op(graph, id, op);
    for (size_t slot = 0; node && slot < node->inputs.count; slot++) {
        double number;
        ValueId input = match_input(node, slot);
        if (graph_size(graph, input) != graph_size(graph, id) &&
            !match_number(graph, input, &number))
            return NULL;
    }
    return node;
}

// Compilers write some powers with square roots, products and reciprocals.
static Power parse_power(const Graph *graph, ValueId id, int depth) {
    Power plain = {match_root(graph, id), 1};
    const Node *power = step(graph, id, OP_POW), *root = step(graph, id, OP_SQRT);
    const Node *product = step(graph, id, OP_MUL), *quotient = step(graph, id, OP_DIV);
    double number = 0.5;
    if (depth == MAX_POWER_DEPTH)
        return plain;
    if (root || (power && match_number(graph, match_input(power, 1), &number))) {
        Power inner = parse_power(graph, match_input(root ? root : power, 0), depth + 1);
        return (Power){inner.base, inner.exponent * number};
    }
    const Node *pair = product ? product : quotient;
    if (!pair)
        return plain;
    Power left = parse_power(graph, match_input(pair, 0), depth + 1);
    Power right = parse_power(graph, match_input(pair, 1), depth + 1);
    right.exponent *= quotient ? -1 : 1;
    if (match_is(graph, left.base, 1))
        return right;
    return left.base == right.base ? (Power){left.base, left.exponent + right.exponent} : plain;
}

// The other input of op(x, number), or NO_VALUE.
static ValueId beside_constant(const Graph *graph, ValueId id, Op op, double *number) {
    const Node *node = step(graph, id, op);
    for (size_t side = op == OP_DIV ? 1 : 0; node && side < 2; side++)
        if (match_number(graph, match_input(node, side), number))
            return match_input(node, 1 - side);
    return NO_VALUE;
}

// What is left of a value without its constant factors.
static ValueId parse_scale(const Graph *graph, ValueId id, double *scale) {
    double number;
    for (ValueId rest;; id = rest) {
        if ((rest = beside_constant(graph, id, OP_MUL, &number)) != NO_VALUE)
            *scale *= number;
        else if ((rest = beside_constant(graph, id, OP_DIV, &number)) != NO_VALUE)
            *scale /= number;
        else
            return id;
    }
}

// Whether the window is centred on each element, and extends along one axis only.
static bool parse_window(const Graph *graph, const Node *pool, Span *span, int64_t *size) {
    const Window *window = &pool->attributes.window;
    unsigned axes = 0;
    for (int axis = 0; axis < window->rank; axis++) {
        if (window->stride[axis] != 1 || window->dilation[axis] != 1 ||
            window->kernel[axis] != 2 * window->pad_begin[axis] + 1 ||
            window->pad_end[axis] != window->pad_begin[axis] || (axes && window->kernel[axis] > 1))
            return false;
        if (window->kernel[axis] > 1) {
            axes = 4u << axis;
            *size = window->kernel[axis];
        }
    }
    return match_span(graph_shape(graph, pool->output), axes, span);
}

static ValueId add_lrn(Graph *graph, ValueId x, Power divisor) {
    Attributes lrn = {.beta = divisor.exponent};
    double scale = 1;
    ValueId sum = beside_constant(graph, divisor.base, OP_ADD, &lrn.bias);
    if (sum == NO_VALUE)
        return NO_VALUE;
    sum = parse_scale(graph, sum, &scale);
    const Node *pool = match_root_op(graph, sum, OP_SUM_POOL);
    Span span;
    if (!pool || !parse_window(graph, pool, &span, &lrn.size))
        return NO_VALUE;
    Power squares = parse_power(graph, match_input(pool, 0), 0);
    lrn.alpha = scale * (double)lrn.size;
    // Runtimes take only positive parameters.
    if (squares.base != x || squares.exponent != 2 ||
        !(lrn.alpha > 0 && lrn.beta > 0 && lrn.bias > 0))
        return NO_VALUE;
    const Shape *own = graph_shape(graph, x);
    if (own->rank != 4 || own->dims[0] != span.outer || own->dims[1] != span.length)
        x = graph_add_reshape(graph, x, SHAPE(span.outer, span.length, span.inner, 1));
    return graph_add_node(graph, OP_LRN, &x, 1, &lrn);
}

// x / (bias + alpha / size * SumPool(x * x)) ^ beta, or x times the reciprocal power -> LRN(x).
// Rounds differently.
ValueId rule_lrn(Rewriter *rewriter, const Node *node) {
    Graph *graph = rewriter->graph;
    for (size_t side = 0; side <= (node->op == OP_MUL) && step(graph, node->output, node->op);
         side++) {
        Power divisor = parse_power(graph, match_input(node, 1 - side), 0);
        divisor.exponent *= node->op == OP_MUL ? -1 : 1;
        ValueId result = add_lrn(graph, match_root(graph, match_input(node, side)), divisor);
        if (result != NO_VALUE)
            return result;
    }
    return NO_VALUE;
}
