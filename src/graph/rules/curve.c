#include "graph/rules/curve.h"

#include <float.h>
#include <math.h>

#include "graph/rules/elements.h"
#include "graph/rules/match.h"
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

static bool rounds(Op op) {
    return op_info(op)->trend == TREND_STEPPED;
}

static bool compares(Op op) {
    return op_info(op)->family == FAMILY_COMPARE;
}

// A comparison of curves tries only finite numbers, so a test for the others is no step.
static bool tests_finiteness(const Graph *graph, const Node *node) {
    double bound;
    for (size_t slot = 0; compares(node->op) && slot < 2; slot++)
        if (match_number(graph, match_input(node, slot), &bound) && fabs(bound) >= FLT_MAX)
            return true;
    return node->op == OP_IS_NAN;
}

// Operators that jump or turn at more points than the comparison could find are left out.
static const Node *step_node(const Graph *graph, ValueId id) {
    const Node *node = graph_producer(graph, id);
    if (!node || type_is_integer(graph_value(graph, id)->type))
        return NULL;
    const OpInfo *info = op_info(node->op);
    bool is_erratic = node->op == OP_CAST || node->op == OP_MOD || info->trend == TREND_PERIODIC;
    return op_is_elementwise(node->op) && !is_erratic && !tests_finiteness(graph, node) ? node
                                                                                        : NULL;
}

// Follows first operands, since a variable lies on every path.
int curve_variables(const Graph *graph, ValueId result, ValueId variables[MAX_CURVE_STEPS]) {
    int count = 0;
    for (const Node *node; count < MAX_CURVE_STEPS && (node = step_node(graph, result));) {
        size_t slot = 0;
        while (slot < node->inputs.count && match_floats(graph, match_input(node, slot)))
            slot++;
        if (slot == node->inputs.count)
            break;
        result = variables[count++] = elements_source(graph, match_input(node, slot));
    }
    for (int i = 0; i < count / 2; i++) {
        ValueId nearer = variables[i];
        variables[i] = variables[count - 1 - i];
        variables[count - 1 - i] = nearer;
    }
    return count;
}

typedef struct {
    const Graph *graph;
    Curve *curve;
    int region; // of the last step
} Reader;

// Curves are compared at floats only. A float64 formula is read if it can hide nothing between two
// of those: its numbers are small multiples of a half, and it has at most one test of order.
static bool is_plain(double number) {
    enum { LARGEST = 8 };
    return fabs(number) <= LARGEST && 2 * number == rint(2 * number);
}

static bool has_plain_steps(const Curve *curve) {
    int tests = 0;
    for (const CurveStep *step = curve->steps; step < curve->steps + curve->count; step++) {
        tests += compares(step->op);
        if (tests > 1 || step->op == OP_EQUAL)
            return false;
    }
    return true;
}

static bool read_operand(const Reader *reader, ValueId id, int depth, int *operand, float *number) {
    const Graph *graph = reader->graph;
    Curve *curve = reader->curve;
    ValueId root = match_root(graph, id);
    id = elements_source(graph, root);
    *operand = id == curve->variable ? VARIABLE : A_NUMBER;
    double exact = 0;
    if (id == curve->variable || match_number(graph, id, &exact)) {
        *number = (float)exact;
        return !curve->is_float64 || is_plain(exact);
    }
    const Node *node = step_node(graph, id);
    // Only the steps of one call come in pieces.
    if (!node || depth == MAX_CURVE_STEPS || (id != root && node->region != reader->region))
        return false;
    for (*operand = 0; *operand < curve->count; ++*operand)
        if (curve->steps[*operand].value == id)
            return true;
    CurveStep step = {node->op,
                      (float)node->attributes.alpha,
                      (float)node->attributes.beta,
                      (int)node->inputs.count,
                      .value = id,
                      .refinement = node->attributes.refinement};
    if (curve->is_float64 && !(is_plain(node->attributes.alpha) && is_plain(node->attributes.beta)))
        return false;
    bool varies = false;
    for (int k = 0; k < step.arity; k++) {
        ValueId input = match_input(node, k);
        if (!read_operand(reader, input, depth + 1, &step.operands[k], &step.numbers[k]) ||
            (step.operands[k] != A_NUMBER && graph_size(graph, input) != graph_size(graph, id)))
            return false;
        varies |= step.operands[k] != A_NUMBER;
    }
    if (!varies || curve->count == MAX_CURVE_STEPS)
        return false;
    curve->deviation = fmaxf(curve->deviation, node->attributes.deviation);
    curve->steps[ *operand = curve->count++] = step;
    return true;
}

