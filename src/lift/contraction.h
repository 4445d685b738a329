// Sums that share weights are one filter: an output channel of a Conv, or a row of a Gemm.
#pragma once

#include "lift/sums.h"

typedef struct {
    const Keyed *sums; // `item` is the sum's number
    uint32_t sum_count;
    uint32_t weight_count;
    uint64_t rank;  // orders filters as their weights lie in memory
    Place place;    // of one of its sums, in the largest buffer that has any
    uint32_t layer; // differs between filters that are known to be of different layers
    bool is_dense;  // each weight meets only one element
    bool is_done;
} Filter;

typedef struct {
    Lifter *lifter;
    const Sums *sums;
    const uint32_t *first_use; // by weight: the number of a product that has it, plus one
    Filter *filters;           // by rank
    size_t filter_count;
    Tag *results;
} Contraction;

static inline uint32_t weight_number(Tag weight) {
    return weight & ~FIRST_ELEMENT;
}

static inline uint32_t first_use_of(const Contraction *contraction, uint32_t product) {
    return contraction->first_use[weight_number(contraction->sums->products[product].w)] - 1;
}

// Sets `sum` to the number of each of the filter's sums.
#define FOR_EACH_SUM(filter, sum)   \
    for (uint32_t member_ = 0, sum; \
         member_ < (filter)->sum_count && ((sum) = (filter)->sums[member_].item, true); member_++)

// The tensor that the filter's first product has an element of.
static inline const Tensor *filter_source(const Contraction *contraction, const Filter *filter) {
    const Sums *sums = contraction->sums;
    return tensor_of(contraction->lifter->tensors,
                     sums->products[sums->starts[filter->sums[0].item]].x);
}

// As constants_weights, but the weights may be elements too.
ValueId contraction_weights(Lifter *lifter, const Tag *table, Shape shape, const char *axes);

// dense.c: returns each product's column, and lists the columns' elements in `operand`.
uint32_t *dense_columns(Lifter *lifter, const Product *products, size_t width, Tag *operand);

// Each lifts the filters that it can, of those that are not done.
void dense_lift(Contraction *contraction, size_t most_operators);
void convolution_lift(Contraction *contraction);
