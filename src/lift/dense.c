// Filters that are applied once, to whatever elements: the rows of a Gemm.
#include "lift/contraction.h"
#include "lift/sum_check.h"

typedef struct {
    Filter *filter;
    uint32_t sum;            // that has all the filter's weights
    const Product *products; // of that
} Row;

static bool is_complete(const Sums *sums, const Filter *filter, uint32_t sum) {
    return sums->totals[sum] == filter->weight_count &&
           sums_known(sums, sum) == filter->weight_count;
}

// Without a filter if it is no row of a Gemm.
static Row find_row(const Sums *sums, Filter *filter) {
    FOR_EACH_SUM (filter, sum)
        if (filter->is_dense && !filter->is_done && is_complete(sums, filter, sum))
            return (Row){filter, sum, sums->products + sums->starts[sum]};
    return (Row){0};
}

static bool is_copy_of_row(const Contraction *contraction, const Row *row, uint32_t sum) {
    const Sums *sums = contraction->sums;
    return sum == row->sum || (is_complete(sums, row->filter, sum) &&
                               sum_digest(contraction->lifter, sums, sum) ==
                                   sum_digest(contraction->lifter, sums, row->sum));
}

static void order_products(Lifter *lifter, const Product *products, size_t count, bool by_weight,
                           Keyed *order) {
    for (size_t i = 0; i < count; i++)
        order[i] = (Keyed){
            by_weight ? constant_rank(lifter->formula, products[i].w) : products[i].x, (uint32_t)i};
    sort_keyed(lifter, order, count);
}

// The columns follow the weights' order in memory, which is the source's, unless that makes no
// sense as a view of the elements.
uint32_t *dense_columns(Lifter *lifter, const Product *products, size_t width, Tag *operand) {
    Keyed *order = scratch(lifter, Keyed, width);
    uint32_t *columns = scratch(lifter, uint32_t, width);
    for (int by_weight = 1; by_weight >= 0; by_weight--) {
        order_products(lifter, products, width, by_weight, order);
        bool is_one_tensor = true;
        for (size_t i = 0; i < width; i++) {
            columns[order[i].item] = (uint32_t)i;
            operand[i] = products[order[i].item].x;
            is_one_tensor &= tensors_share(lifter->tensors, operand[i], operand[0]);
        }
        if (!is_one_tensor || strides_find(operand, width, &(Strides){0}))
            break;
    }
    return columns;
}

static ValueId gather_weights(Lifter *lifter, const Row *rows, const Keyed *members, size_t count,
                              const uint32_t *columns) {
    const Row *first = &rows[members[0].item];
    size_t width = first->filter->weight_count;
    Tag *weights = scratch(lifter, Tag, count * width);
    Keyed *first_order = scratch(lifter, Keyed, width);
    Keyed *order = scratch(lifter, Keyed, width);
    order_products(lifter, first->products, width, false, first_order);
    for (size_t r = 0; r < count; r++) {
        const Product *products = rows[members[r].item].products;
        bool in_same_order = true;
        for (size_t i = 0; i < width; i++) {
            in_same_order &= products[i].x == first->products[i].x;
            weights[r * width + columns[i]] = products[i].w;
        }
        if (in_same_order)
            continue;
        order_products(lifter, products, width, false, order);
        for (size_t i = 0; i < width; i++)
            weights[r * width + columns[first_order[i].item]] = products[order[i].item].w;
    }
    return contraction_weights(lifter, weights, SHAPE((int64_t)count, (int64_t)width), "OI");
}

static void emit(Contraction *contraction, const Row *rows, const Keyed *members, size_t count) {
    Lifter *lifter = contraction->lifter;
    SCRATCH_SCOPE(&lifter->arena);
    const Row *first_row = &rows[members[0].item];
    size_t width = first_row->filter->weight_count;
    Tag *operand = scratch(lifter, Tag, width);
    const uint32_t *columns = dense_columns(lifter, first_row->products, width, operand);
    ValueId x = view_build(lifter, operand, SHAPE(1, (int64_t)width), NULL);
    ValueId weights = gather_weights(lifter, rows, members, count, columns);
    Tag first = lifter_elements(lifter, lifter_add(lifter, OP_GEMM, NULL, x, weights), false);
    for (size_t r = 0; r < count; r++) {
        Filter *filter = rows[members[r].item].filter;
        filter->is_done = true;
        FOR_EACH_SUM (filter, sum)
            contraction->results[sum] = is_copy_of_row(contraction, &rows[members[r].item], sum)
                                            ? first + (Tag)r
                                            : unlifted(UNLIFTED_UNFINISHED);
    }
}

void dense_lift(Contraction *contraction, size_t most_operators) {
    Lifter *lifter = contraction->lifter;
    Row *rows = scratch(lifter, Row, contraction->filter_count);
    Keyed *members = scratch(lifter, Keyed, contraction->filter_count); // by the set of elements
    // Only this key shows that two rows have the same elements, so it must be unforeseeable.
    uint64_t seed = digest_of_pair(lifter->formula->seed, 0, 0);
    size_t count = 0;
    for (size_t i = 0; i < contraction->filter_count; i++) {
        Row row = find_row(contraction->sums, &contraction->filters[i]);
        if (!row.filter)
            continue;
        members[count] = (Keyed){row.filter->layer, (uint32_t)count};
        for (uint32_t k = 0; k < row.filter->weight_count; k++)
            members[count].key += hash_mix(seed << 32 | row.products[k].x, 0);
        rows[count++] = row;
    }
    if (keyed_number_groups(lifter, members, count) <= most_operators)
        FOR_EACH_GROUP (lifter, group, members, count)
            emit(contraction, rows, group.items, group.count);
}
