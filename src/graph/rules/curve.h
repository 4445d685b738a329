// Elementwise nodes that depend on one value and on single numbers, as a function of one number.
#pragma once

#include "graph/rules/bit_steps.h"
#include "graph/rules/rewriter.h"

// A formula with fewer steps is rather one that the model's author chose than a compiler's.
enum { STEPS_OF_A_POLYNOMIAL = 10, MAX_CURVE_STEPS = 160 };
enum { VARIABLE = -1, A_NUMBER = -2 };

typedef struct {
    Op op;
    float alpha, beta;
    int arity;
    int operands[3]; // an earlier step, VARIABLE or A_NUMBER
    float numbers[3];
    ValueId value; // of the graph, if the step came from there
    Refinement refinement;
    ExpLimits limits;
    BitStep bits;
} CurveStep;

// The last step gives the result.
typedef struct {
    int count;
    CurveStep steps[MAX_CURVE_STEPS];
    float least, most;  // that its variable can be; comparisons leave other numbers out
    bool is_magnified;  // by what follows, so that even its tiniest results must be right
    bool is_float64;    // the graph computes it so, and a name must be right to that precision
    bool works_on_bits; // it comes from a formula, and has steps that the graph has not
    ValueId variable;
    float deviation; // the largest of its steps, some of which may stand for approximations
} Curve;

// Initializers. x * Sigmoid(x) is CURVE(STEP(OP_SIGMOID, VARIABLE), STEP(OP_MUL, VARIABLE, 0)).
// clang-format off
#define STEP(op, ...) {op, .arity = COUNT_OF(((int[]){__VA_ARGS__})), .operands = {__VA_ARGS__}}
#define STEP_WITH(op, x, number) {op, .arity = 2, .operands = {x, A_NUMBER}, .numbers = {0, number}}
#define CURVE(...) {COUNT_OF(((CurveStep[]){__VA_ARGS__})), .steps = {__VA_ARGS__}}
#define CURVE_OF(op) CURVE(STEP(op, VARIABLE))
// clang-format on

// Lists the values that `result` might be a curve of, the furthest first, and returns how many.
int curve_variables(const Graph *graph, ValueId result, ValueId variables[MAX_CURVE_STEPS]);
// False if the node depends on anything but `variable`, or by way of other operators. A compiler
// drops the steps for numbers that cannot occur, so `may_bound` narrows the curve to one side of
// zero if the node's own call keeps the variable there.
bool curve_read(const Rewriter *rewriter, const Node *node, ValueId variable, bool may_bound,
                Curve *curve);
// pieces.c: writes `function` in the place of a curve that was read and differs from it by
// `deviation`. NO_VALUE if a result of the curve depends on more than one element.
ValueId curve_replace(Rewriter *rewriter, const Curve *curve, const Curve *function,
                      float deviation);
double curve_at(const Curve *curve, double x);
// The same with each step rounded to float32.
float curve_in_floats(const Curve *curve, float x);
// Whether they agree within rounding over all finite floats. Near zero a tiny absolute error will
// do, unless the curve is magnified or the reference is made of polynomial pieces.
bool curve_equals(const Curve *curve, const Curve *reference);
// Whether it is as close as a compiler's polynomial would be. `difference` gets how close.
bool curve_is_near(const Curve *curve, const Curve *reference, double *difference);
// Up to which number it is that close. Any number below `needed` may stand for another such.
float curve_is_near_below(const Curve *curve, const Curve *reference, float needed,
                          double *difference);
// Equal for curves that compute the same steps, in whatever order.
uint64_t curve_hash(const Curve *curve, uint64_t seed);
// Whether they have the same steps.
bool curve_is_same(const Curve *a, const Curve *b);
