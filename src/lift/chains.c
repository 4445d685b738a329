// Takes long sums, maxima and minima apart. A sum is a contraction, plus a constant, plus for each
// other tensor a window of its elements, which is most often a single one.
#include <float.h>

#include "expr/algebra.h"
#include "expr/digest.h"
#include "lift/ops.h"
#include "lift/region_nodes.h"
#include "lift/spelling.h"

typedef struct {
    RegionNodes *nodes;
    Lifter *lifter;
    ExprOp kind;
    bool as_stored; // operands are words of buffers where they can be
    size_t count;
    Tag *stack;

    // Products with a constant factor, and the rest. While these are NULL they are only counted.
    Product *products, *pairs;
    ProductRun *runs;
    Tag *elements;
    uint32_t *product_starts, *pair_starts, *run_starts, *element_starts;
    uint32_t product_count, pair_count, run_count, element_count;
    uint32_t *totals, *elided;
    Place *places;
    Tag *constants;
    bool *has_constant;
    Tag *results; // of the parts lifted so far; TAG_ZERO before the first
} Chains;

static Expr link_of(const Chains *chains, Tag node) {
    return chains->as_stored ? chains->nodes->as_stored[node - FIRST_NODE]
                             : formula_expr(chains->lifter->formula, node);
}

static void add_constant(Chains *chains, size_t chain, Tag constant) {
    Formula *formula = chains->lifter->formula;
    bool is_nothing = chains->kind == EXPR_ADD
                          ? constant == TAG_ZERO
                          : algebra_is_neutral(formula, chains->kind, constant);
    if (is_nothing || !chains->elements)
        return;
    chains->constants[chain] =
        chains->has_constant[chain]
            ? algebra_apply(formula, chains->kind, chains->constants[chain], constant)
            : constant;
    chains->has_constant[chain] = true;
}

static void add_leaf(Chains *chains, size_t chain, Tag leaf) {
    Tag tag = lifted_tag(chains->nodes, leaf);
    if (is_unlifted(tag))
        chains->results[chain] = unlifted(UNLIFTED_OPERAND);
    else if (!tag_is_dynamic(tag))
        add_constant(chains, chain, tag);
    else if (chains->element_count++, chains->elements)
        chains->elements[chains->element_count - 1] = leaf;
}

// The older tensor goes first. Two parts of one tensor are as a rule different columns of it.
static Product in_order(const Lifter *lifter, Product pair) {
    const Tensor *tensor = tensor_of(lifter->tensors, pair.x);
    int order = 0;
    if (pair.w - tensor->first < tensor->size) {
        const Shape *shape = &graph_value(lifter->graph, tensor->value)->shape;
        int64_t width = shape->rank > 0 ? shape->dims[shape->rank - 1] : 1;
        order = ORDER_OF((pair.x - tensor->first) % width, (pair.w - tensor->first) % width);
    }
    return order < 0 || (order == 0 && pair.x < pair.w) ? pair : (Product){pair.w, pair.x};
}

static void add_product(Chains *chains, size_t chain, Expr term) {
    Product product = {lifted_tag(chains->nodes, term.a), lifted_tag(chains->nodes, term.b)};
    if (is_unlifted(product.x) || is_unlifted(product.w)) {
        chains->results[chain] = unlifted(UNLIFTED_OPERAND);
    } else if (tag_is_dynamic(product.w)) {
        const Tensors *tensors = chains->lifter->tensors;
        product =
            (Product){tensors_resolve(tensors, product.x), tensors_resolve(tensors, product.w)};
        if (chains->pairs)
            chains->pairs[chains->pair_count] = in_order(chains->lifter, product);
        chains->pair_count++;
    } else {
        if (chains->products)
            chains->products[chains->product_count] = product;
        chains->product_count++;
        chains->totals[chain]++;
    }
}