static bool skips_an_operand(const Rewriter *rewriter, const Node *node, const Curve *curve) {
    for (int i = 0; i + 1 < curve->count; i++) {
        int own_uses = 0;
        for (int k = i + 1; k < curve->count; k++)
            for (int slot = 0; slot < curve->steps[k].arity; slot++)
                own_uses += curve->steps[k].operands[slot] == i;
        if (rewriter_is_operand_of_call(rewriter, node, curve->steps[i].value, own_uses))
            return true;
    }
    return false;
}

bool curve_read(const Rewriter *rewriter, const Node *node, ValueId variable, bool may_bound,
                Curve *curve) {
    const Graph *graph = rewriter->graph;
    const Node *source = graph_producer(graph, variable);
    const ValueRange *range = &rewriter->facts.items[variable].range;
    may_bound &= source && source->region == node->region;
    // Only the sign counts, since many functions are alike on a narrower range.
    bool is_positive = may_bound && range->within_call.low >= 0;
    curve->least = is_positive ? fminf(range->within_call.low, FLT_MIN) : -INFINITY;
    curve->most = may_bound && !is_positive && range->within_call.high <= 0 ? 0 : INFINITY;
    curve->is_magnified = rewriter->facts.items[node->output].range.is_magnified;
    curve->variable = variable;
    curve->deviation = 0;
    curve->count = 0;
    ElementType type = graph_type(graph, variable);
    curve->is_float64 = type == TYPE_FLOAT64;
    return (type == TYPE_FLOAT32 || curve->is_float64) && graph_type(graph, node->output) == type &&
           read_operand(&(Reader){graph, curve, node->region}, node->output, 0, &(int){0},
                        &(float){0}) &&
           curve->count > 0 && (!curve->is_float64 || has_plain_steps(curve)) &&
           !skips_an_operand(rewriter, node, curve);
}

// What a curve does at one point.
typedef struct {
    float x;
    double result;
    bool cancels; // a step has lost half of a double's digits, as exp(x) - 1 does near zero
    // For each step, its result and the difference of its operands, which decides comparisons.
    double signals[MAX_CURVE_STEPS][2];
} Sample;

static void take_sample(const Curve *curve, double x, bool as_floats, Sample *sample) {
    static const double HALF_THE_DIGITS = 1e-8;
    Attributes attributes = {0};
    sample->x = (float)x;
    sample->result = x;
    sample->cancels = false;
    for (int i = 0; i < curve->count; i++) {
        const CurveStep *step = &curve->steps[i];
        double numbers[COUNT_OF(step->operands)] = {0};
        for (int k = 0; k < step->arity; k++) {
            numbers[k] = step->operands[k] == VARIABLE   ? x
                         : step->operands[k] == A_NUMBER ? step->numbers[k]
                                                         : sample->signals[step->operands[k]][0];
        }
        attributes.alpha = step->alpha;
        attributes.beta = step->beta;
        sample->result = step->op == OP_WHERE
                             ? numbers[numbers[0] != 0 ? 1 : 2]
                             : op_evaluate(step->op, &attributes, numbers[0], numbers[1]);
        float estimated = fabsf((float)numbers[step->op == OP_DIV]);
        if ((step->refinement.fails_at_zero && estimated < FLT_MIN) ||
            (step->refinement.fails_at_infinity && isinf(estimated)))
            sample->result = NAN;
        if (as_floats)
            sample->result = (float)sample->result;
        if (step->op == OP_ADD || step->op == OP_SUB || step->op == OP_LOG)
            sample->cancels |= fabs(sample->result) < HALF_THE_DIGITS * fabs(numbers[0]);
        sample->signals[i][0] = sample->result;
        sample->signals[i][1] = numbers[0] - numbers[1];
    }
}

