// Tries the explanations of a mismatch, the surest first.
#include "verify/diagnose.h"

#include <string.h>

#include "graph/rules/match.h"

static void operands_of(const Pair *pair, ValueId operands[SIDES]) {
    for (int side = 0; side < SIDES; side++)
        operands[side] = pair->layers[side]->node->inputs.items[0];
}

// All that follows a mismatch is unmatched too. So the paths end at the first layer that both
// graphs have, and that gets other atoms in each.
static void narrow_goals(const Verifier *verifier, const MismatchPath *source,
                         ValueId goals[SIDES]) {
    const Side *sides = verifier->sides;
    for (size_t i = 0; i < source->nodes.count; i++) {
        const Pair *pair = pair_of(source->side, source->nodes.items[i]);
        ValueId operands[SIDES];
        if (!pair || !is_unshared(source->side, source->nodes.items[i]->output))
            continue;
        operands_of(pair, operands);
        const Digest *expected = &sides[SOURCE].digests[operands[SOURCE]],
                     *found = &sides[PROGRAM].digests[operands[PROGRAM]];
        if (expected->atoms != found->atoms && (expected->unmatched > 0 || found->unmatched > 0)) {
            memcpy(goals, operands, sizeof operands);
            return;
        }
    }
}

// A layer with the source's weights and elements has other results only if they are in another
// order.
static bool is_misplaced(const Verifier *verifier, const MismatchPath *source,
                         ValueId goals[SIDES]) {
    const Pair *pair = first_node(source) ? pair_of(source->side, first_node(source)) : NULL;
    ValueId operands[SIDES];
    if (pair && is_unshared(source->side, first_node(source)->output)) {
        operands_of(pair, operands);
        if (have_same_elements(verifier, operands, false) &&
            !have_same_elements(verifier, operands, true))
            memcpy(goals, operands, sizeof operands);
    }
    return verifier->sides[SOURCE].digests[goals[SOURCE]].unmatched == 0 &&
           verifier->sides[PROGRAM].digests[goals[PROGRAM]].unmatched == 0;
}

static const Difference *change_at(const Verifier *verifier, const Node *source) {
    FOR_EACH (const Difference *, change, &verifier->changes)
        if (change->node == source->region && change->deviation.far > change->deviation.zeroed)
            return change;
    return NULL;
}

// A constant that differs throughout may be one that the compiler has folded, so it is the cause
// only if nothing surer follows.
static bool find_changed_node(const Verifier *verifier, Diagnosis *diagnosis) {
    const MismatchPath *source = &diagnosis->paths[SOURCE];
    Difference first = {0};
    for (size_t i = 0; i < source->nodes.count; i++) {
        const Difference *change = change_at(verifier, source->nodes.items[i]);
        if (find_changed_counterpart(verifier, source->nodes.items[i], diagnosis) &&
            diagnosis->is_evidence)
            return true;
        if (change) {
            diagnosis->cause = *change;
            return true;
        }
        first = first.kind ? first : diagnosis->cause;
    }
    diagnosis->cause = first;
    return first.kind && !has_own_operator(&diagnosis->paths[PROGRAM], source);
}

// Another stride or rounding may only add or drop some results, and all the rest still match. That
// counts if the source's very first tensor without a counterpart is such a window's.
static bool find_resized_window(const Verifier *verifier, Diagnosis *diagnosis) {
    const Side *sides = verifier->sides;
    const Node *source = first_node(&diagnosis->paths[SOURCE]);
    const Node *program = first_node(&diagnosis->paths[PROGRAM]);
    if (!source || !program || source->op != program->op || source->attributes.window.rank == 0 ||
        !shape_equal(side_shape(&sides[SOURCE], source->inputs.items[0]),
                     side_shape(&sides[PROGRAM], program->inputs.items[0])) ||
        side_size(&sides[SOURCE], source->output) == side_size(&sides[PROGRAM], program->output))
        return false;
    return find_changed_counterpart(verifier, source, diagnosis) &&
           diagnosis->cause.kind == DIFFERENCE_ATTRIBUTE;
}

bool diagnose(const Verifier *verifier, const ValueId outputs[SIDES], Diagnosis *diagnosis) {
    const Side *sides = verifier->sides;
    MismatchPath *paths = diagnosis->paths;
    for (int side = 0; side < SIDES; side++)
        if (!(paths[side].leads_to_mismatch = array_new(bool, sides[side].graph->values.count)) ||
            !list_reserve(&paths[side].nodes, sides[side].order.count + 1))
            return error_no_memory(verifier->error);
    ValueId goals[SIDES] = {outputs[SOURCE], outputs[PROGRAM]};
    trace_paths(verifier, goals, IN_ONE_TENSOR, paths);
    if (find_resized_window(verifier, diagnosis))
        return true;
    diagnosis->is_evidence = false;
    trace_paths(verifier, goals, ANYWHERE, paths);
    narrow_goals(verifier, &paths[SOURCE], goals);
    trace_paths(verifier, goals, ANYWHERE, paths);
    if (find_changed_node(verifier, diagnosis))
        return true;
    if (is_misplaced(verifier, &paths[SOURCE], goals))
        trace_paths(verifier, goals, IN_ORDER, paths);
    else
        for (int side = 0; side < SIDES; side++)
            skip_shared_nodes(&paths[side]);
    ValueId goal = match_root(sides[SOURCE].graph, goals[SOURCE]);
    const Node *place = graph_producer(sides[SOURCE].graph, goal);
    diagnosis->cause =
        describe_structure(verifier, paths, place ? place : sides[SOURCE].facts[goal].last_user);
    return true;
}

void diagnosis_free(Diagnosis *diagnosis) {
    for (int side = 0; side < SIDES; side++) {
        free(diagnosis->paths[side].leads_to_mismatch);
        list_free(&diagnosis->paths[side].nodes);
    }
}
