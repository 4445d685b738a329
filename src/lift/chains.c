// Lifts sums, maxima and minima from their parts. A sum is a contraction, plus a constant, plus for
// each other tensor a window of its elements, which is most often a single one.
#include <float.h>

#include "expr/algebra.h"
#include "expr/digest.h"
#include "lift/decompose.h"
#include "lift/ops.h"

typedef struct {
    Lifter *lifter;
    ExprOp kind;
    size_t count;
    const Place *places;
    Tag *constants; // that have yet to be combined; TAG_UNNAMED for none
    Tag *results;   // of the parts lifted so far; TAG_ZERO before the first
} Chains;

// Combines each chain's result so far with its part. Without `present`, TAG_ZERO is no part.
static void combine(Chains *chains, const Tag *parts, const bool *present) {
    Lifter *lifter = chains->lifter;
    SCRATCH_SCOPE(&lifter->arena);
    Tag *left = scratch(lifter, Tag, chains->count);
    Tag *right = scratch(lifter, Tag, chains->count);
    uint32_t *owners = scratch(lifter, uint32_t, chains->count);
    size_t count = 0;
    for (size_t i = 0; i < chains->count; i++) {
        if (present ? !present[i] : parts[i] == TAG_ZERO)
            continue;
        if (chains->results[i] == TAG_ZERO) {
            chains->results[i] = parts[i];
            continue;
        }
        left[count] = chains->results[i];
        right[count] = parts[i];
        owners[count++] = (uint32_t)i;
    }
    elementwise_binary(lifter, graph_op_of(chains->kind), left, right, count);
    for (size_t i = 0; i < count; i++)
        chains->results[owners[i]] = left[i];
}

// If some elements of a tensor get a constant, the others get a neutral one, and so stay with them.
// That is not for scratch copies of elements that do get one.
static void combine_constants(Chains *chains, bool is_bias) {
    Lifter *lifter = chains->lifter;
    const Tensors *tensors = lifter->tensors;
    Tag *constants = chains->constants, *results = chains->results;
    bool **gets_one = scratch(lifter, bool *, tensors->all.count); // by tensor and element
    for (int by_element = 0; by_element < 2; by_element++) {
        for (size_t i = 0; i < chains->count; i++) {
            if (!tag_is_element(results[i]) || constants[i] == TAG_UNNAMED)
                continue;
            bool **elements = &gets_one[tensor_number(tensors, results[i])];
            if (!*elements && !(is_bias && constant_is_stored_zero(lifter->formula, constants[i])))
                *elements = scratch(lifter, bool, tensor_of(tensors, results[i])->size);
            if (*elements && by_element)
                (*elements)[element_index(tensors, results[i])] = true;
        }
    }
    float neutral = chains->kind == EXPR_ADD ? 0 : chains->kind == EXPR_MAX ? -FLT_MAX : FLT_MAX;
    Tag *parts = scratch(lifter, Tag, chains->count);
    bool *present = scratch(lifter, bool, chains->count);
    for (size_t i = 0; i < chains->count; i++) {
        if (!tag_is_element(results[i]))
            continue;
        const bool *elements = gets_one[tensor_number(tensors, results[i])];
        bool has_own = constants[i] != TAG_UNNAMED;
        present[i] = elements && (has_own || !elements[element_index(tensors, results[i])]);
        parts[i] =
            has_own ? constants[i] : formula_literal(lifter->formula, bits_of_float(neutral));
        constants[i] = TAG_UNNAMED;
    }
    combine(chains, parts, present);
}

static Tag *multiply_all(Lifter *lifter, const Product *products, size_t count) {
    Tag *left = scratch(lifter, Tag, count);
    Tag *right = scratch(lifter, Tag, count);
    for (size_t i = 0; i < count; i++) {
        left[i] = tensors_resolve(lifter->tensors, products[i].x);
        right[i] = products[i].w;
    }
    return elementwise_binary(lifter, OP_MUL, left, right, count);
}

// A buffer is good only for a pool. Otherwise its elements must be of one tensor.
static void reduce_buffer(Lifter *lifter, Op op, const Windows *windows, Tag *results) {
    size_t total = windows->starts[windows->count];
    if (total > windows->count && pool_lift(lifter, op, windows, false, results))
        return;
    const Tag *elements = lifter_resolved(lifter, windows->elements, total);
    for (size_t i = 0; i < windows->count; i++)
        results[i] = total == windows->count ? elements[i] : unlifted(UNLIFTED_REDUCTION);
}

