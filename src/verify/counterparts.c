// Finds the binary's node with the same operator and operand elements as one of the source's, and
// the constant or attribute in which the two differ.

#include "support/bits.h"
#include "verify/diagnose.h"

// Whether the nodes work on the same elements, with `flip` for swapping the program's two operands.
static bool have_same_operands(const Verifier *verifier, const Node *source, const Node *program,
                               size_t flip) {
    const Side *sides = verifier->sides;
    size_t count = (size_t)min_of((int64_t)source->inputs.count, (int64_t)program->inputs.count);
    for (size_t slot = 0; slot < count; slot++) {
        ValueId values[SIDES] = {source->inputs.items[slot], program->inputs.items[slot ^ flip]};
        bool is_fixed = is_constant(&sides[SOURCE], values[SOURCE]);
        if (is_fixed != is_constant(&sides[PROGRAM], values[PROGRAM]) ||
            (!is_fixed && !have_same_elements(verifier, values, false)))
            return false;
    }
    return op_is_contraction(source->op) || source->inputs.count == program->inputs.count;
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
            deviation_add(&deviation, a, b, type_is_float(expected->type) ? fabs(a) : 0);
    }
    return deviation.far > 0 ? difference_of_tensor(verifier, source, own, program, deviation, "")
                             : (Difference){0};
}

// An axis or a window means the same only on operands of one shape. And layers that give the same
// sums do not differ in their attributes, however those are spelt.
static bool have_comparable_attributes(const Verifier *verifier, const Node *source,
                                       const Node *program) {
    const Side *sides = verifier->sides;
    if (source->op != program->op ||
        (op_is_contraction(source->op) && !is_unshared(&sides[SOURCE], source->output)))
        return false;
    return op_is_elementwise(source->op) || source->op == OP_BATCH_NORM ||
           shape_equal(side_shape(&sides[SOURCE], source->inputs.items[0]),
                       side_shape(&sides[PROGRAM], program->inputs.items[0]));
}

static Difference difference_of_epsilons(const Node *source, const Node *program, double expected,
                                         double found) {
    NamedAttribute ours = {.name = "epsilon", .type = ATTRIBUTE_FLOAT, .number = expected},
                   theirs = ours;
    theirs.number = found;
    return difference_of_attribute(source, program, &ours, &theirs);
}

// A compiler may store a batch norm's variance with epsilon added. Then epsilon is what all
// channels have gained.
static Difference compare_added_epsilon(const Verifier *verifier, const Node *source,
                                        const Node *program) {
    enum { VARIANCE = 4 };
    const Value *bare = side_floats(&verifier->sides[SOURCE], source->inputs.items[VARIANCE]);
    const Value *sums = side_floats(&verifier->sides[PROGRAM], program->inputs.items[VARIANCE]);
    int64_t count = side_size(&verifier->sides[SOURCE], source->inputs.items[VARIANCE]);
    if (!bare || !sums ||
        count != side_size(&verifier->sides[PROGRAM], program->inputs.items[VARIANCE]))
        return (Difference){0};
    double least = -INFINITY, most = INFINITY;
    for (int64_t i = 0; i < count; i++) {
        double sum = graph_constant_element(sums, i), variance = graph_constant_element(bare, i);
        least = fmax(least, sum * (1 - FOLDING_BOUND) - variance);
        most = fmin(most, sum * (1 + FOLDING_BOUND) - variance);
    }
    double epsilon = source->attributes.alpha;
    if (least > most || most < 0 || (least <= epsilon && epsilon <= most))
        return (Difference){0};
    // The roundest number that fits.
    double unit = pow(10, floor(log10(most)));
    while (floor(most / unit) * unit < least)
        unit /= 10;
    return difference_of_epsilons(source, program, epsilon,
                                  least <= 0 ? 0 : (float)(floor(most / unit) * unit));
}

