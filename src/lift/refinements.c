// Notes on a node where the program only approximates it: a Div or a Sqrt by a step of Newton's
// method, or another function by a formula on bits.
#include <math.h>

#include "expr/bit_formulas.h"
#include "expr/estimates.h"
#include "lift/region_nodes.h"

// A result whose operands are all repeated comes through an Expand.
static Node *node_behind(const Lifter *lifter, ValueId id) {
    Node *node = graph_producer(lifter->graph, id);
    return op_is_elementwise(node->op) ? node : node_behind(lifter, node->inputs.items[0]);
}

void refinements_note(const RegionNodes *nodes, const Keyed *members, size_t count) {
    Lifter *lifter = nodes->lifter;
    for (size_t i = 0; i < count; i++) {
        unsigned failures = estimate_failures(lifter->formula, FIRST_NODE + members[i].item);
        Tag result = nodes->states[members[i].item];
        if (!failures || is_unlifted(result))
            continue;
        const Tensor *tensor = tensor_of(lifter->tensors, result);
        Node *node = node_behind(lifter, tensor->value);
        Refinement *refinement = &node->attributes.refinement;
        Shape shape = lifter_shape(lifter, node->output);
        if (!refinement_may_fail(refinement))
            lifter_constant(lifter, TYPE_FLOAT32, shape, &refinement->results);
        refinement->fails_at_zero |= (failures & FAILS_AT_ZERO) != 0;
        refinement->fails_at_infinity |= (failures & FAILS_AT_INFINITY) != 0;
        graph_set_constant_element(graph_value(lifter->graph, refinement->results),
                                   (result - tensor->first) % shape_size(&shape), 1);
    }
}

void approximations_set_apart(const RegionNodes *nodes, ExprOp op, Group group) {
    Lifter *lifter = nodes->lifter;
    if (op != EXPR_EXP && op != EXPR_LOG) // the others have no limits
        return;
    const Expr *all = lifter->formula->nodes.items;
    SCRATCH_SCOPE(&lifter->arena);
    Keyed *uses = scratch(lifter, Keyed, group.count);
    for (size_t i = 0; i < group.count; i++)
        uses[i] = (Keyed){lifted_tag(nodes, all[group.items[i].item].a), group.items[i].item};
    sort_keyed(lifter, uses, group.count);
    bool are_two_layers = false;
    for (size_t i = 1; i < group.count; i++)
        are_two_layers |= uses[i].key == uses[i - 1].key && !is_unlifted((Tag)uses[i].key) &&
                          all[uses[i].item].c != all[uses[i - 1].item].c;
    for (size_t i = 0; are_two_layers && i < group.count; i++)
        group.items[i].key = all[group.items[i].item].c;
}

// The vector code and the scalar code of one layer may differ.
static void keep_nearer(float *limit, float other) {
    if (other != 0 && (*limit == 0 || fabsf(other) < fabsf(*limit)))
        *limit = other;
}

void approximations_note(const RegionNodes *nodes, const Keyed *members, size_t count) {
    Lifter *lifter = nodes->lifter;
    for (size_t i = 0; i < count; i++) {
        Tag tag = FIRST_NODE + members[i].item, result = nodes->states[members[i].item];
        Approximation found = bits_approximation(lifter->formula, tag);
        if (found.deviation == 0 || is_unlifted(result))
            continue;
        Attributes *own =
            &node_behind(lifter, tensor_of(lifter->tensors, result)->value)->attributes;
        own->deviation = fmaxf(own->deviation, found.deviation);
        keep_nearer(&own->limits.valid_below, found.limits.valid_below);
        keep_nearer(&own->limits.starts_at, found.limits.starts_at);
        keep_nearer(&own->limits.stops_at, found.limits.stops_at);
    }
}