static void add_run(Chains *chains, Expr tally) {
    const Formula *formula = chains->lifter->formula;
    Expr last = formula_expr(formula, tally.c);
    Expr first = formula_expr(formula, last.c);
    int64_t steps = (int64_t)tally.a + 1;
    Product step = {(Tag)(((int64_t)last.a - first.a) / steps),
                    (Tag)(((int64_t)last.b - first.b) / steps)};
    if (chains->runs)
        chains->runs[chains->run_count] =
            (ProductRun){{first.a + step.x, first.b + step.w}, step, tally.a};
    chains->run_count++;
}

// Horizontal additions leave lanes that use a link twice, so the walk has a bound. So has the count
// of products, which must not wrap around.
static void walk(Chains *chains, size_t chain, Tag end) {
    const Formula *formula = chains->lifter->formula;
    size_t depth = 0;
    size_t budget = 2 * chains->nodes->count;
    chains->totals[chain] = chains->elided[chain] = 0;
    for (chains->stack[depth++] = end; depth > 0;) {
        Tag link = chains->stack[--depth];
        ExprOp op = formula_op(formula, link);
        Expr expression = link_of(chains, link);
        if (budget-- == 0 || chains->totals[chain] >= IN_RUN) {
            chains->results[chain] = unlifted(UNLIFTED_REDUCTION);
            return;
        }
        if (op_is_product(op))
            add_product(chains, chain, expression);
        if (op == EXPR_RUN)
            add_run(chains, expression);
        if (op_is_tally(op))
            chains->totals[chain] += expression.a;
        if (op == EXPR_ELIDED)
            chains->elided[chain] += expression.b;
        bool has_rest = op_is_product(op) || op_is_tally(op);
        Tag operands[] = {expression.a, expression.b, expression.c};
        for (int field = has_rest ? 2 : 0; field < (has_rest ? 3 : 2); field++) {
            Tag operand = operands[field];
            if (continues_chain(formula, op, field, operand) &&
                !(chains->nodes->flags[operand - FIRST_NODE] & NODE_IS_OPERAND))
                chains->stack[depth++] = operand;
            else
                add_leaf(chains, chain, operand);
        }
    }
}

// A pool that starts from a constant has its first step looking like an activation.
static void resolve_leaves(Chains *chains, size_t chain) {
    const Formula *formula = chains->lifter->formula;
    const Tensors *tensors = chains->lifter->tensors;
    ExprOp clamp = chains->kind == EXPR_MAX   ? EXPR_AT_LEAST
                   : chains->kind == EXPR_MIN ? EXPR_AT_MOST
                                              : EXPR_OP_COUNT;
    Tag *leaves = chains->elements + chains->element_starts[chain];
    uint32_t count = chains->element_count - chains->element_starts[chain];
    Tag plain = TAG_ZERO;
    for (uint32_t i = 0; i < count; i++)
        if (formula_op(formula, leaves[i]) != clamp)
            plain = lifted_tag(chains->nodes, leaves[i]);
    for (uint32_t i = 0; i < count; i++) {
        if (plain && formula_op(formula, leaves[i]) == clamp) {
            Expr step = link_of(chains, leaves[i]);
            if (!tag_is_dynamic(step.a))
                step = (Expr){step.b, step.a, 0};
            if (!tag_is_dynamic(step.b) &&
                tensor_number(tensors, lifted_tag(chains->nodes, step.a)) ==
                    tensor_number(tensors, plain)) {
                add_constant(chains, chain, step.b);
                leaves[i] = step.a;
            }
        }
        leaves[i] = lifted_tag(chains->nodes, leaves[i]);
    }
}

