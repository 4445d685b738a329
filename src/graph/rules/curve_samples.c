#include "graph/rules/curve_samples.h"

#include <float.h>
#include <math.h>

#include "support/bits.h"

static bool is_op(const CurveStep *step, Op op) {
    return !step->bits.op && step->op == op;
}

static int count_varying(const CurveStep *step) {
    int count = 0;
    for (int k = 0; k < step->arity; k++)
        count += step->operands[k] != A_NUMBER;
    return count;
}

static float number_of(const CurveStep *step) {
    return step->numbers[step->operands[0] != A_NUMBER];
}

// Floats from 2^23 on are whole, and adding such a number is how code rounds without converting.
static bool rounds(const Curve *curve, const CurveStep *step) {
    if (curve->works_on_bits &&
        (is_op(step, OP_ADD) || (is_op(step, OP_SUB) && step->operands[0] == A_NUMBER)) &&
        count_varying(step) == 1)
        return fabsf(number_of(step)) >= 0x1p16f;
    return !step->bits.op && op_info(step->op)->family == FAMILY_UNARY &&
           op_info(step->op)->trend == TREND_STEPPED;
}

static Course course_of(const CurveStep *step, const Course operands[3]) {
    Course most = max_of(operands[0], max_of(operands[1], operands[2]));
    if (most == IS_FLAT || step_compares(step))
        return IS_FLAT;
    bool scales = step->op == OP_MUL ? operands[0] == IS_FLAT || operands[1] == IS_FLAT
                                     : step->op == OP_DIV && operands[1] == IS_FLAT;
    return step->bits.op || scales || step->op == OP_ADD || step->op == OP_SUB ||
                   step->op == OP_NEG || step->op == OP_ABS || step->op == OP_WHERE ||
                   step->op == OP_MAX || step->op == OP_MIN
               ? most
               : IS_CURVED;
}

// An inlined exp or log has the polynomial of a remainder. With sums and products alone, and
// comparisons of what is straight, that cannot hide a trigger between the places where it changes
// sign. Engines also divide, for a Sigmoid or a Tanh.
static bool may_follow_rounding(const Curve *curve, const CurveStep *step,
                                const Course operands[3]) {
    Course most = max_of(operands[0], max_of(operands[1], operands[2]));
    if (step->bits.op)
        return true;
    switch (step->op) {
    case OP_ADD:
    case OP_SUB:
    case OP_MUL:
    case OP_NEG:
    case OP_ABS:
    case OP_WHERE: return true;
    case OP_DIV: return operands[1] == IS_FLAT || curve->works_on_bits;
    default: return most <= (step_compares(step) ? IS_STRAIGHT : IS_FLAT);
    }
}

// Code joins the results for two ranges with an OR, after it has made one of them zero, and gives
// a result its sign in the same way. That is a sum, and any other such OR counts as a NaN.
static bool joins_parts(const CurveStep *step) {
    return step->bits.op == BITS_OR && count_varying(step) > 1;
}

// False if it takes the bits of what bends, or of two numbers that both vary.
static bool find_bit_traits(const CurveStep *step, const Course operands[3], StepTraits *traits) {
    Course most = max_of(operands[0], operands[1]);
    bool is_sum = step->bits.op == BITS_ADD || step->bits.op == BITS_SUBTRACT;
    if (joins_parts(step) && most == IS_CURVED)
        return true;
    if (most == IS_FLAT || step_compares(step) || step->bits.op == BITS_FROM_FLOAT)
        return most <= (step_compares(step) ? IS_STRAIGHT : IS_FLAT);
    // An exponent may be added to a polynomial, which that only scales.
    if (is_sum && min_of(operands[0], operands[1]) == IS_FLAT && most == IS_CURVED)
        return true;
    if (most == IS_CURVED || operands[0] == operands[1] || (!is_sum && count_varying(step) > 1))
        return false;
    BitCourse course = bit_step_course(step->bits.op, bits_of_float(number_of(step)));
    traits->jumps = true;
    traits->jump_bit = course.jump_bit;
    traits->course = course.is_flat ? IS_FLAT : IS_STRAIGHT;
    return true;
}

