// Compares, bit for bit, the constants that the program has as the source has them. Folding changes
// nearly every number of a tensor, so one that has most of them unchanged has not been folded.
#include <float.h>
#include <math.h>
#include <string.h>

#include "support/bits.h"
#include "verify/verifier.h"

typedef struct {
    const Node *node;
    size_t slot;
    ValueId value;
    const float *numbers;
    int64_t count;
    int anchor;
    bool has_twin;
} Constant;

typedef LIST(Constant) Constants;
typedef LIST(float) Pool;

static bool are_same(float a, float b) {
    return a == b || bits_of_float(a) == bits_of_float(b);
}

static bool are_close(float a, float b) {
    return fabs((double)a - b) <= RESULT_TOLERANCE * fabsf(a) + FLT_MIN;
}

Deviation constants_deviation(const float *expected, const float *found, int64_t count) {
    Deviation deviation = {.total = count};
    for (int64_t i = 0; i < count; i++) {
        if (!are_same(expected[i], found[i])) {
            deviation.count++;
            deviation.largest = fmax(deviation.largest, fabs((double)expected[i] - found[i]));
        }
    }
    return deviation;
}

static bool list_constants(const Side *side, Constants *constants) {
    for (size_t i = 0; i < side->order.count; i++) {
        const Node *node = side_node(side, i);
        for (size_t slot = 0; slot < node->inputs.count; slot++) {
            ValueId value = node->inputs.items[slot];
            Constant constant = {node,
                                 slot,
                                 value,
                                 side_floats(side, value),
                                 side_size(side, value),
                                 side->facts[node->output].anchor,
                                 false};
            if (constant.numbers && !side->facts[value].is_settled &&
                !list_push(constants, constant))
                return false;
        }
    }
    return true;
}

static bool is_table(const Constant *constant) {
    return constant->node->op == OP_GATHER;
}

// A bias is an Add on one side and a part of its layer on the other.
static Op role_of(const Constant *constant, size_t *slot) {
    Op op = constant->node->op;
    op = op_is_contraction(op) && constant->slot == 2 ? OP_ADD : op;
    *slot = op == OP_ADD || op == OP_MUL || op == OP_MAX || op == OP_MIN ? 0 : constant->slot;
    return op;
}

static bool have_same_place(const Constant *a, const Constant *b) {
    size_t slots[SIDES];
    return role_of(a, &slots[0]) == role_of(b, &slots[1]) && slots[0] == slots[1] &&
           a->anchor == b->anchor;
}

typedef struct {
    Constant *twin;
    Deviation deviation;
    int64_t same_nonzero, nonzero;
    bool is_in_place, is_close;
} Match;

static Match match(const Constant *source, Constant *program) {
    enum { VARIANCE = 4 };
    // A compiler may have added epsilon already.
    bool has_epsilon = source->node->op == OP_BATCH_NORM && source->slot == VARIANCE &&
                       program->node->op == OP_BATCH_NORM && program->node->attributes.alpha == 0;
    Match result = {program,
                    {.total = min_of(source->count, program->count)},
                    .is_close = true,
                    .is_in_place = have_same_place(source, program)};
    for (int64_t i = 0; i < result.deviation.total; i++) {
        float expected =
            source->numbers[i] + (has_epsilon ? source->node->attributes.alpha : -0.0F);
        bool is_same = are_same(expected, program->numbers[i]);
        result.nonzero += expected != 0;
        result.same_nonzero += is_same && expected != 0;
        if (is_same)
            continue;
        result.deviation.count++;
        result.deviation.largest =
            fmax(result.deviation.largest, fabs((double)expected - program->numbers[i]));
        result.is_close &= are_close(expected, program->numbers[i]);
    }
    return result;
}

static bool is_kept(const Match *match) {
    const Deviation *deviation = &match->deviation;
    if (!match->is_in_place)
        return match->is_close && 2 * match->same_nonzero > match->nonzero;
    return 2 * deviation->count < deviation->total
               ? match->is_close || 2 * match->same_nonzero > match->nonzero
               : match->is_close && deviation->total <= 2;
}

static Match best_match(const Constant *source, const Constants *program) {
    Match best = {0};
    for (size_t i = 0; i < program->count; i++) {
        Constant *other = &program->items[i];
        if (other->count != source->count && !(is_table(source) && is_table(other)))
            continue;
        Match found = match(source, other);
        if (is_kept(&found) && (!best.twin || (found.is_in_place != best.is_in_place
                                                   ? found.is_in_place
                                                   : found.deviation.count < best.deviation.count)))
            best = found;
    }
    return best;
}

