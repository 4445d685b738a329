// Moves leave no trace in a formula, so an operator finds its operand as a table of elements.
// This file finds the moves again.
#include "lift/lifter.h"

enum { MAX_PIECES = 64, CONSTANTS = -1, MIXED = -2 };

// A table seen as slabs along one axis.
typedef struct {
    const Tag *table;
    Shape shape;
    int axis;
    int64_t outer, count, inner;
} Slabs;

static int64_t source_of(const Lifter *lifter, Tag tag) {
    return tag_is_dynamic(tag) ? (int64_t)tensor_number(lifter->tensors, tag) : CONSTANTS;
}

static Slabs slabs_along(const Tag *table, Shape shape, int axis) {
    int64_t units[MAX_RANK];
    shape_strides(&shape, units);
    int64_t count = shape.dims[axis];
    return (Slabs){table, shape,      axis, shape_size(&shape) / count / units[axis],
                   count, units[axis]};
}

static Tag slab_first(const Slabs *slabs, int64_t slab) {
    return slabs->table[slab * slabs->inner];
}

static int64_t slab_source(const Lifter *lifter, const Slabs *slabs, int64_t slab) {
    int64_t source = source_of(lifter, slab_first(slabs, slab));
    for (int64_t outer = 0; outer < slabs->outer; outer++)
        for (int64_t i = 0; i < slabs->inner; i++)
            if (source_of(lifter, slabs->table[(outer * slabs->count + slab) * slabs->inner + i]) !=
                source)
                return MIXED;
    return source;
}

// The table of the slabs that `order` names.
static Slabs pick_slabs(Lifter *lifter, const Slabs *slabs, const Keyed *order, int64_t count) {
    Tag *table = scratch(lifter, Tag, (size_t)(slabs->outer * count * slabs->inner));
    for (int64_t outer = 0; outer < slabs->outer; outer++)
        for (int64_t i = 0; i < count; i++)
            memcpy(table + (outer * count + i) * slabs->inner,
                   slabs->table + (outer * slabs->count + order[i].item) * slabs->inner,
                   (size_t)slabs->inner * sizeof(Tag));
    Shape shape = slabs->shape;
    shape.dims[slabs->axis] = count;
    return slabs_along(table, shape, slabs->axis);
}

static ValueId gather(Lifter *lifter, ValueId source, int axis, const uint32_t *indices,
                      int64_t count) {
    ValueId inputs[2] = {source};
    int64_t *data = lifter_constant(lifter, TYPE_INT64, SHAPE(count), &inputs[1])->data;
    for (int64_t i = 0; i < count; i++)
        data[i] = indices[i];
    return lifter_node(lifter, OP_GATHER, inputs, 2, &(Attributes){.axis = axis});
}

// Works for any table, and explains nothing.
static ValueId gather_flat(Lifter *lifter, const Tag *table, Shape shape) {
    size_t count = (size_t)shape_size(&shape);
    uint32_t *indices = scratch(lifter, uint32_t, count);
    uint32_t *starts = scratch(lifter, uint32_t, lifter->tensors->all.count); // plus one
    ValueId *parts = scratch(lifter, ValueId, count + 1);
    Tag *constants = scratch(lifter, Tag, count);
    size_t part_count = 0;
    uint32_t total = 0;
    for (size_t i = 0; i < count; i++)
        if (!tag_is_dynamic(table[i]))
            constants[indices[i] = total++] = table[i];
    if (total > 0)
        parts[part_count++] = constants_weights(lifter, constants, SHAPE(total), NULL);
    for (size_t i = 0; i < count; i++) {
        if (!tag_is_dynamic(table[i]))
            continue;
        const Tensor *tensor = tensor_of(lifter->tensors, table[i]);
        uint32_t *start = &starts[tensor_number(lifter->tensors, table[i])];
        if (*start == 0) {
            *start = total + 1;
            total += tensor->size;
            parts[part_count++] = lifter_reshape(lifter, tensor->value, SHAPE(tensor->size));
        }
        indices[i] = *start - 1 + (table[i] - tensor->first);
    }
    ValueId source =
        part_count == 1 ? parts[0] : lifter_node(lifter, OP_CONCAT, parts, part_count, NULL);
    return lifter_reshape(lifter, gather(lifter, source, 0, indices, (int64_t)count), shape);
}

// A piece is a run of evenly spaced slabs of one source.
static int64_t piece_end(const Lifter *lifter, const Slabs *slabs, int64_t begin) {
    int64_t source = source_of(lifter, slab_first(slabs, begin));
    int64_t end = begin + 1;
    while (end < slabs->count && source_of(lifter, slab_first(slabs, end)) == source &&
           (source == CONSTANTS || end == begin + 1 ||
            slab_first(slabs, end) - slab_first(slabs, end - 1) ==
                slab_first(slabs, begin + 1) - slab_first(slabs, begin)))
        end++;
    return end;
}

