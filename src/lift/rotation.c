// Pairs of elements that are turned by fixed angles, as in a rotary embedding. That also fits as
// many small convolutions, but is plainer as two products and a sum.
#include <math.h>

#include "lift/lifter.h"
#include "support/bits.h"

typedef struct {
    Lifter *lifter;
    size_t count;
    Product *sides[2]; // of each sum, by where their weights lie
    Keyed *members;    // the item is the sum's number
} Rotation;

static double square_of(const Lifter *lifter, Tag weight) {
    double number = float_of_bits(formula_bits(lifter->formula, weight));
    return number * number;
}

static bool is_pair(const Sums *sums, size_t sum) {
    return sums->totals[sum] == 2 && sums->starts[sum + 1] - sums->starts[sum] == 2;
}

// Trained filters do not all have one length.
static bool are_turns(const Lifter *lifter, const Sums *sums) {
    enum { FEWEST_CHANGES = 4 };
    size_t first = 0;
    while (first < sums->count && !is_pair(sums, first))
        first++;
    if (first == sums->count)
        return false;
    const Product *example = sums->products + sums->starts[first];
    double squares[] = {square_of(lifter, example[0].w), square_of(lifter, example[1].w)};
    double length = squares[0] + squares[1];
    size_t changes = 0;
    for (size_t i = first; i < sums->count; i++) {
        if (!is_pair(sums, i))
            continue;
        const Product *pair = sums->products + sums->starts[i];
        double square = square_of(lifter, pair[0].w);
        if (!(fabs(square + square_of(lifter, pair[1].w) - length) <= 1e-5 * length))
            return false;
        changes += square != squares[0] && square != squares[1];
    }
    return changes >= FEWEST_CHANGES;
}

// Sorts the sums by that side's elements. False unless these are different ones of one tensor.
static bool can_lead(const Rotation *rotation, const Product *side) {
    const Tensors *tensors = rotation->lifter->tensors;
    Keyed *members = rotation->members;
    for (size_t i = 0; i < rotation->count; i++)
        members[i].key = side[members[i].item].x;
    sort_keyed(rotation->lifter, members, rotation->count);
    for (size_t i = 1; i < rotation->count; i++)
        if (members[i].key == members[i - 1].key)
            return false;
    return tensor_number(tensors, (Tag)members[0].key) ==
           tensor_number(tensors, (Tag)members[rotation->count - 1].key);
}

// Gives each pair's span an axis of its own, along which the two halves can change places.
static Shape with_axis_of_pairs(const Rotation *rotation, Shape shape) {
    const Tensors *tensors = rotation->lifter->tensors;
    int64_t span = 0;
    for (size_t i = 0; i < rotation->count && span == 0; i++) {
        Tag a = rotation->sides[0][rotation->members[i].item].x;
        Tag b = rotation->sides[1][rotation->members[i].item].x;
        if (tensor_number(tensors, a) == tensor_number(tensors, b))
            span = 2 * llabs((int64_t)a - b);
    }
    int64_t width = shape.rank > 0 ? shape.dims[shape.rank - 1] : 1;
    if (span > 0 && width > span && width % span == 0 && shape.rank < MAX_RANK) {
        shape.dims[shape.rank - 1] /= span;
        shape.dims[shape.rank++] = span;
    }
    return shape;
}

static void emit(const Rotation *rotation, int leader, Tag *results) {
    Lifter *lifter = rotation->lifter;
    Tag *elements = scratch(lifter, Tag, rotation->count);
    Tag *weights = scratch(lifter, Tag, rotation->count);
    Shape shape = {0};
    ValueId terms[2];
    for (int k = 0; k < 2; k++) {
        for (size_t i = 0; i < rotation->count; i++) {
            Product product = rotation->sides[k ^ leader][rotation->members[i].item];
            elements[i] = product.x;
            weights[i] = product.w;
        }
        if (k == 0)
            shape =
                with_axis_of_pairs(rotation, view_natural_shape(lifter, elements, rotation->count));
        ValueId factors[] = {view_build(lifter, elements, shape, NULL),
                             broadcast_build(lifter, weights, shape)};
        terms[k] = lifter_node(lifter, OP_MUL, factors, 2, NULL);
    }
    Tag first = lifter_elements(lifter, lifter_node(lifter, OP_ADD, terms, 2, NULL), false);
    for (size_t i = 0; i < rotation->count; i++)
        results[rotation->members[i].item] = first + (Tag)i;
}

// For several tensors at once, such as queries and keys.
static void emit_in_parts(const Rotation *rotation, Tag *results) {
    Lifter *lifter = rotation->lifter;
    size_t count = rotation->count;
    Tag *terms[] = {scratch(lifter, Tag, count), scratch(lifter, Tag, count)};
    Tag *weights = scratch(lifter, Tag, count);
    for (int k = 0; k < 2; k++) {
        for (size_t i = 0; i < count; i++) {
            terms[k][i] = rotation->sides[k][rotation->members[i].item].x;
            weights[i] = rotation->sides[k][rotation->members[i].item].w;
        }
        elementwise_lift(lifter, OP_MUL, 2, (const Tag *[]){terms[k], weights}, count, terms[k]);
    }
    elementwise_lift(lifter, OP_ADD, 2, (const Tag *[]){terms[0], terms[1]}, count, terms[0]);
    for (size_t i = 0; i < count; i++)
        results[rotation->members[i].item] = terms[0][i];
}

static Sums without_pairs(Lifter *lifter, const Sums *sums) {
    uint32_t *starts = scratch(lifter, uint32_t, sums->count + 1);
    uint32_t *totals = scratch(lifter, uint32_t, sums->count);
    Product *products = scratch(lifter, Product, sums->starts[sums->count]);
    for (size_t i = 0; i < sums->count; i++) {
        uint32_t known = is_pair(sums, i) ? 0 : sums->starts[i + 1] - sums->starts[i];
        memcpy(products + starts[i], sums->products + sums->starts[i], known * sizeof *products);
        starts[i + 1] = starts[i] + known;
        totals[i] = is_pair(sums, i) ? 0 : sums->totals[i];
    }
    return (Sums){sums->count, starts, products, totals, sums->places, sums->elided, sums->factors};
}

Sums rotation_lift(Lifter *lifter, const Sums *sums, Tag *results) {
    if (!are_turns(lifter, sums))
        return *sums;
    Rotation rotation = {
        .lifter = lifter,
        .sides = {scratch(lifter, Product, sums->count), scratch(lifter, Product, sums->count)},
        .members = scratch(lifter, Keyed, sums->count)};
    for (size_t i = 0; i < sums->count; i++) {
        const Product *pair = sums->products + sums->starts[i];
        if (!is_pair(sums, i))
            continue;
        bool swaps =
            constant_rank(lifter->formula, pair[0].w) > constant_rank(lifter->formula, pair[1].w);
        for (int k = 0; k < 2; k++)
            rotation.sides[k ^ swaps][i] =
                (Product){tensors_resolve(lifter->tensors, pair[k].x), pair[k].w};
        rotation.members[rotation.count++].item = (uint32_t)i;
    }
    if (can_lead(&rotation, rotation.sides[0]))
        emit(&rotation, 0, results);
    else if (can_lead(&rotation, rotation.sides[1]))
        emit(&rotation, 1, results);
    else
        emit_in_parts(&rotation, results);
    return without_pairs(lifter, sums);
}
