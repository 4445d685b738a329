// Polynomials that a compiler has put in the place of a function, and the two forms of GELU.
#include <float.h>
#include <math.h>
#include <string.h>

#include "graph/rules/pieces.h"
#include "graph/rules/rules.h"

// Fewer steps are rather a formula that the model's author chose.
enum { FEWEST_STEPS = 10, X = CURVE_VARIABLE, N = CURVE_NUMBER };

#define WITH_NUMBER(op, operand, number)                                   \
    {                                                                      \
        op, .arity = 2, .operands = {operand, N}, .numbers = { 0, number } \
    }
#define OF_TWO(op, first, second)                     \
    {                                                 \
        op, .arity = 2, .operands = { first, second } \
    }
#define OF_ONE(op, operand)                     \
    {                                           \
        op, .arity = 1, .operands = { operand } \
    }

// Opset 17 has no Gelu, so these are spelled as PyTorch exports them.
static const Curve FUNCTIONS[] = {
    {1, .steps = {OF_ONE(OP_EXP, X)}},
    {2, .steps = {OF_ONE(OP_NEG, X), OF_ONE(OP_EXP, 0)}}, // the sign may have gone into its bounds
    {1, .steps = {OF_ONE(OP_TANH, X)}},
    {1, .steps = {OF_ONE(OP_ERF, X)}},
    {1, .steps = {OF_ONE(OP_SIGMOID, X)}},
    {1, .steps = {OF_ONE(OP_SOFTPLUS, X)}},
    {5, .steps = {WITH_NUMBER(OP_DIV, X, (float)M_SQRT2), OF_ONE(OP_ERF, 0),
                  WITH_NUMBER(OP_ADD, 1, 1), OF_TWO(OP_MUL, X, 2), WITH_NUMBER(OP_MUL, 3, 0.5f)}},
    {8, .steps = {WITH_NUMBER(OP_POW, X, 3), WITH_NUMBER(OP_MUL, 0, 0.044715f),
                  OF_TWO(OP_ADD, X, 1), WITH_NUMBER(OP_MUL, 2, 0.7978845608f), OF_ONE(OP_TANH, 3),
                  WITH_NUMBER(OP_ADD, 4, 1), OF_TWO(OP_MUL, X, 5), WITH_NUMBER(OP_MUL, 6, 0.5f)}},
};

enum { LOG = COUNT_OF(FUNCTIONS), SCALED_LOG, FUNCTION_COUNT };

// Every layer has the same polynomial, and comparing one takes a while.
struct Approximations {
    Curve last[FUNCTION_COUNT];
    double differences[FUNCTION_COUNT];
};

// That of an approximation among the curve's steps.
static float deviation_within(const Graph *graph, const Curve *curve) {
    float deviation = 0;
    for (int i = 0; i < curve->count; i++) {
        const Node *step = graph_node(graph, graph_value(graph, curve->steps[i].value)->producer);
        deviation = fmaxf(deviation, step->attributes.deviation);
    }
    return deviation;
}

// The function of the variable, if the curve stays close to it. `number` is its place in the cache.
static ValueId replace(Rewriter *rewriter, const Curve *curve, ValueId variable,
                       const Curve *function, size_t number) {
    Graph *graph = rewriter->graph;
    if (!rewriter->approximations &&
        !(rewriter->approximations = calloc(1, sizeof(Approximations))))
        return NO_VALUE;
    Approximations *known = rewriter->approximations;
    if (!curve_is_same(curve, &known->last[number])) {
        double difference;
        if (!curve_is_near(curve, function, &difference))
            return NO_VALUE;
        known->last[number] = *curve;
        known->differences[number] = difference;
    }
    float deviation = fmaxf((float)known->differences[number], deviation_within(graph, curve));
    ValueId result = pieces_rewrite(graph, curve, variable, function);
    if (result != NO_VALUE)
        graph_node(graph, graph_value(graph, result)->producer)->attributes.deviation = deviation;
    return result;
}

// An inlined log raises its operand to FLT_MIN, and then puts in the results for zero and for
// negative numbers. A compiler drops those that cannot occur, and may move a power's exponent in
// between.
static ValueId replace_log(Rewriter *rewriter, const Node *node, const Curve *curve,
                           ValueId variable) {
    bool has_log = false;
    bool has_guard = curve->count >= FEWEST_STEPS;
    float factor = 1;
    for (const CurveStep *step = curve->steps; step < curve->steps + curve->count; step++) {
        has_log |= step->op == OP_LOG;
        for (int k = 0; k < step->arity; k++) {
            if (step->operands[k] != N)
                continue;
            has_guard |= step->numbers[k] == FLT_MIN || isnan(step->numbers[k]);
            factor = step->op == OP_MUL ? step->numbers[k] : factor;
        }
    }
    if (!has_log || !has_guard)
        return NO_VALUE;
    Curve log = {1, .steps = {OF_ONE(OP_LOG, X), WITH_NUMBER(OP_MUL, 0, factor)}};
    ValueId result = replace(rewriter, curve, variable, &log, LOG);
    log.count = 2;
    return result != NO_VALUE || node->op != OP_WHERE
               ? result
               : replace(rewriter, curve, variable, &log, SCALED_LOG);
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
        if (!curve_read(graph, node->output, variables[i], &curve) ||
            rewriter_skips_an_operand(rewriter, node, &curve))
            continue;
        rewriter_bound_variable(rewriter, node, variables[i], &curve);
        curve.is_magnified = rewriter->facts.items[node->output].is_magnified;
        // A choice for special operands may be left around a polynomial that has got its name.
        bool is_long = curve.count >= FEWEST_STEPS ||
                       (node->op == OP_WHERE && deviation_within(graph, &curve) > 0);
        for (size_t k = 0; is_long && k < LOG && result == NO_VALUE; k++)
            result = replace(rewriter, &curve, variables[i], &FUNCTIONS[k], k);
        // A logarithm is near zero only where its operand is near 1, and has no more digits there.
        curve.is_magnified = false;
        if (result == NO_VALUE)
            result = replace_log(rewriter, node, &curve, variables[i]);
    }
    return result;
}
