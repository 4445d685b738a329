#include "graph/ranges.h"

#include <math.h>

#include "graph/rules/match.h"

static const ValueRange ANYTHING = {-INFINITY, INFINITY, .within_call = {-INFINITY, INFINITY}};
// Beside a larger number, an error of 1e-7 is within the tolerance.
static const float SMALL = 1e-3f;
enum { MOST_SCANNED = 1 << 20 };

static ValueRange between(float low, float high) {
    return (ValueRange){.low = isnan(low) ? -INFINITY : low, .high = isnan(high) ? INFINITY : high};
}

// It gives up on large constants, and once it has seen both signs, so that weights cost nothing.
static ValueRange of_constant(const Value *value) {
    ValueRange range = {.low = INFINITY, .high = -INFINITY, .is_statistic = true};
    for (int64_t i = 0, size = shape_size(&value->shape); i < size; i++) {
        double exact = graph_constant_element(value, i);
        float number = (float)exact;
        range.low = fminf(range.low, number > exact ? nextafterf(number, -INFINITY) : number);
        range.high = fmaxf(range.high, number < exact ? nextafterf(number, INFINITY) : number);
        if (size > MOST_SCANNED || (range.low < 0 && range.high > 0))
            return (ValueRange){.low = -INFINITY, .high = INFINITY, .is_statistic = true};
    }
    return range;
}

// An infinite bound is never reached, so zero times it is zero.
static float times(float a, float b) {
    return a == 0 || b == 0 ? 0 : a * b;
}

static ValueRange product(ValueRange a, ValueRange b) {
    float corners[] = {times(a.low, b.low), times(a.low, b.high), times(a.high, b.low),
                       times(a.high, b.high)};
    return between(fminf(fminf(corners[0], corners[1]), fminf(corners[2], corners[3])),
                   fmaxf(fmaxf(corners[0], corners[1]), fmaxf(corners[2], corners[3])));
}

static bool has_exponent_divisible_by(const Graph *graph, const Node *power, float divisor) {
    double exponent;
    return match_number(graph, power->inputs.items[1], &exponent) && fmod(exponent, divisor) == 0;
}

static ValueRange hull(const Node *node, size_t first, size_t end, const ValueRange *all) {
    ValueRange result = {.low = INFINITY, .high = -INFINITY};
    for (size_t slot = first; slot < end; slot++)
        result = between(fminf(result.low, all[node->inputs.items[slot]].low),
                         fmaxf(result.high, all[node->inputs.items[slot]].high));
    return result;
}

// A column times the same numbers as a row is none.
static bool is_square(const Graph *graph, const Node *product) {
    ValueId x = match_root(graph, product->inputs.items[0]);
    return x == match_root(graph, product->inputs.items[1]) &&
           graph_size(graph, x) == graph_size(graph, product->output);
}

// Whether each element of `x` is among those of which the element of `most` over it is the largest.
static bool is_maximum_over(const Graph *graph, ValueId most, ValueId x, int depth) {
    enum { MAX_PARTS = 8 };
    const Node *node = graph_producer(graph, most);
    if (!node || depth == MAX_PARTS ||
        graph_shape(graph, most)->rank != graph_shape(graph, x)->rank)
        return false;
    const ValueId *inputs = node->inputs.items;
    if (node->op == OP_MAX)
        return inputs[0] == x || inputs[1] == x ||
               is_maximum_over(graph, inputs[0], x, depth + 1) ||
               is_maximum_over(graph, inputs[1], x, depth + 1);
    return node->op == OP_REDUCE_MAX && inputs[0] == x;
}

static ValueRange range_of_arithmetic(const Graph *graph, const Node *node, ValueRange a,
                                      ValueRange b) {
    ValueRange positive = between(0, INFINITY);
    switch (node->op) {
    case OP_ADD: return between(a.low + b.low, a.high + b.high);
    case OP_SUB:
        // mean(x * x) - mean(x) * mean(x) is a variance, and negative only by rounding.
        if (a.is_statistic && b.is_statistic && a.low >= 0 && b.low >= 0 && a.high == INFINITY)
            return positive;
        if (is_maximum_over(graph, node->inputs.items[1], node->inputs.items[0], 0))
            return between(a.low - b.high, 0);
        return between(a.low - b.high, a.high - b.low);
    case OP_MUL: return is_square(graph, node) ? between(0, product(a, b).high) : product(a, b);
    case OP_DIV: return b.low >= 0 ? product(a, between(1 / b.high, 1 / fabsf(b.low))) : ANYTHING;
    case OP_POW:
        if (a.low > 0 && b.low == b.high && b.low > 0)
            return between(powf(a.low, b.low), powf(a.high, b.low));
        return a.low >= 0 || has_exponent_divisible_by(graph, node, 2) ? positive : ANYTHING;
    // These give their second operand for a NaN.
    case OP_MAX: return between(a.may_be_nan ? b.low : fmaxf(a.low, b.low), fmaxf(a.high, b.high));
    case OP_MIN: return between(fminf(a.low, b.low), a.may_be_nan ? b.high : fminf(a.high, b.high));
    default: return ANYTHING;
    }
}

