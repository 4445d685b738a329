// Activations, from selections, bounds and exponentials. "Exact" here ignores the sign of zero,
// and NaNs that no finite input can give. Max and Min give their second operand for a NaN, so
// Relu and Clip give their lower bound.
#include <float.h>
#include <math.h>

#include "graph/rules/curve.h"
#include "graph/rules/rules.h"

enum { X, Y, C, POWER };

// Where(low < high, then, otherwise), or with <=.
#define IF_LESS(low, high, then, otherwise)                                                   \
    NODE(OP_WHERE, EITHER(NODE(OP_LESS, low, high), NODE(OP_LESS_OR_EQUAL, low, high)), then, \
         otherwise)

// Where(a < b, a, b) -> Min(a, b), and Where(a < b, b, a) -> Max(a, b). Exact.
ValueId rule_select_extreme(Rewriter *rewriter, const Node *node) {
    Graph *graph = rewriter->graph;
    const Pattern *low = ANY(X), *high = ANY(Y);
    Match found;
    if (pattern_match(graph, node->output, IF_LESS(low, high, low, high), &found))
        return graph_add_binary(graph, OP_MIN, found.at[X], found.at[Y]);
    if (!pattern_match(graph, node->output, IF_LESS(low, high, high, low), &found))
        return NO_VALUE;
    return rewriter_may_be_nan(rewriter, node->output)
               ? graph_add_binary(graph, OP_MAX, found.at[Y], found.at[X])
               : graph_add_binary(graph, OP_MAX, found.at[X], found.at[Y]);
}

// Whether each element is a NaN if that of x is, by plain arithmetic.
static bool passes_nan_on(const Graph *graph, ValueId id, ValueId x, int depth) {
    id = match_root(graph, id);
    const Node *node = graph_producer(graph, id);
    if (id == x || depth == 0 || !node || graph_size(graph, id) != graph_size(graph, x))
        return id == x;
    bool is_plain = node->op == OP_ADD || node->op == OP_SUB || node->op == OP_MUL ||
                    node->op == OP_DIV || node->op == OP_NEG || node->op == OP_ABS ||
                    node->op == OP_SQRT || node->op == OP_EXP || node->op == OP_LOG;
    for (size_t slot = 0; is_plain && slot < node->inputs.count; slot++)
        if (passes_nan_on(graph, match_input(node, slot), x, depth - 1))
            return true;
    return false;
}

// The `usual` of Where(IsNaN(x), x, usual), or else the value itself.
static ValueId without_passed_nan(const Rewriter *rewriter, ValueId id) {
    const Graph *graph = rewriter->graph;
    const Node *where = match_op(graph, id, OP_WHERE);
    const Node *test = match_op(graph, match_input(where, 0), OP_IS_NAN);
    if (!test)
        return id;
    enum { DEPTH = 8 }; // of the search, which only misses a simplification if it stops early
    ValueId x = match_root(graph, match_input(test, 0)), usual = match_input(where, 2);
    bool are_both_nan = graph_size(graph, id) == graph_size(graph, x) &&
                        passes_nan_on(graph, match_input(where, 1), x, DEPTH) &&
                        passes_nan_on(graph, usual, x, DEPTH);
    // Where only an overflow gives that NaN, and nothing stops it, the program has no result.
    bool only_spoils = match_input(test, 0) == match_input(where, 1) &&
                       !rewriter_may_be_nan(rewriter, x) &&
                       rewriter->facts.items[id].range.spoils_output;
    return are_both_nan || only_spoils ? usual : id;
}

// Where(IsNaN(x), x, y) -> y, also as the last choice of another Where. This is how code lets a NaN
// through a maximum. Likewise Where(IsNaN(x), f(x), g(x)) -> g(x), if both pass a NaN on. Exact.
ValueId rule_passed_nan(Rewriter *rewriter, const Node *node) {
    Graph *graph = rewriter->graph;
    ValueId usual = without_passed_nan(rewriter, node->output);
    if (usual != node->output)
        return usual;
    ValueId otherwise = without_passed_nan(rewriter, match_input(node, 2));
    if (otherwise == match_input(node, 2))
        return NO_VALUE;
    return graph_add_where(graph, match_input(node, 0), match_input(node, 1), otherwise);
}

// The x of op(x, bound), where op is Max or Min, or NO_VALUE.
static ValueId parse_bound(const Graph *graph, ValueId id, Op op, double *bound) {
    const Pattern *bounded = NODE(op, ANY(X), NUMBER(C));
    Match match;
    pattern_match(graph, id, op == OP_MAX ? EITHER(NODE(OP_RELU, ANY(X)), bounded) : bounded,
                  &match);
    *bound =
        match.at[C] == NO_VALUE ? 0 : graph_constant_element(match_floats(graph, match.at[C]), 0);
    return match.at[X];
}

