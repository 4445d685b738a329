// Whether two curves agree for all floats, by a search that misses no trigger.
#include <float.h>
#include <math.h>

#include "graph/rules/curve_samples.h"
#include "support/bits.h"

// How far a formula may be from the operator that names it, as a share of the result: when both are
// computed in doubles, where only their constants are rounded, and when it is computed in floats.
static const double IN_DOUBLES = 1e-6, IN_FLOATS = 1e-5;
// The same for a polynomial. Below LEAST_SCALE its error may be that of rounding a number near 1,
// and an inlined exp stops falling somewhere below LEAST_EXP.
static const double APPROXIMATE = 2e-5, LEAST_SCALE = 0.05, LEAST_EXP = 1e-30;
// What rounding leaves of doubles near 1 after a few steps, and after many.
static const double DOUBLE_NOISE = 1e-14, SUMMED_NOISE = 1e-12;
// An activation has long been straight or flat by FAR_OUT. Above NEAR_OVERFLOW a step on the way
// may overflow before the result does, as 6 * x does in a HardSwish.
static const float FAR_OUT = 1e6f, NEAR_OVERFLOW = FLT_MAX / 8;

typedef struct {
    const Curve *curve, *reference;
    int budget; // of samples; a curve that needs more gets no name
    bool is_loose, has_equal;
    bool is_relative;   // no absolute error is allowed, however small
    double scale;       // of the reference's results, if that is less than 1
    double difference;  // the largest, if it is loose
    float needed_below; // a difference further up does not end the search before it begins
    float agreed_below; // as far as the search has come
    StepTraits traits[MAX_CURVE_STEPS];
} Comparison;

static bool can_be_compared(Comparison *comparison) {
    const Curve *curve = comparison->curve;
    if (!curve_find_traits(curve, comparison->traits))
        return false;
    for (int i = 0; i < curve->count; i++) {
        comparison->has_equal |= curve->steps[i].op == OP_EQUAL;
        if (comparison->traits[i].follows_rounding && !comparison->is_loose)
            return false;
    }
    return true;
}

static void take_sample(const Comparison *comparison, float x, bool as_floats, Sample *sample) {
    curve_sample(comparison->curve, comparison->traits, x, as_floats, sample);
}

static bool overflows_at_the_very_end(double result, double expected) {
    return isinf(result) && result * copysign(1, expected) > 0 && fabs(expected) > NEAR_OVERFLOW;
}

// Whether a sample in doubles is within a share of the reference's own size, so that neither an
// added epsilon nor a clamp far out in a tail passes.
static bool agrees_relatively(const Curve *reference, const Sample *sample, double expected,
                              double share) {
    double error = fabs(sample->result - expected);
    // Floats hold neither of two such numbers.
    if (error <= share * fabs(expected) || error < FLT_TRUE_MIN / 2.0)
        return true;
    // What a total cancellation leaves is zero, so anything else there has been added.
    bool is_total = fabs(expected) <= IN_DOUBLES * DOUBLE_NOISE;
    if (sample->cancels && error < DOUBLE_NOISE && (sample->result == 0 || !is_total))
        return true;
    // A rounded constant moves a root a little, as 1 / 6 does that of a HardSigmoid.
    return error <= fabs(curve_at(reference, sample->x * (1 + 2 * share)) -
                         curve_at(reference, sample->x * (1 - 2 * share)));
}

// A gate that has closed multiplies numbers of any size. It may let through what two roundings
// leave where it takes a number near 1 from another, and otherwise what an exp gives as it
// underflows. A clamp that lets more through is no rounding.
static bool stays_open(const Sample *sample, double expected) {
    double leak = sample->is_residue ? 2 * FLT_EPSILON : 8 * FLT_MIN;
    return sample->x < -1 && fabs(expected) < DOUBLE_NOISE &&
           fabs(sample->result) - 2 * fabs(expected) > leak;
}

static bool is_near_at(Comparison *comparison, float x, Sample *sample) {
    double expected = curve_at(comparison->reference, x);
    Op op = comparison->reference->steps[comparison->reference->count - 1].op;
    bool is_words = comparison->curve->works_on_bits;
    for (int as_floats = !is_words; as_floats >= 0; as_floats--) {
        take_sample(comparison, x, as_floats, sample);
        double result = sample->result;
        // An inlined exp stops or overflows a little before the largest float.
        if (result == expected || (isnan(result) && isnan(expected)) ||
            (op == OP_EXP && expected > NEAR_OVERFLOW && result > NEAR_OVERFLOW) ||
            overflows_at_the_very_end(result, expected) || fpclassify(x) == FP_SUBNORMAL)
            continue;
        // What follows a formula on bits is not known yet, and may magnify it. A logarithm is near
        // zero only where its operand is near 1, and has no more digits there.
        double least = op == OP_EXP || (is_words && op != OP_LOG) ? LEAST_EXP : LEAST_SCALE;
        double difference = fabs(result - expected) / fmax(fabs(expected), least);
        bool needs_digits = comparison->is_relative && !is_words && !as_floats &&
                            fmax(fabs(result), fabs(expected)) > LEAST_EXP;
        if (!(difference <= APPROXIMATE) || stays_open(sample, expected) ||
            (needs_digits &&
             !agrees_relatively(comparison->reference, sample, expected, APPROXIMATE)))
            return false;
        comparison->difference = fmax(comparison->difference, difference);
    }
    return comparison->budget-- > 0;
}