float curve_in_floats(const Curve *curve, float x) {
    Sample sample;
    take_sample(curve, x, true, &sample);
    return (float)sample.result;
}

double curve_at(const Curve *curve, double x) {
    Sample sample;
    take_sample(curve, x, false, &sample);
    return sample.result;
}

typedef struct {
    const Curve *curve, *reference;
    int budget; // of samples; a curve that needs more gets no name
    bool is_loose, has_equal;
    bool is_relative;                       // no absolute error is allowed, however small
    double scale;                           // of the reference's results, if that is less than 1
    double difference;                      // the largest, if it is loose
    bool follows_rounding[MAX_CURVE_STEPS]; // such a step turns round at each jump
} Comparison;

// How a step depends on the variable between two jumps.
typedef enum { IS_FLAT, IS_STRAIGHT, IS_CURVED } Course;

static Course course_of(const CurveStep *step, const Course operands[3]) {
    Course most = max_of(operands[0], max_of(operands[1], operands[2]));
    if (most == IS_FLAT || rounds(step->op) || compares(step->op))
        return IS_FLAT;
    bool scales = step->op == OP_MUL ? operands[0] == IS_FLAT || operands[1] == IS_FLAT
                                     : step->op == OP_DIV && operands[1] == IS_FLAT;
    return scales || step->op == OP_ADD || step->op == OP_SUB || step->op == OP_NEG ||
                   step->op == OP_WHERE || step->op == OP_MAX || step->op == OP_MIN
               ? most
               : IS_CURVED;
}

// An inlined exp or log has the polynomial of a remainder. With sums and products alone, and
// comparisons of what is straight, that cannot hide a trigger between the places where it changes
// sign.
static bool may_follow_rounding(const CurveStep *step, const Course operands[3]) {
    Course most = max_of(operands[0], max_of(operands[1], operands[2]));
    switch (step->op) {
    case OP_ADD:
    case OP_SUB:
    case OP_MUL:
    case OP_NEG:
    case OP_WHERE: return true;
    case OP_DIV: return operands[1] == IS_FLAT;
    default: return most <= (compares(step->op) ? IS_STRAIGHT : IS_FLAT);
    }
}

