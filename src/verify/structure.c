// Says in the source's terms how two paths differ, where no constant or attribute explains it.
#include <string.h>

#include "verify/diagnose.h"

// One that begins a branch, and that the other graph lacks.
static const Node *first_unpaired_layer(const MismatchPath *path) {
    const Side *side = path->side;
    for (size_t i = 0; i < path->nodes.count; i++) {
        const Node *node = path->nodes.items[i];
        const Layer *layer = side->facts[node->output].layer;
        if (layer && !layer->pair && is_unshared(side, node->output) &&
            side->digests[node->inputs.items[0]].unmatched == 0)
            return node;
    }
    return NULL;
}

static Difference describe_counterparts(const Verifier *verifier, const Node *source,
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

// "Exp, Add and Log": the path's nodes from number `first` on, up to one with the operator `end`.
static NodeText spelling_of(const MismatchPath *path, size_t first, int end) {
    enum { MOST_SHOWN = 6 };
    size_t last = first;
    while (last + 1 < path->nodes.count && last + 1 < first + MOST_SHOWN &&
           (int)path->nodes.items[last + 1]->op != end)
        last++;
    NodeText text = node_text(path->side, path->nodes.items[first]);
    for (size_t i = first + 1; i <= last; i++) {
        size_t length = strlen(text.text);
        snprintf(text.text + length, sizeof text.text - length, "%s%s", i < last ? ", " : " and ",
                 op_info(path->nodes.items[i]->op)->name);
    }
    return text;
}

static Difference describe_operators(const Verifier *verifier, const MismatchPath paths[SIDES]) {
    const Node *source = first_node(&paths[SOURCE]);
    const char *declared = verifier->model->nodes.items[source->region].op_type;
    int next = -1;
    for (size_t i = paths[SOURCE].nodes.count;
         i-- > 0 && paths[SOURCE].nodes.items[i]->region != source->region;)
        next = (int)paths[SOURCE].nodes.items[i]->op;
    return difference_of(DIFFERENCE_OPERATOR, source, first_node(&paths[PROGRAM]),
                         "the model has %.100s, and the binary has %s",
                         strcmp(declared, op_info(source->op)->name) == 0
                             ? node_text(paths[SOURCE].side, source).text
                             : declared,
                         spelling_of(&paths[PROGRAM], 0, next).text);
}

// The source's node into whose results the binary mixes some of its own, or NULL.
static const Node *find_join(const Verifier *verifier, const MismatchPath *program) {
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
                    !op_is_view(side_node(source, k)->op) &&
                    have_same_elements(verifier, values, false))
                    return side_node(source, k);
            }
        }
    }
    return NULL;
}

// Whether the source's first node has only the binary's atoms, with other scales or shifts.
static bool is_rescaled(const MismatchPath paths[SIDES]) {
    const Node *source = first_node(&paths[SOURCE]);
    return source && first_node(&paths[PROGRAM]) && scales_or_shifts(paths[SOURCE].side, source) &&
           !is_unshared(paths[SOURCE].side, source->output) &&
           !has_own_operator(&paths[PROGRAM], &paths[SOURCE]);
}

// Whether one side's path is the other's with some nodes before it.
static bool has_more_nodes(const MismatchPath paths[SIDES], int side) {
    const Node *other = first_node(&paths[!side]);
    // If both begin alike, more nodes are as a rule the same ones in pieces.
    return !other || (paths[side].nodes.count > paths[!side].nodes.count &&
                      (first_node(&paths[side])->op != other->op ||
                       has_own_operator(&paths[side], &paths[!side])) &&
                      has_op_from(&paths[side], 1, other->op));
}

Difference describe_structure(const Verifier *verifier, const MismatchPath paths[SIDES],
                              const Node *place) {
    const Node *source = first_node(&paths[SOURCE]), *program = first_node(&paths[PROGRAM]);
    const Node *missing = first_unpaired_layer(&paths[SOURCE]);
    const Node *extra = first_unpaired_layer(&paths[PROGRAM]);
    // A compiler may have put an addition before a bias, or into a layer's sum.
    bool has_merged = source && (source->op == OP_ADD || source->op == OP_SUB) &&
                      !is_unshared(paths[SOURCE].side, source->output);
    const Node *before = has_merged ? NULL : find_join(verifier, &paths[PROGRAM]);
    before = before ? before : source ? source : place;
    if (!source && (!program || outputs_are_shuffled(verifier)))
        return difference_of(DIFFERENCE_VALUES, place, NULL,
                             "the binary goes on with other elements, or in another order");
    if (extra && !missing && paths[PROGRAM].nodes.count > paths[SOURCE].nodes.count)
        return difference_of(DIFFERENCE_EXTRA, before, extra,
                             "the binary has an extra branch here, with a %s",
                             node_text(paths[PROGRAM].side, extra).text);
    if (missing && !extra && paths[SOURCE].nodes.count > paths[PROGRAM].nodes.count)
        return difference_of(DIFFERENCE_MISSING, missing, program,
                             "this branch is missing from the binary");
    if (!program || (source && has_more_nodes(paths, SOURCE)))
        return difference_of(DIFFERENCE_MISSING, source, program, "it is missing from the binary");
    if (source && is_mostly_shared(paths[SOURCE].side, source) &&
        !has_own_operator(&paths[PROGRAM], &paths[SOURCE]))
        return difference_of(
            DIFFERENCE_VALUES, source, program,
            "%lld of its %lld results have other operands or constants in the binary",
            (long long)paths[SOURCE].side->digests[source->output].unshared,
            (long long)side_size(paths[SOURCE].side, source->output));
    if (is_rescaled(paths))
        return difference_of(DIFFERENCE_VALUES, source, program,
                             "its results have another scale or shift in the binary, or those of a "
                             "node that is folded with it do");
    // No activation takes the place of a layer, so that is one that has been merged with an
    // addition.
    bool adds_to_layer = source && op_is_contraction(source->op) &&
                         !op_is_contraction(program->op) &&
                         has_own_operator(&paths[PROGRAM], &paths[SOURCE]);
    if (!source || adds_to_layer || has_more_nodes(paths, PROGRAM))
        return difference_of(DIFFERENCE_EXTRA, before, program, "the binary has an extra %s here",
                             spelling_of(&paths[PROGRAM], 0, source ? (int)source->op : -1).text);
    if (source->op == program->op && paths[PROGRAM].nodes.count > 1 &&
        has_own_operator(&paths[PROGRAM], &paths[SOURCE]) &&
        !is_unshared(paths[SOURCE].side, source->output))
        return difference_of(DIFFERENCE_EXTRA, source, paths[PROGRAM].nodes.items[1],
                             "the binary has an extra %s here",
                             spelling_of(&paths[PROGRAM], 1, -1).text);
    return source->op == program->op || pair_of(paths[SOURCE].side, source)
               ? describe_counterparts(verifier, source, program)
               : describe_operators(verifier, paths);
}