// What the operator makes of a NaN, which may be a number.
static double result_for_nan(const Node *node) {
    return op_evaluate(node->op, &node->attributes, NAN, 0);
}

static ValueRange range_of_unary(const Node *node, ValueRange x) {
    Bounds bounds = op_bounds(node->op, &node->attributes, (Bounds){x.low, x.high});
    double special = x.may_be_nan ? result_for_nan(node) : NAN;
    return between((float)fmin(bounds.low, special), (float)fmax(bounds.high, special));
}

static bool leaves_domain(Op op, ValueRange x) {
    const OpInfo *info = op_info(op);
    if (info->trend == TREND_PERIODIC)
        return x.may_be_infinite;
    return info->domain.low < info->domain.high &&
           (x.low < info->domain.low || x.high > info->domain.high);
}

static ValueRange range_of(const Graph *graph, const Node *node, const ValueRange *all) {
    if (node->op == OP_PLACEHOLDER)
        return ANYTHING;
    ElementType type = graph_type(graph, node->output);
    if (type_wraps(type))
        return between((float)TYPE_INFO[type].lowest, (float)TYPE_INFO[type].highest);
    const Attributes *own = &node->attributes;
    const TypeInfo *from = &TYPE_INFO[graph_type(graph, node->inputs.items[0])];
    if (node->op == OP_CAST && from->kind != NUMBER_FLOAT && type_is_float(node->attributes.to))
        return between((float)from->lowest, (float)from->highest);
    ValueRange x = all[node->inputs.items[0]], operands = hull(node, 0, node->inputs.count, all);
    switch (node->op) {
    case OP_SOFTMAX: return between(0, 1);
    case OP_WHERE: return hull(node, 1, 3, all);
    case OP_GATHER: return x;
    case OP_PAD: return between(fminf(x.low, (float)own->alpha), fmaxf(x.high, (float)own->alpha));
    case OP_LSTM:
    case OP_GRU:
    case OP_RNN:
    case OP_BATCH_NORM:
    case OP_LAYER_NORM:
    case OP_LRN:
    case OP_LOG_SOFTMAX: return ANYTHING;
    default: break;
    }
    OpFamily family = op_info(node->op)->family;
    if (family == FAMILY_UNARY)
        return range_of_unary(node, x);
    if (family == FAMILY_BINARY)
        return range_of_arithmetic(graph, node, x, all[node->inputs.items[1]]);
    if (family == FAMILY_MOVE)
        return node->inputs.count == 1 ? x : operands;
    // What is left, such as sums and products, makes nothing negative of what is not.
    return operands.low >= 0 ? between(0, INFINITY) : ANYTHING;
}

static bool may_be_zero(const Graph *graph, ValueId id, const ValueRange *all) {
    const Value *value = graph_value(graph, match_root(graph, id));
    if (!value->data)
        return all[id].low <= 0 && all[id].high >= 0;
    for (int64_t i = 0, size = graph_size(graph, id); i < size; i++)
        if (graph_constant_element(value, i) == 0)
            return true;
    return false;
}

static bool is_bounded(ValueRange range) {
    return isfinite(range.low) && isfinite(range.high);
}

static bool may_give_infinity(const Graph *graph, const Node *node, const ValueRange *all,
                              ValueRange result) {
    if (node->op == OP_PLACEHOLDER || !type_is_float(graph_type(graph, node->output)) ||
        is_bounded(result))
        return false;
    ValueId x = node->inputs.items[0];
    switch (node->op) {
    case OP_EXP: return true;
    case OP_CAST:
        return all[x].may_be_infinite ||
               TYPE_INFO[graph_type(graph, x)].highest > TYPE_INFO[node->attributes.to].highest;
    case OP_LOG: return all[x].may_be_infinite || may_be_zero(graph, x, all);
    case OP_DIV: return all[x].may_be_infinite || may_be_zero(graph, node->inputs.items[1], all);
    case OP_POW:
        return all[x].may_be_infinite ||
               (all[node->inputs.items[1]].low < 0 && may_be_zero(graph, x, all));
    default: break;
    }
    for (size_t slot = 0; slot < node->inputs.count; slot++)
        if (all[node->inputs.items[slot]].may_be_infinite)
            return true;
    return false;
}