// Reduces the window that begins at cursors[i], in the chains that `group` names.
static void reduce_windows(Chains *chains, const TagLists *lists, uint32_t *cursors, Group group,
                           Tag *parts) {
    Lifter *lifter = chains->lifter;
    SCRATCH_SCOPE(&lifter->arena);
    size_t room = 0;
    for (size_t i = 0; i < group.count; i++)
        room += lists->starts[group.items[i].item + 1] - cursors[group.items[i].item];
    uint32_t *starts = scratch(lifter, uint32_t, group.count + 1),
             *places = scratch(lifter, uint32_t, group.count);
    Tag *elements = scratch(lifter, Tag, room), *results = scratch(lifter, Tag, group.count);
    for (size_t i = 0; i < group.count; i++) {
        uint32_t chain = group.items[i].item;
        places[i] = chains->places[chain].index;
        starts[i + 1] = starts[i] + operands_take_window(lifter->tensors, chains->kind, lists->tags,
                                                         &cursors[chain], lists->starts[chain + 1],
                                                         elements + starts[i]);
    }
    bool is_buffer = tensor_of(lifter->tensors, elements[0])->is_buffer;
    (is_buffer ? reduce_buffer : reduction_lift)(
        lifter, graph_op_of(chains->kind),
        &(Windows){group.count, starts, elements, .places = places}, results);
    for (size_t i = 0; i < group.count; i++)
        parts[group.items[i].item] = results[i];
}

// Sorts each list, and returns keys that are equal for chains that have parts of the same tensors.
static uint64_t *prepare_lists(Chains *chains, const TagLists *lists) {
    Lifter *lifter = chains->lifter;
    uint64_t *keys = scratch(lifter, uint64_t, chains->count);
    for (size_t i = 0; i < chains->count; i++) {
        Tag *tags = lists->tags + lists->starts[i];
        uint32_t count = lists->starts[i + 1] - lists->starts[i];
        operands_sort(lifter, tags, count);
        if (count > 0 && is_unlifted(tags[count - 1]))
            chains->results[i] = tags[count - 1];
        if (is_unlifted(chains->results[i]))
            continue;
        keys[i] = chains->results[i] ? 1 + tensor_number(lifter->tensors, chains->results[i]) : 0;
        for (uint32_t k = 0; k < count; k++)
            if (k == 0 || !tensors_share(lifter->tensors, tags[k], tags[k - 1]))
                keys[i] = hash_mix(keys[i], tensor_number(lifter->tensors, tags[k]));
    }
    return keys;
}

// `scales`, if given, multiplies each reduced window.
static void combine_lists(Chains *chains, const TagLists *lists, const Tag *scales) {
    Lifter *lifter = chains->lifter;
    if (lists->starts[chains->count] == 0)
        return;
    const uint64_t *keys = prepare_lists(chains, lists);
    uint32_t *cursors = scratch_copy(lifter, uint32_t, lists->starts, chains->count);
    Keyed *members = scratch(lifter, Keyed, chains->count);
    Tag *parts = scratch(lifter, Tag, chains->count);
    for (;;) {
        size_t count = 0;
        for (size_t i = 0; i < chains->count; i++) {
            parts[i] = TAG_ZERO;
            if (cursors[i] < lists->starts[i + 1] && !is_unlifted(chains->results[i]))
                members[count++] = (Keyed){keys[i], (uint32_t)i};
        }
        if (count == 0)
            return;
        FOR_EACH_GROUP (lifter, group, members, count)
            reduce_windows(chains, lists, cursors, group, parts);
        if (scales) {
            Product *scaled = scratch(lifter, Product, count);
            for (size_t i = 0; i < count; i++)
                scaled[i] = (Product){parts[members[i].item], scales[members[i].item]};
            const Tag *products = multiply_all(lifter, scaled, count);
            for (size_t i = 0; i < count; i++)
                parts[members[i].item] = products[i];
        }
        combine(chains, parts, NULL);
    }
}

// Lifts the products that are no contraction: those of the chains whose `kinds` is `wanted`.
static void combine_loose_products(Chains *chains, const Sums *all, const Tag *kinds, Tag wanted) {
    Lifter *lifter = chains->lifter;
    Sums sums = sums_pick(lifter, all, NULL, kinds, wanted);
    uint32_t count = sums.starts[sums.count];
    if (wanted == PRODUCTS_ARE_SEPARATE) {
        combine_lists(chains, &(TagLists){sums.starts, multiply_all(lifter, sums.products, count)},
                      NULL);
        return;
    }
    Tag *scales = scratch(lifter, Tag, sums.count), *elements = scratch(lifter, Tag, count);
    for (size_t i = 0; i < sums.count; i++) {
        FOR_EACH_PRODUCT (&sums, i, k) {
            elements[k] = sums.products[k].x;
            scales[i] = sums.products[k].w;
        }
    }
    combine_lists(chains, &(TagLists){sums.starts, elements}, scales);
}

