// Traces a mismatch back to the first nodes whose results the other graph has nowhere.
#include <string.h>

#include "graph/rules/match.h"
#include "verify/diagnose.h"

bool hold_the_same(const Verifier *verifier, const ValueId values[SIDES], bool minds_order) {
    const Digest *expected = &verifier->sides[SOURCE].digests[values[SOURCE]];
    const Digest *found = &verifier->sides[PROGRAM].digests[values[PROGRAM]];
    return digests_agree(expected, found) && (!minds_order || expected->order == found->order);
}

bool has_counterpart(const Verifier *verifier, int side, ValueId id, Strictness strictness) {
    if (strictness == ANYWHERE)
        return verifier->sides[side].digests[id].unmatched == 0;
    ValueId values[SIDES] = {id, id};
    for (values[!side] = 0; (size_t)values[!side] < verifier->match.counts[!side]; values[!side]++)
        if (hold_the_same(verifier, values, strictness == IN_ORDER))
            return true;
    return false;
}

// A move has only its operand's elements, unless it pads, or looks rows up. So it can be to blame
// for their order alone.
static bool can_be_blamed(const Side *side, const Node *node, Strictness strictness) {
    if (op_info(node->op)->family != FAMILY_MOVE || strictness != ANYWHERE)
        return !op_is_view(node->op);
    return (node->op == OP_PAD && node->attributes.padding.mode == PAD_CONSTANT &&
            node->attributes.alpha != 0) ||
           (node->op == OP_GATHER && !is_constant(side, node->inputs.items[1]));
}

// Goes back from the goal for as long as results have no counterpart.
static void trace(const Verifier *verifier, int number, ValueId goal, Strictness strictness,
                  Trail *trail) {
    const Side *side = trail->side = &verifier->sides[number];
    memset(trail->is_astray, 0, side->graph->values.count * sizeof(bool));
    trail->is_astray[goal] = true;
    for (size_t i = side->order.count; i-- > 0;) {
        const Node *node = side_node(side, i);
        bool *is_astray = &trail->is_astray[node->output];
        *is_astray = *is_astray && !has_counterpart(verifier, number, node->output, strictness);
        for (size_t slot = 0; *is_astray && slot < node->inputs.count; slot++)
            trail->is_astray[node->inputs.items[slot]] |=
                !!graph_producer(side->graph, node->inputs.items[slot]);
    }
    trail->nodes.count = 0;
    FOR_EACH_NODE (node, side->graph, &side->order)
        if (trail->is_astray[node->output] && can_be_blamed(side, node, strictness))
            trail->nodes.items[trail->nodes.count++] = node;
}

void trace_both(const Verifier *verifier, const ValueId goals[SIDES], Strictness strictness,
                Trail trails[SIDES]) {
    for (int side = 0; side < SIDES; side++)
        trace(verifier, side, goals[side], strictness, &trails[side]);
}

bool is_constant(const Side *side, ValueId id) {
    return graph_value(side->graph, match_root(side->graph, id))->kind == VALUE_CONSTANT;
}

bool is_mostly_shared(const Side *side, const Node *node) {
    return is_unshared(side, node->output) &&
           8 * side->digests[node->output].unshared < side_size(side, node->output);
}

bool has_op_from(const Trail *trail, size_t first, Op op) {
    for (size_t i = first; i < trail->nodes.count; i++)
        if (trail->nodes.items[i]->op == op)
            return true;
    return false;
}

bool has_own_operator(const Trail *trail, const Trail *other) {
    for (size_t i = 0; i < trail->nodes.count; i++) {
        const Node *node = trail->nodes.items[i];
        OpFamily family = op_info(node->op)->family;
        if ((family == FAMILY_UNARY || family == FAMILY_COMPARE) &&
            is_unshared(trail->side, node->output) && !has_op_from(other, 0, node->op))
            return true;
    }
    return false;
}

bool scales_or_shifts(const Side *side, const Node *node) {
    bool adds = node->op == OP_ADD || node->op == OP_SUB;
    return node_scales(side, node) || op_is_contraction(node->op) || node->op == OP_PAD ||
           (adds &&
            (is_constant(side, node->inputs.items[0]) || is_constant(side, node->inputs.items[1])));
}

void skip_shared_nodes(Trail *trail) {
    size_t count = 0;
    while (count + 1 < trail->nodes.count &&
           !is_unshared(trail->side, trail->nodes.items[count]->output) &&
           !scales_or_shifts(trail->side, trail->nodes.items[count]))
        count++;
    trail->nodes.count -= count;
    memmove(trail->nodes.items, trail->nodes.items + count,
            trail->nodes.count * sizeof(const Node *));
}
