// Traces two values that differ back to the first nodes whose results the other graph has nowhere.
#include <string.h>

#include "verify/verifier.h"

typedef struct {
    Side *side;
    ValueList stretch;        // what the value is computed from in this round, and itself
    bool *is_astray;          // by ValueId: it leads to the value, and the other side lacks it
    LIST(const Node *) nodes; // that compute those, in order and without views
} Trail;

static bool list_stretch(Trail *trail, ValueId goal, Error *error) {
    const Side *side = trail->side;
    bool *is_listed = calloc(side->graph->values.count, sizeof *is_listed);
    bool ok = is_listed && list_push(&trail->stretch, goal);
    for (size_t i = 0; ok && i < trail->stretch.count; i++) {
        ValueId id = trail->stretch.items[i];
        const Node *node = side->facts[id].is_given ? NULL : side_producer(side, id);
        for (size_t slot = 0; ok && node && slot < node->inputs.count; slot++) {
            ValueId operand = node->inputs.items[slot];
            if (!is_listed[operand] && graph_value(side->graph, operand)->kind != VALUE_CONSTANT)
                ok = list_push(&trail->stretch, operand);
            is_listed[operand] = true;
        }
    }
    free(is_listed);
    trail->is_astray = calloc(side->graph->values.count, sizeof *trail->is_astray);
    return ((ok && trail->is_astray) || error_no_memory(error)) &&
           evaluator_compute(side->evaluator, trail->stretch.items, trail->stretch.count,
                             PRECISION_FLOAT64, error);
}

static bool has_counterpart(Side *side, ValueId id, const Trail *other, bool minds_order, bool *has,
                            Error *error) {
    Numbers own;
    if (!numbers_of(side, id, &own, error))
        return false;
    double tolerance = RESULT_TOLERANCE * numbers_largest(own);
    *has = false;
    for (size_t i = 0; !*has && i < other->stretch.count; i++) {
        Numbers theirs;
        if (side_size(other->side, other->stretch.items[i]) != own.count)
            continue;
        if (!numbers_of(other->side, other->stretch.items[i], &theirs, error))
            return false;
        *has = numbers_deviation(own, theirs, tolerance).count == 0 ||
               (!minds_order && numbers_are_shuffled(own, theirs));
    }
    return true;
}

static bool trace(Trail *trail, ValueId goal, const Trail *other, bool minds_order, Error *error) {
    Side *side = trail->side;
    trail->is_astray[goal] = true;
    for (size_t i = side->order.count; i-- > 0;) {
        const Node *node = side_node(side, i);
        bool *is_astray = &trail->is_astray[node->output];
        bool has = side->facts[node->output].is_given;
        if (*is_astray && !has &&
            !has_counterpart(side, node->output, other, minds_order, &has, error))
            return false;
        *is_astray &= !has;
        for (size_t slot = 0; *is_astray && slot < node->inputs.count; slot++)
            trail->is_astray[node->inputs.items[slot]] = true;
    }
    for (size_t i = 0; i < side->order.count; i++) {
        const Node *node = side_node(side, i);
        if (trail->is_astray[node->output] && !op_is_view(node->op) &&
            !list_push(&trail->nodes, node))
            return error_no_memory(error);
    }
    return true;
}

static const Node *first_unpaired_layer(const Trail *trail) {
    for (size_t i = 0; i < trail->nodes.count; i++) {
        const Layer *layer = trail->side->facts[trail->nodes.items[i]->output].layer;
        if (layer && !layer->pair)
            return layer->node;
    }
    return NULL;
}

static const Node *first_with_op(const Trail *trail, Op op) {
    for (size_t i = 0; i < trail->nodes.count; i++)
        if (trail->nodes.items[i]->op == op)
            return trail->nodes.items[i];
    return NULL;
}

// Whether a node of that operator works directly on values that the other side has too.
static const Node *first_at_start(const Trail *trail, Op op) {
    for (size_t i = 0; i < trail->nodes.count; i++) {
        const Node *node = trail->nodes.items[i];
        bool is_at_start = node->op == op;
        for (size_t slot = 0; is_at_start && slot < node->inputs.count; slot++) {
            const Node *before = side_producer(trail->side, node->inputs.items[slot]);
            while (before && op_is_view(before->op))
                before = side_producer(trail->side, before->inputs.items[0]);
            is_at_start = !before || !trail->is_astray[before->output];
        }
        if (is_at_start)
            return node;
    }
    return NULL;
}

static Difference compare_constants(const Verifier *verifier, const Node *source,
                                    const Node *program) {
    const Side *sides = verifier->sides;
    bool commutes = source->op == OP_ADD || source->op == OP_MUL || source->op == OP_MAX ||
                    source->op == OP_MIN;
    for (size_t slot = 0; slot < source->inputs.count; slot++) {
        ValueId own = source->inputs.items[slot];
        size_t other_slot = commutes && !side_floats(&sides[PROGRAM], program->inputs.items[slot])
                                ? 1 - slot
                                : slot;
        const float *expected = side_floats(&sides[SOURCE], own);
        if (!expected || other_slot >= program->inputs.count)
            continue;
        ValueId other = program->inputs.items[other_slot];
        const float *found = side_floats(&sides[PROGRAM], other);
        int64_t count = side_size(&sides[SOURCE], own);
        if (found && side_size(&sides[PROGRAM], other) != count)
            return difference_of(DIFFERENCE_WEIGHTS, source, program,
                                 "%.300s is %s in the model and %s in the binary",
                                 import_value_name(verifier->model, own)
                                     ? import_value_name(verifier->model, own)
                                     : "a constant",
                                 shape_text(side_shape(&sides[SOURCE], own)).text,
                                 shape_text(side_shape(&sides[PROGRAM], other)).text);
        Deviation deviation = found ? constants_deviation(expected, found, count) : (Deviation){0};
        if (deviation.count > 0)
            return difference_of_tensor(verifier, source, own, program, deviation, "");
    }
    return (Difference){0};
}

