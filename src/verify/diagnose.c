// Traces a mismatch back to the first nodes whose results the other graph has nowhere, and says in
// the source's terms what differs there.
#include <math.h>
#include <string.h>

#include "support/bits.h"
#include "verify/verifier.h"

static bool is_unshared(const Side *side, ValueId id) {
    return side->digests[id].unshared > 0;
}

static bool hold_the_same(const Verifier *verifier, const ValueId values[SIDES], bool minds_order) {
    const Digest *expected = &verifier->sides[SOURCE].digests[values[SOURCE]];
    const Digest *found = &verifier->sides[PROGRAM].digests[values[PROGRAM]];
    return digests_agree(expected, found) && (!minds_order || expected->order == found->order);
}

// How the other graph must have a tensor's elements, for it to have a counterpart.
typedef enum { ANYWHERE, IN_ONE_TENSOR, IN_ORDER } Strictness;

static bool has_counterpart(const Verifier *verifier, int side, ValueId id, Strictness strictness) {
    if (strictness == ANYWHERE)
        return verifier->sides[side].digests[id].unmatched == 0;
    ValueId values[SIDES] = {id, id};
    for (values[!side] = 0; (size_t)values[!side] < verifier->match.counts[!side]; values[!side]++)
        if (hold_the_same(verifier, values, strictness == IN_ORDER))
            return true;
    return false;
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
                !!side_producer(side, node->inputs.items[slot]);
    }
    trail->nodes.count = 0;
    for (size_t i = 0; i < side->order.count; i++)
        if (trail->is_astray[side_node(side, i)->output] && !op_is_view(side_node(side, i)->op))
            trail->nodes.items[trail->nodes.count++] = side_node(side, i);
}

static void trace_both(const Verifier *verifier, const ValueId goals[SIDES], Strictness strictness,
                       Trail trails[SIDES]) {
    for (int side = 0; side < SIDES; side++)
        trace(verifier, side, goals[side], strictness, &trails[side]);
}

static const Pair *pair_of(const Side *side, const Node *node) {
    const Layer *layer = side->facts[node->output].layer;
    return layer ? layer->pair : NULL;
}

static void operands_of(const Pair *pair, ValueId operands[SIDES]) {
    for (int side = 0; side < SIDES; side++)
        operands[side] = pair->layers[side]->node->inputs.items[0];
}

// All that follows a mismatch is astray too. The first layer that both graphs have, and that gets
// other atoms in each, ends the stretch that matters.
static void narrow_goals(const Verifier *verifier, const Trail *source, ValueId goals[SIDES]) {
    const Side *sides = verifier->sides;
    for (size_t i = 0; i < source->nodes.count; i++) {
        const Pair *pair = pair_of(source->side, source->nodes.items[i]);
        ValueId operands[SIDES];
        if (!pair || !is_unshared(source->side, source->nodes.items[i]->output))
            continue;
        operands_of(pair, operands);
        if (sides[SOURCE].digests[operands[SOURCE]].atoms !=
            sides[PROGRAM].digests[operands[PROGRAM]].atoms) {
            memcpy(goals, operands, sizeof operands);
            return;
        }
    }
}

static ValueId through_views(const Side *side, ValueId id) {
    for (const Node *node; (node = side_producer(side, id)) && op_is_view(node->op);)
        id = node->inputs.items[0];
    return id;
}

static bool is_constant(const Side *side, ValueId id) {
    return graph_value(side->graph, through_views(side, id))->kind == VALUE_CONSTANT;
}

static bool commutes(Op op) {
    return op == OP_ADD || op == OP_MUL || op == OP_MAX || op == OP_MIN || op == OP_EQUAL;
}

// Whether the nodes work on the same elements, with `flip` for swapping the program's two operands.
static bool have_same_operands(const Verifier *verifier, const Node *source, const Node *program,
                               size_t flip) {
    const Side *sides = verifier->sides;
    size_t count = (size_t)min_of((int64_t)source->inputs.count, (int64_t)program->inputs.count);
    for (size_t slot = 0; slot < count; slot++) {
        ValueId values[SIDES] = {source->inputs.items[slot], program->inputs.items[slot ^ flip]};
        bool is_fixed = is_constant(&sides[SOURCE], values[SOURCE]);
        if (is_fixed != is_constant(&sides[PROGRAM], values[PROGRAM]) ||
            (!is_fixed && !hold_the_same(verifier, values, false)))
            return false;
    }
    return op_is_contraction(source->op) || source->inputs.count == program->inputs.count;
}

// Whether the other graph has most of the node's results, so that the node as such is right.
static bool is_mostly_shared(const Side *side, const Node *node) {
    return is_unshared(side, node->output) &&
           8 * side->digests[node->output].unshared < side_size(side, node->output);
}

