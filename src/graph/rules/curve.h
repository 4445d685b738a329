// Elementwise nodes that depend on one value and on single numbers, as a function of one number.
#pragma once

#include "graph/graph.h"

enum { MAX_CURVE_STEPS = 96, CURVE_VARIABLE = -1, CURVE_NUMBER = -2 };

typedef struct {
    Op op;
    float alpha, beta;
    int arity;
    int operands[3]; // an earlier step, CURVE_VARIABLE or CURVE_NUMBER
    float numbers[3];
    ValueId value; // of the graph, if the step came from there
    Refinement refinement;
} CurveStep;

// The last step gives the result.
typedef struct {
    int count;
    CurveStep steps[MAX_CURVE_STEPS];
    float least, most; // that its variable can be; comparisons leave other numbers out
    bool is_magnified; // by what follows, so that even its tiniest results must be right
} Curve;

// Lists the values that `result` might be a curve of, the furthest first, and returns how many.
int curve_variables(const Graph *graph, ValueId result, ValueId variables[MAX_CURVE_STEPS]);
// False if the result depends on anything but `variable`, or by way of other operators. It
// reads through moves, so a curve of several elements passes too: see pieces.h.
bool curve_read(const Graph *graph, ValueId result, ValueId variable, Curve *curve);
ValueId curve_write(Graph *graph, const Curve *curve, ValueId variable);
double curve_at(const Curve *curve, double x);
// The same with each step rounded to float32.
float curve_in_floats(const Curve *curve, float x);
// Whether they agree within rounding over all finite floats. Near zero a tiny absolute error will
// do, unless the curve is magnified or the reference is made of polynomial pieces.
bool curve_equals(const Curve *curve, const Curve *reference);
// Whether it stays within 2e-5 of the reference, as a share of an Exp or of anything above 0.05,
// and of anything at all if it is magnified.
// `difference` gets the largest such difference.
bool curve_is_near(const Curve *curve, const Curve *reference, double *difference);
// Whether they have the same steps.
bool curve_is_same(const Curve *a, const Curve *b);
