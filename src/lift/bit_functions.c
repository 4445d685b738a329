#include "lift/bit_functions.h"

#include <float.h>
#include <math.h>

#include "expr/algebra.h"
#include "expr/bit_formulas.h"
#include "expr/types.h"
#include "graph/rules/curve.h"
#include "lift/ops.h"

typedef enum { PLAIN, LESS_ONE, LOGISTIC } Form;

// op(factor * x), in one of those forms.
typedef struct {
    ExprOp op;
    float factor;
    Form form;
    float needed_below; // a Softmax or an Elu needs no exp of large numbers, and may have none
} Candidate;

static const Candidate CANDIDATES[] = {
    {EXPR_EXP, 1, PLAIN, 1},        {EXPR_EXP, -1, PLAIN, 1},
    {EXPR_EXP, M_LN2, PLAIN, 1},    {EXPR_EXP, -1, LOGISTIC, INFINITY},
    {EXPR_EXP, 1, LESS_ONE, 0},     {EXPR_TANH, 1, PLAIN, INFINITY},
    {EXPR_ERF, 1, PLAIN, INFINITY}, {EXPR_LOG, 1, PLAIN, INFINITY},
};

typedef struct {
    const Candidate *candidate; // NULL if there is none
    Approximation approximation;
} Finding;

static const float NEAR_OVERFLOW = 80; // as an operand of exp

// The nodes from the result down to a variable, which is reached when one operand is left.
typedef struct {
    Formula *formula;
    Tag nodes[MAX_CURVE_STEPS], pending[MAX_CURVE_STEPS + 3]; // those in rising order
    int count, pending_count;
    uint64_t hash;
} Walk;

typedef struct {
    Tag tag;
    int steps; // of the walk
    uint64_t hash;
} Variable;

static void add_pending(Walk *walk, Tag tag) {
    int at = walk->pending_count;
    while (at > 0 && walk->pending[at - 1] > tag)
        at--;
    // How the nodes share their operands is part of the formula.
    bool is_known = at > 0 && walk->pending[at - 1] == tag;
    walk->hash = hash_mix(walk->hash, (uint64_t)1 << 32 | (uint64_t)(2 * at + is_known));
    if (is_known)
        return;
    memmove(walk->pending + at + 1, walk->pending + at,
            (size_t)(walk->pending_count++ - at) * sizeof tag);
    walk->pending[at] = tag;
}

static bool is_step(const Walk *walk, Tag tag) {
    ExprOp op = formula_node_op(walk->formula, tag);
    // An exp may be one of several parts, as it is in the tails of an erf.
    if (op_works_on_bits(op) || (op == EXPR_EXP && walk->pending_count > 0))
        return true;
    // A function that has its name already is a formula's variable, if anything.
    return op != EXPR_WORD && op != EXPR_CAST && !op_is_tally(op) &&
           graph_op_of(op) != OP_PLACEHOLDER &&
           (op_info(graph_op_of(op))->family != FAMILY_UNARY || op == EXPR_NEG || op == EXPR_ABS ||
            op_info(graph_op_of(op))->trend == TREND_STEPPED);
}

static uint64_t hash_of_table(uint64_t hash, const BitTable *table) {
    for (size_t i = 0; i < table->count; i++)
        hash = hash_mix(hash, table->entries[i]);
    return hash;
}

static uint64_t hash_of_limits(uint64_t hash, ExpLimits limits) {
    hash = hash_mix(hash, bits_of_float(limits.valid_below));
    return hash_mix(hash_mix(hash, bits_of_float(limits.starts_at)),
                    bits_of_float(limits.stops_at));
}

