// Says in the source's terms how two trails differ, where no constant or attribute explains it.
#include <string.h>

#include "verify/diagnose.h"

// One that begins a branch, and that the other graph lacks.
static const Node *first_unpaired_layer(const Trail *trail) {
    const Side *side = trail->side;
    for (size_t i = 0; i < trail->nodes.count; i++) {
        const Node *node = trail->nodes.items[i];
        const Layer *layer = side->facts[node->output].layer;
        if (layer && !layer->pair && is_unshared(side, node->output) &&
            side->digests[node->inputs.items[0]].unmatched == 0)
            return node;
    }
    return NULL;
}

static Difference describe_twins(const Verifier *verifier, const Node *source,
                                 const Node *program) {
    const Shape *expected = side_shape(&verifier->sides[SOURCE], source->output);
    const Shape *found = side_shape(&verifier->sides[PROGRAM], program->output);
    if (shape_size(expected) != shape_size(found))
        return difference_of(DIFFERENCE_VALUES, source, program,
                             "its result is %s in the model and %s in the binary",
                             shape_text(expected).text, shape_text(found).text);
    return difference_of(
        DIFFERENCE_VALUES, source, program,
        "it works on other operands in the binary, or takes them in another order");
}

// "Exp, Add and Log": the trail's nodes from number `first` on, up to one with the operator `end`.
static NodeText spelling_of(const Trail *trail, size_t first, int end) {
    enum { MOST_SHOWN = 6 };
    size_t last = first;
    while (last + 1 < trail->nodes.count && last + 1 < first + MOST_SHOWN &&
           (int)trail->nodes.items[last + 1]->op != end)
        last++;
    NodeText text = node_text(trail->side, trail->nodes.items[first]);
    for (size_t i = first + 1; i <= last; i++) {
        size_t length = strlen(text.text);
        snprintf(text.text + length, sizeof text.text - length, "%s%s", i < last ? ", " : " and ",
                 op_info(trail->nodes.items[i]->op)->name);
    }
    return text;
}

static Difference describe_operators(const Verifier *verifier, const Trail trails[SIDES]) {
    const Node *source = head_of(&trails[SOURCE]);
    const char *declared = verifier->model->nodes.items[source->region].op_type;
    int next = -1;
    for (size_t i = trails[SOURCE].nodes.count;
         i-- > 0 && trails[SOURCE].nodes.items[i]->region != source->region;)
        next = (int)trails[SOURCE].nodes.items[i]->op;
    return difference_of(DIFFERENCE_OPERATOR, source, head_of(&trails[PROGRAM]),
                         "the model has %.100s, and the binary has %s",
                         strcmp(declared, op_info(source->op)->name) == 0
                             ? node_text(trails[SOURCE].side, source).text
                             : declared,
                         spelling_of(&trails[PROGRAM], 0, next).text);
}

// The source's node into whose results the binary mixes some of its own, or NULL.
static const Node *find_join(const Verifier *verifier, const Trail *program) {
    const Side *source = &verifier->sides[SOURCE], *side = program->side;
    for (size_t i = 0; i < program->nodes.count; i++) {
        const Node *node = program->nodes.items[i];
        bool has_own = false;
        for (size_t slot = 0; slot < node->inputs.count; slot++)
            has_own |= is_unshared(side, node->inputs.items[slot]);
        for (size_t slot = 0; has_own && op_is_elementwise(node->op) && slot < node->inputs.count;
             slot++) {
            for (size_t k = source->order.count; k-- > 0;) {
                ValueId values[SIDES] = {side_node(source, k)->output, node->inputs.items[slot]};
                if (side_size(side, values[PROGRAM]) == side_size(side, node->output) &&
                    !op_is_view(side_node(source, k)->op) && hold_the_same(verifier, values, false))
                    return side_node(source, k);
            }
        }
    }
    return NULL;
}

// Whether the source's first node has only the binary's atoms, with other scales or shifts.
static bool is_rescaled(const Trail trails[SIDES]) {
    const Node *source = head_of(&trails[SOURCE]);
    return source && head_of(&trails[PROGRAM]) && scales_or_shifts(trails[SOURCE].side, source) &&
           !is_unshared(trails[SOURCE].side, source->output) &&
           !has_own_operator(&trails[PROGRAM], &trails[SOURCE]);
}

