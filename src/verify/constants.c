// Compares, bit for bit, the constants that the program has as the source has them. Folding changes
// nearly every number of a tensor, so one that has most of them unchanged has not been folded.

#include "support/bits.h"
#include "verify/verifier.h"

// An operand, or a slope, bound or epsilon that the node has as an attribute.
typedef struct {
    const Node *node;
    ValueId value; // NO_VALUE for an attribute
    ElementType type;
    const void *numbers;
    int64_t count;
    // What it does: a bias is an Add on one side and a part of its layer on the other.
    Op role;
    size_t slot;
    uint64_t place; // a hash of the atoms of its node's results, or ANY_PLACE
    bool has_twin;
} Constant;

enum { ANY_PLACE, VARIANCE_SLOT = 4 };

typedef LIST(Constant) Constants;
typedef LIST(double) Pool;

static double number_at(const Constant *constant, int64_t index) {
    return element_get(constant->type, constant->numbers, index);
}

// The type in which a compiler would keep it. ONNX's attributes are float32, whatever the node is.
static ElementType precision_of(const Constant *constant) {
    bool is_attribute = constant->value == NO_VALUE && constant->node->op != OP_CLIP;
    return is_attribute ? TYPE_FLOAT32 : constant->type;
}

static bool are_close(double a, double b) {
    return fabs(a - b) <= FOLDING_BOUND * fabs(a);
}

static Constant operand_of(const Side *side, const Node *node, size_t slot) {
    ValueId value = node->inputs.items[slot];
    Op role = op_is_contraction(node->op) && slot == 2 ? OP_ADD : node->op;
    const Value *floats = side_floats(side, value);
    return (Constant){node,
                      value,
                      graph_type(side->graph, value),
                      floats ? floats->data : NULL,
                      .count = side_size(side, value),
                      .role = role,
                      .slot = op_has(role, OP_COMMUTES) ? 1 : slot,
                      .place = side->digests[node->output].atoms};
}

static bool list_attributes(const Side *side, const Node *node, Constants *constants) {
    const Attributes *own = &node->attributes;
    Constant alpha = {
        node,       NO_VALUE,         TYPE_FLOAT64, &own->alpha,
        .count = 1, .role = node->op, .slot = 1,    .place = side->digests[node->output].atoms};
    Constant beta = alpha;
    beta.numbers = &own->beta;
    switch (node->op) {
    case OP_BATCH_NORM: alpha.slot = 0; return own->alpha == 0 || list_push(constants, alpha);
    case OP_LEAKY_RELU: alpha.role = OP_PRELU; return list_push(constants, alpha);
    case OP_CLIP:
        alpha.role = OP_MAX;
        beta.role = OP_MIN;
        return list_push(constants, alpha) && list_push(constants, beta);
    // A source has these spelt out.
    case OP_LAYER_NORM:
    case OP_ELU:
        alpha.role = node->op == OP_ELU ? OP_MUL : OP_ADD;
        alpha.place = ANY_PLACE;
        return list_push(constants, alpha);
    default: return true;
    }
}

// The constants of a function that has taken the place of a polynomial are ours, not the program's.
static bool is_in_approximation(const Side *side, const Node *node) {
    FOR_EACH_NODE (other, side->graph, &side->order)
        if (other->region == node->region && other->attributes.deviation != 0)
            return true;
    return false;
}

static bool list_constants(const Side *side, Constants *constants) {
    FOR_EACH_NODE (node, side->graph, &side->order) {
        for (size_t slot = 0; slot < node->inputs.count; slot++) {
            Constant constant = operand_of(side, node, slot);
            if (constant.numbers && !side->facts[constant.value].is_settled &&
                (constant.count > 1 || !is_in_approximation(side, node)) &&
                !list_push(constants, constant))
                return false;
        }
        if (!list_attributes(side, node, constants))
            return false;
    }
    return true;
}

static bool is_table(const Constant *constant) {
    return constant->node->op == OP_GATHER;
}

static bool have_same_place(const Constant *a, const Constant *b) {
    return a->role == b->role && a->slot == b->slot &&
           (a->place == b->place || b->place == ANY_PLACE);
}

typedef struct {
    Constant *twin;
    Deviation deviation;
    int64_t same_nonzero, nonzero;
    bool is_in_place;
} Likeness;

static Likeness liken(const Constant *source, Constant *program) {
    // A compiler may have added epsilon to a variance, or kept only the reciprocal of its root.
    bool is_derived = source->role == OP_BATCH_NORM && source->slot == VARIANCE_SLOT &&
                      program->role == OP_BATCH_NORM && program->node->attributes.alpha == 0;
    Likeness result = {program,
                       {.total = min_of(source->count, program->count)},
                       .is_in_place = have_same_place(source, program)};
    for (int64_t i = 0; i < result.deviation.total; i++) {
        double expected =
            number_at(source, i) + (is_derived ? source->node->attributes.alpha : -0.0);
        double found = number_at(program, i);
        bool is_same = numbers_are_same(precision_of(program), expected, found) ||
                       (source->value == NO_VALUE &&
                        numbers_are_same(precision_of(source), expected, found)) ||
                       (is_derived && are_close(expected, found));
        result.nonzero += expected != 0;
        result.same_nonzero += is_same && expected != 0;
        if (!is_same)
            deviation_add(&result.deviation, expected, found, fabs(expected));
    }
    return result;
}