static FactorHashes hash_factors(const RegionNodes *nodes) {
    Lifter *lifter = nodes->lifter;
    Formula *formula = lifter->formula;
    FactorHashes factors = {.count = formula->node_digests.count ? lifter->tensors->all.count : 0};
    factors.by_tensor = scratch(lifter, uint32_t *, factors.count);
    for (size_t i = 0; i < formula->node_digests.count; i++) {
        Tag element = nodes->states[i];
        if (!(formula->node_ops.items[i] & NODE_IS_FACTOR) || !tag_is_element(element))
            continue;
        const Tensor *tensor = tensor_of(lifter->tensors, element);
        uint32_t **hashes = &factors.by_tensor[tensor_number(lifter->tensors, element)];
        if (!*hashes) {
            *hashes = scratch(lifter, uint32_t, tensor->size);
            for (uint32_t k = 0; k < tensor->size; k++)
                (*hashes)[k] = digest_of_element(formula, tensor->first + k);
        }
        (*hashes)[element - tensor->first] = digest_of_factor(formula, FIRST_NODE + (Tag)i);
    }
    return factors;
}

static void combine_weighted(Chains *chains, const RegionNodes *nodes, Sums sums,
                             const Runs *runs) {
    Lifter *lifter = chains->lifter;
    SCRATCH_SCOPE(&lifter->arena);
    FactorHashes factors = hash_factors(nodes);
    sums.factors = &factors;
    if (runs->starts[sums.count] > 0)
        sums = runs_lift(lifter, &sums, runs, chains->results);
    sums = rotation_lift(lifter, &sums, chains->results);
    Tag *kinds = scratch(lifter, Tag, chains->count);
    contraction_lift(lifter, &sums, kinds);
    for (size_t i = 0; i < chains->count; i++)
        if (tag_is_dynamic(kinds[i]))
            chains->results[i] = kinds[i];
    combine_loose_products(chains, &sums, kinds, PRODUCTS_ARE_SEPARATE);
    combine_loose_products(chains, &sums, kinds, PRODUCTS_SHARE_WEIGHT);
}

static void combine_operators(Chains *chains, const RegionNodes *nodes,
                              const Decomposition *parts) {
    bool has_pairs = parts->pairs.starts[chains->count] > 0;
    if (has_pairs || parts->weighted.starts[chains->count] > 0) {
        combine_weighted(chains, nodes, parts->weighted, &parts->runs);
        if (has_pairs) {
            Tag *products = scratch(chains->lifter, Tag, chains->count);
            matmul_lift(chains->lifter, &parts->pairs, products);
            combine(chains, products, NULL);
            combine_loose_products(chains, &parts->pairs, products, PRODUCTS_ARE_SEPARATE);
        }
        // The constant comes right after the products, where it is their bias.
        combine_constants(chains, true);
    }
    combine_lists(chains, &parts->operands, NULL);
}

static void combine_spelled_out(Chains *chains, const Decomposition *parts) {
    Tag *results = scratch(chains->lifter, Tag, chains->count);
    spell_out_products(chains->lifter, &parts->weighted, results);
    combine(chains, results, NULL);
    spell_out_products(chains->lifter, &parts->pairs, results);
    combine(chains, results, NULL);
    Windows windows = {chains->count, parts->operands.starts, .elements = parts->operands.tags};
    spell_out_windows(chains->lifter, graph_op_of(chains->kind), &windows, chains->places, results);
    combine(chains, results, NULL);
}

typedef enum { BY_TENSORS, AS_STORED, STRAYS_APART, SPELLED_OUT } Way;

// Which known product of a sum is alone in taking its newest tensor, or the end of the sum.
static uint32_t stray_of(const Tensors *tensors, const Sums *sums, size_t sum) {
    uint32_t newest = sums->starts[sum], sharers = 0;
    FOR_EACH_PRODUCT (sums, sum, k)
        newest = sums->products[k].x > sums->products[newest].x ? k : newest;
    FOR_EACH_PRODUCT (sums, sum, k)
        sharers += tensors_share(tensors, sums->products[k].x, sums->products[newest].x);
    return sharers == 1 && sums->totals[sum] > 1 ? newest : sums->starts[sum + 1];
}

