#include "graph/rules/curve.h"

#include <float.h>
#include <math.h>

#include "graph/rules/elements.h"
#include "graph/rules/match.h"
#include "support/bits.h"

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
                      .refinement = node->attributes.refinement,
                      .limits = node->attributes.limits};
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
    curve->works_on_bits = false;
    curve->count = 0;
    ElementType type = graph_type(graph, variable);
    curve->is_float64 = type == TYPE_FLOAT64;
    return (type == TYPE_FLOAT32 || curve->is_float64) && graph_type(graph, node->output) == type &&
           read_operand(&(Reader){graph, curve, node->region}, node->output, 0, &(int){0},
                        &(float){0}) &&
           curve->count > 0 && (!curve->is_float64 || has_plain_steps(curve)) &&
           !skips_an_operand(rewriter, node, curve);
}

uint64_t curve_hash(const Curve *curve, uint64_t seed) {
    uint64_t hashes[MAX_CURVE_STEPS], hash = seed;
    for (int i = 0; i < curve->count; i++) {
        const CurveStep *step = &curve->steps[i];
        const float settings[] = {step->alpha, step->beta, step->limits.valid_below,
                                  step->limits.starts_at, step->limits.stops_at};
        hash = hash_mix(hash_mix(seed, step->op), step->bits.op);
        hash =
            hash_mix(hash, step->refinement.fails_at_zero + 2 * step->refinement.fails_at_infinity);
        for (size_t k = 0; k < COUNT_OF(settings); k++)
            hash = hash_mix(hash, bits_of_float(settings[k]));
        for (uint32_t k = 0; k < step->bits.count; k++)
            hash = hash_mix(hash, step->bits.entries[k]);
        uint64_t operands[COUNT_OF(step->operands)] = {0};
        for (int k = 0; k < step->arity; k++)
            operands[k] = step->operands[k] == VARIABLE   ? seed
                          : step->operands[k] == A_NUMBER ? bits_of_float(step->numbers[k])
                                                          : hashes[step->operands[k]];
        bool swaps = (step->op == OP_ADD || step->op == OP_MUL) && !step->bits.op &&
                     operands[0] > operands[1];
        hashes[i] = hash =
            hash_mix(hash_mix(hash_mix(hash, operands[swaps]), operands[!swaps]), operands[2]);
    }
    return hash;
}

bool curve_is_same(const Curve *a, const Curve *b) {
    bool is_same = a->count == b->count && a->least == b->least && a->most == b->most &&
                   a->is_magnified == b->is_magnified;
    for (int i = 0; is_same && i < a->count; i++) {
        const CurveStep *left = &a->steps[i], *right = &b->steps[i];
        is_same = left->op == right->op && left->alpha == right->alpha &&
                  left->beta == right->beta && exp_limits_equal(left->limits, right->limits) &&
                  left->refinement.fails_at_zero == right->refinement.fails_at_zero &&
                  left->refinement.fails_at_infinity == right->refinement.fails_at_infinity;
        for (int k = 0; is_same && k < left->arity; k++)
            is_same = left->operands[k] == right->operands[k] &&
                      bits_of_float(left->numbers[k]) == bits_of_float(right->numbers[k]);
    }
    return is_same;
}
