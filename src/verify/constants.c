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
    bool is_paired;
} Constant;

enum { ANY_PLACE, VARIANCE_SLOT = 4 };

typedef LIST(Constant) Constants;
typedef LIST(double) SortedNumbers;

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
    return (Constant){.node = node,
                      .value = value,
                      .type = graph_type(side->graph, value),
                      .numbers = floats ? floats->data : NULL,
                      .count = side_size(side, value),
                      .role = role,
                      .slot = op_has(role, OP_COMMUTES) ? 1 : slot,
                      .place = side->digests[node->output].atoms};
}

static bool list_attributes(const Side *side, const Node *node, Constants *constants) {
    const Attributes *own = &node->attributes;
    Constant alpha = {.node = node,
                      .value = NO_VALUE,
                      .type = TYPE_FLOAT64,
                      .numbers = &own->alpha,
                      .count = 1,
                      .role = node->op,
                      .slot = 1,
                      .place = side->digests[node->output].atoms};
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
            if (constant.numbers && !side->facts[constant.value].is_compared &&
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
    Constant *counterpart;
    Deviation deviation;
    int64_t same_nonzero, nonzero;
    bool is_in_place;
} ConstantComparison;

static ConstantComparison compare_constants(const Constant *source, Constant *program) {
    // A compiler may have added epsilon to a variance, or kept only the reciprocal of its root.
    bool is_derived = source->role == OP_BATCH_NORM && source->slot == VARIANCE_SLOT &&
                      program->role == OP_BATCH_NORM && program->node->attributes.alpha == 0;
    ConstantComparison result = {program,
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
static bool is_counterpart(const ConstantComparison *comparison) {
    const Deviation *deviation = &comparison->deviation;
    bool is_mostly_same = 2 * comparison->same_nonzero > comparison->nonzero;
    if (!comparison->is_in_place)
        return is_mostly_same && deviation->far == 0;
    return 2 * deviation->count < deviation->total ? deviation->far == 0 || is_mostly_same
                                                   : deviation->far == 0 && deviation->total <= 2;
}

static ConstantComparison find_counterpart(const Constant *source, const Constants *program) {
    ConstantComparison best = {0};
    FOR_EACH (Constant *, other, program) {
        if (other->count != source->count && !(is_table(source) && is_table(other)))
            continue;
        ConstantComparison found = compare_constants(source, other);
        if (is_counterpart(&found) &&
            (!best.counterpart || (found.is_in_place != best.is_in_place
                                       ? found.is_in_place
                                       : found.deviation.count < best.deviation.count)))
            best = found;
    }
    return best;
}

static bool pair_constants(Verifier *verifier, Constant *source, const ConstantComparison *best) {
    const Node *counterpart = best->counterpart->node;
    source->is_paired = best->counterpart->is_paired = true;
    if (best->deviation.count == 0)
        return true;
    Difference change = source->value == NO_VALUE && source->node->op == counterpart->op
                            ? difference_of_attributes(verifier, source->node, counterpart)
                            : difference_of_tensor(verifier, source->node, source->value,
                                                   counterpart, best->deviation, "");
    return verifier_note_change(verifier, &change);
}

static bool sort_unpaired_numbers(const Constants *constants, SortedNumbers *numbers) {
    FOR_EACH (const Constant *, constant, constants)
        for (int64_t i = 0; !constant->is_paired && i < constant->count; i++)
            if (isfinite(number_at(constant, i)) && !list_push(numbers, number_at(constant, i)))
                return false;
    list_sort(numbers, order_of_doubles);
    return true;
}

// `numbers` is not empty.
static double nearest(const SortedNumbers *numbers, double number) {
    size_t low = 0;
    for (size_t high = numbers->count - 1; low < high;) {
        size_t middle = low + (high - low) / 2;
        if (numbers->items[middle] < number)
            low = middle + 1;
        else
            high = middle;
    }
    bool is_below = low > 0 && number - numbers->items[low - 1] < numbers->items[low] - number;
    return numbers->items[low - is_below];
}

// For a tensor that the compiler has split, joined or rearranged. It may have dropped numbers that
// are never used, so one counts as changed only if the program has a new one next to it.
static bool compare_as_set(Verifier *verifier, const Constant *source,
                           const SortedNumbers *all_expected, const SortedNumbers *all_found) {
    enum { FEWEST = 4 };
    Deviation deviation = {.total = source->count};
    int64_t lost = 0;
    int64_t kept = 0;
    for (int64_t i = 0; i < source->count; i++) {
        double expected = number_at(source, i), found = nearest(all_found, expected);
        // The program may have a float64 of the source as a float32.
        expected = found == (float)expected ? found : expected;
        kept += found == expected && expected != 0;
        lost += found != expected;
        if (found != expected && are_close(expected, found) &&
            nearest(all_expected, found) != found)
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
        ConstantComparison best = find_counterpart(constant, &program);
        if (best.counterpart && !pair_constants(verifier, constant, &best))
            return false;
    }
    AUTO_FREE SortedNumbers expected = {0};
    AUTO_FREE SortedNumbers found = {0};
    if (!sort_unpaired_numbers(&source, &expected) || !sort_unpaired_numbers(&program, &found))
        return error_no_memory(verifier->error);
    if (expected.count == 0 || found.count == 0)
        return true;
    FOR_EACH (const Constant *, constant, &source)
        if (!constant->is_paired && !compare_as_set(verifier, constant, &expected, &found))
            return false;
    return true;
}