// Goes on to the next variable. False if there is none.
static bool walk_on(Walk *walk) {
    Formula *formula = walk->formula;
    do {
        Tag tag = walk->pending[--walk->pending_count], operands[3];
        if (!is_step(walk, tag) || walk->count == MAX_CURVE_STEPS ||
            walk->pending_count >= MAX_CURVE_STEPS || types_of(formula, tag) == TYPE_FLOAT64)
            return false;
        walk->nodes[walk->count++] = tag;
        ExprOp op = formula_node_op(formula, tag);
        // Whether a product is a weight's first use makes no difference.
        walk->hash = hash_mix(walk->hash, op == EXPR_SAMPLE ? EXPR_TERM : op);
        if (op == EXPR_TABLE)
            walk->hash = hash_of_table(walk->hash, bits_table(formula, formula_expr(formula, tag)));
        if (op == EXPR_EXP)
            walk->hash = hash_of_limits(walk->hash, bits_approximation(formula, tag).limits);
        for (int i = 0, count = formula_operands(formula, tag, operands); i < count; i++) {
            if (tag_is_dynamic(operands[i]))
                add_pending(walk, operands[i]);
            else if (op != EXPR_TABLE)
                walk->hash = hash_mix(walk->hash, formula_bits(formula, operands[i]));
        }
    } while (walk->pending_count > 1 ||
             (walk->pending_count == 1 && bits_beneath(formula, walk->pending[0])));
    return walk->pending_count == 1 && !op_is_opaque(formula_node_op(formula, walk->pending[0]));
}

// Building the curve

typedef struct {
    const Walk *walk;
    int steps;
    Curve *curve;
    int variable;                 // VARIABLE, or the step that negates it
    int step_of[MAX_CURVE_STEPS]; // by the walk's nodes
} Builder;

// A tag, or else the step before.
#define LATEST_STEP TAG_UNNAMED

static void add_step(Builder *builder, CurveStep step, const Tag *operands, int arity) {
    const Walk *walk = builder->walk;
    Curve *curve = builder->curve;
    step.arity = arity;
    for (int k = 0; k < arity; k++) {
        step.operands[k] = operands[k] == LATEST_STEP    ? curve->count - 1
                           : tag_is_dynamic(operands[k]) ? builder->variable
                                                         : A_NUMBER;
        if (step.operands[k] == A_NUMBER)
            step.numbers[k] = formula_float(walk->formula, operands[k]);
        for (int i = 0; i < builder->steps; i++)
            step.operands[k] =
                walk->nodes[i] == operands[k] ? builder->step_of[i] : step.operands[k];
    }
    if (curve->count < MAX_CURVE_STEPS)
        curve->steps[curve->count] = step;
    curve->count++;
}

static void add_node(Builder *builder, Tag tag) {
    const Formula *formula = builder->walk->formula;
    ExprOp op = formula_node_op(formula, tag);
    Expr node = formula_expr(formula, tag);
    Tag operands[3];
    int arity = formula_operands(formula, tag, operands);
    _Static_assert(EXPR_TABLE - EXPR_INT_ADD == BITS_TABLE - BITS_ADD, "they have one order");
    if (op_is_product(op)) {
        add_step(builder, (CurveStep){.op = OP_MUL}, operands, 2);
        add_step(builder, (CurveStep){.op = OP_ADD}, (Tag[]){LATEST_STEP, node.c}, 2);
    } else if (op == EXPR_WHOLE) {
        add_step(builder, (CurveStep){.bits.op = BITS_FROM_FLOAT}, operands, 1);
        if (node.b != TAG_ZERO)
            add_step(builder, (CurveStep){.bits.op = BITS_SHIFT_LEFT}, (Tag[]){LATEST_STEP, node.b},
                     2);
    } else if (op == EXPR_TABLE) {
        const BitTable *table = bits_table(formula, node);
        add_step(builder, (CurveStep){.bits = {BITS_TABLE, (uint32_t)table->count, table->entries}},
                 operands, 1);
    } else if (op == EXPR_EXP) {
        CurveStep step = {.op = OP_EXP, .limits = bits_approximation(formula, tag).limits};
        add_step(builder, step, operands, 1);
    } else if (op_works_on_bits(op)) {
        add_step(builder, (CurveStep){.bits.op = BITS_ADD + (op - EXPR_INT_ADD)}, operands, arity);
    } else {
        add_step(builder, (CurveStep){.op = graph_op_of(op)}, operands, arity);
    }
}

