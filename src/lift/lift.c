// Lifts a region's formula level by level: nodes that are the same operation on the same tensors
// become one operator, whatever loops, tiles or calls computed them.
#include "lift/lift.h"

#include <float.h>
#include <math.h>

#include "expr/types.h"
#include "expr/zeros.h"
#include "lift/decompose.h"
#include "lift/ops.h"
#include "lift/table.h"
#include "lift/typed_inputs.h"
#include "lift/welford.h"

enum { KEY_IS_DOUBLE = NODE_OP_MASK + 1, KEY_LEVEL = 2 * KEY_IS_DOUBLE };

static void find_products(RegionNodes *nodes) {
    const Formula *formula = nodes->lifter->formula;
    for (size_t i = 0; i < nodes->count; i++) {
        ExprOp op = formula->node_ops.items[i] & NODE_OP_MASK;
        Expr node = formula->nodes.items[i];
        if (op == EXPR_ADD)
            nodes->flags[i] = ((tag_is_node(node.a) ? nodes->flags[node.a - FIRST_NODE] : 0) |
                               (tag_is_node(node.b) ? nodes->flags[node.b - FIRST_NODE] : 0)) &
                              NODE_HAS_PRODUCTS;
        else if (op_is_sum(op))
            nodes->flags[i] = NODE_HAS_PRODUCTS;
        if (formula->node_ops.items[i] & NODE_IS_FACTOR)
            nodes->flags[i] |= NODE_IS_NEEDED | NODE_IS_OPERAND;
    }
}

static bool is_done(const RegionNodes *nodes, size_t index) {
    return tag_is_dynamic(nodes->states[index]);
}

// With `defers_links`, a root that a longer chain went on from waits: it is probably a spill.
// Unfinished sums of products need no such care, since their count gives them away.
static void mark_needed(RegionNodes *nodes, bool defers_links) {
    for (size_t i = nodes->count; i-- > 0;) {
        uint8_t flags = nodes->flags[i];
        bool waits = defers_links && (flags & NODE_IS_LINK) && !(flags & NODE_HAS_PRODUCTS);
        if ((flags & NODE_IS_ROOT) && !waits)
            nodes->flags[i] = flags |= NODE_IS_NEEDED;
        if ((flags & (NODE_IS_NEEDED | NODE_IS_LINK)) &&
            !(is_done(nodes, i) && (flags & NODE_IS_OPERAND)))
            decompose_mark_operands(nodes, i);
    }
}

// A node's level is the length of the longest path to it, with a whole chain as one step. Returns
// the needed nodes, keyed by level, then by type, and then by operation.
static Keyed *order_by_level(RegionNodes *nodes, size_t *count) {
    Formula *formula = nodes->lifter->formula;
    *count = 0;
    for (size_t i = 0; i < nodes->count; i++)
        *count += (nodes->flags[i] & NODE_IS_NEEDED) && !is_done(nodes, i);
    Keyed *order = scratch(nodes->lifter, Keyed, *count);
    size_t found = 0;
    for (size_t i = 0; found < *count; i++) {
        if (!(nodes->flags[i] & (NODE_IS_NEEDED | NODE_IS_LINK)) || is_done(nodes, i))
            continue;
        ExprOp op = formula->node_ops.items[i] & NODE_OP_MASK;
        Tag fields[3];
        fields_of(formula, i, fields);
        Tag level = 0;
        for (int field = 0; field < 3; field++) {
            size_t operand = fields[field] - FIRST_NODE;
            if (!tag_is_node(fields[field]) || is_done(nodes, operand))
                continue;
            bool is_link = continues_chain(formula, op, field, fields[field]) &&
                           !(nodes->flags[operand] & NODE_IS_OPERAND);
            level = (Tag)max_of(level, nodes->states[operand] + !is_link);
        }
        nodes->states[i] = level;
        uint64_t key = (uint64_t)level * KEY_LEVEL | (chain_kind(op) ? chain_kind(op) : op);
        key |= types_of(formula, FIRST_NODE + (Tag)i) == TYPE_FLOAT64 ? KEY_IS_DOUBLE : 0;
        if (nodes->flags[i] & NODE_IS_NEEDED)
            order[found++] = (Keyed){key, (uint32_t)i};
    }
    sort_keyed(nodes->lifter, order, *count);
    return order;
}

static void mark_tests_of_zeros(RegionNodes *nodes, const Keyed *order, size_t count) {
    const Formula *formula = nodes->lifter->formula;
    for (size_t i = 0; i < count; i++) {
        Tag node = FIRST_NODE + order[i].item;
        if (zeros_are_told_apart(formula, node))
            nodes->flags[formula_expr(formula, node).a - FIRST_NODE] |= NODE_TELLS_ZEROS;
        // A later region will choose by it.
        else if ((nodes->flags[order[i].item] & NODE_IS_ROOT) && zeros_is_sign_test(formula, node))
            nodes->flags[order[i].item] |= NODE_TELLS_ZEROS;
    }
}