// Element by element after broadcasting, as a compiler may have spread a constant out.
static Difference compare_constant(const Verifier *verifier, const Node *source, ValueId own,
                                   const Node *program, ValueId other) {
    const Value *expected = graph_value(verifier->sides[SOURCE].graph, own);
    const Value *found = graph_value(verifier->sides[PROGRAM].graph, other);
    int64_t sizes[SIDES] = {shape_size(&expected->shape), shape_size(&found->shape)};
    const char *name = import_value_name(verifier->model, own);
    if (!expected->data || !found->data)
        return (Difference){0};
    if (sizes[SOURCE] != sizes[PROGRAM] && sizes[SOURCE] != 1 && sizes[PROGRAM] != 1)
        return op_is_elementwise(source->op) || is_mostly_shared(&verifier->sides[SOURCE], source)
                   ? (Difference){0}
                   : difference_of(DIFFERENCE_WEIGHTS, source, program,
                                   "%.300s is %s in the model and %s in the binary",
                                   name ? name : "a constant", shape_text(&expected->shape).text,
                                   shape_text(&found->shape).text);
    Deviation deviation = {.total = max_of(sizes[SOURCE], sizes[PROGRAM])};
    for (int64_t i = 0; i < deviation.total; i++) {
        double a = graph_constant_element(expected, i % sizes[SOURCE]);
        double b = graph_constant_element(found, i % sizes[PROGRAM]);
        if (a != b && !(isnan(a) && isnan(b)))
            deviation_add(&deviation, a, b, expected->type == TYPE_FLOAT ? fabs(a) : 0);
    }
    return deviation.far > 0 ? difference_of_tensor(verifier, source, own, program, deviation, "")
                             : (Difference){0};
}

static Difference compare_twins(const Verifier *verifier, const Node *source, const Node *program,
                                size_t flip) {
    const Pair *pair = pair_of(&verifier->sides[SOURCE], source);
    bool is_pair = pair && pair->layers[PROGRAM]->node == program;
    // A layer that gives the same sums with other attributes has another view of its tensors.
    Difference difference =
        source->op == program->op && (!op_is_contraction(source->op) ||
                                      is_unshared(&verifier->sides[SOURCE], source->output))
            ? difference_of_attributes(verifier, source, program)
            : (Difference){0};
    if (!difference.kind && is_pair)
        difference = pair->suspicion;
    // A layer's weights may be folded or in another order, and its pair knows.
    size_t first = !is_pair ? 0 : pair->is_folded ? source->inputs.count : 2;
    for (size_t slot = first;
         !difference.kind && slot < source->inputs.count && slot < program->inputs.count; slot++)
        difference = compare_constant(verifier, source, source->inputs.items[slot], program,
                                      program->inputs.items[slot ^ flip]);
    return difference;
}

// A source has its LayerNormalization spelt out. If the Add of the epsilon is its first node
// without a match, the variance is the binary's.
static Difference compare_epsilons(const Verifier *verifier, const Node *source,
                                   const Node *program) {
    const Side *side = &verifier->sides[SOURCE];
    const Node *root = side->facts[source->output].last_user;
    if (source->op != OP_ADD || program->op != OP_LAYER_NORM || !root ||
        (root->op != OP_SQRT && root->op != OP_POW) || is_unshared(side, source->output))
        return (Difference){0};
    ValueId epsilon = source->inputs.items[!is_constant(side, source->inputs.items[0])];
    const float *expected = side_size(side, epsilon) == 1 ? side_floats(side, epsilon) : NULL;
    if (!expected || *expected == program->attributes.alpha)
        return (Difference){0};
    NamedAttribute attribute = {.name = "epsilon", .type = ATTRIBUTE_FLOAT, .number = *expected},
                   found = attribute;
    found.number = program->attributes.alpha;
    return difference_of_attribute(source, program, &attribute, &found);
}

// Looks for a node of the binary that does the same to the same elements, but for a constant or an
// attribute.
static bool find_changed_twin(const Verifier *verifier, const Node *source, Diagnosis *diagnosis) {
    const Side *sides = verifier->sides;
    const Pair *pair = pair_of(&sides[SOURCE], source);
    const Trail *trail = &diagnosis->trails[PROGRAM];
    for (size_t i = 0; i < trail->nodes.count; i++) {
        const Node *program = trail->nodes.items[i];
        if (i == 0 && (diagnosis->cause = compare_epsilons(verifier, source, program)).kind)
            return diagnosis->is_evidence = true;
        if (pair ? pair->layers[PROGRAM]->node != program : program->op != source->op)
            continue;
        size_t flip = commutes(source->op) && !have_same_operands(verifier, source, program, 0);
        if (!have_same_operands(verifier, source, program, flip))
            continue;
        diagnosis->cause = compare_twins(verifier, source, program, flip);
        // Results that the other graph has at another scale or shift prove nothing yet.
        diagnosis->is_evidence = diagnosis->cause.kind &&
                                 is_unshared(&sides[SOURCE], source->output) &&
                                 is_unshared(&sides[PROGRAM], program->output);
        if (diagnosis->cause.kind)
            return true;
    }
    return false;
}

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