// A few equal numbers may be chance, unless the constants also have one place.
static bool is_kept(const Likeness *likeness) {
    const Deviation *deviation = &likeness->deviation;
    bool is_mostly_same = 2 * likeness->same_nonzero > likeness->nonzero;
    if (!likeness->is_in_place)
        return is_mostly_same && deviation->far == 0;
    return 2 * deviation->count < deviation->total ? deviation->far == 0 || is_mostly_same
                                                   : deviation->far == 0 && deviation->total <= 2;
}

static Likeness find_twin(const Constant *source, const Constants *program) {
    Likeness best = {0};
    FOR_EACH (Constant *, other, program) {
        if (other->count != source->count && !(is_table(source) && is_table(other)))
            continue;
        Likeness found = liken(source, other);
        if (is_kept(&found) && (!best.twin || (found.is_in_place != best.is_in_place
                                                   ? found.is_in_place
                                                   : found.deviation.count < best.deviation.count)))
            best = found;
    }
    return best;
}

static bool compare_with_twin(Verifier *verifier, Constant *source, const Likeness *best) {
    const Node *twin = best->twin->node;
    source->has_twin = best->twin->has_twin = true;
    if (best->deviation.count == 0)
        return true;
    Difference change = source->value == NO_VALUE && source->node->op == twin->op
                            ? difference_of_attributes(verifier, source->node, twin)
                            : difference_of_tensor(verifier, source->node, source->value, twin,
                                                   best->deviation, "");
    return verifier_note_change(verifier, &change);
}

static bool fill_pool(const Constants *constants, Pool *pool) {
    FOR_EACH (const Constant *, constant, constants)
        for (int64_t i = 0; !constant->has_twin && i < constant->count; i++)
            if (isfinite(number_at(constant, i)) && !list_push(pool, number_at(constant, i)))
                return false;
    list_sort(pool, order_of_doubles);
    return true;
}

// The pool is not empty.
static double nearest(const Pool *pool, double number) {
    size_t low = 0;
    for (size_t high = pool->count - 1; low < high;) {
        size_t middle = low + (high - low) / 2;
        if (pool->items[middle] < number)
            low = middle + 1;
        else
            high = middle;
    }
    bool is_below = low > 0 && number - pool->items[low - 1] < pool->items[low] - number;
    return pool->items[low - is_below];
}

// For a tensor that the compiler has split, joined or rearranged. It may have dropped numbers that
// are never used, so one counts as changed only if the program has a new one next to it.
static bool compare_with_pool(Verifier *verifier, const Constant *source, const Pool *expected_pool,
                              const Pool *found_pool) {
    enum { FEWEST = 4 };
    Deviation deviation = {.total = source->count};
    int64_t lost = 0;
    int64_t kept = 0;
    for (int64_t i = 0; i < source->count; i++) {
        double expected = number_at(source, i), found = nearest(found_pool, expected);
        // The program may have a float64 of the source as a float32.
        expected = found == (float)expected ? found : expected;
        kept += found == expected && expected != 0;
        lost += found != expected;
        if (found != expected && are_close(expected, found) &&
            nearest(expected_pool, found) != found)
            deviation_add(&deviation, expected, found, fabs(expected));
    }
    if (deviation.count == 0 || kept < FEWEST || kept < 8 * deviation.count || 16 * kept < lost)
        return true;
    Difference difference =
        difference_of_tensor(verifier, source->node, source->value, NULL, deviation, "");
    return verifier_note_change(verifier, &difference);
}

bool constants_compare(Verifier *verifier) {
    AUTO_FREE Constants source = {0};
    AUTO_FREE Constants program = {0};
    if (!list_constants(&verifier->sides[SOURCE], &source) ||
        !list_constants(&verifier->sides[PROGRAM], &program))
        return error_no_memory(verifier->error);
    FOR_EACH (Constant *, constant, &source) {
        Likeness best = find_twin(constant, &program);
        if (best.twin && !compare_with_twin(verifier, constant, &best))
            return false;
    }
    AUTO_FREE Pool expected = {0};
    AUTO_FREE Pool found = {0};
    if (!fill_pool(&source, &expected) || !fill_pool(&program, &found))
        return error_no_memory(verifier->error);
    if (expected.count == 0 || found.count == 0)
        return true;
    FOR_EACH (const Constant *, constant, &source)
        if (!constant->has_twin && !compare_with_pool(verifier, constant, &expected, &found))
            return false;
    return true;
}
