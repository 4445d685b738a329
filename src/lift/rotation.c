// Pairs of elements that are rotated by fixed angles, as in a rotary embedding. That also fits as
// many small convolutions, but is plainer as two products and a sum.
#include <math.h>

#include "lift/sums.h"

typedef struct {
    Lifter *lifter;
    size_t count;
    Product *sides[2]; // of each sum, by where their weights lie
    Keyed *members;    // the item is the sum's number
} Rotation;

static double square_of(const Lifter *lifter, Tag weight) {
    double number = constant_float(lifter->formula, weight);
    return number * number;
}

static bool is_pair(const Sums *sums, size_t sum) {
    return sums->totals[sum] == 2 && sums_known(sums, sum) == 2;
}

// Trained filters do not all have one length.
static bool are_rotations(const Lifter *lifter, const Sums *sums) {
    enum { FEWEST_CHANGES = 4 };   // of the angle; one pair of weights for all is a plain Conv
    const double tolerance = 1e-5; // for sines and cosines that were computed in floats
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
        if (!(fabs(square + square_of(lifter, pair[1].w) - length) <= tolerance * length))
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
    return keyed_count_groups(rotation->lifter, members, rotation->count) == rotation->count &&
           tensors_share(tensors, (Tag)members[0].key, (Tag)members[rotation->count - 1].key);
}

// Gives each pair's span an axis of its own, along which the two halves can change places.
static Shape with_axis_of_pairs(const Rotation *rotation, Shape shape) {
    const Tensors *tensors = rotation->lifter->tensors;
    int64_t span = 0;
    for (size_t i = 0; i < rotation->count && span == 0; i++) {
        Tag a = rotation->sides[0][rotation->members[i].item].x;
        Tag b = rotation->sides[1][rotation->members[i].item].x;
        if (tensors_share(tensors, a, b))
            span = 2 * llabs((int64_t)a - b);
    }
    int64_t width = shape.rank > 0 ? shape.dims[shape.rank - 1] : 1;
    if (span > 0 && width > span && width % span == 0)
        shape_split_axis(&shape, shape.rank - 1, span);
    return shape;
}

// One side's factors, in the order of the members.
static void list_side(const Rotation *rotation, int side, Tag *elements, Tag *weights) {
    for (size_t i = 0; i < rotation->count; i++) {
        Product product = rotation->sides[side][rotation->members[i].item];
        elements[i] = product.x;
        weights[i] = product.w;
    }
}

static void emit(const Rotation *rotation, int leader, Tag *results) {
    Lifter *lifter = rotation->lifter;
    Tag *elements = scratch(lifter, Tag, rotation->count);
    Tag *weights = scratch(lifter, Tag, rotation->count);
    Shape shape = {0};
    ValueId terms[2];
    for (int k = 0; k < 2; k++) {
        list_side(rotation, k ^ leader, elements, weights);
        if (k == 0)
            shape =
                with_axis_of_pairs(rotation, view_natural_shape(lifter, elements, rotation->count));
        ValueId x = view_build(lifter, elements, shape, NULL);
        terms[k] = lifter_add(lifter, OP_MUL, NULL, x, broadcast_build(lifter, weights, shape));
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
        list_side(rotation, k, terms[k], weights);
        elementwise_binary(lifter, OP_MUL, terms[k], weights, count);
    }
    elementwise_binary(lifter, OP_ADD, terms[0], terms[1], count);
    for (size_t i = 0; i < count; i++)
        results[rotation->members[i].item] = terms[0][i];
}

Sums rotation_lift(Lifter *lifter, const Sums *sums, Tag *results) {
    if (!are_rotations(lifter, sums))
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
    return sums_pick(lifter, sums, NULL, results, TAG_ZERO);
}