// Min(Max(x, low), high) or Max(Min(x, high), low), with low <= high -> Clip. Exact.
ValueId rule_clip(Rewriter *rewriter, const Node *node) {
    Graph *graph = rewriter->graph;
    bool ends_low = node->op != OP_MIN;
    double outer, inner;
    ValueId middle = parse_bound(graph, node->output, ends_low ? OP_MAX : OP_MIN, &outer);
    ValueId x = parse_bound(graph, middle, ends_low ? OP_MIN : OP_MAX, &inner);
    Attributes bounds = {.alpha = ends_low ? outer : inner, .beta = ends_low ? inner : outer};
    if (x == NO_VALUE || rewriter_uses(rewriter, middle) != 1 || !(bounds.alpha <= bounds.beta))
        return NO_VALUE;
    if (rewriter_may_be_nan(rewriter, x) && (ends_low || rewriter_may_be_nan(rewriter, middle)))
        return NO_VALUE;
    return graph_add_node(graph, OP_CLIP, &x, 1, &bounds);
}

// Max(x, 0) -> Relu(x). Exact.
ValueId rule_relu(Rewriter *rewriter, const Node *node) {
    ValueId x = pattern_find(rewriter->graph, node->output, NODE(OP_MAX, ANY(X), EXACTLY(0)));
    if (x == NO_VALUE || rewriter_may_be_nan(rewriter, node->output))
        return NO_VALUE;
    return graph_add_unary(rewriter->graph, OP_RELU, x);
}

// The slope may not enlarge x, or be above `steepest` anywhere.
static ValueId add_leaky(Graph *graph, const Node *node, const Pattern *pattern, double steepest) {
    Match match;
    if (!pattern_match(graph, node->output, pattern, &match) ||
        !shape_equal(graph_shape(graph, node->output), graph_shape(graph, match.at[X])))
        return NO_VALUE;
    const Value *slopes = match_floats(graph, match.at[C]);
    for (int64_t i = 0, size = graph_size(graph, match.at[C]); i < size; i++)
        if (!(graph_constant_element(slopes, i) <= steepest))
            return NO_VALUE;
    Attributes attributes = {0};
    if (match_number(graph, match.at[C], &attributes.alpha))
        return graph_add_node(graph, OP_LEAKY_RELU, &match.at[X], 1, &attributes);
    return graph_add_binary(graph, OP_PRELU, match.at[X], match.at[C]);
}

// Where(x < 0, x * slope, x) or Where(0 < x, x, x * slope) -> LeakyRelu or PRelu. Exact.
ValueId rule_leaky_select(Rewriter *rewriter, const Node *node) {
    const Pattern *x = ANY(X), *zero = EXACTLY(0), *sloped = NODE(OP_MUL, x, FLOATS(C));
    return add_leaky(rewriter->graph, node,
                     EITHER(IF_LESS(x, zero, sloped, x), IF_LESS(zero, x, x, sloped)), INFINITY);
}

// Max(x, x * slope) with no slope above 1 -> LeakyRelu or PRelu. Exact.
ValueId rule_leaky_max(Rewriter *rewriter, const Node *node) {
    return add_leaky(rewriter->graph, node, NODE(OP_MAX, ANY(X), NODE(OP_MUL, ANY(X), FLOATS(C))),
                     1);
}

// LeakyRelu with a slope of 0 -> Relu. Exact.
ValueId rule_flat_leak(Rewriter *rewriter, const Node *node) {
    ValueId x = match_input(node, 0);
    const ValueRange *range = &rewriter->facts.items[x].range;
    return node->attributes.alpha != 0 || range->may_be_nan || range->may_be_infinite
               ? NO_VALUE
               : graph_add_unary(rewriter->graph, OP_RELU, x);
}

// 1 / (1 + Exp(-x)) -> Sigmoid(x), and y / (1 + Exp(-x)) -> y * Sigmoid(x). Rounds differently.
ValueId rule_sigmoid(Rewriter *rewriter, const Node *node) {
    Graph *graph = rewriter->graph;
    const Pattern *power = CALLED(POWER, NODE(OP_EXP, NEGATED(ANY(X))));
    Match match;
    if (!pattern_match(graph, node->output, NODE(OP_DIV, ANY(Y), NODE(OP_ADD, power, EXACTLY(1))),
                       &match) ||
        refinement_may_fail(&node->attributes.refinement) ||
        rewriter_is_operand_of_call(rewriter, node, match_input(node, 1), 1))
        return NO_VALUE;
    const Attributes *exp = &graph_producer(graph, match.at[POWER])->attributes;
    if (exp->limits.valid_below != 0 ||
        (exp->limits.stops_at != 0 && rewriter->facts.items[node->output].range.is_magnified))
        return NO_VALUE;
    Attributes attributes = {.deviation = exp->deviation};
    ValueId sigmoid = graph_add_node(graph, OP_SIGMOID, &match.at[X], 1, &attributes);
    return match_is(graph, match.at[Y], 1) ? sigmoid
                                           : graph_add_binary(graph, OP_MUL, match.at[Y], sigmoid);
}