// Floats are sampled too, since they overflow, and since a comparison of rounded numbers can go
// another way.
static bool agrees_at(Comparison *comparison, float x, Sample *sample) {
    if (x < comparison->curve->least || x > comparison->curve->most) {
        take_sample(comparison, x, false, sample);
        return comparison->budget-- > 0;
    }
    if (comparison->is_loose)
        return is_near_at(comparison, x, sample);
    double expected = curve_at(comparison->reference, x);
    double share = comparison->curve->is_float64 ? SUMMED_NOISE : IN_DOUBLES;
    for (int as_floats = !comparison->curve->is_float64; as_floats >= 0; as_floats--) {
        take_sample(comparison, x, as_floats, sample);
        double scale = comparison->scale;
        double tolerance = as_floats ? IN_FLOATS * (fabs(expected) + scale)
                                     : share * (fabs(expected) + scale * fmin(fabs((double)x), 1)) +
                                           SUMMED_NOISE * scale;
        if (!(fabs(sample->result - expected) <= tolerance) &&
            !overflows_at_the_very_end(sample->result, expected))
            return false;
    }
    if (stays_open(sample, expected))
        return false;
    if (comparison->is_relative && isfinite(sample->result) &&
        !agrees_relatively(comparison->reference, sample, expected, share))
        return false;
    return comparison->budget-- > 0;
}

// A difference within rounding has no sign.
static int trend(double from, double to) {
    const double least_share = 1e-9; // far below a float's precision, and far above a double's
    return fabs(to - from) > least_share * fabs(from) + DOUBLE_NOISE ? ORDER_OF(to, from) : 0;
}

// To a comparison, the least difference matters.
static int sign_of(const StepTraits *traits, double signal) {
    return traits->compares ? ORDER_OF(signal, 0) : trend(0, signal);
}

static bool jumps_between(const Curve *curve, int step, const Sample *low, const Sample *high) {
    enum { LAST_JUMP = 1024 }; // an inlined exp or log rounds an exponent, which stays below this
    if (curve->works_on_bits)
        return low->levels[step] != high->levels[step];
    return fabs(low->signals[step][0]) < LAST_JUMP && fabs(high->signals[step][0]) < LAST_JUMP &&
           low->signals[step][0] != high->signals[step][0];
}

static bool changes_sign(const Comparison *comparison, const Sample *low, const Sample *high) {
    const Curve *curve = comparison->curve;
    for (int i = 0; i < curve->count; i++) {
        const StepTraits *traits = &comparison->traits[i];
        bool matters = !curve->works_on_bits || low->matters[i] || high->matters[i];
        if (matters && traits->jumps && jumps_between(curve, i, low, high))
            return true;
        for (int k = 0; k < 2 && (matters || traits->is_ordered); k++)
            if (sign_of(traits, low->signals[i][k]) != sign_of(traits, high->signals[i][k]))
                return true;
    }
    return false;
}

// Rounded numbers can be equal a few floats away from where exact ones are.
static bool agrees_nearby(Comparison *comparison, float x) {
    enum { REACH = 4 };
    Sample sample;
    float below = x, above = x;
    for (int i = 0; i < REACH; i++)
        if (!agrees_at(comparison, below = nextafterf(below, -FLT_MAX), &sample) ||
            !agrees_at(comparison, above = nextafterf(above, FLT_MAX), &sample))
            return false;
    return true;
}

// A trigger can be far narrower than any grid, but it lies where some signal changes sign...
static bool agrees_at_crossings(Comparison *comparison, const Sample *low, const Sample *high) {
    float x = (float)(((double)low->x + high->x) / 2);
    if (!changes_sign(comparison, low, high))
        return true;
    if (x == low->x || x == high->x)
        return !comparison->has_equal || agrees_nearby(comparison, x);
    Sample middle;
    return agrees_at(comparison, x, &middle) && agrees_at_crossings(comparison, low, &middle) &&
           agrees_at_crossings(comparison, &middle, high);
}