// Whether one side's trail is the other's with some nodes before it.
static bool has_more_nodes(const Trail trails[SIDES], int side) {
    const Node *other = head_of(&trails[!side]);
    // If both begin alike, more nodes are as a rule the same ones in pieces.
    return !other || (trails[side].nodes.count > trails[!side].nodes.count &&
                      (head_of(&trails[side])->op != other->op ||
                       has_own_operator(&trails[side], &trails[!side])) &&
                      has_op_from(&trails[side], 1, other->op));
}

Difference describe_structure(const Verifier *verifier, const Trail trails[SIDES],
                              const Node *place) {
    const Node *source = head_of(&trails[SOURCE]), *program = head_of(&trails[PROGRAM]);
    const Node *missing = first_unpaired_layer(&trails[SOURCE]);
    const Node *extra = first_unpaired_layer(&trails[PROGRAM]);
    // A compiler may have put an addition before a bias, or into a layer's sum.
    bool has_merged = source && (source->op == OP_ADD || source->op == OP_SUB) &&
                      !is_unshared(trails[SOURCE].side, source->output);
    const Node *before = has_merged ? NULL : find_join(verifier, &trails[PROGRAM]);
    before = before ? before : source ? source : place;
    if (!source && (!program || outputs_are_shuffled(verifier)))
        return difference_of(DIFFERENCE_VALUES, place, NULL,
                             "the binary goes on with other elements, or in another order");
    if (extra && !missing && trails[PROGRAM].nodes.count > trails[SOURCE].nodes.count)
        return difference_of(DIFFERENCE_EXTRA, before, extra,
                             "the binary has an extra branch here, with a %s",
                             node_text(trails[PROGRAM].side, extra).text);
    if (missing && !extra && trails[SOURCE].nodes.count > trails[PROGRAM].nodes.count)
        return difference_of(DIFFERENCE_MISSING, missing, program,
                             "this branch is missing from the binary");
    if (!program || (source && has_more_nodes(trails, SOURCE)))
        return difference_of(DIFFERENCE_MISSING, source, program, "it is missing from the binary");
    if (source && is_mostly_shared(trails[SOURCE].side, source) &&
        !has_own_operator(&trails[PROGRAM], &trails[SOURCE]))
        return difference_of(
            DIFFERENCE_VALUES, source, program,
            "%lld of its %lld results have other operands or constants in the binary",
            (long long)trails[SOURCE].side->digests[source->output].unshared,
            (long long)side_size(trails[SOURCE].side, source->output));
    if (is_rescaled(trails))
        return difference_of(DIFFERENCE_VALUES, source, program,
                             "its results have another scale or shift in the binary, or those of a "
                             "node that is folded with it do");
    // No activation takes the place of a layer, so that is one that has been merged with an
    // addition.
    bool adds_to_layer = source && op_is_contraction(source->op) &&
                         !op_is_contraction(program->op) &&
                         has_own_operator(&trails[PROGRAM], &trails[SOURCE]);
    if (!source || adds_to_layer || has_more_nodes(trails, PROGRAM))
        return difference_of(DIFFERENCE_EXTRA, before, program, "the binary has an extra %s here",
                             spelling_of(&trails[PROGRAM], 0, source ? (int)source->op : -1).text);
    if (source->op == program->op && trails[PROGRAM].nodes.count > 1 &&
        has_own_operator(&trails[PROGRAM], &trails[SOURCE]) &&
        !is_unshared(trails[SOURCE].side, source->output))
        return difference_of(DIFFERENCE_EXTRA, source, trails[PROGRAM].nodes.items[1],
                             "the binary has an extra %s here",
                             spelling_of(&trails[PROGRAM], 1, -1).text);
    return source->op == program->op || pair_of(trails[SOURCE].side, source)
               ? describe_twins(verifier, source, program)
               : describe_operators(verifier, trails);
}