static bool keeps_order(const CurveStep *step) {
    if (is_op(step, OP_WHERE))
        return true;
    if (count_varying(step) > 1)
        return false;
    switch (step->bits.op) {
    case BITS_NONE:
        return step->op == OP_ADD || step->op == OP_SUB || step->op == OP_MUL ||
               op_has(step->op, OP_IS_EXACT);
    case BITS_SHIFT_RIGHT:
    case BITS_SHIFT_SIGNED: return step->operands[1] == A_NUMBER;
    case BITS_SHIFT_LEFT:
    case BITS_AND:
    case BITS_OR:
    case BITS_XOR:
    case BITS_TABLE: return false;
    default: return true;
    }
}

bool curve_find_traits(const Curve *curve, StepTraits traits[MAX_CURVE_STEPS]) {
    static const StepTraits OF_VARIABLE = {IS_STRAIGHT, .is_ordered = true},
                            OF_NUMBER = {IS_FLAT, .is_ordered = true};
    for (int i = 0; i < curve->count; i++) {
        const CurveStep *step = &curve->steps[i];
        StepTraits *own = &traits[i];
        Course operands[3] = {IS_FLAT};
        *own = (StepTraits){
            .jump_bit = -1, .compares = step_compares(step), .is_ordered = keeps_order(step)};
        for (int k = 0; k < step->arity; k++) {
            const StepTraits *operand = step->operands[k] >= 0          ? &traits[step->operands[k]]
                                        : step->operands[k] == VARIABLE ? &OF_VARIABLE
                                                                        : &OF_NUMBER;
            operands[k] = operand->course;
            own->follows_rounding |= operand->follows_rounding;
            own->is_ordered &= operand->is_ordered;
        }
        if (own->follows_rounding && !may_follow_rounding(curve, step, operands))
            return false;
        own->jumps = rounds(curve, step);
        own->course = own->jumps ? IS_FLAT : course_of(step, operands);
        if (step->bits.op && !find_bit_traits(step, operands, own))
            return false;
        own->follows_rounding |= own->jumps;
    }
    return true;
}

static double compute(const CurveStep *step, const double numbers[3]) {
    static _Thread_local Attributes attributes; // too large to clear for each step
    attributes.alpha = step->alpha;
    attributes.beta = step->beta;
    ExpLimits limits = step->limits;
    float estimated = fabsf((float)numbers[step->op == OP_DIV]);
    if ((step->refinement.fails_at_zero && estimated < FLT_MIN) ||
        (step->refinement.fails_at_infinity && isinf(estimated)) ||
        (limits.valid_below != 0 && numbers[0] > limits.valid_below))
        return NAN;
    double x = limits.stops_at != 0 && numbers[0] > limits.stops_at     ? limits.stops_at
               : limits.starts_at != 0 && numbers[0] < limits.starts_at ? limits.starts_at
                                                                        : numbers[0];
    return step->op == OP_WHERE ? numbers[x != 0 ? 1 : 2]
                                : op_evaluate(step->op, &attributes, x, numbers[1]);
}

static void sample_numbers(const Curve *curve, double x, bool as_floats, Sample *sample) {
    static const double HALF_THE_DIGITS = 1e-8, FEW_ROUNDINGS = 8 * FLT_EPSILON;
    bool residues[MAX_CURVE_STEPS];
    for (int i = 0; i < curve->count; i++) {
        const CurveStep *step = &curve->steps[i];
        double numbers[COUNT_OF(step->operands)] = {0};
        for (int k = 0; k < step->arity; k++) {
            numbers[k] = step->operands[k] == VARIABLE   ? x
                         : step->operands[k] == A_NUMBER ? step->numbers[k]
                                                         : sample->signals[step->operands[k]][0];
        }
        sample->result = as_floats ? (float)compute(step, numbers) : compute(step, numbers);
        bool subtracts = step->op == OP_ADD || step->op == OP_SUB || step->op == OP_LOG;
        double size = fabs(sample->result);
        sample->cancels |= subtracts && size < HALF_THE_DIGITS * fabs(numbers[0]);
        residues[i] = subtracts && size < FEW_ROUNDINGS * fabs(numbers[0]);
        for (int k = 0; k < step->arity && size < FEW_ROUNDINGS; k++)
            residues[i] |= step->operands[k] >= 0 && residues[step->operands[k]];
        sample->is_residue = residues[i];
        sample->signals[i][0] = sample->result;
        sample->signals[i][1] = numbers[0] - numbers[1];
    }
}

