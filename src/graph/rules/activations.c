// Activations, from selections, bounds and exponentials. "Exact" here ignores the sign of zero,
// and NaNs that no finite input can give. Max and Min give their second operand for a NaN, so
// Relu and Clip give their lower bound.
#include <float.h>
#include <math.h>

#include "graph/rules/pieces.h"
#include "graph/rules/rules.h"

// Where(low < high, then, otherwise), or with <=.
typedef struct {
    ValueId low, high, then, otherwise;
} Selection;

static bool parse_selection(const Graph *graph, const Node *node, Selection *selection) {
    if (node->op != OP_WHERE)
        return false;
    const Node *test = match_op(graph, match_input(node, 0), OP_LESS);
    if (!test)
        test = match_op(graph, match_input(node, 0), OP_LESS_OR_EQUAL);
    *selection = (Selection){match_input(test, 0), match_input(test, 1), match_input(node, 1),
                             match_input(node, 2)};
    return test != NULL;
}

// Where(a < b, a, b) -> Min(a, b), and Where(a < b, b, a) -> Max(a, b). Exact.
ValueId rule_select_extreme(Rewriter *rewriter, const Node *node) {
    Graph *graph = rewriter->graph;
    Selection found;
    if (!parse_selection(graph, node, &found))
        return NO_VALUE;
    if (match_equal(graph, found.then, found.low) &&
        match_equal(graph, found.otherwise, found.high))
        return graph_add_binary(graph, OP_MIN, found.low, found.high);
    if (match_equal(graph, found.then, found.high) &&
        match_equal(graph, found.otherwise, found.low))
        return rewriter_may_be_nan(rewriter, node->output)
                   ? graph_add_binary(graph, OP_MAX, found.high, found.low)
                   : graph_add_binary(graph, OP_MAX, found.low, found.high);
    return NO_VALUE;
}

// Whether each element is a NaN if that of x is, by plain arithmetic.
static bool passes_nan_on(const Graph *graph, ValueId id, ValueId x, int depth) {
    id = match_root(graph, id);
    const Value *value = graph_value(graph, id);
    if (id == x || depth == 0 || value->kind != VALUE_COMPUTED ||
        match_size(graph, id) != match_size(graph, x))
        return id == x;
    const Node *node = graph_node(graph, value->producer);
    bool is_plain = node->op == OP_ADD || node->op == OP_SUB || node->op == OP_MUL ||
                    node->op == OP_DIV || node->op == OP_NEG || node->op == OP_ABS ||
                    node->op == OP_SQRT || node->op == OP_EXP || node->op == OP_LOG;
    for (size_t slot = 0; is_plain && slot < node->inputs.count; slot++)
        if (passes_nan_on(graph, match_input(node, slot), x, depth - 1))
            return true;
    return false;
}

// The `usual` of Where(IsNaN(x), x, usual), or else the value itself.
static ValueId without_passed_nan(const Graph *graph, ValueId id) {
    const Node *where = match_op(graph, id, OP_WHERE);
    const Node *test = match_op(graph, match_input(where, 0), OP_IS_NAN);
    if (!test)
        return id;
    enum { DEPTH = 8 };
    ValueId x = match_root(graph, match_input(test, 0)), usual = match_input(where, 2);
    bool are_both_nan = match_size(graph, id) == match_size(graph, x) &&
                        passes_nan_on(graph, match_input(where, 1), x, DEPTH) &&
                        passes_nan_on(graph, usual, x, DEPTH);
    return are_both_nan || match_input(test, 0) == match_input(where, 1) ? usual : id;
}

// Where(IsNaN(x), x, y) -> y, also as the last choice of another Where. This is how code lets a NaN
// through a maximum. Likewise Where(IsNaN(x), f(x), g(x)) -> g(x), if both pass a NaN on. Exact.
ValueId rule_passed_nan(Rewriter *rewriter, const Node *node) {
    Graph *graph = rewriter->graph;
    if (node->op != OP_WHERE)
        return NO_VALUE;
    ValueId usual = without_passed_nan(graph, node->output);
    if (usual != node->output)
        return usual;
    ValueId inputs[] = {match_input(node, 0), match_input(node, 1),
                        without_passed_nan(graph, match_input(node, 2))};
    return inputs[2] == match_input(node, 2)
               ? NO_VALUE
               : graph_add_node(graph, OP_WHERE, inputs, COUNT_OF(inputs), NULL);
}