static bool compare_with_twin(Verifier *verifier, Constant *source, const Match *best) {
    const Node *twin = best->twin->node;
    source->has_twin = best->twin->has_twin = true;
    Difference difference = {0};
    if (best->deviation.count > 0)
        difference =
            difference_of_tensor(verifier, source->node, source->value, twin, best->deviation, "");
    else if (best->is_in_place && twin->op == OP_BATCH_NORM && twin->attributes.alpha != 0 &&
             source->slot == 4)
        difference = difference_of_attributes(verifier, source->node, twin);
    verifier_note(verifier, &difference);
    // The end of a table is a guess, and rows of zeros look like padding.
    for (int64_t i = best->twin->count; i < source->count; i++)
        if (source->numbers[i] != 0)
            return verifier_doubt(verifier, "the last rows of %.200s were not found in the binary",
                                  import_value_name(verifier->model, source->value));
    return true;
}

static int by_size(const void *first, const void *second) {
    return ORDER_OF(*(const float *)first, *(const float *)second);
}

static bool is_unmatched(const Constant *constant) {
    return !constant->has_twin;
}

static bool is_factor(const Constant *constant) {
    return constant->node->op == OP_MUL;
}

static bool fill_pool(const Constants *constants, bool (*is_wanted)(const Constant *), Pool *pool) {
    for (size_t i = 0; i < constants->count; i++)
        for (int64_t k = 0; is_wanted(&constants->items[i]) && k < constants->items[i].count; k++)
            if (isfinite(constants->items[i].numbers[k]) &&
                !list_push(pool, constants->items[i].numbers[k]))
                return false;
    if (pool->count > 1)
        qsort(pool->items, pool->count, sizeof(float), by_size);
    return true;
}

// The pool is not empty.
static float nearest(const Pool *pool, float number) {
    size_t low = 0;
    for (size_t high = pool->count - 1; low < high;) {
        size_t middle = low + (high - low) / 2;
        if (pool->items[middle] < number)
            low = middle + 1;
        else
            high = middle;
    }
    return pool
        ->items[low > 0 && number - pool->items[low - 1] < pool->items[low] - number ? low - 1
                                                                                     : low];
}

// For a tensor that the compiler has split, joined or rearranged. It may have dropped numbers that
// are never used, so one counts as changed only if the program has a new one next to it.
static void compare_with_pool(Verifier *verifier, const Constant *source, const Pool pools[SIDES]) {
    enum { FEWEST = 4 };
    Deviation deviation = {.total = source->count};
    int64_t lost = 0;
    int64_t kept = 0;
    for (int64_t i = 0; i < source->count; i++) {
        float expected = source->numbers[i];
        float found = nearest(&pools[PROGRAM], expected);
        kept += found == expected && expected != 0;
        lost += found != expected;
        if (found != expected && are_close(expected, found) &&
            nearest(&pools[SOURCE], found) != found) {
            deviation.count++;
            deviation.largest = fmax(deviation.largest, fabs((double)expected - found));
        }
    }
    if (deviation.count == 0 || kept < FEWEST || kept < 8 * deviation.count || 16 * kept < lost)
        return;
    Difference difference =
        difference_of_tensor(verifier, source->node, source->value, NULL, deviation, "");
    verifier_note(verifier, &difference);
}

bool constants_have_as_factors(const Side *source, const Layer *layer) {
    Constants constants = {0};
    Pool pool = {0};
    bool has_all = list_constants(source, &constants) && fill_pool(&constants, is_factor, &pool) &&
                   pool.count > 0;
    for (int64_t i = 0; has_all && i < layer->filters * layer->width; i++) {
        float weight = layer->weights[i];
        has_all =
            weight == 0 || nearest(&pool, weight) == weight || nearest(&pool, -weight) == -weight;
    }
    list_free(&constants);
    list_free(&pool);
    return has_all;
}

bool constants_compare(Verifier *verifier) {
    Constants constants[SIDES] = {0};
    Pool pools[SIDES] = {0};
    bool has_memory = list_constants(&verifier->sides[SOURCE], &constants[SOURCE]) &&
                      list_constants(&verifier->sides[PROGRAM], &constants[PROGRAM]);
    bool ok = true;
    for (size_t i = 0; ok && has_memory && i < constants[SOURCE].count; i++) {
        Match best = best_match(&constants[SOURCE].items[i], &constants[PROGRAM]);
        ok = !best.twin || compare_with_twin(verifier, &constants[SOURCE].items[i], &best);
    }
    for (int side = 0; side < SIDES; side++)
        has_memory = has_memory && fill_pool(&constants[side], is_unmatched, &pools[side]);
    for (size_t i = 0;
         has_memory && pools[SOURCE].count && pools[PROGRAM].count && i < constants[SOURCE].count;
         i++)
        if (!constants[SOURCE].items[i].has_twin)
            compare_with_pool(verifier, &constants[SOURCE].items[i], pools);
    for (int side = 0; side < SIDES; side++) {
        list_free(&constants[side]);
        list_free(&pools[side]);
    }
    return ok && (has_memory || error_no_memory(verifier->error));
}