static Curve curve_of(const Walk *walk, int steps, bool is_mirrored) {
    Curve curve = {.least = -INFINITY, .most = INFINITY, .works_on_bits = true};
    Builder builder = {.walk = walk, .steps = steps, .curve = &curve, .variable = VARIABLE};
    if (is_mirrored) {
        curve.steps[0] = (CurveStep)STEP(OP_NEG, VARIABLE);
        builder.variable = curve.count++;
    }
    for (int i = steps; i-- > 0;) {
        add_node(&builder, walk->nodes[i]);
        builder.step_of[i] = curve.count - 1;
    }
    return curve;
}

// A log that scales its operand first stops rising where that overflows. 0 if it does not.
static float end_of_log(const Curve *curve) {
    float end = expf(curve_in_floats(curve, FLT_MAX));
    return end > FLT_MAX / 8 && end < FLT_MAX * 0.999F ? end : 0;
}

static Curve reference_of(const Curve *curve, const Candidate *candidate) {
    if (candidate->op == EXPR_LOG)
        return (Curve)CURVE(
            {OP_LOG, .arity = 1, .operands = {VARIABLE}, .limits.stops_at = end_of_log(curve)});
    // Exp(x) - 1 would lose its digits near zero. Only an Elu takes this, and only below zero.
    if (candidate->form == LESS_ONE)
        return (Curve)CURVE({OP_ELU, 1, .arity = 1, .operands = {VARIABLE}});
    if (candidate->form == LOGISTIC)
        return (Curve)CURVE_OF(OP_SIGMOID);
    return (Curve)CURVE(STEP_WITH(OP_MUL, VARIABLE, fabsf(candidate->factor)),
                        STEP(graph_op_of(candidate->op), 0));
}

// The operand for which exp gives a result that the curve has far out, unless that is 0 or
// infinite.
static float bound_for(float result) {
    return result > 0 && isfinite(result) ? logf(result) : 0;
}

static ExpLimits limits_of(const Curve *curve, const Candidate *candidate, float limit) {
    ExpLimits limits = {
        .valid_below = isinf(limit) ? 0 : fmaxf(limit * fabsf(candidate->factor), FLT_TRUE_MIN)};
    float lowest = bound_for(curve_in_floats(curve, -FLT_MAX));
    if (candidate->form == LOGISTIC)
        limits.stops_at = -lowest;
    if (candidate->op == EXPR_LOG)
        limits.stops_at = end_of_log(curve);
    if (candidate->op == EXPR_EXP && candidate->form == PLAIN) {
        limits.starts_at = lowest;
        limits.stops_at = isinf(limit) ? bound_for(curve_in_floats(curve, FLT_MAX)) : 0;
    }
    return limits;
}

static Finding compare(const Walk *walk, int steps) {
    bool has_bit_steps = false;
    for (int i = 0; i < steps; i++)
        has_bit_steps |= op_works_on_bits(formula_node_op(walk->formula, walk->nodes[i]));
    for (size_t i = 0; i < COUNT_OF(CANDIDATES); i++) {
        const Candidate *candidate = &CANDIDATES[i];
        bool is_exp = candidate->op == EXPR_EXP && candidate->form == PLAIN;
        // The search goes upwards, so it must come to an exp's overflow last.
        Curve curve = curve_of(walk, steps, is_exp && candidate->factor < 0);
        // Shorter formulas are steps on the way, such as the bare power.
        if (curve.count < STEPS_OF_A_POLYNOMIAL || curve.count > MAX_CURVE_STEPS)
            break;
        Curve reference = reference_of(&curve, candidate);
        // Operators can state a formula that has no such steps, with all its failures.
        float needed = has_bit_steps ? candidate->needed_below : INFINITY;
        double difference;
        float limit = curve_is_near_below(&curve, &reference, needed, &difference);
        if (limit >= needed)
            return (Finding){
                candidate,
                {fmaxf((float)difference, FLT_MIN), limits_of(&curve, candidate, limit)}};
    }
    return (Finding){0};
}

