// Roundings that a compiler has inlined. Without an instruction for them, it adds and subtracts
// 2^23, or converts to an integer and back, and then mends the sign and the large numbers.
#include <float.h>
#include <math.h>

#include "graph/rules/curve.h"
#include "graph/rules/rules.h"

enum { MOST_STEPS = 32 }; // a longer formula is not examined, and keeps its steps

#define BELOW_HALF 0x1.fffffep-2f

// ONNX has no operators for the last two, which are C's truncf and roundf.
static const Curve ROUNDINGS[] = {
    CURVE_OF(OP_ROUND),
    CURVE_OF(OP_FLOOR),
    CURVE_OF(OP_CEIL),
    CURVE(STEP_WITH(OP_LESS, VARIABLE, 0), STEP(OP_CEIL, VARIABLE), STEP(OP_FLOOR, VARIABLE),
          STEP(OP_WHERE, 0, 1, 2)),
    CURVE(STEP_WITH(OP_LESS, VARIABLE, 0), STEP(OP_ABS, VARIABLE), STEP_WITH(OP_ADD, 1, BELOW_HALF),
          STEP(OP_FLOOR, 2), STEP(OP_NEG, 3), STEP(OP_WHERE, 0, 4, 3)),
};

// 0, a half, 1, or a power of two, perhaps times 1.5, from where floats have no digits below a
// half.
static bool is_round_number(float number) {
    int exponent;
    float mantissa = frexpf(fabsf(number), &exponent);
    return number == 0 || fabsf(number) == BELOW_HALF ||
           (mantissa == 0.5f && (exponent == 0 || exponent == 1)) ||
           ((mantissa == 0.5f || mantissa == 0.75f) && exponent >= FLT_MANT_DIG - 1);
}

static const CurveStep *operand_step(const Curve *curve, const CurveStep *step, int slot, Op op) {
    int operand = step->operands[slot];
    return operand >= 0 && curve->steps[operand].op == op ? &curve->steps[operand] : NULL;
}

// Min(1 / x, x), which has the sign bit of x as its sign.
static bool is_sign(const Curve *curve, const CurveStep *step) {
    const CurveStep *inverse =
        step && step->op == OP_MIN ? operand_step(curve, step, 0, OP_DIV) : NULL;
    return inverse && inverse->operands[0] == A_NUMBER && inverse->numbers[0] == 1 &&
           inverse->operands[1] == step->operands[1];
}

// Whether it uses a quotient for anything but the test of a sign bit.
static bool needs_quotient(const Curve *curve, const CurveStep *step) {
    bool is_test = step->op == OP_LESS && step->operands[1] == A_NUMBER && step->numbers[1] == 0;
    for (int k = 0; k < step->arity; k++)
        if ((operand_step(curve, step, k, OP_DIV) && (k > 0 || !is_sign(curve, step))) ||
            (is_sign(curve, operand_step(curve, step, k, OP_MIN)) && !is_test))
            return true;
    return false;
}

// Such a formula cannot scale its variable, and has no number by which to single out a place. So it
// treats all halves alike, except near zero and where floats get coarser, and `computes` looks
// there.
static bool is_made_for_rounding(const Curve *curve) {
    bool is_choice_of_numbers[MOST_STEPS];
    for (int i = 0; i < curve->count; i++) {
        const CurveStep *step = &curve->steps[i];
        int varying = 0;
        if (needs_quotient(curve, step))
            return false;
        for (int k = step->op == OP_WHERE; k < step->arity; k++) {
            int operand = step->operands[k];
            if (operand == A_NUMBER && !is_round_number(step->numbers[k]))
                return false;
            varying += operand == VARIABLE || (operand >= 0 && !is_choice_of_numbers[operand]);
        }
        is_choice_of_numbers[i] = varying == 0;
        bool adds = step->op == OP_ADD || step->op == OP_SUB;
        bool is_plain = step->op == OP_DIV || step->op == OP_NEG || step->op == OP_ABS ||
                        step->op == OP_MAX || step->op == OP_MIN || step->op == OP_WHERE ||
                        step->op == OP_FLOOR || step->op == OP_CEIL || step->op == OP_ROUND ||
                        op_info(step->op)->family == FAMILY_COMPARE;
        if (adds ? varying > 1 : !is_plain)
            return false;
    }
    return true;
}

static bool agree_around(const Curve *curve, const Curve *rounding, float centre) {
    const float near[] = {centre, nextafterf(centre, -FLT_MAX), nextafterf(centre, FLT_MAX)};
    for (size_t i = 0; i < 2 * COUNT_OF(near); i++) {
        float x = i % 2 ? -near[i / 2] : near[i / 2];
        if (curve_in_floats(curve, x) != curve_in_floats(rounding, x))
            return false;
    }
    return true;
}

// Each step can move a special place by 1 at most, from zero or from a round number. So this tries
// the quarters around those. From 2^26 on, such a move is less than the spacing of floats.
static bool computes(const Curve *curve, const Curve *rounding) {
    int reach = 4 * (curve->count + 1);
    for (int quarter = 0; quarter <= reach; quarter++)
        if (!agree_around(curve, rounding, (float)quarter / 4))
            return false;
    for (int eighth = 8; eighth < 8 * FLT_MAX_EXP; eighth++) {
        float centre = ldexpf(1 + (float)(eighth % 8) / 8, eighth / 8);
        for (int quarter = centre < 0x1p26f ? -reach : reach; quarter <= reach; quarter++)
            if (!agree_around(curve, rounding, centre + (float)quarter / 4))
                return false;
    }
    return true;
}

// A formula of one value that rounds it -> the shortest form of that rounding. Exact.
ValueId rule_rounding(Rewriter *rewriter, const Node *node) {
    ValueId variables[MAX_CURVE_STEPS];
    int count = curve_variables(rewriter->graph, node->output, variables);
    // The variables further back have too many steps after them.
    for (int i = count > MOST_STEPS ? count - MOST_STEPS : 0; i < count; i++) {
        Curve curve;
        if (!curve_read(rewriter, node, variables[i], false, &curve) || curve.count > MOST_STEPS ||
            !is_made_for_rounding(&curve))
            continue;
        for (const Curve *named = ROUNDINGS; named < ROUNDINGS + COUNT_OF(ROUNDINGS); named++)
            if (named->count < curve.count && computes(&curve, named))
                return curve_replace(rewriter, &curve, named, 0);
    }
    return NO_VALUE;
}