// A scaled tensor that is added to a layer, as a GRU's first reset gate is, looks like one more
// product of each sum. Takes those out of the sums, and returns what they come to.
static const Tag *take_out_strays(Lifter *lifter, Sums *sums) {
    uint32_t *starts = scratch(lifter, uint32_t, sums->count + 1);
    uint32_t *totals = scratch_copy(lifter, uint32_t, sums->totals, sums->count);
    Product *kept = scratch(lifter, Product, sums->starts[sums->count]);
    Product *strays = scratch(lifter, Product, sums->count);
    size_t count = 0;
    for (size_t i = 0; i < sums->count; i++) {
        uint32_t stray = stray_of(lifter->tensors, sums, i);
        starts[i + 1] = starts[i];
        FOR_EACH_PRODUCT (sums, i, k)
            *(k == stray ? &strays[count++] : &kept[starts[i + 1]++]) = sums->products[k];
        totals[i] -= stray < sums->starts[i + 1];
    }
    const Tag *products = multiply_all(lifter, strays, count);
    Tag *parts = scratch(lifter, Tag, sums->count);
    for (size_t i = 0; i < sums->count; i++)
        parts[i] = totals[i] < sums->totals[i] ? *products++ : TAG_ZERO;
    sums->starts = starts;
    sums->totals = totals;
    sums->products = kept;
    return parts;
}

static const Tag *lift_chains(RegionNodes *nodes, ExprOp kind, const Keyed *members, size_t count,
                              Way way) {
    Lifter *lifter = nodes->lifter;
    Decomposition parts = decompose(nodes, members, count, way == AS_STORED);
    Place *places = scratch(lifter, Place, count);
    Chains chains = {lifter, kind, count, places, scratch(lifter, Tag, count), parts.failures};
    parts.weighted.places = parts.pairs.places = places;
    for (size_t i = 0; i < count; i++) {
        if (nodes->result_numbers[members[i].item])
            places[i] = nodes->places[nodes->result_numbers[members[i].item] - 1];
        Tag total = TAG_UNNAMED;
        for (uint32_t k = parts.constants.starts[i]; k < parts.constants.starts[i + 1]; k++)
            total = total == TAG_UNNAMED
                        ? parts.constants.tags[k]
                        : algebra_apply(lifter->formula, kind, total, parts.constants.tags[k]);
        chains.constants[i] = total;
    }
    const Tag *strays = way == STRAYS_APART ? take_out_strays(lifter, &parts.weighted) : NULL;
    if (way == SPELLED_OUT)
        combine_spelled_out(&chains, &parts);
    else
        combine_operators(&chains, nodes, &parts);
    if (strays)
        combine(&chains, strays, NULL);
    combine_constants(&chains, false);
    return chains.results;
}

// Lifts the chains one way, and says how badly: by the results that failed, then by new nodes.
static uint64_t attempt(RegionNodes *nodes, ExprOp kind, const Keyed *members, size_t count,
                        Way way, const Tag **results) {
    const Graph *graph = nodes->lifter->graph;
    size_t first_node = graph->nodes.count;
    *results = lift_chains(nodes, kind, members, count, way);
    uint64_t failures = 0;
    for (size_t i = 0; i < count; i++)
        failures += is_unlifted((*results)[i]);
    return failures << 32 | (graph->nodes.count - first_node);
}

static void spell_out_the_rest(RegionNodes *nodes, ExprOp kind, const Keyed *members,
                               size_t count) {
    Keyed *rest = scratch(nodes->lifter, Keyed, count);
    size_t left = 0;
    for (size_t i = 0; i < count; i++)
        if (is_unlifted(nodes->states[members[i].item]))
            rest[left++] = members[i];
    const Tag *results = left > 0 ? lift_chains(nodes, kind, rest, left, SPELLED_OUT) : NULL;
    for (size_t i = 0; i < left; i++)
        if (!is_unlifted(results[i]))
            nodes->states[rest[i].item] = results[i];
}

void chains_lift(RegionNodes *nodes, ExprOp kind, const Keyed *members, size_t count) {
    // A layer with its view, bias and residual takes up to FEW_NODES. Past MANY_NODES, the pieces
    // explain no more than a Gather would, and would split each later operator too.
    enum { FEW_NODES = 6, MANY_NODES = 64, FEW_SUMS = 4096 };
    const Tag *results, *others;
    uint64_t cost = attempt(nodes, kind, members, count, BY_TENSORS, &results);
    uint64_t least = cost, other;
    if (nodes->as_stored && cost > FEW_NODES &&
        (other = attempt(nodes, kind, members, count, AS_STORED, &others)) < least) {
        results = others;
        least = other;
    }
    // With strays, each sum becomes an operator of its own, or a group of a Conv over copies.
    if (kind == EXPR_ADD && least > FEW_NODES && ((uint32_t)least >= count || count <= FEW_SUMS) &&
        attempt(nodes, kind, members, count, STRAYS_APART, &others) <= least * 2 / 3)
        results = others;
    if (nodes->lifter->may_spell_out && (uint32_t)cost > MANY_NODES &&
        attempt(nodes, kind, members, count, SPELLED_OUT, &others) < cost)
        results = others;
    for (size_t i = 0; i < count; i++)
        nodes->states[members[i].item] = results[i];
    if (nodes->lifter->may_spell_out)
        spell_out_the_rest(nodes, kind, members, count);
}