static int64_t count_pieces(const Lifter *lifter, const Slabs *slabs) {
    int64_t pieces = 0;
    for (int64_t begin = 0; begin < slabs->count; begin = piece_end(lifter, slabs, begin))
        pieces++;
    return pieces;
}

static Keyed *slabs_in_order(Lifter *lifter, const Slabs *slabs) {
    Keyed *order = scratch(lifter, Keyed, (size_t)slabs->count);
    for (int64_t i = 0; i < slabs->count; i++)
        order[i] = (Keyed){slab_first(slabs, i), (uint32_t)i};
    return order;
}

static ValueId concat_pieces(Lifter *lifter, const Slabs *slabs, const Shape *seen_as) {
    const Keyed *order = slabs_in_order(lifter, slabs);
    ValueId *pieces = scratch(lifter, ValueId, (size_t)slabs->count);
    size_t count = 0;
    for (int64_t begin = 0, end; begin < slabs->count; begin = end) {
        end = piece_end(lifter, slabs, begin);
        Slabs piece = pick_slabs(lifter, slabs, order + begin, end - begin);
        pieces[count++] = view_build(lifter, piece.table, piece.shape, seen_as);
    }
    return lifter_node(lifter, OP_CONCAT, pieces, count, &(Attributes){.axis = slabs->axis});
}

// Joins the slabs in the order of their sources, and then shuffles them.
static ValueId shuffle_slabs(Lifter *lifter, const Slabs *slabs, const Keyed *sorted,
                             const Shape *seen_as) {
    Slabs joined = pick_slabs(lifter, slabs, sorted, slabs->count);
    ValueId value = view_build(lifter, joined.table, joined.shape, seen_as);
    Tag first = lifter_elements(lifter, value, false);
    size_t size = (size_t)shape_size(&slabs->shape);
    Tag *elements = scratch(lifter, Tag, size);
    for (size_t i = 0; i < size; i++)
        elements[i] = first + (Tag)i;
    Keyed *inverse = scratch(lifter, Keyed, (size_t)slabs->count);
    uint32_t *indices = scratch(lifter, uint32_t, (size_t)slabs->count);
    for (int64_t i = 0; i < slabs->count; i++)
        inverse[sorted[i].item].item = indices[sorted[i].item] = (uint32_t)i;
    joined.table = elements;
    ValueId shuffled = slice_build(lifter, pick_slabs(lifter, &joined, inverse, slabs->count).table,
                                   slabs->shape, NULL);
    return shuffled != NO_VALUE ? shuffled
                                : gather(lifter, value, slabs->axis, indices, slabs->count);
}

static ValueId build_from_slabs(Lifter *lifter, const Slabs *slabs, const Shape *seen_as) {
    for (int64_t i = 0; i < slabs->count; i++)
        if (slab_source(lifter, slabs, i) == MIXED)
            return NO_VALUE;
    Keyed *sorted = slabs_in_order(lifter, slabs);
    sort_keyed(lifter, sorted, (size_t)slabs->count);
    Slabs joined = pick_slabs(lifter, slabs, sorted, slabs->count);
    int64_t pieces = count_pieces(lifter, slabs);
    int64_t fewest = count_pieces(lifter, &joined);
    if (pieces > fewest + 2 && fewest <= MAX_PIECES)
        return shuffle_slabs(lifter, slabs, sorted, seen_as);
    return pieces > 1 && pieces <= MAX_PIECES ? concat_pieces(lifter, slabs, seen_as) : NO_VALUE;
}

static ValueId build(Lifter *lifter, const Tag *table, Shape shape, const Shape *seen_as) {
    Slabs whole = {.table = table, .outer = 1, .count = 1, .inner = shape_size(&shape)};
    int64_t source = slab_source(lifter, &whole, 0);
    if (source == CONSTANTS)
        return constants_weights(lifter, table, shape, NULL);
    ValueId value = source == MIXED ? NO_VALUE : slice_build(lifter, table, shape, seen_as);
    for (int axis = 0; value == NO_VALUE && axis < shape.rank; axis++) {
        Slabs slabs = slabs_along(table, shape, axis);
        if (slabs.count > 1)
            value = build_from_slabs(lifter, &slabs, seen_as);
    }
    return value != NO_VALUE ? value : gather_flat(lifter, table, shape);
}

ValueId view_build(Lifter *lifter, const Tag *table, Shape shape, const Shape *seen_as) {
    ArenaMark mark = arena_mark(&lifter->arena);
    ValueId value = build(lifter, table, shape, seen_as);
    arena_release(&lifter->arena, mark);
    return value;
}