// Replaces x by Min(1 / x, x) in those comparisons, which is negative just if x has a sign.
static void invert_tested_signs(RegionNodes *nodes, const Keyed *members, size_t count,
                                Tag *tested) {
    Lifter *lifter = nodes->lifter;
    Tag *ones = scratch(lifter, Tag, count), *values = scratch(lifter, Tag, count);
    size_t found = 0;
    for (size_t i = 0; i < count; i++) {
        if (!(nodes->flags[members[i].item] & NODE_TELLS_ZEROS))
            continue;
        ones[found] = formula_literal(lifter->formula, bits_of_float(1));
        values[found++] = tested[i];
    }
    const Tag *inverses = elementwise_binary(
        lifter, OP_MIN, elementwise_binary(lifter, OP_DIV, ones, values, found), values, found);
    for (size_t i = count; i-- > 0;)
        if (nodes->flags[members[i].item] & NODE_TELLS_ZEROS)
            tested[i] = inverses[--found];
}

static void lift_elementwise(RegionNodes *nodes, ExprOp op, const Keyed *members, size_t count) {
    Lifter *lifter = nodes->lifter;
    Tag *tables[3] = {scratch(lifter, Tag, count), scratch(lifter, Tag, count),
                      scratch(lifter, Tag, count)};
    int arity = 0;
    for (size_t i = 0; i < count; i++) {
        Tag operands[3];
        arity = formula_operands(lifter->formula, FIRST_NODE + members[i].item, operands);
        for (int k = 0; k < arity && k < (int)COUNT_OF(tables); k++) {
            Tag tag = lifted_tag(nodes, operands[k]);
            tables[k][i] = is_unlifted(tag) ? unlifted(UNLIFTED_OPERAND) : tag;
        }
        // A test that an earlier region could not lift is a placeholder's float.
        if (op == EXPR_SELECT && !is_unlifted(tables[0][i]) &&
            type_of_element(lifter, tables[0][i]) != TYPE_BOOL)
            tables[0][i] = unlifted(UNLIFTED_ELEMENTWISE);
        // Unrolled code may have the factors in either order. The older tensor goes first.
        if ((op == EXPR_MUL || op == EXPR_EQUAL) &&
            tables[0][i] - FIRST_ELEMENT > tables[1][i] - FIRST_ELEMENT) {
            Tag first = tables[1][i];
            tables[1][i] = tables[0][i];
            tables[0][i] = first;
        }
    }
    if (op == EXPR_LESS)
        invert_tested_signs(nodes, members, count, tables[0]);
    if (op == EXPR_SELECT)
        integers_lift_tests(lifter, members, count, tables);
    elementwise_lift(lifter, graph_op_of(op), arity, (const Tag *const *)tables, count, tables[0]);
    for (size_t i = 0; i < count; i++)
        nodes->states[members[i].item] = tables[0][i];
    if (op == EXPR_DIV || op == EXPR_SQRT)
        refinements_note(nodes, members, count);
    else if (arity == 1 && op != EXPR_CAST)
        approximations_note(nodes, members, count);
}

// The divisor that a factor stands for, in a tensor that is elsewhere divided by `known`; else 0.
static Tag divisor_for(Formula *formula, Tag constant, Tag known) {
    float factor = constant_float(formula, constant);
    int exponent;
    if (frexpf(factor, &exponent) == 0.5F && isnormal(1 / factor))
        return formula_literal(formula, bits_of_float(1 / factor));
    double product = (double)factor * constant_float(formula, known);
    return fabs(product - 1) <= 2 * FLT_EPSILON ? known : TAG_ZERO;
}

// Compilers multiply instead of dividing at some positions only: where that is exact, as in a
// padded pool, or in the vector body of a loop. Those are turned back, so that the tensor stays in
// one piece.
static void restore_divisions(RegionNodes *nodes, Keyed *members, size_t count) {
    Formula *formula = nodes->lifter->formula;
    const Tensors *tensors = nodes->lifter->tensors;
    Tag *divisors = NULL; // by tensor
    for (size_t i = count; i-- > 0;) {
        Expr *node = &formula->nodes.items[members[i].item];
        ExprOp op = members[i].key & NODE_OP_MASK;
        bool swaps = op == EXPR_MUL && !tag_is_dynamic(node->a);
        Tag operand = swaps ? node->b : node->a;
        Tag constant = swaps ? node->a : node->b;
        Tag element = op == EXPR_MUL || op == EXPR_DIV ? lifted_tag(nodes, operand) : TAG_ZERO;
        if (!tag_is_element(element) || tag_is_dynamic(constant))
            continue;
        if (op == EXPR_DIV) {
            divisors = divisors ? divisors : scratch(nodes->lifter, Tag, tensors->all.count);
            divisors[tensor_number(tensors, element)] = constant;
            continue;
        }
        Tag known = divisors ? divisors[tensor_number(tensors, element)] : TAG_ZERO;
        Tag divisor = known ? divisor_for(formula, constant, known) : TAG_ZERO;
        if (divisor) {
            *node = (Expr){operand, divisor, 0};
            members[i].key += EXPR_DIV - EXPR_MUL;
        }
    }
}