// A word that is no number must pass a choice unchanged, which a double would not ensure.
static uint32_t compute_word(const CurveStep *step, const uint32_t words[3], double signals[2]) {
    double numbers[] = {float_of_bits(words[0]), float_of_bits(words[1]), 0};
    uint32_t word = step->bits.op          ? bit_step_evaluate(&step->bits, words[0], words[1])
                    : step->op == OP_MUL   ? bits_of_float((float)(numbers[0] * numbers[1]))
                    : step->op == OP_ADD   ? bits_of_float((float)(numbers[0] + numbers[1]))
                    : step->op == OP_WHERE ? words[numbers[0] != 0 ? 1 : 2]
                    : step->op == OP_NEG   ? words[0] ^ 1U << 31
                    : step->op == OP_ABS   ? words[0] & INT32_MAX
                                           : bits_of_float((float)compute(step, numbers));
    signals[0] =
        step->bits.op || step->op == OP_WHERE ? (double)(int32_t)word : float_of_bits(word);
    signals[1] =
        step->bits.op ? (double)(int32_t)words[0] - (int32_t)words[1] : numbers[0] - numbers[1];
    return word;
}

// Whether the step's result rests on more of that operand than the signs of ordered steps.
static bool needs_operand(const CurveStep *step, bool compares, const StepTraits *traits,
                          const uint32_t words[3], int k) {
    if (is_op(step, OP_WHERE))
        return k == 0 || (k == 1) == (words[0] != 0);
    if (compares)
        return count_varying(step) > 1 || !traits[step->operands[k]].is_ordered;
    int other = step->operands[1 - k];
    return !is_op(step, OP_MUL) || words[1 - k] != 0 || words[k] == 0 || other < 0 ||
           traits[other].course != IS_FLAT;
}

static void sample_words(const Curve *curve, const StepTraits *traits, Sample *sample) {
    uint32_t results[MAX_CURVE_STEPS], words[MAX_CURVE_STEPS][3];
    for (int i = 0; i < curve->count; i++) {
        const CurveStep *step = &curve->steps[i];
        for (int k = 0; k < 3; k++)
            words[i][k] = k >= step->arity                ? 0
                          : step->operands[k] == VARIABLE ? bits_of_float(sample->x)
                          : step->operands[k] == A_NUMBER ? bits_of_float(step->numbers[k])
                                                          : results[step->operands[k]];
        results[i] = compute_word(step, words[i], sample->signals[i]);
        if (joins_parts(step) && traits[i].course == IS_CURVED && (words[i][0] & INT32_MAX) &&
            (words[i][1] & INT32_MAX))
            results[i] = bits_of_float(NAN);
        sample->result = float_of_bits(results[i]);
        int varying = step->operands[0] == A_NUMBER ||
                      (step->operands[0] >= 0 && traits[step->operands[0]].course == IS_FLAT);
        sample->levels[i] =
            traits[i].jump_bit < 0 ? results[i] : words[i][varying] >> traits[i].jump_bit;
        sample->matters[i] = i + 1 == curve->count;
    }
    for (int i = curve->count; i-- > 0;) {
        const CurveStep *step = &curve->steps[i];
        for (int k = 0; sample->matters[i] && k < step->arity; k++)
            if (step->operands[k] >= 0)
                sample->matters[step->operands[k]] |=
                    needs_operand(step, traits[i].compares, traits, words[i], k);
    }
}

void curve_sample(const Curve *curve, const StepTraits *traits, double x, bool as_floats,
                  Sample *sample) {
    sample->x = (float)x;
    sample->result = x;
    sample->cancels = sample->is_residue = false;
    if (curve->works_on_bits)
        sample_words(curve, traits, sample);
    else
        sample_numbers(curve, x, as_floats, sample);
}

float curve_in_floats(const Curve *curve, float x) {
    Sample sample;
    StepTraits traits[MAX_CURVE_STEPS];
    if (curve->works_on_bits && !curve_find_traits(curve, traits))
        return NAN;
    curve_sample(curve, traits, x, true, &sample);
    return (float)sample.result;
}

double curve_at(const Curve *curve, double x) {
    Sample sample;
    sample.result = x;
    sample.cancels = false;
    sample_numbers(curve, x, false, &sample);
    return sample.result;
}
