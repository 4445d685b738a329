// Polynomials that a compiler has put in the place of a function, and the two forms of GELU.
#include <float.h>
#include <math.h>

#include "graph/rules/curve.h"
#include "graph/rules/maxima.h"
#include "graph/rules/rules.h"

// Opset 17 has no Gelu, so these are spelled as PyTorch exports them.
static const Curve FUNCTIONS[] = {
    CURVE_OF(OP_EXP),
    CURVE(STEP(OP_NEG, VARIABLE), STEP(OP_EXP, 0)), // the sign may have gone into its bounds
    CURVE_OF(OP_TANH),
    CURVE_OF(OP_ERF),
    CURVE_OF(OP_SIGMOID),
    CURVE_OF(OP_SOFTPLUS),
    CURVE(STEP_WITH(OP_DIV, VARIABLE, (float)M_SQRT2), STEP(OP_ERF, 0), STEP_WITH(OP_ADD, 1, 1),
          STEP(OP_MUL, VARIABLE, 2), STEP_WITH(OP_MUL, 3, 0.5f)),
    CURVE(STEP_WITH(OP_POW, VARIABLE, 3), STEP_WITH(OP_MUL, 0, 0.044715f),
          STEP(OP_ADD, VARIABLE, 1), STEP_WITH(OP_MUL, 2, 0.7978845608f), STEP(OP_TANH, 3),
          STEP_WITH(OP_ADD, 4, 1), STEP(OP_MUL, VARIABLE, 5), STEP_WITH(OP_MUL, 6, 0.5f)),
};

enum { LOG = COUNT_OF(FUNCTIONS), SCALED_LOG, FUNCTION_COUNT };

// Every layer has the same polynomial, and comparing one takes a while.
struct Approximations {
    Curve last[FUNCTION_COUNT];
    double differences[FUNCTION_COUNT];
};

// The function of the variable, if the curve stays close to it. `number` is its place in the cache.
static ValueId replace(Rewriter *rewriter, const Curve *curve, const Curve *function,
                       size_t number) {
    if (!rewriter->approximations)
        rewriter->approximations = calloc(1, sizeof(Approximations));
    rewriter_require(rewriter, rewriter->approximations);
    Approximations *known = rewriter->approximations;
    if (!curve_is_same(curve, &known->last[number])) {
        double difference;
        if (!curve_is_near(curve, function, &difference))
            return NO_VALUE;
        known->last[number] = *curve;
        known->differences[number] = difference;
    }
    return curve_replace(rewriter, curve, function, (float)known->differences[number]);
}

// An inlined log raises its operand to FLT_MIN, and then puts in the results for zero and for
// negative numbers. A compiler drops those that cannot occur, and may move a power's exponent in
// between.
static ValueId replace_log(Rewriter *rewriter, const Node *node, const Curve *curve) {
    bool has_log = false;
    bool has_guard = curve->count >= STEPS_OF_A_POLYNOMIAL;
    float factor = 1;
    for (const CurveStep *step = curve->steps; step < curve->steps + curve->count; step++) {
        has_log |= step->op == OP_LOG;
        for (int k = 0; k < step->arity; k++) {
            if (step->operands[k] != A_NUMBER)
                continue;
            has_guard |= step->numbers[k] == FLT_MIN || isnan(step->numbers[k]);
            factor = step->op == OP_MUL ? step->numbers[k] : factor;
        }
    }
    if (!has_log || !has_guard)
        return NO_VALUE;
    ValueId result = replace(rewriter, curve, &(Curve)CURVE_OF(OP_LOG), LOG);
    if (result != NO_VALUE || node->op != OP_WHERE)
        return result;
    return replace(rewriter, curve,
                   &(Curve)CURVE(STEP(OP_LOG, VARIABLE), STEP_WITH(OP_MUL, 0, factor)), SCALED_LOG);
}