static void take_apart(Chains *chains, const Keyed *members) {
    Lifter *lifter = chains->lifter;
    for (int filling = 0; filling < 2; filling++) {
        if (filling) {
            chains->products = scratch(lifter, Product, chains->product_count);
            chains->pairs = scratch(lifter, Product, chains->pair_count);
            chains->runs = scratch(lifter, ProductRun, chains->run_count);
            chains->elements = scratch(lifter, Tag, chains->element_count);
        }
        chains->product_count = chains->pair_count = chains->run_count = chains->element_count = 0;
        for (size_t i = 0; i < chains->count; i++) {
            if (!is_unlifted(chains->results[i]))
                walk(chains, i, FIRST_NODE + members[i].item);
            if (is_unlifted(chains->results[i])) {
                chains->product_count = chains->product_starts[i];
                chains->pair_count = chains->pair_starts[i];
                chains->run_count = chains->run_starts[i];
                chains->element_count = chains->element_starts[i];
                chains->totals[i] = 0;
            } else if (filling) {
                resolve_leaves(chains, i);
            }
            chains->product_starts[i + 1] = chains->product_count;
            chains->pair_starts[i + 1] = chains->pair_count;
            chains->run_starts[i + 1] = chains->run_count;
            chains->element_starts[i + 1] = chains->element_count;
        }
    }
}

// Combines each chain's result so far with its part. Without `present`, TAG_ZERO is no part.
static void combine(Chains *chains, Op op, const Tag *parts, const bool *present) {
    Lifter *lifter = chains->lifter;
    ArenaMark mark = arena_mark(&lifter->arena);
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
    elementwise_lift(lifter, op, 2, (const Tag *[]){left, right}, count, left);
    for (size_t i = 0; i < count; i++)
        chains->results[owners[i]] = left[i];
    arena_release(&lifter->arena, mark);
}

static bool has_result(const Chains *chains, size_t chain) {
    return tag_is_dynamic(chains->results[chain]) && !is_unlifted(chains->results[chain]);
}

// A sum may start from a zero that lies in memory, which is no bias.
static bool constant_matters(const Chains *chains, size_t chain, bool after_products) {
    const Formula *formula = chains->lifter->formula;
    Tag constant = chains->constants[chain];
    return chains->has_constant[chain] &&
           !(after_products && formula_op(formula, constant) == EXPR_WORD &&
             formula_bits(formula, constant) == 0);
}

// If some elements of a tensor get a constant, the others get a neutral one, and so stay with them.
// That is not for scratch copies of elements that do get one.
static void combine_constants(Chains *chains, bool after_products) {
    Lifter *lifter = chains->lifter;
    bool **gets_one = scratch(lifter, bool *, lifter->tensors->all.count);
    for (int by_element = 0; by_element < 2; by_element++) {
        for (size_t i = 0; i < chains->count; i++) {
            if (!has_result(chains, i) || !chains->has_constant[i])
                continue;
            const Tensor *tensor = tensor_of(lifter->tensors, chains->results[i]);
            bool **elements = &gets_one[tensor_number(lifter->tensors, chains->results[i])];
            if (!*elements && constant_matters(chains, i, after_products))
                *elements = scratch(lifter, bool, tensor->size);
            if (*elements && by_element)
                (*elements)[chains->results[i] - tensor->first] = true;
        }
    }
    float neutral = chains->kind == EXPR_ADD ? 0 : chains->kind == EXPR_MAX ? -FLT_MAX : FLT_MAX;
    bool *present = scratch(lifter, bool, chains->count);
    for (size_t i = 0; i < chains->count; i++) {
        if (!has_result(chains, i))
            continue;
        const bool *elements = gets_one[tensor_number(lifter->tensors, chains->results[i])];
        present[i] =
            elements &&
            (chains->has_constant[i] ||
             !elements[chains->results[i] - tensor_of(lifter->tensors, chains->results[i])->first]);
        if (!chains->has_constant[i])
            chains->constants[i] = formula_literal(lifter->formula, bits_of_float(neutral));
        chains->has_constant[i] = false;
    }
    combine(chains, graph_op_of(chains->kind), chains->constants, present);
}

static Tag *multiply_all(Lifter *lifter, const Product *products, size_t count) {
    Tag *left = scratch(lifter, Tag, count);
    Tag *right = scratch(lifter, Tag, count);
    for (size_t i = 0; i < count; i++) {
        left[i] = tensors_resolve(lifter->tensors, products[i].x);
        right[i] = products[i].w;
    }
    elementwise_lift(lifter, OP_MUL, 2, (const Tag *[]){left, right}, count, left);
    return left;
}

