// The recognisers for the parts of sums, maxima and minima. Each gives every sum or window its
// element, or the reason why it has none.
#pragma once

#include "lift/lifter.h"

// reduction.c: list i is elements[starts[i]] up to elements[starts[i + 1]], sorted, of one tensor
typedef struct {
    size_t count;
    const uint32_t *starts;
    const Tag *elements;
    // For pool_lift: the lists have only their first and last element, but for that of `whole`.
    bool has_corners;
    size_t whole;
    uint32_t *digests; // with corners: gets the sum of the hashes of each window's elements, less
    uint32_t neutral;  // this for each
    const uint32_t *places; // in their buffer, of the results; may be NULL
} Windows;

static inline Op reduction_of(Op op) {
    return op == OP_ADD ? OP_REDUCE_SUM : op == OP_MAX ? OP_REDUCE_MAX : OP_REDUCE_MIN;
}

// `op` is OP_ADD, OP_MAX or OP_MIN. All the windows are of one tensor.
void reduction_lift(Lifter *lifter, Op op, const Windows *windows, Tag *results);
// pool.c: false if the windows do not slide over a map
bool pool_lift(Lifter *lifter, Op op, const Windows *windows, bool own_shape_only, Tag *results);
// For a map so small that several windows are equal. False unless the pool keeps the map's size.
bool pool_lift_small_map(Lifter *lifter, Op op, const Windows *windows, Tag *results);

// contraction.c
typedef struct {
    Tag x, w; // an element, and a constant or an element of a newer tensor
} Product;

// Where the program stored what it made of a sum. A size of 0 means nowhere.
typedef struct {
    uint32_t index, buffer_size;
    uint32_t buffer; // equal for the places of one buffer, and otherwise not
} Place;

// An element that was still a node when the program multiplied it has that node's hash in digests.
typedef struct {
    size_t count;
    uint32_t **by_tensor; // and then by element; NULL for a tensor that has none such
} FactorHashes;

// Sums of products, of which only some are known: each weight in at least one.
typedef struct {
    size_t count;
    const uint32_t *starts;
    const Product *products;
    const uint32_t *totals; // how many products each sum has, known or not
    const Place *places;
    const uint32_t *elided;      // the digest of each sum's other products; NULL if all are known
    const FactorHashes *factors; // may be NULL
} Sums;

static inline uint32_t sums_known(const Sums *sums, size_t sum) {
    return sums->starts[sum + 1] - sums->starts[sum];
}

// Sets `product` to the number of each known product of one sum.
#define FOR_EACH_PRODUCT(sums, sum, product) \
    for (uint32_t product = (sums)->starts[sum]; (product) < (sums)->starts[(sum) + 1]; (product)++)

// Results that leave the work to the caller, for sums that are wholly known.
#define PRODUCTS_ARE_SEPARATE TAG_ZERO    // each is an elementwise multiplication
#define PRODUCTS_SHARE_WEIGHT TAG_UNNAMED // a scaled sum of elements

// The weights are all constants or all elements.
void contraction_lift(Lifter *lifter, const Sums *sums, Tag *results);

// rotation.c: for constant weights. Returns the sums that are left.
Sums rotation_lift(Lifter *lifter, const Sums *sums, Tag *results);

// matmul.c: for wholly known sums whose weights are elements. Those that are no contraction get
// PRODUCTS_ARE_SEPARATE.
void matmul_lift(Lifter *lifter, const Sums *sums, Tag *results);

// As when a compiler has multiplied a gate into the weights of the layer after it.
bool matmul_is_scaled_weight(const Lifter *lifter, Tag element);

// runs.c: known products that are too many to list
typedef struct {
    Product first, step;
    uint32_t count;
} ProductRun;

typedef struct {
    const uint32_t *starts; // by sum
    const ProductRun *runs;
} Runs;

// Lifts a large dense layer, a row at a time, and returns the other sums with their runs listed.
Sums runs_lift(Lifter *lifter, const Sums *sums, const Runs *runs, Tag *results);
// The sums whose entry in `results` is `wanted`; the others become empty. `runs` may be NULL.
Sums sums_pick(Lifter *lifter, const Sums *sums, const Runs *runs, const Tag *results, Tag wanted);

// spelling.c: for a lifter that may spell out. Empty sums and windows get TAG_ZERO as their result.
// Each weight may be a constant or an element. A sum with unknown products stays unlifted.
void spell_out_products(Lifter *lifter, const Sums *sums, Tag *results);
// The windows may hold elements of any tensors, in any order.
void spell_out_windows(Lifter *lifter, Op op, const Windows *windows, const Place *places,
                       Tag *results);