// A long formula of one value -> the function that it stays close to. The node notes how close.
ValueId rule_approximation(Rewriter *rewriter, const Node *node) {
    Graph *graph = rewriter->graph;
    ValueId variables[MAX_CURVE_STEPS];
    ValueId result = NO_VALUE;
    // No polynomial ends in a function of one operand, and long chains of those are slow to read.
    if (node->inputs.count == 1 && node->op != OP_LOG && node->op != OP_CLIP)
        return NO_VALUE;
    int count = curve_variables(graph, node->output, variables);
    for (int i = 0; i < count && result == NO_VALUE; i++) {
        Curve curve;
        if (!curve_read(rewriter, node, variables[i], true, &curve))
            continue;
        // A choice for special operands may be left around a polynomial that has got its name.
        bool is_long =
            curve.count >= STEPS_OF_A_POLYNOMIAL || (node->op == OP_WHERE && curve.deviation > 0);
        for (size_t k = 0; is_long && k < LOG && result == NO_VALUE; k++)
            result = replace(rewriter, &curve, &FUNCTIONS[k], k);
        // A logarithm is near zero only where its operand is near 1, and has no more digits there.
        curve.is_magnified = false;
        if (result == NO_VALUE)
            result = replace_log(rewriter, node, &curve);
    }
    return result;
}

static ValueId without_limit(Graph *graph, const Node *node) {
    Attributes attributes = node->attributes;
    attributes.limits.valid_below = 0;
    return graph_add_node(graph, node->op, node->inputs.items, 1, &attributes);
}

// Forgets the limit of an approximation that its operand cannot pass. Exact.
ValueId rule_safe_limit(Rewriter *rewriter, const Node *node) {
    float limit = node->attributes.limits.valid_below;
    if (limit == 0 || !(rewriter->facts.items[match_input(node, 0)].range.high <= limit))
        return NO_VALUE;
    return without_limit(rewriter->graph, node);
}

// Any other is no operator that we can write, except in the pieces of a Softmax. This waits until
// Softmax has been found.
ValueId rule_passed_limit(Rewriter *rewriter, const Node *node) {
    if (node->attributes.limits.valid_below == 0)
        return NO_VALUE;
    if (maxima_are_subtracted(rewriter->graph, match_input(node, 0)))
        return without_limit(rewriter->graph, node);
    Attributes attributes = {.shape = *graph_shape(rewriter->graph, node->output),
                             .to = TYPE_FLOAT32};
    snprintf(attributes.note.formula, sizeof attributes.note.formula, "exp(x) for x <= %g",
             (double)node->attributes.limits.valid_below);
    snprintf(attributes.note.reason, sizeof attributes.note.reason,
             "its exp is one only up to %g, and its operand may be larger",
             (double)node->attributes.limits.valid_below);
    return graph_add_node(rewriter->graph, OP_PLACEHOLDER, node->inputs.items, 1, &attributes);
}

// Exp(x) -> Exp(Min(Max(x, -87), 88.4)), as far as the program's has such bounds and x can pass
// them. Almost anything that follows can tell those results from 0 and infinity. Likewise for a Log
// that stops rising. Exact.
ValueId rule_clamped_exp(Rewriter *rewriter, const Node *node) {
    Graph *graph = rewriter->graph;
    ExpLimits limits = node->attributes.limits;
    ValueId x = match_input(node, 0), operand = x;
    ValueRange range = rewriter->facts.items[x].range;
    Attributes attributes = {.deviation = node->attributes.deviation};
    if (limits.valid_below != 0)
        return NO_VALUE;
    // No model is exact for denormal numbers, so a bound among those counts only before a Log or
    // the like.
    bool shows =
        expf(limits.starts_at) >= FLT_MIN || rewriter->facts.items[node->output].range.is_magnified;
    if (limits.starts_at != 0 && range.low < limits.starts_at && shows)
        x = graph_add_with_number(graph, OP_MAX, x, limits.starts_at);
    if (limits.stops_at != 0 && range.high > limits.stops_at)
        x = graph_add_with_number(graph, OP_MIN, x, limits.stops_at);
    return x == operand ? NO_VALUE : graph_add_node(graph, node->op, &x, 1, &attributes);
}
