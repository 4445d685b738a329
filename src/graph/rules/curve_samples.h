// What a curve does at one point, and how each of its steps goes on from there.
#pragma once

#include "graph/rules/curve.h"

typedef struct {
    float x;
    double result;
    bool cancels;    // a step has lost half of a double's digits, as exp(x) - 1 does near zero
    bool is_residue; // the result is what a few roundings leave of a difference, as 1 - tanh(20) is
    // For each step, its result and the difference of its operands, which decides comparisons.
    double signals[MAX_CURVE_STEPS][2];
    // Only for a curve that works on bits. A step's level changes wherever it jumps.
    uint32_t levels[MAX_CURVE_STEPS];
    bool matters[MAX_CURVE_STEPS]; // to the result; what a mask hides is often nonsense
} Sample;

// How a step depends on the variable between two jumps.
typedef enum { IS_FLAT, IS_STRAIGHT, IS_CURVED } Course;

typedef struct {
    Course course;
    bool jumps;
    int jump_bit;          // of its operand's word; -1 if its level is its own result
    bool follows_rounding; // such a step turns round at each jump
    bool compares;
    bool is_ordered; // it rises or falls, but where an earlier step changes its sign
} StepTraits;

// False if a step could hide a trigger from a search between samples.
bool curve_find_traits(const Curve *curve, StepTraits traits[MAX_CURVE_STEPS]);
// A curve that works on bits is always computed in floats. `traits` may be NULL for any other.
void curve_sample(const Curve *curve, const StepTraits *traits, double x, bool as_floats,
                  Sample *sample);

static inline bool step_compares(const CurveStep *step) {
    return step->bits.op ? bit_op_compares(step->bits.op)
                         : op_info(step->op)->family == FAMILY_COMPARE;
}
