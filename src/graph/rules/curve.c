#include "graph/rules/curve.h"

#include <float.h>
#include <math.h>

#include "graph/kernels/kernels.h"
#include "graph/rules/elements.h"
#include "graph/rules/match.h"
#include "support/bits.h"

// A comparison of curves tries only finite numbers, so a test for the others is no step.
static bool tests_finiteness(const Graph *graph, const Node *node) {
    float bound;
    for (size_t slot = 0; op_info(node->op)->family == FAMILY_COMPARE && slot < 2; slot++)
        if (match_number(graph, match_input(node, slot), &bound) && fabsf(bound) >= FLT_MAX)
            return true;
    return node->op == OP_IS_NAN;
}

// Operators that jump or turn at more points than the comparison could find are left out.
static const Node *step_node(const Graph *graph, ValueId id) {
    const Value *value = graph_value(graph, id);
    if (value->kind != VALUE_COMPUTED || type_is_integer(value->type))
        return NULL;
    const Node *node = graph_node(graph, value->producer);
    const OpInfo *info = op_info(node->op);
    bool is_wild = node->op == OP_CAST || node->op == OP_MOD || info->trend == TREND_PERIODIC;
    return op_is_elementwise(node->op) && !is_wild && !tests_finiteness(graph, node) ? node : NULL;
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
    ValueId variable;
    int region; // of the last step
} Reader;

static bool read_operand(const Reader *reader, ValueId id, int depth, int *operand, float *number) {
    const Graph *graph = reader->graph;
    Curve *curve = reader->curve;
    ValueId root = match_root(graph, id);
    id = elements_source(graph, root);
    *operand = id == reader->variable ? CURVE_VARIABLE : CURVE_NUMBER;
    if (id == reader->variable || match_number(graph, id, number))
        return true;
    const Node *node = step_node(graph, id);
    // Only the steps of one call come in pieces.
    if (!node || depth == MAX_CURVE_STEPS || (id != root && node->region != reader->region))
        return false;
    for (*operand = 0; *operand < curve->count; ++*operand)
        if (curve->steps[*operand].value == id)
            return true;
    CurveStep step = {node->op,
                      node->attributes.alpha,
                      node->attributes.beta,
                      (int)node->inputs.count,
                      .value = id,
                      .refinement = node->attributes.refinement};
    bool varies = false;
    for (int k = 0; k < step.arity; k++) {
        ValueId input = match_input(node, k);
        if (!read_operand(reader, input, depth + 1, &step.operands[k], &step.numbers[k]) ||
            (step.operands[k] != CURVE_NUMBER && match_size(graph, input) != match_size(graph, id)))
            return false;
        varies |= step.operands[k] != CURVE_NUMBER;
    }
    if (!varies || curve->count == MAX_CURVE_STEPS)
        return false;
    curve->steps[ *operand = curve->count++] = step;
    return true;
}

bool curve_read(const Graph *graph, ValueId result, ValueId variable, Curve *curve) {
    int operand;
    float number = 0;
    curve->count = 0;
    curve->least = -INFINITY;
    curve->most = INFINITY;
    curve->is_magnified = false;
    const Node *last = step_node(graph, match_root(graph, result));
    return last && graph_value(graph, variable)->type == TYPE_FLOAT32 &&
           graph_value(graph, result)->type == TYPE_FLOAT32 &&
           read_operand(&(Reader){graph, curve, variable, last->region}, result, 0, &operand,
                        &number) &&
           operand >= 0;
}