static bool may_overflow(const Graph *graph, const Node *node, const ValueRange *all) {
    int unbounded = 0;
    FOR_EACH (const ValueId *, input, &node->inputs) {
        if (all[*input].may_overflow)
            return true;
        unbounded +=
            !is_bounded(all[*input]) && !graph_value(graph, match_root(graph, *input))->data;
    }
    bool multiplies = node->op == OP_MUL || node->op == OP_DIV || op_is_contraction(node->op);
    return node->op == OP_POW ? unbounded > 0 : multiplies && unbounded > 1;
}

// Whether it can come to 0 / 0, 0 * inf, inf / inf or inf - inf.
static bool may_be_indeterminate(const Graph *graph, const Node *node, const ValueRange *all) {
    if (node->op == OP_PLACEHOLDER)
        return false;
    ValueId left = node->inputs.items[0], right = node->inputs.items[node->inputs.count > 1];
    ValueRange a = all[left], b = all[right];
    bool are_both_infinite = a.may_be_infinite && b.may_be_infinite;
    switch (node->op) {
    case OP_ADD: return are_both_infinite && fminf(a.low, b.low) == -INFINITY;
    case OP_SUB: return are_both_infinite;
    case OP_MUL:
        return left != right && ((a.may_be_infinite && may_be_zero(graph, right, all)) ||
                                 (b.may_be_infinite && may_be_zero(graph, left, all)));
    case OP_DIV:
        return are_both_infinite ||
               (may_be_zero(graph, right, all) && may_be_zero(graph, left, all));
    case OP_AVERAGE_POOL:
    case OP_GLOBAL_AVERAGE_POOL:
    case OP_REDUCE_SUM:
    case OP_REDUCE_MEAN: return a.may_be_infinite && a.low == -INFINITY;
    case OP_CONV:
    case OP_CONV_TRANSPOSE:
    case OP_GEMM:
    case OP_MATMUL:
    case OP_LSTM:
    case OP_GRU:
    case OP_RNN:
    case OP_LAYER_NORM:
    case OP_LRN:
    case OP_SOFTMAX:
    case OP_LOG_SOFTMAX: return a.may_be_infinite || b.may_be_infinite;
    default: return false;
    }
}

static bool may_give_nan(const Graph *graph, const Node *node, const ValueRange *all) {
    if (!type_is_float(graph_type(graph, node->output)))
        return false;
    if (op_info(node->op)->family == FAMILY_UNARY) {
        ValueRange x = all[node->inputs.items[0]];
        return leaves_domain(node->op, x) || (x.may_be_nan && isnan(result_for_nan(node)));
    }
    switch (node->op) {
    case OP_MAX:
    case OP_MIN: return all[node->inputs.items[1]].may_be_nan;
    case OP_MAX_POOL:
    case OP_GLOBAL_MAX_POOL:
    case OP_REDUCE_MAX:
    case OP_REDUCE_MIN: return false;
    default: break;
    }
    for (size_t slot = 0; slot < node->inputs.count; slot++)
        if (all[node->inputs.items[slot]].may_be_nan)
            return true;
    bool needs_positive = node->op == OP_POW && !has_exponent_divisible_by(graph, node, 1);
    return (needs_positive && all[node->inputs.items[0]].low < 0) ||
           may_be_indeterminate(graph, node, all);
}

static bool is_statistic(const Node *node, const ValueRange *all) {
    bool are_all = true;
    for (size_t slot = 0; slot < node->inputs.count; slot++)
        are_all &= all[node->inputs.items[slot]].is_statistic;
    return are_all || node->op == OP_REDUCE_SUM || node->op == OP_REDUCE_MEAN ||
           node->op == OP_GLOBAL_AVERAGE_POOL;
}

// Only small constants are searched.
static bool holds_huge_number(const Graph *graph, ValueId id) {
    int64_t size = graph_size(graph, id);
    const Value *value = graph_value(graph, match_root(graph, id));
    for (int64_t i = 0; value->data && size <= SMALL_CONSTANT && i < size; i++)
        if (type_is_float(value->type) && fabs(graph_constant_element(value, i)) * SMALL > 1)
            return true;
    return false;
}

// Whether the node multiplies that operand by a huge number, or compares it with a tiny one.
static bool has_extreme_partner(const Graph *graph, const Node *node, size_t slot,
                                const ValueRange *all) {
    if (slot > 1 || node->inputs.count < 2)
        return false;
    ValueId other = node->inputs.items[1 - slot];
    if (node->op == OP_DIV || op_info(node->op)->family == FAMILY_COMPARE)
        return all[other].low > -SMALL && all[other].high < SMALL;
    // In gate * (x * c), the gate is multiplied by c too.
    const Node *scaling = node->op == OP_MUL ? match_root_op(graph, other, OP_MUL) : NULL;
    if (scaling && (holds_huge_number(graph, scaling->inputs.items[0]) ||
                    holds_huge_number(graph, scaling->inputs.items[1])))
        return true;
    return (node->op == OP_MUL || node->op == OP_GEMM || node->op == OP_MATMUL ||
            node->op == OP_CONV) &&
           holds_huge_number(graph, other);
}