// The nodes have one level, one type and one operation.
static void lift_alike(RegionNodes *nodes, Group group) {
    Lifter *lifter = nodes->lifter;
    SCRATCH_SCOPE(&lifter->arena);
    ExprOp op = group.items[0].key & NODE_OP_MASK;
    lifter->type = group.items[0].key & KEY_IS_DOUBLE ? TYPE_FLOAT64 : TYPE_FLOAT32;
    if (chain_kind(op))
        chains_lift(nodes, op, group.items, group.count);
    else if (op == EXPR_LOOKUP)
        lookups_lift(nodes, group.items, group.count);
    else if (op == EXPR_NUMBER)
        integers_lift_numbers(nodes, group.items, group.count);
    else if (op != EXPR_VIEW && !op_is_opaque(op)) {
        approximations_set_apart(nodes, op, group);
        FOR_EACH_GROUP (lifter, alike, group.items, group.count)
            lift_elementwise(nodes, op, alike.items, alike.count);
    } else
        for (const Keyed *node = group.items; node < group.items + group.count; node++)
            nodes->states[node->item] =
                op == EXPR_VIEW
                    ? typed_inputs_lift_view(lifter, lifter->formula->nodes.items[node->item])
                    : unlifted(UNLIFTED_OPAQUE);
}

static void lift_needed(RegionNodes *nodes) {
    enum { LEVELS_OF_A_LAYER = 48 }; // enough for an inlined exp and the steps around it
    SCRATCH_SCOPE(&nodes->lifter->arena);
    size_t count;
    Keyed *order = order_by_level(nodes, &count);
    // Unused lanes may feed on their own results without end, beside a real layer.
    if (count > 0 && order[count - 1].key / KEY_LEVEL >= MAX_LEVELS)
        while (count > 0 && order[count - 1].key / KEY_LEVEL >= LEVELS_OF_A_LAYER)
            nodes->states[order[--count].item] = unlifted(UNLIFTED_TOO_DEEP);
    mark_tests_of_zeros(nodes, order, count);
    for (size_t begin = 0, end = 0; begin < count; begin = end) {
        while (end < count && order[end].key / KEY_LEVEL == order[begin].key / KEY_LEVEL)
            end++;
        restore_divisions(nodes, order + begin, end - begin);
        FOR_EACH_GROUP (nodes->lifter, group, order + begin, end - begin)
            lift_alike(nodes, group);
    }
}

// Memory comes first, so that what is left in registers cannot spoil a real tensor.
static void lift_results(RegionNodes *nodes, const LiveOut *live_out) {
    enum { IN_MEMORY, LEFTOVERS, THE_REST };
    find_products(nodes);
    transforms_lift(nodes, live_out);
    interpolations_lift(nodes, live_out);
    places_find(nodes, live_out);
    Welford *welford = welford_find(nodes, live_out);
    for (; welford && welford_begin_round(welford); welford_end_round(welford)) {
        mark_needed(nodes, true);
        lift_needed(nodes);
    }
    for (int phase = IN_MEMORY; phase <= THE_REST; phase++) {
        FOR_EACH (const Result *, result, &live_out->results)
            if (tag_is_node(*result->tag) && (phase != IN_MEMORY || !result->is_leftover))
                nodes->flags[*result->tag - FIRST_NODE] |= NODE_IS_ROOT;
        mark_needed(nodes, phase != THE_REST);
        if (phase == IN_MEMORY && twins_keep(nodes))
            mark_needed(nodes, true);
        lift_needed(nodes);
        if (phase == IN_MEMORY && welford)
            welford_drop_steps(welford);
    }
    FOR_EACH (const Result *, result, &live_out->results)
        if (!is_unlifted(lifted_tag(nodes, *result->tag)))
            *result->tag = lifted_tag(nodes, *result->tag);
}

