// Polynomials that a compiler has put in the place of a function, and the two forms of GELU.
#include <math.h>
#include <string.h>

#include "graph/rules/curve.h"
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
    {1, {OF_ONE(OP_EXP, X)}},
    {1, {OF_ONE(OP_LOG, X)}},
    {1, {OF_ONE(OP_TANH, X)}},
    {1, {OF_ONE(OP_ERF, X)}},
    {1, {OF_ONE(OP_SIGMOID, X)}},
    {5,
     {WITH_NUMBER(OP_DIV, X, (float)M_SQRT2), OF_ONE(OP_ERF, 0), WITH_NUMBER(OP_ADD, 1, 1),
      OF_TWO(OP_MUL, X, 2), WITH_NUMBER(OP_MUL, 3, 0.5f)}},
    {8,
     {WITH_NUMBER(OP_POW, X, 3), WITH_NUMBER(OP_MUL, 0, 0.044715f), OF_TWO(OP_ADD, X, 1),
      WITH_NUMBER(OP_MUL, 2, 0.7978845608f), OF_ONE(OP_TANH, 3), WITH_NUMBER(OP_ADD, 4, 1),
      OF_TWO(OP_MUL, X, 5), WITH_NUMBER(OP_MUL, 6, 0.5f)}},
};

// Every layer has the same polynomial, and comparing one takes a while.
struct Approximations {
    Curve last[COUNT_OF(FUNCTIONS)];
    double differences[COUNT_OF(FUNCTIONS)];
};

static bool approximates(Approximations *known, const Curve *curve, size_t function) {
    if (curve_is_same(curve, &known->last[function]))
        return true;
    double difference;
    if (!curve_is_near(curve, &FUNCTIONS[function], &difference))
        return false;
    known->last[function] = *curve;
    known->differences[function] = difference;
    return true;
}

// A long formula of one value -> the function that it stays close to. The node notes how close.
ValueId rule_approximation(Rewriter *rewriter, const Node *node) {
    Graph *graph = rewriter->graph;
    ValueId variables[MAX_CURVE_STEPS];
    int count = curve_variables(graph, node->output, variables);
    for (int i = 0; i < count; i++) {
        Curve curve;
        if (!curve_read(graph, node->output, variables[i], &curve) || curve.count < FEWEST_STEPS ||
            rewriter_skips_an_operand(rewriter, node, &curve))
            continue;
        if (!rewriter->approximations &&
            !(rewriter->approximations = calloc(1, sizeof(Approximations))))
            return NO_VALUE;
        for (size_t function = 0; function < COUNT_OF(FUNCTIONS); function++) {
            if (!approximates(rewriter->approximations, &curve, function))
                continue;
            ValueId result = curve_write(graph, &FUNCTIONS[function], variables[i]);
            if (result != NO_VALUE)
                graph_node(graph, graph_value(graph, result)->producer)->attributes.deviation =
                    (float)rewriter->approximations->differences[function];
            return result;
        }
    }
    return NO_VALUE;
}