static Difference compare_nodes(const Verifier *verifier, const Node *source, const Node *program) {
    const Side *sides = verifier->sides;
    const Layer *layer = sides[SOURCE].facts[source->output].layer;
    const Pair *pair = layer ? layer->pair : NULL;
    Difference difference = source->op == program->op
                                ? difference_of_attributes(verifier, source, program)
                                : (Difference){0};
    if (!difference.kind && pair)
        difference = pair->suspicion;
    if (!difference.kind && source->op == program->op && (!pair || !pair->gives_same_results))
        difference = compare_constants(verifier, source, program);
    if (difference.kind)
        return difference;
    if (source->op != program->op && !pair)
        return difference_of(
            DIFFERENCE_OPERATOR, source, program, "the model has %s, and the binary has %s",
            node_text(&sides[SOURCE], source).text, node_text(&sides[PROGRAM], program).text);
    const Shape *expected = side_shape(&sides[SOURCE], source->output);
    const Shape *found = side_shape(&sides[PROGRAM], program->output);
    if (shape_size(expected) != shape_size(found))
        return difference_of(DIFFERENCE_VALUES, source, program,
                             "its result is %s in the model and %s in the binary",
                             shape_text(expected).text, shape_text(found).text);
    return difference_of(
        DIFFERENCE_VALUES, source, program,
        "it works on other operands in the binary, or takes them in another order");
}

// `place` is the node that computes the source's value, or that uses it if it is an input.
static Difference explain(const Verifier *verifier, const Trail trails[SIDES], const Node *place) {
    const Side *sides = verifier->sides;
    const Node *source = trails[SOURCE].nodes.count ? trails[SOURCE].nodes.items[0] : NULL;
    const Node *program = trails[PROGRAM].nodes.count ? trails[PROGRAM].nodes.items[0] : NULL;
    const Node *missing = first_unpaired_layer(&trails[SOURCE]);
    const Node *extra = first_unpaired_layer(&trails[PROGRAM]);
    const Layer *layer = source ? sides[SOURCE].facts[source->output].layer : NULL;
    if (layer && layer->pair)
        return compare_nodes(verifier, source, layer->pair->layers[PROGRAM]->node);
    const Node *twin = source ? first_at_start(&trails[PROGRAM], source->op) : NULL;
    Difference difference = twin ? compare_nodes(verifier, source, twin) : (Difference){0};
    if (difference.kind && (difference.kind != DIFFERENCE_VALUES || !missing == !extra))
        return difference;
    if (extra && !missing)
        return difference_of(DIFFERENCE_EXTRA, source ? source : place, extra,
                             "the binary has an extra branch here, with a %s",
                             node_text(&sides[PROGRAM], extra).text);
    if (missing && !extra)
        return difference_of(DIFFERENCE_MISSING, missing, program,
                             "this branch is missing from the binary");
    if (!source && !program)
        return difference_of(DIFFERENCE_VALUES, place, NULL,
                             "the binary goes on with the result of another layer");
    if (!source || (program && trails[PROGRAM].nodes.count > trails[SOURCE].nodes.count &&
                    first_with_op(&trails[PROGRAM], source->op)))
        return difference_of(DIFFERENCE_EXTRA, source ? source : place, program,
                             "the binary has an extra %s here",
                             node_text(&sides[PROGRAM], program).text);
    if (!program || (trails[SOURCE].nodes.count > trails[PROGRAM].nodes.count &&
                     first_with_op(&trails[SOURCE], program->op)))
        return difference_of(DIFFERENCE_MISSING, source, program, "it is missing from the binary");
    return compare_nodes(verifier, source, program);
}

bool diagnose(Verifier *verifier, const ValueId values[SIDES]) {
    Error *error = verifier->error;
    Side *sides = verifier->sides;
    Trail trails[SIDES] = {{.side = &sides[SOURCE]}, {.side = &sides[PROGRAM]}};
    Numbers ends[SIDES];
    bool ok = true;
    for (int side = 0; ok && side < SIDES; side++)
        ok = list_stretch(&trails[side], values[side], error) &&
             numbers_of(&sides[side], values[side], &ends[side], error);
    bool minds_order = ok && numbers_are_shuffled(ends[SOURCE], ends[PROGRAM]);
    for (int side = 0; ok && side < SIDES; side++)
        ok = trace(&trails[side], values[side], &trails[!side], minds_order, error);
    if (ok) {
        const Node *place = side_producer(&sides[SOURCE], values[SOURCE]);
        Difference difference = explain(
            verifier, trails, place ? place : sides[SOURCE].facts[values[SOURCE]].last_user);
        verifier_note(verifier, &difference);
    }
    for (int side = 0; side < SIDES; side++) {
        list_free(&trails[side].stretch);
        list_free(&trails[side].nodes);
        free(trails[side].is_astray);
    }
    return ok;
}