// A comparison may take half a second, and each pass over the program meets the same formulas.
static struct {
    uint64_t seed; // of the hashes, so that no program can aim at a collision
    Map numbers;   // of the findings, from 1
    LIST(Finding) findings;
} known;

static Finding find(Formula *formula, const Walk *walk, const Variable *variable) {
    enum { MAX_COMPARED = 1 << 14 }; // no program has so many functions
    const MapValue *found = map_find(&known.numbers, variable->hash);
    if (found || known.findings.count == MAX_COMPARED)
        return found ? known.findings.items[found->number - 1] : (Finding){0};
    // Unrolled code has one formula with its steps in many orders.
    Curve curve = curve_of(walk, variable->steps, false);
    uint64_t hash = curve.count > MAX_CURVE_STEPS ? variable->hash : curve_hash(&curve, known.seed);
    found = map_find(&known.numbers, hash);
    Finding finding =
        found ? known.findings.items[found->number - 1] : compare(walk, variable->steps);
    if (!list_push(&known.findings, finding)) {
        formula->exhausted = true;
        return finding;
    }
    formula_remember(formula, &known.numbers, hash, known.findings.count);
    formula_remember(formula, &known.numbers, variable->hash, known.findings.count);
    return finding;
}

// Up to which operand it is the function; 0 if it is none.
static float reach_of(Finding finding) {
    float limit = finding.approximation.limits.valid_below;
    return finding.candidate && limit == 0 ? INFINITY : limit;
}

static Tag spell(Formula *formula, Finding finding, Tag x) {
    const Candidate *candidate = finding.candidate;
    Tag one = formula_float_literal(formula, 1);
    if (candidate->factor == -1)
        x = algebra_apply(formula, EXPR_NEG, x, TAG_ZERO);
    else if (candidate->factor != 1)
        x = algebra_apply(formula, EXPR_MUL, x, formula_float_literal(formula, candidate->factor));
    Tag result = bits_name(formula, candidate->op, x, finding.approximation);
    if (candidate->form == LOGISTIC)
        return algebra_apply(formula, EXPR_DIV, one, algebra_apply(formula, EXPR_ADD, result, one));
    return candidate->form == LESS_ONE ? algebra_apply(formula, EXPR_SUB, result, one) : result;
}

Tag bit_functions_name(Formula *formula, Tag node, uint64_t *hash) {
    enum { MAX_VARIABLES = 8 }; // a few clamps and a change of sign lie before the integer steps
    if (!known.seed)
        known.seed = hash_mix(formula->seed.first, formula->seed.second);
    Walk walk;
    walk.formula = formula;
    walk.count = 0;
    walk.pending_count = 1;
    walk.pending[0] = node;
    walk.hash = known.seed;
    Variable variables[MAX_VARIABLES];
    int count = 0;
    while (count < MAX_VARIABLES && walk_on(&walk))
        variables[count++] = (Variable){walk.pending[0], walk.count, walk.hash};
    *hash = count > 0 ? variables[count - 1].hash : 0;
    // The furthest variable takes in the most clamps, which are no part of the source. One that
    // ends an exp well before it overflows is the source's after all.
    Finding best = {0};
    const Variable *variable = NULL;
    for (int i = count; i-- > 0 && reach_of(best) < NEAR_OVERFLOW;) {
        Finding finding = find(formula, &walk, &variables[i]);
        if (reach_of(finding) > reach_of(best)) {
            best = finding;
            variable = &variables[i];
        }
    }
    if (!best.candidate)
        return count > 0 ? node : TAG_UNNAMED;
    // The products that these are factors of have gone into the name.
    for (int k = 0; k < variable->steps; k++)
        formula->node_ops.items[walk.nodes[k] - FIRST_NODE] &= NODE_OP_MASK;
    return spell(formula, best, variable->tag);
}