ValueId curve_write(Graph *graph, const Curve *curve, ValueId variable) {
    ValueId values[MAX_CURVE_STEPS], result = variable;
    for (int i = 0; i < curve->count; i++) {
        const CurveStep *step = &curve->steps[i];
        ValueId inputs[COUNT_OF(step->operands)];
        for (int k = 0; k < step->arity; k++)
            inputs[k] = step->operands[k] == CURVE_VARIABLE ? variable
                        : step->operands[k] == CURVE_NUMBER
                            ? graph_add_scalar(graph, step->numbers[k])
                            : values[step->operands[k]];
        result = values[i] =
            graph_add_node(graph, step->op, inputs, step->arity,
                           &(Attributes){.alpha = step->alpha, .beta = step->beta});
    }
    return result;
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
    static const Shape SCALAR = {0};
    Node node = {0};
    Error ignored = {0};
    sample->x = (float)x;
    sample->result = x;
    sample->cancels = false;
    for (int i = 0; i < curve->count; i++) {
        const CurveStep *step = &curve->steps[i];
        double numbers[COUNT_OF(step->operands)] = {0};
        Operand operands[COUNT_OF(step->operands)];
        for (int k = 0; k < step->arity; k++) {
            numbers[k] = step->operands[k] == CURVE_VARIABLE ? x
                         : step->operands[k] == CURVE_NUMBER
                             ? step->numbers[k]
                             : sample->signals[step->operands[k]][0];
            operands[k] = (Operand){.shape = &SCALAR, .numbers = &numbers[k]};
        }
        node.op = step->op;
        node.inputs.count = step->arity;
        node.attributes.alpha = step->alpha;
        node.attributes.beta = step->beta;
        (void)kernels_run_float64(&node, operands, &SCALAR, &sample->result, NULL, &ignored);
        float estimated = fabsf((float)numbers[step->op == OP_DIV]);
        if ((step->refinement.fails_at_zero && estimated < FLT_MIN) ||
            (step->refinement.fails_at_infinity && isinf(estimated)))
            sample->result = NAN;
        if (as_floats)
            sample->result = (float)sample->result;
        if (step->op == OP_ADD || step->op == OP_SUB || step->op == OP_LOG)
            sample->cancels |= fabs(sample->result) < 1e-8 * fabs(numbers[0]);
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
    int budget; // of samples
    bool is_loose, has_equal;
    bool is_relative;                       // no absolute error is allowed, however small
    double scale;                           // of the reference's results, if that is less than 1
    double difference;                      // the largest, if it is loose
    bool follows_rounding[MAX_CURVE_STEPS]; // such a step turns round at each jump
} Comparison;

static bool rounds(Op op) {
    return op_info(op)->trend == TREND_STEPPED;
}

static bool compares(Op op) {
    return op_info(op)->family == FAMILY_COMPARE;
}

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

static bool is_tame(Comparison *comparison) {
    const Curve *curve = comparison->curve;
    Course courses[MAX_CURVE_STEPS];
    for (int i = 0; i < curve->count; i++) {
        const CurveStep *step = &curve->steps[i];
        bool *follows = &comparison->follows_rounding[i];
        Course operands[3] = {IS_FLAT};
        for (int k = 0; k < step->arity; k++) {
            int operand = step->operands[k];
            operands[k] = operand >= 0                ? courses[operand]
                          : operand == CURVE_VARIABLE ? IS_STRAIGHT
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

// A step on the way may overflow just before the result does, as 6 * x does in a HardSwish.
static bool overflows_at_the_very_end(double result, double expected) {
    return isinf(result) && result * copysign(1, expected) > 0 && fabs(expected) > FLT_MAX / 8;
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
    if (sample->cancels && error < 1e-14 && (sample->result == 0 || fabs(expected) > 1e-20))
        return true;
    // A rounded constant moves a root a little, as 1 / 6 does that of a HardSigmoid.
    return error <= fabs(curve_at(reference, sample->x * (1 + 2 * share)) -
                         curve_at(reference, sample->x * (1 - 2 * share)));
}

static bool is_near_at(Comparison *comparison, float x, Sample *sample) {
    // Below the least scale, the error may be that of rounding a number near 1.
    const double most = 2e-5, least_scale = 0.05;
    const double least_exp = 1e-30; // an inlined exp stops falling somewhere below
    double expected = curve_at(comparison->reference, x);
    Op op = comparison->reference->steps[comparison->reference->count - 1].op;
    for (int as_floats = 1; as_floats >= 0; as_floats--) {
        take_sample(comparison->curve, x, as_floats, sample);
        double result = sample->result;
        // An inlined exp stops or overflows a little before the largest float.
        if (result == expected || (isnan(result) && isnan(expected)) ||
            (op == OP_EXP && expected > FLT_MAX / 8 && result > FLT_MAX / 8) ||
            overflows_at_the_very_end(result, expected) || fpclassify(x) == FP_SUBNORMAL)
            continue;
        double difference =
            fabs(result - expected) / fmax(fabs(expected), op == OP_EXP ? least_exp : least_scale);
        bool needs_digits =
            comparison->is_relative && !as_floats && fmax(fabs(result), fabs(expected)) > least_exp;
        if (!(difference <= most) ||
            (needs_digits && !agrees_relatively(comparison->reference, sample, expected, most)))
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
    for (int as_floats = 1; as_floats >= 0; as_floats--) {
        take_sample(comparison->curve, x, as_floats, sample);
        double scale = comparison->scale;
        double tolerance =
            as_floats ? 1e-5 * (fabs(expected) + scale)
                      : 1e-6 * (fabs(expected) + scale * fmin(fabs((double)x), 1)) + 1e-12 * scale;
        if (!(fabs(sample->result - expected) <= tolerance) &&
            !overflows_at_the_very_end(sample->result, expected))
            return false;
    }
    if (comparison->is_relative && isfinite(sample->result) &&
        !agrees_relatively(comparison->reference, sample, expected, 1e-6))
        return false;
    return comparison->budget-- > 0;
}

// A difference within rounding has no sign.
static int trend(double from, double to) {
    return fabs(to - from) > 1e-9 * fabs(from) + 1e-14 ? ORDER_OF(to, from) : 0;
}

// To a comparison, the least difference matters.
static int sign_of(const Curve *curve, const Sample *sample, int step, int kind) {
    double signal = sample->signals[step][kind];
    return compares(curve->steps[step].op) ? ORDER_OF(signal, 0) : trend(0, signal);
}

static bool changes_sign(const Curve *curve, const Sample *low, const Sample *high) {
    for (int i = 0; i < curve->count; i++)
        for (int k = 0; k < 2; k++)
            if (sign_of(curve, low, i, k) != sign_of(curve, high, i, k) ||
                (rounds(curve->steps[i].op) && fabs(low->signals[i][0]) < 1024 &&
                 fabs(high->signals[i][0]) < 1024 && low->signals[i][0] != high->signals[i][0]))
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
        if (near == low || far == high || high - low < 1e-12f)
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

// Fine where activations bend, and coarse towards zero and towards the largest float.
static float next_point(float x) {
    float size = fabsf(x), least = 0x1p-24f;
    if (size <= least)
        return x < 0 ? 0 : x == 0 ? least : 2 * least;
    float factor = size > 0x1p-4f && size < 0x1p7f ? 1.04f : 2;
    return x < 0 ? x / factor : x * factor;
}

static bool agrees_everywhere(Comparison *comparison) {
    static const float TELLING[] = {-0.7f, 0.4f, -2.5f, 4.5f, 1e6f, -0.0f};
    if (!is_tame(comparison))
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
    double span = fabs(curve_at(reference, 1e6) - curve_at(reference, -1e6));
    Op op = reference->steps[0].op;
    double scale = op == OP_CLIP ? fmin(span, 1) : 1;
    bool has_exp = op == OP_SIGMOID || op == OP_TANH || op == OP_SOFTPLUS || op == OP_ELU;
    return agrees_everywhere(&(Comparison){curve, reference, .budget = 1 << 15, .scale = scale,
                                           .is_relative = curve->is_magnified || !has_exp});
}

bool curve_is_near(const Curve *curve, const Curve *reference, double *difference) {
    Comparison comparison = {curve, reference, .budget = 1 << 18, .is_loose = true,
                             .is_relative = curve->is_magnified};
    bool is_near = agrees_everywhere(&comparison);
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