// Lists of elements to be reduced, one for each chain.
typedef struct {
    uint32_t *starts;
    Tag *elements;
} Lists;

static void sort_list(Lifter *lifter, Tag *elements, size_t count, Keyed *room) {
    for (size_t i = 0; i < count; i++)
        room[i].key = elements[i];
    sort_keyed(lifter, room, count);
    for (size_t i = 0; i < count; i++)
        elements[i] = (Tag)room[i].key;
}

static uint32_t tensor_run_end(const Tensors *tensors, const Tag *elements, uint32_t begin,
                               uint32_t end) {
    uint32_t at = begin + 1;
    while (at < end &&
           tensor_number(tensors, elements[at]) == tensor_number(tensors, elements[begin]))
        at++;
    return at;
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

// Reduces the run of one tensor that begins at cursors[i], in the chains that `members` names.
static void reduce_runs(Chains *chains, const Lists *lists, uint32_t *cursors, const Keyed *members,
                        size_t count, Tag *parts) {
    Lifter *lifter = chains->lifter;
    ArenaMark mark = arena_mark(&lifter->arena);
    size_t room = 0;
    for (size_t i = 0; i < count; i++)
        room += lists->starts[members[i].item + 1] - cursors[members[i].item];
    uint32_t *starts = scratch(lifter, uint32_t, count + 1);
    Tag *elements = scratch(lifter, Tag, room);
    Tag *results = scratch(lifter, Tag, count);
    uint32_t *places = scratch(lifter, uint32_t, count);
    for (size_t i = 0; i < count; i++) {
        uint32_t chain = members[i].item;
        places[i] = chains->places[chain].index;
        uint32_t end = tensor_run_end(lifter->tensors, lists->elements, cursors[chain],
                                      lists->starts[chain + 1]);
        starts[i + 1] = starts[i];
        for (uint32_t k = cursors[chain]; k < end; k++)
            if (chains->kind == EXPR_ADD || k == cursors[chain] ||
                lists->elements[k] != lists->elements[k - 1])
                elements[starts[i + 1]++] = lists->elements[k];
        cursors[chain] = end;
    }
    bool is_buffer = tensor_of(lifter->tensors, elements[0])->is_buffer;
    (is_buffer ? reduce_buffer : reduction_lift)(
        lifter, graph_op_of(chains->kind),
        &(Windows){.count = count, .starts = starts, .elements = elements, .places = places},
        results);
    for (size_t i = 0; i < count; i++)
        parts[members[i].item] = results[i];
    arena_release(&lifter->arena, mark);
}

// Sorts each list, and returns keys that are equal for chains that have parts of the same tensors.
static uint64_t *prepare_lists(Chains *chains, const Lists *lists) {
    Lifter *lifter = chains->lifter;
    uint64_t *keys = scratch(lifter, uint64_t, chains->count);
    size_t longest = 0;
    for (size_t i = 0; i < chains->count; i++)
        longest = (size_t)max_of((int64_t)longest, lists->starts[i + 1] - lists->starts[i]);
    Keyed *room = scratch(lifter, Keyed, longest);
    for (size_t i = 0; i < chains->count; i++) {
        uint32_t end = lists->starts[i + 1];
        sort_list(lifter, lists->elements + lists->starts[i], end - lists->starts[i], room);
        if (end > lists->starts[i] && is_unlifted(lists->elements[end - 1]))
            chains->results[i] = lists->elements[end - 1];
        if (is_unlifted(chains->results[i]))
            continue;
        keys[i] = chains->results[i] ? 1 + tensor_number(lifter->tensors, chains->results[i]) : 0;
        for (uint32_t k = lists->starts[i]; k < end;
             k = tensor_run_end(lifter->tensors, lists->elements, k, end))
            keys[i] = hash_mix(keys[i], tensor_number(lifter->tensors, lists->elements[k]));
    }
    return keys;
}

// `scales`, if given, multiplies each reduced run.
static void combine_lists(Chains *chains, const Lists *lists, const Tag *scales) {
    Lifter *lifter = chains->lifter;
    if (lists->starts[chains->count] == 0)
        return;
    const uint64_t *keys = prepare_lists(chains, lists);
    uint32_t *cursors = memcpy(scratch(lifter, uint32_t, chains->count), lists->starts,
                               chains->count * sizeof *cursors);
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
        sort_keyed(lifter, members, count);
        for (size_t begin = 0, end; begin < count; begin = end) {
            end = keyed_run_end(members, begin, count);
            reduce_runs(chains, lists, cursors, members + begin, end - begin, parts);
        }
        if (scales) {
            Product *scaled = scratch(lifter, Product, count);
            for (size_t i = 0; i < count; i++)
                scaled[i] = (Product){parts[members[i].item], scales[members[i].item]};
            const Tag *products = multiply_all(lifter, scaled, count);
            for (size_t i = 0; i < count; i++)
                parts[members[i].item] = products[i];
        }
        combine(chains, graph_op_of(chains->kind), parts, NULL);
    }
}