// The x of op(x, bound), where op is Max or Min, or NO_VALUE.
static ValueId parse_bound(const Graph *graph, ValueId id, Op op, float *bound) {
    const Node *relu = op == OP_MAX ? match_op(graph, id, OP_RELU) : NULL;
    *bound = 0;
    if (relu)
        return match_input(relu, 0);
    const Node *node = match_op(graph, id, op);
    for (size_t side = 0; node && side < 2; side++)
        if (match_number(graph, match_input(node, side), bound))
            return match_input(node, 1 - side);
    return NO_VALUE;
}

// Min(Max(x, low), high) or Max(Min(x, high), low), with low <= high -> Clip. Exact.
ValueId rule_clip(Rewriter *rewriter, const Node *node) {
    Graph *graph = rewriter->graph;
    bool ends_low = node->op != OP_MIN;
    float outer, inner;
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
    ValueId x = node->op == OP_MAX ? match_beside_number(rewriter->graph, node, 0) : NO_VALUE;
    if (x == NO_VALUE || rewriter_may_be_nan(rewriter, node->output))
        return NO_VALUE;
    return graph_add_unary(rewriter->graph, OP_RELU, x);
}

// The constant slope of x * slope, or NO_VALUE. It may not enlarge x.
static ValueId parse_slope(const Graph *graph, ValueId id, ValueId x) {
    const Node *product = match_op(graph, id, OP_MUL);
    if (!product || !shape_equal(match_shape(graph, id), match_shape(graph, x)))
        return NO_VALUE;
    for (size_t side = 0; side < 2; side++)
        if (match_input(product, side) == x && match_floats(graph, match_input(product, 1 - side)))
            return match_input(product, 1 - side);
    return NO_VALUE;
}

static ValueId add_leaky(Graph *graph, ValueId x, ValueId slope) {
    Attributes attributes = {0};
    if (match_number(graph, slope, &attributes.alpha))
        return graph_add_node(graph, OP_LEAKY_RELU, &x, 1, &attributes);
    return graph_add_binary(graph, OP_PRELU, x, slope);
}

// Where(x < 0, x * slope, x) or Where(0 < x, x, x * slope) -> LeakyRelu or PRelu. Exact.
ValueId rule_leaky_select(Rewriter *rewriter, const Node *node) {
    Graph *graph = rewriter->graph;
    Selection found;
    if (!parse_selection(graph, node, &found))
        return NO_VALUE;
    ValueId x = NO_VALUE, slope = NO_VALUE;
    if (found.low == found.otherwise && match_is(graph, found.high, 0)) {
        x = found.low;
        slope = parse_slope(graph, found.then, x);
    } else if (found.high == found.then && match_is(graph, found.low, 0)) {
        x = found.high;
        slope = parse_slope(graph, found.otherwise, x);
    }
    return slope == NO_VALUE ? NO_VALUE : add_leaky(graph, x, slope);
}

static bool is_at_most_one(const Graph *graph, ValueId constant) {
    const float *numbers = match_floats(graph, constant);
    for (int64_t i = 0, size = match_size(graph, constant); i < size; i++)
        if (!(numbers[i] <= 1))
            return false;
    return true;
}

// Max(x, x * slope) with no slope above 1 -> LeakyRelu or PRelu. Exact.
ValueId rule_leaky_max(Rewriter *rewriter, const Node *node) {
    Graph *graph = rewriter->graph;
    for (size_t side = 0; node->op == OP_MAX && side < 2; side++) {
        ValueId x = match_input(node, side);
        ValueId slope = parse_slope(graph, match_input(node, 1 - side), x);
        if (slope != NO_VALUE && is_at_most_one(graph, slope))
            return add_leaky(graph, x, slope);
    }
    return NO_VALUE;
}