// ...or where one turns round. `direction` is 1 for a peak and -1 for a trough.
static bool agrees_at_turn(Comparison *comparison, int step, int kind, int direction, float low,
                           float high) {
    for (;;) {
        float near = (float)((2.0 * low + high) / 3), far = (float)((low + 2.0 * high) / 3);
        Sample left, right;
        if (!agrees_at(comparison, near, &left) || !agrees_at(comparison, far, &right))
            return false;
        if (near == low || far == high || high - low < SUMMED_NOISE)
            return true;
        if (direction * (right.signals[step][kind] - left.signals[step][kind]) > 0)
            low = near;
        else
            high = far;
    }
}

static bool agrees_at_turns(Comparison *comparison, const Sample *before, const Sample *middle,
                            const Sample *after) {
    for (int i = 0; i < comparison->curve->count; i++) {
        for (int k = 0; k < 2 && !comparison->traits[i].follows_rounding; k++) {
            int rise = trend(before->signals[i][k], middle->signals[i][k]);
            if (rise != 0 && trend(middle->signals[i][k], after->signals[i][k]) != rise &&
                !agrees_at_turn(comparison, i, k, rise, before->x, after->x))
                return false;
        }
    }
    return true;
}

// Steps of 4% where activations bend, from 1/16 to 128, and doublings elsewhere.
static float next_point(float x) {
    float size = fabsf(x), least = 0x1p-24f;
    if (size <= least)
        return x < 0 ? 0 : x == 0 ? least : 2 * least;
    float factor = size > 0x1p-4f && size < 0x1p7f ? 1.04f : 2;
    return x < 0 ? x / factor : x * factor;
}

static bool agrees_everywhere(Comparison *comparison) {
    // These only reject most wrong names sooner than the grid would.
    const float TELLING[] = {-0.7f, -2.5f, -0.0f, 0.4f, 4.5f, FAR_OUT};
    if (!can_be_compared(comparison))
        return false;
    Sample recent[3];
    for (size_t i = 0; i < COUNT_OF(TELLING) && TELLING[i] <= comparison->needed_below; i++)
        if (!agrees_at(comparison, TELLING[i], recent))
            return false;
    // The grid has no point between 2^-24 and zero.
    for (int exponent = -120; comparison->is_relative && exponent < -24; exponent += 8)
        if (!agrees_at(comparison, ldexpf(1, exponent), recent) ||
            !agrees_at(comparison, ldexpf(-1, exponent), recent))
            return false;
    float x = -FLT_MAX;
    for (int i = 0; isfinite(x); i++, x = next_point(x)) {
        Sample *sample = &recent[i % 3], *previous = &recent[(i + 2) % 3];
        if (!agrees_at(comparison, x, sample) ||
            (i > 0 && !agrees_at_crossings(comparison, previous, sample)) ||
            (i > 1 && !agrees_at_turns(comparison, &recent[(i + 1) % 3], previous, sample)))
            return false;
        comparison->agreed_below = i > 0 ? previous->x : -INFINITY;
    }
    return true;
}

bool curve_equals(const Curve *curve, const Curve *reference) {
    // A Clip may span a tiny range that later steps magnify.
    double span = fabs(curve_at(reference, FAR_OUT) - curve_at(reference, -FAR_OUT));
    Op op = reference->steps[0].op;
    double scale = op == OP_CLIP ? fmin(span, 1) : 1;
    bool has_exp = op == OP_SIGMOID || op == OP_TANH || op == OP_SOFTPLUS || op == OP_ELU;
    return agrees_everywhere(&(Comparison){curve, reference, .budget = 1 << 15,
                                           .needed_below = INFINITY, .scale = scale,
                                           .is_relative = curve->is_magnified || !has_exp});
}

bool curve_is_near(const Curve *curve, const Curve *reference, double *difference) {
    Comparison comparison = {curve,
                             reference,
                             .budget = 1 << 18,
                             .is_loose = true,
                             .needed_below = INFINITY,
                             .is_relative = curve->is_magnified};
    bool is_near = !curve->is_float64 && agrees_everywhere(&comparison);
    *difference = comparison.difference;
    return is_near;
}

float curve_is_near_below(const Curve *curve, const Curve *reference, float needed,
                          double *difference) {
    // A table of 64 entries makes an exp jump some 20,000 times.
    Comparison comparison = {curve,
                             reference,
                             .budget = 1 << 21,
                             .is_loose = true,
                             .needed_below = needed,
                             .agreed_below = -INFINITY};
    bool is_near = agrees_everywhere(&comparison);
    *difference = comparison.difference;
    return is_near ? INFINITY : comparison.agreed_below;
}