static bool can_be_compared(Comparison *comparison) {
    const Curve *curve = comparison->curve;
    Course courses[MAX_CURVE_STEPS];
    for (int i = 0; i < curve->count; i++) {
        const CurveStep *step = &curve->steps[i];
        bool *follows = &comparison->follows_rounding[i];
        Course operands[3] = {IS_FLAT};
        for (int k = 0; k < step->arity; k++) {
            int operand = step->operands[k];
            operands[k] = operand >= 0          ? courses[operand]
                          : operand == VARIABLE ? IS_STRAIGHT
                                                : IS_FLAT;
            *follows |= operand >= 0 && comparison->follows_rounding[operand];
        }
        if (*follows && !may_follow_rounding(step, operands))
            return false;
        comparison->has_equal |= step->op == OP_EQUAL;
        courses[i] = course_of(step, operands);
        *follows |= rounds(step->op);
        if (*follows && !comparison->is_loose)
            return false;
    }
    return true;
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

static bool is_near_at(Comparison *comparison, float x, Sample *sample) {
    double expected = curve_at(comparison->reference, x);
    Op op = comparison->reference->steps[comparison->reference->count - 1].op;
    for (int as_floats = 1; as_floats >= 0; as_floats--) {
        take_sample(comparison->curve, x, as_floats, sample);
        double result = sample->result;
        // An inlined exp stops or overflows a little before the largest float.
        if (result == expected || (isnan(result) && isnan(expected)) ||
            (op == OP_EXP && expected > NEAR_OVERFLOW && result > NEAR_OVERFLOW) ||
            overflows_at_the_very_end(result, expected) || fpclassify(x) == FP_SUBNORMAL)
            continue;
        double difference =
            fabs(result - expected) / fmax(fabs(expected), op == OP_EXP ? LEAST_EXP : LEAST_SCALE);
        bool needs_digits =
            comparison->is_relative && !as_floats && fmax(fabs(result), fabs(expected)) > LEAST_EXP;
        if (!(difference <= APPROXIMATE) ||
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
        take_sample(comparison->curve, x, false, sample);
        return comparison->budget-- > 0;
    }
    if (comparison->is_loose)
        return is_near_at(comparison, x, sample);
    double expected = curve_at(comparison->reference, x);
    double share = comparison->curve->is_float64 ? SUMMED_NOISE : IN_DOUBLES;
    for (int as_floats = !comparison->curve->is_float64; as_floats >= 0; as_floats--) {
        take_sample(comparison->curve, x, as_floats, sample);
        double scale = comparison->scale;
        double tolerance = as_floats ? IN_FLOATS * (fabs(expected) + scale)
                                     : share * (fabs(expected) + scale * fmin(fabs((double)x), 1)) +
                                           SUMMED_NOISE * scale;
        if (!(fabs(sample->result - expected) <= tolerance) &&
            !overflows_at_the_very_end(sample->result, expected))
            return false;
    }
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
static int sign_of(const Curve *curve, const Sample *sample, int step, int kind) {
    double signal = sample->signals[step][kind];
    return compares(curve->steps[step].op) ? ORDER_OF(signal, 0) : trend(0, signal);
}

static bool changes_sign(const Curve *curve, const Sample *low, const Sample *high) {
    enum { LAST_JUMP = 1024 }; // an inlined exp or log rounds an exponent, which stays below this
    for (int i = 0; i < curve->count; i++)
        for (int k = 0; k < 2; k++)
            if (sign_of(curve, low, i, k) != sign_of(curve, high, i, k) ||
                (rounds(curve->steps[i].op) && fabs(low->signals[i][0]) < LAST_JUMP &&
                 fabs(high->signals[i][0]) < LAST_JUMP &&
                 low->signals[i][0] != high->signals[i][0]))
                return true;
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
    if (!changes_sign(comparison->curve, low, high))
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
        for (int k = 0; k < 2 && !comparison->follows_rounding[i]; k++) {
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
    const float TELLING[] = {-0.7f, 0.4f, -2.5f, 4.5f, FAR_OUT, -0.0f};
    if (!can_be_compared(comparison))
        return false;
    Sample recent[3];
    for (size_t i = 0; i < COUNT_OF(TELLING); i++)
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
    }
    return true;
}

bool curve_equals(const Curve *curve, const Curve *reference) {
    // A Clip may span a tiny range that later steps magnify.
    double span = fabs(curve_at(reference, FAR_OUT) - curve_at(reference, -FAR_OUT));
    Op op = reference->steps[0].op;
    double scale = op == OP_CLIP ? fmin(span, 1) : 1;
    bool has_exp = op == OP_SIGMOID || op == OP_TANH || op == OP_SOFTPLUS || op == OP_ELU;
    return agrees_everywhere(&(Comparison){curve, reference, .budget = 1 << 15, .scale = scale,
                                           .is_relative = curve->is_magnified || !has_exp});
}

bool curve_is_near(const Curve *curve, const Curve *reference, double *difference) {
    Comparison comparison = {curve, reference, .budget = 1 << 18, .is_loose = true,
                             .is_relative = curve->is_magnified};
    bool is_near = !curve->is_float64 && agrees_everywhere(&comparison);
    *difference = comparison.difference;
    return is_near;
}

bool curve_is_same(const Curve *a, const Curve *b) {
    bool is_same = a->count == b->count && a->least == b->least && a->most == b->most &&
                   a->is_magnified == b->is_magnified;
    for (int i = 0; is_same && i < a->count; i++) {
        const CurveStep *left = &a->steps[i], *right = &b->steps[i];
        is_same = left->op == right->op && left->alpha == right->alpha &&
                  left->beta == right->beta &&
                  left->refinement.fails_at_zero == right->refinement.fails_at_zero &&
                  left->refinement.fails_at_infinity == right->refinement.fails_at_infinity;
        for (int k = 0; is_same && k < left->arity; k++)
            is_same = left->operands[k] == right->operands[k] &&
                      bits_of_float(left->numbers[k]) == bits_of_float(right->numbers[k]);
    }
    return is_same;
}
