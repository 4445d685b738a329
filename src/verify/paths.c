// Traces a mismatch back to the first nodes whose results the other graph has nowhere.
#include <string.h>

#include "graph/rules/match.h"
#include "verify/diagnose.h"

bool have_same_elements(const Verifier *verifier, const ValueId values[SIDES], bool in_order) {
    const Digest *expected = &verifier->sides[SOURCE].digests[values[SOURCE]];
    const Digest *found = &verifier->sides[PROGRAM].digests[values[PROGRAM]];
    return digests_agree(expected, found) && (!in_order || expected->order == found->order);
}

bool has_counterpart(const Verifier *verifier, int side, ValueId id, Strictness strictness) {
    if (strictness == ANYWHERE)
        return verifier->sides[side].digests[id].unmatched == 0;
    ValueId values[SIDES] = {id, id};
    for (values[!side] = 0; (size_t)values[!side] < verifier->match.counts[!side]; values[!side]++)
        if (have_same_elements(verifier, values, strictness == IN_ORDER))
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
                  MismatchPath *path) {
    const Side *side = path->side = &verifier->sides[number];
    memset(path->leads_to_mismatch, 0, side->graph->values.count * sizeof(bool));
    path->leads_to_mismatch[goal] = true;
    for (size_t i = side->order.count; i-- > 0;) {
        const Node *node = side_node(side, i);
        bool *leads_to_mismatch = &path->leads_to_mismatch[node->output];
        *leads_to_mismatch =
            *leads_to_mismatch && !has_counterpart(verifier, number, node->output, strictness);
        for (size_t slot = 0; *leads_to_mismatch && slot < node->inputs.count; slot++)
            path->leads_to_mismatch[node->inputs.items[slot]] |=
                !!graph_producer(side->graph, node->inputs.items[slot]);
    }
    path->nodes.count = 0;
    FOR_EACH_NODE (node, side->graph, &side->order)
        if (path->leads_to_mismatch[node->output] && can_be_blamed(side, node, strictness))
            path->nodes.items[path->nodes.count++] = node;
}

void trace_paths(const Verifier *verifier, const ValueId goals[SIDES], Strictness strictness,
                 MismatchPath paths[SIDES]) {
    for (int side = 0; side < SIDES; side++)
        trace(verifier, side, goals[side], strictness, &paths[side]);
}

bool is_constant(const Side *side, ValueId id) {
    return graph_value(side->graph, match_root(side->graph, id))->kind == VALUE_CONSTANT;
}

bool is_mostly_shared(const Side *side, const Node *node) {
    return is_unshared(side, node->output) &&
           8 * side->digests[node->output].unshared < side_size(side, node->output);
}

bool has_op_from(const MismatchPath *path, size_t first, Op op) {
    for (size_t i = first; i < path->nodes.count; i++)
        if (path->nodes.items[i]->op == op)
            return true;
    return false;
}

bool has_own_operator(const MismatchPath *path, const MismatchPath *other) {
    for (size_t i = 0; i < path->nodes.count; i++) {
        const Node *node = path->nodes.items[i];
        OpFamily family = op_info(node->op)->family;
        if ((family == FAMILY_UNARY || family == FAMILY_COMPARE) &&
            is_unshared(path->side, node->output) && !has_op_from(other, 0, node->op))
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

void skip_shared_nodes(MismatchPath *path) {
    size_t count = 0;
    while (count + 1 < path->nodes.count &&
           !is_unshared(path->side, path->nodes.items[count]->output) &&
           !scales_or_shifts(path->side, path->nodes.items[count]))
        count++;
    path->nodes.count -= count;
    memmove(path->nodes.items, path->nodes.items + count, path->nodes.count * sizeof(const Node *));
}