static bool magnifies(const Graph *graph, const Node *node, size_t slot, const ValueRange *all) {
    OpFamily family = op_info(node->op)->family;
    double exponent = 0;
    if (node->op == OP_POW && match_number(graph, node->inputs.items[1], &exponent) &&
        exponent >= 1)
        return all[node->output].is_magnified;
    if (node->op == OP_LOG || node->op == OP_SQRT || (node->op == OP_POW && slot == 0) ||
        (node->op == OP_DIV && slot == 1) || has_extreme_partner(graph, node, slot, all))
        return true;
    if (!all[node->output].is_magnified)
        return false;
    if (node->op == OP_NEG || node->op == OP_ABS || node->op == OP_RELU || node->op == OP_WHERE)
        return true;
    if (node->op == OP_CLIP)
        return node->attributes.alpha < SMALL;
    if (family != FAMILY_BINARY)
        return family == FAMILY_MOVE || family == FAMILY_POOL || family == FAMILY_REDUCE;
    ValueRange other = all[node->inputs.items[1 - slot]];
    if (node->op == OP_MIN ||
        (node->op == OP_MUL && node->inputs.items[0] == node->inputs.items[1]))
        return true;
    return other.low >= 0 && (node->op == OP_MUL || node->op == OP_DIV || other.low < SMALL);
}

static bool may_stop_nan(const Graph *graph, const Node *node, size_t slot) {
    switch (node->op) {
    case OP_WHERE: return slot == 0 || match_root_op(graph, node->inputs.items[0], OP_IS_NAN);
    case OP_MAX:
    case OP_MIN:
    case OP_RELU:
    case OP_CLIP:
    case OP_HARD_SIGMOID:
    case OP_MAX_POOL:
    case OP_REDUCE_MAX: return true;
    default: return !type_is_float(graph_type(graph, node->output));
    }
}

// `seen` is room for the operands' ranges, as the node's call knows them.
static ValueRange range_within_call(const Graph *graph, const Node *node, const ValueRange *all,
                                    ValueRange *seen) {
    for (size_t slot = 0; slot < node->inputs.count; slot++) {
        ValueId id = node->inputs.items[slot];
        const Node *producer = graph_producer(graph, id);
        if (!producer)
            seen[id] = between(all[id].low, all[id].high);
        else if (producer->region == node->region)
            seen[id] = between(all[id].within_call.low, all[id].within_call.high);
        else
            seen[id] = ANYTHING;
        seen[id].may_be_nan = all[id].may_be_nan;
    }
    return range_of(graph, node, seen);
}

ValueRange ranges_of(const Graph *graph, ValueId id, const ValueRange *all) {
    const Value *value = graph_value(graph, id);
    if (value->kind != VALUE_COMPUTED)
        return value->data ? of_constant(value) : ANYTHING;
    const Node *node = graph_node(graph, value->producer);
    ValueRange range = range_of(graph, node, all);
    return (ValueRange){range.low,
                        range.high,
                        .may_be_nan = may_give_nan(graph, node, all),
                        .may_be_infinite = may_give_infinity(graph, node, all, range),
                        .may_overflow = !is_bounded(range) && may_overflow(graph, node, all),
                        .is_statistic = is_statistic(node, all)};
}

ValueRange *ranges_find(const Graph *graph, const NodeList *order) {
    size_t count = graph->values.count;
    ValueRange *all = array_new(ValueRange, 2 * count);
    if (!all)
        return NULL;
    for (size_t id = 0; id < count; id++) {
        all[id] = graph->values.items[id].data ? of_constant(&graph->values.items[id]) : ANYTHING;
        all[id].within_call = ANYTHING.within_call;
    }
    FOR_EACH_NODE (node, graph, order) {
        ValueRange own = range_within_call(graph, node, all, all + count);
        all[node->output] = ranges_of(graph, node->output, all);
        all[node->output].within_call.low = own.low;
        all[node->output].within_call.high = own.high;
    }
    for (size_t i = 0; i < graph->outputs.count; i++)
        all[graph->outputs.items[i]].spoils_output = true;
    for (size_t i = order->count; i-- > 0;) {
        const Node *node = graph_node(graph, order->items[i]);
        for (size_t slot = 0; slot < node->inputs.count; slot++) {
            ValueRange *operand = &all[node->inputs.items[slot]];
            operand->is_magnified |= magnifies(graph, node, slot, all);
            operand->spoils_output |=
                all[node->output].spoils_output && !may_stop_nan(graph, node, slot);
        }
        if (node->op == OP_REDUCE_MEAN)
            all[node->inputs.items[0]].is_averaged = true;
    }
    return all;
}