static Difference compare_counterparts(const Verifier *verifier, const Node *source,
                                       const Node *program, size_t flip) {
    const Pair *pair = pair_of(&verifier->sides[SOURCE], source);
    bool is_pair = pair && pair->layers[PROGRAM]->node == program;
    bool has_added_epsilon = source->op == OP_BATCH_NORM && program->op == OP_BATCH_NORM &&
                             program->attributes.alpha == 0;
    Difference difference = has_added_epsilon ? compare_added_epsilon(verifier, source, program)
                            : have_comparable_attributes(verifier, source, program)
                                ? difference_of_attributes(verifier, source, program)
                                : (Difference){0};
    if (!difference.kind && is_pair)
        difference = pair->likely_cause;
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
    if (side_size(side, epsilon) != 1 || !side_floats(side, epsilon))
        return (Difference){0};
    double expected = graph_constant_element(side_floats(side, epsilon), 0);
    return numbers_are_same(TYPE_FLOAT32, expected, program->attributes.alpha)
               ? (Difference){0}
               : difference_of_epsilons(source, program, expected, program->attributes.alpha);
}

// A move has no elements of its own and so is on no path, though a Pad's mode changes the layer
// that follows it.
static Difference compare_moves_before(const Verifier *verifier, const Node *source,
                                       const Node *program) {
    const Node *moves[SIDES] = {source, program};
    ValueId operands[SIDES];
    for (int side = 0; side < SIDES; side++) {
        moves[side] = graph_producer(verifier->sides[side].graph, moves[side]->inputs.items[0]);
        if (!moves[side] || moves[side]->op != OP_PAD)
            return (Difference){0};
        operands[side] = moves[side]->inputs.items[0];
    }
    return have_same_elements(verifier, operands, true) &&
                   have_comparable_attributes(verifier, moves[SOURCE], moves[PROGRAM])
               ? difference_of_attributes(verifier, moves[SOURCE], moves[PROGRAM])
               : (Difference){0};
}

// A mask with its zeros elsewhere gives only elements that the source has too, before or after its
// own mask. So the node that adds it is on no path.
static bool find_other_mask(const Verifier *verifier, const Node *source, Diagnosis *diagnosis) {
    const Side *side = &verifier->sides[PROGRAM];
    for (size_t i = 0; source->op == OP_ADD && !diagnosis->cause.kind && i < side->order.count;
         i++) {
        const Node *program = side_node(side, i);
        for (size_t flip = 0; program->op == OP_ADD && flip < 2; flip++)
            if (have_same_operands(verifier, source, program, flip) &&
                !has_counterpart(verifier, PROGRAM, program->output, IN_ONE_TENSOR))
                diagnosis->cause = compare_counterparts(verifier, source, program, flip);
    }
    return diagnosis->cause.kind;
}

bool find_changed_counterpart(const Verifier *verifier, const Node *source, Diagnosis *diagnosis) {
    const Side *sides = verifier->sides;
    const Pair *pair = pair_of(&sides[SOURCE], source);
    const MismatchPath *path = &diagnosis->paths[PROGRAM];
    for (size_t i = 0; i < path->nodes.count; i++) {
        const Node *program = path->nodes.items[i];
        if (i == 0 && (diagnosis->cause = compare_epsilons(verifier, source, program)).kind)
            return diagnosis->is_evidence = true;
        if (pair ? pair->layers[PROGRAM]->node != program : program->op != source->op)
            continue;
        size_t flip =
            op_has(source->op, OP_COMMUTES) && !have_same_operands(verifier, source, program, 0);
        diagnosis->cause = have_same_operands(verifier, source, program, flip)
                               ? compare_counterparts(verifier, source, program, flip)
                               : compare_moves_before(verifier, source, program);
        // Results that the other graph has at another scale or shift prove nothing yet.
        diagnosis->is_evidence = diagnosis->cause.kind &&
                                 is_unshared(&sides[SOURCE], source->output) &&
                                 is_unshared(&sides[PROGRAM], program->output);
        if (diagnosis->cause.kind)
            return true;
    }
    return find_other_mask(verifier, source, diagnosis);
}