// Special cases come before the operators that have parameters.
static const Curve ACTIVATIONS[] = {
    CURVE_OF(OP_RELU),
    CURVE_OF(OP_ABS),
    CURVE_OF(OP_SIGMOID),
    CURVE_OF(OP_TANH),
    CURVE_OF(OP_SOFTPLUS),
    CURVE_OF(OP_HARD_SWISH),
    CURVE_OF(OP_LEAKY_RELU),
    CURVE_OF(OP_ELU),
    CURVE_OF(OP_CLIP),
    CURVE_OF(OP_HARD_SIGMOID),
    CURVE(STEP(OP_SIGMOID, VARIABLE), STEP(OP_MUL, VARIABLE, 0)),                    // swish
    CURVE(STEP(OP_SOFTPLUS, VARIABLE), STEP(OP_TANH, 0), STEP(OP_MUL, VARIABLE, 1)), // Mish
};

// Reads the parameters off the curve. False if they would make the operator a mere line.
static bool fit_parameters(const Curve *curve, CurveStep *step) {
    const double nudge = 0x1p-12;   // stays on the slope of any HardSigmoid
    const double saturated = -1000; // where an Elu has reached its limit
    if (step->op == OP_LEAKY_RELU) {
        step->alpha = (float)-curve_at(curve, -1);
        return step->alpha != 1;
    }
    if (step->op == OP_ELU) {
        step->alpha = (float)-curve_at(curve, saturated);
        return step->alpha > 0;
    }
    if (step->op == OP_CLIP) {
        step->alpha = (float)curve_at(curve, -FLT_MAX);
        step->beta = (float)curve_at(curve, FLT_MAX);
        return -FLT_MAX / 2 < step->alpha && step->alpha < step->beta && step->beta < FLT_MAX / 2;
    }
    if (step->op == OP_HARD_SIGMOID) {
        step->alpha = (float)((curve_at(curve, nudge) - curve_at(curve, 0)) / nudge);
        step->beta = (float)curve_at(curve, 0);
        // The operator has no parameter for other bounds.
        return step->alpha > 0 && curve_in_floats(curve, -FLT_MAX) == 0 &&
               curve_in_floats(curve, FLT_MAX) == 1;
    }
    return true;
}

static bool is_one_sided(const Curve *curve) {
    return curve->least >= 0 || curve->most <= 0;
}

static bool find_activation(const Curve *curve, Curve *named) {
    for (size_t i = 0; i < COUNT_OF(ACTIVATIONS) && ACTIVATIONS[i].count < curve->count; i++) {
        *named = ACTIVATIONS[i];
        // The others are straight on one side of zero, and so cannot be told apart there.
        Op first = named->steps[0].op;
        bool is_smooth = first == OP_SIGMOID || first == OP_TANH || first == OP_SOFTPLUS;
        if ((is_smooth || !is_one_sided(curve)) && fit_parameters(curve, named->steps) &&
            curve_equals(curve, named))
            return true;
    }
    return false;
}

static bool agree_on_nan(const Curve *a, const Curve *b) {
    float first = curve_in_floats(a, NAN), second = curve_in_floats(b, NAN);
    return first == second || (isnan(first) && isnan(second));
}

static ValueId name_curve(Rewriter *rewriter, const Node *node, ValueId variable, bool is_bounded) {
    Curve curve, named;
    if (!curve_read(rewriter, node, variable, is_bounded, &curve) ||
        is_bounded != is_one_sided(&curve) || !find_activation(&curve, &named) ||
        (rewriter_may_be_nan(rewriter, variable) && !agree_on_nan(&curve, &named)))
        return NO_VALUE;
    return curve_replace(rewriter, &curve, &named, 0);
}

// Any formula of one value -> the activation that it computes, if that takes fewer nodes. Within a
// millionth for every finite float that the value can be.
ValueId rule_activation(Rewriter *rewriter, const Node *node) {
    ValueId variables[MAX_CURVE_STEPS], result = NO_VALUE;
    int count = curve_variables(rewriter->graph, node->output, variables);
    for (int i = 0; i < count && result == NO_VALUE; i++)
        result = name_curve(rewriter, node, variables[i], false);
    // Where the variable keeps to one side of zero, a Relu before or after the formula does
    // nothing. The source had it, though, so the name takes in as few steps as it can.
    bool ends_formula = node->inputs.count > 1 && node->op != OP_MAX && node->op != OP_MIN;
    for (int i = count; ends_formula && i-- > 0 && result == NO_VALUE;)
        result = name_curve(rewriter, node, variables[i], true);
    return result;
}
