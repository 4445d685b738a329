#include "lift/contraction.h"

#include "lift/decompose.h"

// More dense layers than this on different elements are rather the groups of one Conv.
enum { FEW_DENSE_LAYERS = 4 };

static uint32_t root_of(uint32_t *parents, uint32_t sum) {
    while (parents[sum] != sum)
        sum = parents[sum] = parents[parents[sum]];
    return sum;
}

// Keys the sums that have products by their filter. `first_sum` is zeroed room for each weight.
static Keyed *join_sums(Lifter *lifter, const Sums *sums, uint32_t *first_sum, size_t *count) {
    uint32_t *parents = scratch(lifter, uint32_t, sums->count);
    for (uint32_t sum = 0; sum < sums->count; sum++) {
        parents[sum] = sum;
        FOR_EACH_PRODUCT (sums, sum, i) {
            uint32_t *first = &first_sum[weight_number(sums->products[i].w)];
            if (*first == 0)
                *first = sum + 1;
            uint32_t root = root_of(parents, *first - 1);
            parents[root_of(parents, sum)] = root;
        }
    }
    Keyed *members = scratch(lifter, Keyed, sums->count);
    *count = 0;
    for (uint32_t sum = 0; sum < sums->count; sum++)
        if (sums->totals[sum] > 0)
            members[(*count)++] = (Keyed){root_of(parents, sum), sum};
    sort_keyed(lifter, members, *count);
    return members;
}

// Code with its channels last takes the filters in turn, and the many passes over one filter's sums
// would miss the cache at each. This copies them in the order of `members`.
static Sums reorder(Lifter *lifter, const Sums *sums, const Keyed *members, size_t count) {
    uint32_t *starts = scratch(lifter, uint32_t, count + 1);
    uint32_t *totals = scratch(lifter, uint32_t, count);
    uint32_t *elided = sums->elided ? scratch(lifter, uint32_t, count) : NULL;
    Place *places = scratch(lifter, Place, count);
    Product *products = scratch(lifter, Product, sums->starts[sums->count]);
    for (size_t i = 0; i < count; i++) {
        uint32_t sum = members[i].item, end = starts[i];
        FOR_EACH_PRODUCT (sums, sum, k)
            products[end++] = sums->products[k];
        starts[i + 1] = end;
        totals[i] = sums->totals[sum];
        places[i] = sums->places[sum];
        if (elided)
            elided[i] = sums->elided[sum];
    }
    return (Sums){count, starts, products, totals, places, elided, sums->factors};
}

// Settles the filters that are no contraction, and describes the others.
static Filter examine(const Contraction *contraction, Group group) {
    const Sums *sums = contraction->sums;
    Filter filter = {group.items, (uint32_t)group.count, .rank = UINT64_MAX, .is_dense = true};
    bool is_whole = true, is_separate = true;
    FOR_EACH_SUM (&filter, sum) {
        if (sums->places[sum].buffer_size > filter.place.buffer_size)
            filter.place = sums->places[sum];
        is_whole &= sums_known(sums, sum) == sums->totals[sum];
        is_separate = is_separate && products_are_separate(contraction->lifter->tensors, sums, sum);
        FOR_EACH_PRODUCT (sums, sum, i) {
            uint32_t first = first_use_of(contraction, i);
            filter.is_dense &= sums->products[first].x == sums->products[i].x;
            if (first != i)
                continue;
            filter.weight_count++;
            uint64_t rank = constant_rank(contraction->lifter->formula, sums->products[i].w);
            filter.rank = rank < filter.rank ? rank : filter.rank;
        }
    }
    bool shares_weight = is_whole && filter.weight_count == 1;
    // A sum that lists none of its products has no weight and no tensor to go by.
    filter.is_done = is_separate || shares_weight || filter.weight_count == 0;
    FOR_EACH_SUM (&filter, sum)
        contraction->results[sum] = is_separate     ? PRODUCTS_ARE_SEPARATE
                                    : shares_weight ? PRODUCTS_SHARE_WEIGHT
                                                    : unlifted(UNLIFTED_CONTRACTION);
    return filter;
}

// Layers that are side by side on one tensor differ only in that each fills a buffer of its own.
static void tell_layers_apart(Contraction *contraction) {
    size_t count = contraction->filter_count;
    Keyed *order = scratch(contraction->lifter, Keyed, count);
    for (size_t i = 0; i < count; i++)
        order[i] = (Keyed){contraction->filters[i].place.buffer, (uint32_t)i};
    FOR_EACH_GROUP (contraction->lifter, group, order, count) {
        Place place = contraction->filters[group.items[0].item].place;
        size_t stored = 0;
        for (size_t i = 0; i < group.count; i++)
            FOR_EACH_SUM (&contraction->filters[group.items[i].item], sum)
                stored += contraction->sums->places[sum].buffer == place.buffer;
        if (group.count < 2 || stored != place.buffer_size)
            return;
    }
    for (size_t i = 0; i < count; i++)
        contraction->filters[i].layer = contraction->filters[i].place.buffer;
}

static int by_rank(const void *a, const void *b) {
    return ORDER_OF(((const Filter *)a)->rank, ((const Filter *)b)->rank);
}

ValueId contraction_weights(Lifter *lifter, const Tag *table, Shape shape, const char *axes) {
    return tag_is_dynamic(table[0]) ? view_build(lifter, table, shape, NULL)
                                    : constants_weights(lifter, table, shape, axes);
}

void contraction_lift(Lifter *lifter, const Sums *sums, Tag *results) {
    memset(results, 0, sums->count * sizeof *results);
    if (sums->starts[sums->count] == 0)
        return;
    SCRATCH_SCOPE(&lifter->arena);
    bool has_constants = !tag_is_dynamic(sums->products[0].w);
    size_t blocks =
        has_constants ? lifter->formula->constants.count : lifter->tensors->by_block.count;
    uint32_t *first_use = scratch(lifter, uint32_t, blocks * TAG_BLOCK);
    size_t count;
    Keyed *members = join_sums(lifter, sums, first_use, &count);
    Sums ordered = reorder(lifter, sums, members, count);
    uint32_t *origins = scratch(lifter, uint32_t, count);
    for (uint32_t i = 0; i < count; i++) {
        origins[i] = members[i].item;
        members[i].item = i;
    }
    for (uint32_t i = ordered.starts[count]; i-- > 0;)
        first_use[weight_number(ordered.products[i].w)] = i + 1;
    Filter *filters = scratch(lifter, Filter, keyed_count_groups(lifter, members, count));
    Contraction contraction = {lifter,  &ordered, first_use,
                               filters, 0,        scratch(lifter, Tag, count)};
    FOR_EACH_GROUP (lifter, group, members, count) {
        Filter filter = examine(&contraction, group);
        if (!filter.is_done)
            contraction.filters[contraction.filter_count++] = filter;
    }
    array_sort(contraction.filters, contraction.filter_count, sizeof(Filter), by_rank);
    tell_layers_apart(&contraction);
    dense_lift(&contraction, FEW_DENSE_LAYERS);
    convolution_lift(&contraction);
    if (has_constants)
        dense_lift(&contraction, SIZE_MAX);
    for (size_t i = 0; i < count; i++)
        results[origins[i]] = contraction.results[i];
}
