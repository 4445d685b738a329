// A compiler that unrolls a pool simplifies some of its windows. This makes them like the others
// again, so that the result stays one tensor.
#include "lift/region_nodes.h"

static bool are_neighbours(const Result *results, size_t index) {
    return !results[index].is_leftover &&
           results[index].place == results[index - 1].place + results[index].size;
}

// By node: the number of a buffer, or 0 for none.
typedef struct {
    uint32_t stored_in, taken_by;
} Use;

// A buffer takes the maxima from which its own go on.
static void mark_links(const Formula *formula, Use *uses) {
    for (size_t i = formula->nodes.count; i-- > 0;) {
        uint32_t buffer = uses[i].stored_in ? uses[i].stored_in : uses[i].taken_by;
        if (!buffer || formula_op(formula, FIRST_NODE + (Tag)i) != EXPR_MAX)
            continue;
        Expr node = formula->nodes.items[i];
        if (tag_is_node(node.a))
            uses[node.a - FIRST_NODE].taken_by = buffer;
        if (tag_is_node(node.b))
            uses[node.b - FIRST_NODE].taken_by = buffer;
    }
}

// Returns the results that are maxima in memory, keyed by their buffer.
static Keyed *list_maxima(Lifter *lifter, const Result *results, size_t *count) {
    size_t all = *count;
    Keyed *maxima = NULL;
    uint64_t buffer = 0;
    *count = 0;
    for (size_t i = 0; i < all; i++) {
        buffer += i == 0 || !are_neighbours(results, i);
        if (results[i].is_leftover || formula_op(lifter->formula, *results[i].tag) != EXPR_MAX)
            continue;
        maxima = maxima ? maxima : scratch(lifter, Keyed, all - i);
        maxima[(*count)++] = (Keyed){buffer, (uint32_t)i};
    }
    return maxima;
}

// Equal windows are computed once, and a longer one goes on from a shorter. Each position of such a
// buffer gets a maximum of its own, in order.
static void separate_maxima(Lifter *lifter, const Result *results, size_t count) {
    Formula *formula = lifter->formula;
    const Keyed *maxima = list_maxima(lifter, results, &count);
    if (count == 0)
        return;
    Use *uses = scratch(lifter, Use, formula->nodes.count);
    bool *is_shared = scratch(lifter, bool, maxima[count - 1].key + 1);
    for (size_t i = 0; i < count; i++) {
        Use *use = &uses[*results[maxima[i].item].tag - FIRST_NODE];
        is_shared[maxima[i].key] |= use->stored_in == maxima[i].key;
        use->stored_in = (uint32_t)maxima[i].key;
    }
    mark_links(formula, uses);
    for (size_t i = 0; i < count; i++)
        is_shared[maxima[i].key] |=
            uses[*results[maxima[i].item].tag - FIRST_NODE].taken_by == maxima[i].key;
    for (size_t i = 0; i < count; i++) {
        Tag *tag = results[maxima[i].item].tag;
        Expr node = formula_expr(formula, *tag);
        Tag copy =
            is_shared[maxima[i].key] ? formula_node(formula, EXPR_MAX, node.a, node.b, 0) : *tag;
        *tag = tag_is_node(copy) ? copy : *tag;
    }
}

static bool is_lone_window(const Formula *formula, Tag tag) {
    if (formula_op(formula, tag) != EXPR_ADD)
        return false;
    Expr sum = formula_expr(formula, tag);
    Tag constant = tag_is_dynamic(sum.a) ? sum.b : sum.a;
    return !tag_is_node(sum.a) && !tag_is_node(sum.b) && !tag_is_dynamic(constant) &&
           formula_bits(formula, constant) == 0;
}

static bool is_average(const Formula *formula, Tag tag) {
    ExprOp op = formula_op(formula, tag);
    if (op != EXPR_MUL && op != EXPR_DIV)
        return false;
    Expr scaling = formula_expr(formula, tag);
    return formula_op(formula, scaling.a) == EXPR_ADD && !tag_is_dynamic(scaling.b);
}

// The average of a window that holds one element has no division.
static void divide_lone_windows(Formula *formula, const Result *results, size_t count) {
    for (size_t i = 0; i < count; i++) {
        if (!is_lone_window(formula, *results[i].tag))
            continue;
        Tag neighbour = i > 0 && are_neighbours(results, i)               ? *results[i - 1].tag
                        : i + 1 < count && are_neighbours(results, i + 1) ? *results[i + 1].tag
                                                                          : TAG_ZERO;
        if (!is_average(formula, neighbour))
            continue;
        Tag average = formula_node(formula, formula_op(formula, neighbour), *results[i].tag,
                                   formula_literal(formula, bits_of_float(1)), 0);
        if (tag_is_node(average))
            *results[i].tag = average;
    }
}

void unrolled_pools_restore(Lifter *lifter, const LiveOut *live_out) {
    SCRATCH_SCOPE(&lifter->arena);
    separate_maxima(lifter, live_out->results.items, live_out->results.count);
    divide_lone_windows(lifter->formula, live_out->results.items, live_out->results.count);
}