static void find_taint_sources(RegionNodes *nodes, const LiveOut *live_out, ValueList *sources) {
    Lifter *lifter = nodes->lifter;
    if (live_out->tainted_uses.count == 0)
        return;
    bool *is_cause = scratch(lifter, bool, nodes->count);
    bool *is_source = scratch(lifter, bool, lifter->tensors->all.count);
    FOR_EACH (const TaintedUse *, use, &live_out->tainted_uses)
        if (tag_is_node(use->cause))
            is_cause[use->cause - FIRST_NODE] = true;
    for (size_t i = nodes->count; i-- > 0;) {
        if (!is_cause[i])
            continue;
        Tag operands[3];
        for (int k = formula_operands(lifter->formula, FIRST_NODE + (Tag)i, operands); k-- > 0;) {
            if (tag_is_node(operands[k]))
                is_cause[operands[k] - FIRST_NODE] = true;
            else if (tag_is_dynamic(operands[k]))
                is_source[tensor_number(lifter->tensors, operands[k])] = true;
        }
    }
    for (size_t i = 0; i < lifter->tensors->all.count; i++)
        if (is_source[i])
            lifter_require(lifter, list_push(sources, lifter->tensors->all.items[i].value));
}

// Only chains ever want the words of buffers, so the formula gets their elements.
static void resolve_buffers(RegionNodes *nodes) {
    Lifter *lifter = nodes->lifter;
    Expr *items = lifter->formula->nodes.items;
    nodes->as_stored = scratch(lifter, Expr, nodes->count);
    for (size_t i = 0; i < nodes->count; i++) {
        nodes->as_stored[i] = items[i];
        Tag fields[3];
        fields_of(lifter->formula, i, fields);
        Tag *targets[] = {&items[i].a, &items[i].b, &items[i].c};
        for (int field = 0; field < 3; field++)
            if (tag_is_element(fields[field]))
                *targets[field] = tensors_resolve(lifter->tensors, fields[field]);
    }
}

typedef struct {
    const LiveOut *live_out;
    const char *refusal;
    LiftFindings *findings;
} RegionJob;

static void do_region(Lifter *lifter, void *argument) {
    const RegionJob *job = argument;
    unrolled_pools_restore(lifter, job->live_out);
    repeats_join(lifter);
    size_t count = lifter->formula->nodes.count;
    RegionNodes nodes = {lifter, count, scratch(lifter, uint8_t, count),
                         .states = scratch(lifter, Tag, count)};
    if (lifter->tensors->has_buffers)
        resolve_buffers(&nodes);
    find_taint_sources(&nodes, job->live_out, &job->findings->taint_sources);
    if (!job->refusal)
        lift_results(&nodes, job->live_out);
    placeholders_add(&nodes, job->live_out, job->refusal, job->findings);
    FOR_EACH (const Result *, result, &job->live_out->results)
        if (result->size == sizeof(double))
            result->tag[1] = result->tag[0];
}

typedef struct {
    const Tag *table;
    size_t count;
    ValueId *value;
} ViewJob;

static void do_view(Lifter *lifter, void *argument) {
    const ViewJob *job = argument;
    for (size_t i = 0; i < job->count; i++)
        if (types_of(lifter->formula, job->table[i]) == TYPE_FLOAT64)
            lifter->type = TYPE_FLOAT64;
    *job->value = view_build_any_shape(lifter, job->table, job->count);
}

bool lift_region(const LiftTarget *target, const LiveOut *live_out, const char *refusal,
                 LiftFindings *findings, Error *error) {
    return lifter_run(target, do_region, &(RegionJob){live_out, refusal, findings}, error);
}

typedef struct {
    BufferPass pass;
    const MemoryRanges *stored;
} BufferJob;

static void do_buffers(Lifter *lifter, void *argument) {
    const BufferJob *job = argument;
    if (job->pass == ADOPT_MIXED_BUFFERS)
        mixed_buffers_adopt(lifter, job->stored);
    else if (job->pass == NUMBER_BUFFERS)
        buffers_number(lifter, job->stored);
    else
        resampled_maps_adopt(lifter, job->stored, job->pass);
}

bool lift_buffers(const LiftTarget *target, BufferPass pass, const MemoryRanges *stored,
                  Error *error) {
    // The products of a run would be evenly spaced only in the buffer.
    target->formula->avoids_runs |= pass == NUMBER_BUFFERS;
    return stored->count == 0 || lifter_run(target, do_buffers, &(BufferJob){pass, stored}, error);
}

static void do_finish(Lifter *lifter, void *argument) {
    (void)argument;
    tables_finish(lifter);
}

bool lift_finish(const LiftTarget *target, Error *error) {
    return lifter_run(target, do_finish, NULL, error);
}

bool lift_view(const LiftTarget *target, const Tag *table, size_t count, ValueId *value,
               Error *error) {
    return lifter_run(target, do_view, &(ViewJob){table, count, value}, error);
}