// Lifts the products that are no contraction: those of the chains whose `kinds` is `wanted`.
static void combine_loose_products(Chains *chains, const Sums *sums, const Tag *kinds, Tag wanted) {
    Lifter *lifter = chains->lifter;
    Lists lists = {.starts = scratch(lifter, uint32_t, chains->count + 1)};
    for (size_t i = 0; i < chains->count; i++)
        lists.starts[i + 1] =
            lists.starts[i] + (kinds[i] == wanted ? sums->starts[i + 1] - sums->starts[i] : 0);
    uint32_t count = lists.starts[chains->count];
    Product *products = scratch(lifter, Product, count);
    for (size_t i = 0; i < chains->count; i++)
        memcpy(products + lists.starts[i], sums->products + sums->starts[i],
               (lists.starts[i + 1] - lists.starts[i]) * sizeof *products);
    if (wanted == PRODUCTS_ARE_SEPARATE) {
        lists.elements = multiply_all(lifter, products, count);
        combine_lists(chains, &lists, NULL);
        return;
    }
    Tag *scales = scratch(lifter, Tag, chains->count);
    lists.elements = scratch(lifter, Tag, count);
    for (size_t i = 0; i < chains->count; i++) {
        for (uint32_t k = lists.starts[i]; k < lists.starts[i + 1]; k++) {
            lists.elements[k] = products[k].x;
            scales[i] = products[k].w;
        }
    }
    combine_lists(chains, &lists, scales);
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

static Sums weighted_sums(const Chains *chains, const FactorHashes *factors) {
    return (Sums){chains->count,  chains->product_starts, chains->products, chains->totals,
                  chains->places, chains->elided,         factors};
}

static void combine_weighted(Chains *chains) {
    Lifter *lifter = chains->lifter;
    ArenaMark mark = arena_mark(&lifter->arena);
    FactorHashes factors = hash_factors(chains->nodes);
    Sums sums = weighted_sums(chains, &factors);
    if (chains->run_count > 0)
        sums = runs_lift(lifter, &sums, &(Runs){chains->run_starts, chains->runs}, chains->results);
    sums = rotation_lift(lifter, &sums, chains->results);
    Tag *kinds = scratch(lifter, Tag, chains->count);
    contraction_lift(lifter, &sums, kinds);
    for (size_t i = 0; i < chains->count; i++)
        if (tag_is_dynamic(kinds[i]))
            chains->results[i] = kinds[i];
    combine_loose_products(chains, &sums, kinds, PRODUCTS_ARE_SEPARATE);
    combine_loose_products(chains, &sums, kinds, PRODUCTS_SHARE_WEIGHT);
    arena_release(&lifter->arena, mark);
}

static Sums sums_of_pairs(const Chains *chains) {
    uint32_t *totals = scratch(chains->lifter, uint32_t, chains->count);
    for (size_t i = 0; i < chains->count; i++)
        totals[i] = chains->pair_starts[i + 1] - chains->pair_starts[i];
    return (Sums){chains->count, chains->pair_starts, chains->pairs, totals,
                  .places = chains->places};
}

static void combine_pairs(Chains *chains) {
    Lifter *lifter = chains->lifter;
    Sums sums = sums_of_pairs(chains);
    Tag *parts = scratch(lifter, Tag, chains->count);
    matmul_lift(lifter, &sums, parts);
    combine(chains, OP_ADD, parts, NULL);
    combine_loose_products(chains, &sums, parts, PRODUCTS_ARE_SEPARATE);
}

static void combine_spelled_out(Chains *chains) {
    Lifter *lifter = chains->lifter;
    Op op = graph_op_of(chains->kind);
    Tag *parts = scratch(lifter, Tag, chains->count);
    Sums both[] = {weighted_sums(chains, NULL), sums_of_pairs(chains)};
    for (size_t i = 0; i < COUNT_OF(both); i++) {
        spell_out_products(lifter, &both[i], parts);
        combine(chains, op, parts, NULL);
    }
    Windows windows = {chains->count, chains->element_starts, chains->elements, .places = NULL};
    spell_out_windows(lifter, op, &windows, chains->places, parts);
    combine(chains, op, parts, NULL);
    combine_constants(chains, false);
}

typedef enum { BY_TENSORS, AS_STORED, SPELLED_OUT } Way;

static const Tag *lift_chains(RegionNodes *nodes, ExprOp kind, const Keyed *members, size_t count,
                              Way way) {
    Lifter *lifter = nodes->lifter;
    Chains chains = {
        .nodes = nodes,
        .lifter = lifter,
        .kind = kind,
        .as_stored = way == AS_STORED,
        .count = count,
        .stack = scratch(lifter, Tag, nodes->count + 2),
        .product_starts = scratch(lifter, uint32_t, count + 1),
        .pair_starts = scratch(lifter, uint32_t, count + 1),
        .run_starts = scratch(lifter, uint32_t, count + 1),
        .places = scratch(lifter, Place, count),
        .element_starts = scratch(lifter, uint32_t, count + 1),
        .totals = scratch(lifter, uint32_t, count),
        .elided = scratch(lifter, uint32_t, count),
        .constants = scratch(lifter, Tag, count),
        .has_constant = scratch(lifter, bool, count),
        .results = scratch(lifter, Tag, count),
    };
    for (size_t i = 0; i < count; i++)
        if (nodes->result_numbers[members[i].item])
            chains.places[i] = nodes->places[nodes->result_numbers[members[i].item] - 1];
    take_apart(&chains, members);
    if (way == SPELLED_OUT) {
        combine_spelled_out(&chains);
        return chains.results;
    }
    // The constant comes right after the products, where it is their bias.
    if (chains.product_count + chains.pair_count > 0) {
        combine_weighted(&chains);
        if (chains.pair_count > 0)
            combine_pairs(&chains);
        combine_constants(&chains, true);
    }
    combine_lists(&chains, &(Lists){chains.element_starts, chains.elements}, NULL);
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
    enum { FEW_NODES = 6, MANY_NODES = 64 };
    const Tag *results;
    const Tag *others;
    uint64_t cost = attempt(nodes, kind, members, count, BY_TENSORS, &results);
    if (nodes->as_stored && cost > FEW_NODES &&
        attempt(nodes, kind, members, count, AS_STORED, &others) < cost)
        results = others;
    // So many pieces explain no more than a Gather, and would split each later operator too.
    if (nodes->lifter->may_spell_out && (uint32_t)cost > MANY_NODES &&
        attempt(nodes, kind, members, count, SPELLED_OUT, &others) < cost)
        results = others;
    for (size_t i = 0; i < count; i++)
        nodes->states[members[i].item] = results[i];
    if (nodes->lifter->may_spell_out)
        spell_out_the_rest(nodes, kind, members, count);
}