// 1 / (1 + Exp(-x)) -> Sigmoid(x), and y / (1 + Exp(-x)) -> y * Sigmoid(x). Rounds differently.
ValueId rule_sigmoid(Rewriter *rewriter, const Node *node) {
    Graph *graph = rewriter->graph;
    if (node->op != OP_DIV || refinement_may_fail(&node->attributes.refinement))
        return NO_VALUE;
    ValueId power = match_beside_number(graph, match_op(graph, match_input(node, 1), OP_ADD), 1);
    ValueId x = match_negated(graph, match_input(match_op(graph, power, OP_EXP), 0));
    if (x == NO_VALUE || rewriter_is_operand_of_call(rewriter, node, match_input(node, 1), 1))
        return NO_VALUE;
    float deviation = match_op(graph, power, OP_EXP)->attributes.deviation;
    ValueId sigmoid =
        graph_add_node(graph, OP_SIGMOID, &x, 1, &(Attributes){.deviation = deviation});
    if (match_is(graph, match_input(node, 0), 1))
        return sigmoid;
    return graph_add_binary(graph, OP_MUL, match_input(node, 0), sigmoid);
}

// Each operator takes the result of the one before, and a Mul the variable too.
typedef struct {
    int count;
    Op ops[3];
} Activation;

// Special cases come before the operators that have parameters.
static const Activation ACTIVATIONS[] = {
    {1, {OP_RELU}},
    {1, {OP_ABS}},
    {1, {OP_SIGMOID}},
    {1, {OP_TANH}},
    {1, {OP_SOFTPLUS}},
    {1, {OP_HARD_SWISH}},
    {1, {OP_LEAKY_RELU}},
    {1, {OP_ELU}},
    {1, {OP_CLIP}},
    {1, {OP_HARD_SIGMOID}},
    {2, {OP_SIGMOID, OP_MUL}},           // swish
    {3, {OP_SOFTPLUS, OP_TANH, OP_MUL}}, // Mish
};

// Reads the parameters off the curve. False if they would make the operator a mere line.
static bool fit_parameters(const Curve *curve, CurveStep *step) {
    const double nudge = 0x1p-12;
    if (step->op == OP_LEAKY_RELU) {
        step->alpha = (float)-curve_at(curve, -1);
        return step->alpha != 1;
    }
    if (step->op == OP_ELU) {
        step->alpha = (float)-curve_at(curve, -1000);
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
        named->count = ACTIVATIONS[i].count;
        for (int k = 0; k < named->count; k++) {
            Op op = ACTIVATIONS[i].ops[k];
            int last = k == 0 ? CURVE_VARIABLE : k - 1;
            named->steps[k] = op == OP_MUL
                                  ? (CurveStep){op, .arity = 2, .operands = {CURVE_VARIABLE, last}}
                                  : (CurveStep){op, .arity = 1, .operands = {last}};
        }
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

// That of an approximation among the last few steps, such as one within a guard for small numbers.
static float deviation_before(const Graph *graph, ValueId id, ValueId variable, int steps) {
    if (id == variable || steps == 0 || graph_value(graph, id)->kind == VALUE_CONSTANT)
        return 0;
    const Node *node = graph_node(graph, graph_value(graph, id)->producer);
    float deviation = node->attributes.deviation;
    for (size_t i = 0; i < node->inputs.count; i++)
        deviation =
            fmaxf(deviation, deviation_before(graph, node->inputs.items[i], variable, steps - 1));
    return deviation;
}

static ValueId name_curve(Rewriter *rewriter, const Node *node, ValueId variable, bool is_bounded) {
    Graph *graph = rewriter->graph;
    Curve curve, named = {0};
    if (!curve_read(graph, node->output, variable, &curve) ||
        rewriter_skips_an_operand(rewriter, node, &curve))
        return NO_VALUE;
    curve.is_magnified = rewriter->facts.items[node->output].is_magnified;
    if (is_bounded)
        rewriter_bound_variable(rewriter, node, variable, &curve);
    if (is_bounded != is_one_sided(&curve) || !find_activation(&curve, &named) ||
        (rewriter_may_be_nan(rewriter, variable) && !agree_on_nan(&curve, &named)))
        return NO_VALUE;
    float deviation = deviation_before(graph, node->output, variable, 3);
    ValueId result = pieces_rewrite(graph, &curve, variable, &named);
    if (result != NO_VALUE)
        graph_node(graph, graph_value(graph, result)->producer)->attributes.deviation = deviation;
    return result;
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