static bool has_op_from(const Trail *trail, size_t first, Op op) {
    for (size_t i = first; i < trail->nodes.count; i++)
        if (trail->nodes.items[i]->op == op)
            return true;
    return false;
}

// Whether the trail makes atoms of its own by an operator that the other has nowhere.
static bool has_own_operator(const Trail *trail, const Trail *other) {
    for (size_t i = 0; i < trail->nodes.count; i++) {
        const Node *node = trail->nodes.items[i];
        if (op_info(node->op)->family == FAMILY_UNARY ||
            op_info(node->op)->family == FAMILY_COMPARE)
            if (is_unshared(trail->side, node->output) && !has_op_from(other, 0, node->op))
                return true;
    }
    return false;
}

static const Node *head_of(const Trail *trail) {
    return trail->nodes.count ? trail->nodes.items[0] : NULL;
}

// Whether it has a constant that a compiler may have folded with others.
static bool scales_or_shifts(const Side *side, const Node *node) {
    bool adds = node->op == OP_ADD || node->op == OP_SUB;
    return node_scales(side, node) || op_is_contraction(node->op) || node->op == OP_PAD ||
           (adds &&
            (is_constant(side, node->inputs.items[0]) || is_constant(side, node->inputs.items[1])));
}

// Drops the first nodes whose atoms the other graph has, at another scale or shift that they have
// no part in.
static void skip_shared_nodes(Trail *trail) {
    size_t count = 0;
    while (count + 1 < trail->nodes.count &&
           !is_unshared(trail->side, trail->nodes.items[count]->output) &&
           !scales_or_shifts(trail->side, trail->nodes.items[count]))
        count++;
    trail->nodes.count -= count;
    memmove(trail->nodes.items, trail->nodes.items + count,
            trail->nodes.count * sizeof(const Node *));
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

// "Exp, Add and Log": the first nodes of the trail, up to one with the operator `end`.
static NodeText spelling_of(const Trail *trail, int end) {
    enum { MOST_SHOWN = 6 };
    size_t count = 1;
    while (count < trail->nodes.count && count < MOST_SHOWN &&
           (int)trail->nodes.items[count]->op != end)
        count++;
    NodeText text = node_text(trail->side, head_of(trail));
    for (size_t i = 1; i < count; i++) {
        size_t length = strlen(text.text);
        snprintf(text.text + length, sizeof text.text - length, "%s%s",
                 i + 1 < count ? ", " : " and ", op_info(trail->nodes.items[i]->op)->name);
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
                         spelling_of(&trails[PROGRAM], next).text);
}

// The node after which the binary has put something in. `next` is the one that goes on from there.
static const Node *node_before(const Side *side, const Node *next) {
    const Node *before = NULL;
    for (size_t slot = 0; slot < next->inputs.count; slot++) {
        ValueId operand = through_views(side, next->inputs.items[slot]);
        if (is_constant(side, operand))
            continue;
        if (before || !side_producer(side, operand))
            return next;
        before = side_producer(side, operand);
    }
    return before ? before : next;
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
            for (size_t k = 0; k < source->order.count; k++) {
                ValueId values[SIDES] = {side_node(source, k)->output, node->inputs.items[slot]};
                if (side_size(side, values[PROGRAM]) == side_size(side, node->output) &&
                    hold_the_same(verifier, values, false))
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
    return !other || (trails[side].nodes.count > trails[!side].nodes.count &&
                      has_op_from(&trails[side], 1, other->op));
}

// `place` is the node that computes the source's goal, or that uses it if it is an input.
static Difference describe_structure(const Verifier *verifier, const Trail trails[SIDES],
                                     const Node *place) {
    const Node *source = head_of(&trails[SOURCE]), *program = head_of(&trails[PROGRAM]);
    const Node *missing = first_unpaired_layer(&trails[SOURCE]);
    const Node *extra = first_unpaired_layer(&trails[PROGRAM]);
    const Node *before = find_join(verifier, &trails[PROGRAM]);
    before = before ? before : source ? node_before(trails[SOURCE].side, source) : place;
    if (!source && !program)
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
    if (!source || has_more_nodes(trails, PROGRAM))
        return difference_of(DIFFERENCE_EXTRA, before, program, "the binary has an extra %s here",
                             spelling_of(&trails[PROGRAM], source ? (int)source->op : -1).text);
    return source->op == program->op || pair_of(trails[SOURCE].side, source)
               ? describe_twins(verifier, source, program)
               : describe_operators(verifier, trails);
}

// A layer with the source's weights and elements has other results only if they are in another
// order.
static bool is_misplaced(const Verifier *verifier, const Trail *source, ValueId goals[SIDES]) {
    const Pair *pair = head_of(source) ? pair_of(source->side, head_of(source)) : NULL;
    ValueId operands[SIDES];
    if (pair && is_unshared(source->side, head_of(source)->output)) {
        operands_of(pair, operands);
        if (hold_the_same(verifier, operands, false) && !hold_the_same(verifier, operands, true))
            memcpy(goals, operands, sizeof operands);
    }
    return verifier->sides[SOURCE].digests[goals[SOURCE]].unmatched == 0 &&
           verifier->sides[PROGRAM].digests[goals[PROGRAM]].unmatched == 0;
}

static const Difference *change_at(const Verifier *verifier, const Node *source) {
    for (size_t i = 0; i < verifier->changes.count; i++) {
        const Difference *change = &verifier->changes.items[i];
        if (change->node == source->region && change->deviation.far > change->deviation.zeroed)
            return change;
    }
    return NULL;
}

// A constant that differs throughout may be one that the compiler has folded, so it is the cause
// only if nothing surer follows.
static bool find_changed_node(const Verifier *verifier, Diagnosis *diagnosis) {
    const Trail *source = &diagnosis->trails[SOURCE];
    Difference first = {0};
    for (size_t i = 0; i < source->nodes.count; i++) {
        const Difference *change = change_at(verifier, source->nodes.items[i]);
        if (find_changed_twin(verifier, source->nodes.items[i], diagnosis) &&
            diagnosis->is_evidence)
            return true;
        if (change) {
            diagnosis->cause = *change;
            return true;
        }
        first = first.kind ? first : diagnosis->cause;
    }
    diagnosis->cause = first;
    return first.kind && !has_own_operator(&diagnosis->trails[PROGRAM], source);
}

// Another stride or rounding may only add or drop some results, and all the rest still match. That
// counts if the source's very first tensor without a counterpart is such a window's.
static bool find_resized_window(const Verifier *verifier, Diagnosis *diagnosis) {
    const Side *sides = verifier->sides;
    const Node *source = head_of(&diagnosis->trails[SOURCE]);
    const Node *program = head_of(&diagnosis->trails[PROGRAM]);
    if (!source || !program || source->op != program->op || source->attributes.window.rank == 0 ||
        !shape_equal(side_shape(&sides[SOURCE], source->inputs.items[0]),
                     side_shape(&sides[PROGRAM], program->inputs.items[0])) ||
        side_size(&sides[SOURCE], source->output) == side_size(&sides[PROGRAM], program->output))
        return false;
    return find_changed_twin(verifier, source, diagnosis) &&
           diagnosis->cause.kind == DIFFERENCE_ATTRIBUTE;
}

bool diagnose(const Verifier *verifier, const ValueId outputs[SIDES], Diagnosis *diagnosis) {
    const Side *sides = verifier->sides;
    Trail *trails = diagnosis->trails;
    for (int side = 0; side < SIDES; side++)
        if (!(trails[side].is_astray = calloc(sides[side].graph->values.count, sizeof(bool))) ||
            !list_reserve(&trails[side].nodes, sides[side].order.count + 1))
            return error_no_memory(verifier->error);
    ValueId goals[SIDES] = {outputs[SOURCE], outputs[PROGRAM]};
    trace_both(verifier, goals, IN_ONE_TENSOR, trails);
    if (find_resized_window(verifier, diagnosis))
        return true;
    diagnosis->is_evidence = false;
    trace_both(verifier, goals, ANYWHERE, trails);
    narrow_goals(verifier, &trails[SOURCE], goals);
    trace_both(verifier, goals, ANYWHERE, trails);
    if (find_changed_node(verifier, diagnosis))
        return true;
    if (is_misplaced(verifier, &trails[SOURCE], goals))
        trace_both(verifier, goals, IN_ORDER, trails);
    else
        for (int side = 0; side < SIDES; side++)
            skip_shared_nodes(&trails[side]);
    ValueId goal = through_views(&sides[SOURCE], goals[SOURCE]);
    const Node *place = side_producer(&sides[SOURCE], goal);
    diagnosis->cause =
        describe_structure(verifier, trails, place ? place : sides[SOURCE].facts[goal].last_user);
    return true;
}

void diagnosis_free(Diagnosis *diagnosis) {
    for (int side = 0; side < SIDES; side++) {
        free(diagnosis->trails[side].is_astray);
        list_free(&diagnosis->trails[side].nodes);
    }
}
