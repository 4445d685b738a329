// Moves leave no trace in a formula, so an operator finds its operand as a table of elements.
// This file finds the moves again.
#include "lift/resample.h"
#include "lift/slabs.h"

// Past MAX_PIECES of a Concat, or MANY_NODES for one tensor, a Gather is easier to read. A shuffle
// takes further nodes, and so must save more than SHUFFLE_COST pieces.
enum { MAX_PIECES = 64, MANY_NODES = 16, SHUFFLE_COST = 2 };
enum { CONSTANTS = -1, MIXED = -2 }; // in place of a tensor's number

static int64_t source_of(const Lifter *lifter, Tag tag) {
    return tag_is_dynamic(tag) ? (int64_t)tensor_number(lifter->tensors, tag) : CONSTANTS;
}

// The slab's first element, or a constant if it has none.
static Tag slab_first(const Slabs *slabs, int64_t slab) {
    for (int64_t outer = 0; outer < slabs->outer; outer++)
        for (int64_t i = 0; i < slabs->inner; i++)
            if (tag_is_dynamic(slab_row(slabs, outer, slab)[i]))
                return slab_row(slabs, outer, slab)[i];
    return TAG_ZERO;
}

// Constants among the elements do not count, since they may be padding.
static int64_t slab_source(const Lifter *lifter, const Slabs *slabs, int64_t slab) {
    int64_t source = source_of(lifter, slab_first(slabs, slab));
    for (int64_t outer = 0; outer < slabs->outer; outer++) {
        const Tag *row = slab_row(slabs, outer, slab);
        for (int64_t i = 0; i < slabs->inner; i++)
            if (tag_is_dynamic(row[i]) && source_of(lifter, row[i]) != source)
                return MIXED;
    }
    return source;
}

static int64_t table_source(const Lifter *lifter, const Tag *table, size_t count) {
    return slab_source(
        lifter, &(Slabs){.table = table, .outer = 1, .count = 1, .inner = (int64_t)count}, 0);
}

static bool has_pure_slabs(const Lifter *lifter, const Slabs *slabs) {
    for (int64_t i = 0; i < slabs->count; i++)
        if (slab_source(lifter, slabs, i) == MIXED)
            return false;
    return true;
}

static bool has_constants(const Tag *table, size_t count) {
    for (size_t i = 0; i < count; i++)
        if (!tag_is_dynamic(table[i]))
            return true;
    return false;
}

// The table of the slabs that `order` names.
static Slabs pick_slabs(Lifter *lifter, const Slabs *slabs, const Keyed *order, int64_t count) {
    Tag *table = scratch(lifter, Tag, (size_t)(slabs->outer * count * slabs->inner));
    for (int64_t outer = 0; outer < slabs->outer; outer++)
        for (int64_t i = 0; i < count; i++)
            memcpy(table + (outer * count + i) * slabs->inner,
                   slab_row(slabs, outer, order[i].item), (size_t)slabs->inner * sizeof(Tag));
    Shape shape = slabs->shape;
    shape.dims[slabs->axis] = count;
    return slabs_along(table, shape, slabs->axis);
}

ValueId view_gather(Lifter *lifter, const Tag *table, Shape shape) {
    size_t count = (size_t)shape_size(&shape);
    uint32_t *indices = scratch(lifter, uint32_t, count);
    uint32_t *starts = scratch(lifter, uint32_t, lifter->tensors->all.count); // plus one
    ValueId *parts = scratch(lifter, ValueId, count + 1);
    Tag *constants = scratch(lifter, Tag, count);
    size_t part_count = 0;
    uint32_t total = 0;
    if (table_source(lifter, table, count) == CONSTANTS)
        return constants_weights(lifter, table, shape, NULL);
    for (size_t i = 0; i < count; i++) {
        if (tag_is_dynamic(table[i]))
            continue;
        if (total == 0 || constants[total - 1] != table[i])
            constants[total++] = table[i];
        indices[i] = total - 1;
    }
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
    return lifter_reshape(lifter, gather_along(lifter, source, 0, indices, (int64_t)count), shape);
}

// A piece is a run of slabs of one source, evenly spaced if `is_even`.
static int64_t piece_end(const Lifter *lifter, const Slabs *slabs, int64_t begin, bool is_even) {
    int64_t source = source_of(lifter, slab_first(slabs, begin));
    int64_t end = begin + 1;
    while (end < slabs->count && source_of(lifter, slab_first(slabs, end)) == source &&
           (!is_even || source == CONSTANTS || end == begin + 1 ||
            slab_first(slabs, end) - slab_first(slabs, end - 1) ==
                slab_first(slabs, begin + 1) - slab_first(slabs, begin)))
        end++;
    return end;
}

static int64_t count_pieces(const Lifter *lifter, const Slabs *slabs, bool is_even) {
    int64_t pieces = 0;
    for (int64_t begin = 0; begin < slabs->count; begin = piece_end(lifter, slabs, begin, is_even))
        pieces++;
    return pieces;
}

static Keyed *slabs_in_order(Lifter *lifter, const Slabs *slabs) {
    Keyed *order = scratch(lifter, Keyed, (size_t)slabs->count);
    for (int64_t i = 0; i < slabs->count; i++)
        order[i] = (Keyed){slab_first(slabs, i), (uint32_t)i};
    return order;
}

static ValueId concat_pieces(Lifter *lifter, const Slabs *slabs, bool is_even,
                             const Shape *seen_as) {
    const Keyed *order = slabs_in_order(lifter, slabs);
    ValueId *pieces = scratch(lifter, ValueId, (size_t)slabs->count);
    size_t count = 0;
    for (int64_t begin = 0, end; begin < slabs->count; begin = end) {
        end = piece_end(lifter, slabs, begin, is_even);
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
                                : gather_along(lifter, value, slabs->axis, indices, slabs->count);
}

static ValueId build_from_slabs(Lifter *lifter, const Slabs *slabs, const Shape *seen_as) {
    if (!has_pure_slabs(lifter, slabs))
        return NO_VALUE;
    ValueId value = shuffle_build(lifter, slabs);
    if (value != NO_VALUE)
        return value;
    Keyed *sorted = slabs_in_order(lifter, slabs);
    sort_keyed(lifter, sorted, (size_t)slabs->count);
    Slabs joined = pick_slabs(lifter, slabs, sorted, slabs->count);
    // A run of one source is left whole, to be a view of its own.
    int64_t pieces = count_pieces(lifter, slabs, false);
    if (pieces > 1 &&
        pieces <= min_of(count_pieces(lifter, &joined, false) + SHUFFLE_COST, MAX_PIECES))
        return concat_pieces(lifter, slabs, false, seen_as);
    pieces = count_pieces(lifter, slabs, true);
    int64_t fewest = count_pieces(lifter, &joined, true);
    if (pieces > fewest + SHUFFLE_COST && fewest <= MAX_PIECES)
        return shuffle_slabs(lifter, slabs, sorted, seen_as);
    return pieces > 1 && pieces <= MAX_PIECES ? concat_pieces(lifter, slabs, true, seen_as)
                                              : NO_VALUE;
}

// Whether every tensor in the table has the slabs' shape, but for their axis.
static bool joins_own_shapes(const Lifter *lifter, const Slabs *slabs) {
    for (int64_t i = 0; i < slabs->count; i++) {
        Tag first = slab_first(slabs, i);
        if (!tag_is_dynamic(first))
            return false;
        Shape own = shape_of_element(lifter, first);
        own.dims[slabs->axis] = slabs->count;
        if (!shape_equal(&own, &slabs->shape))
            return false;
    }
    return has_pure_slabs(lifter, slabs);
}

static bool sources_repeat(const Lifter *lifter, const Tag *table, int64_t count, int64_t period) {
    for (int64_t i = period; i < count; i++)
        if (source_of(lifter, table[i]) != source_of(lifter, table[i - period]))
            return false;
    return true;
}

// A shape in which a flat table of several sources is a Concat along one axis.
static Shape joined_shape(const Lifter *lifter, const Tag *table, int64_t count) {
    Shape own = tag_is_dynamic(table[0]) ? shape_of_element(lifter, table[0]) : (Shape){0};
    // Channels are the likeliest, and the batch the least.
    for (int attempt = 1; attempt <= own.rank; attempt++) {
        int axis = attempt % own.rank;
        Shape shape = own;
        int64_t slab_size = shape_size(&own) / own.dims[axis];
        shape.dims[axis] = count / slab_size;
        Slabs slabs = slabs_along(table, shape, axis);
        if (count % slab_size == 0 && joins_own_shapes(lifter, &slabs))
            return shape;
    }
    int64_t period = 2;
    while (period < count && (count % period != 0 || !sources_repeat(lifter, table, count, period)))
        period++;
    return SHAPE(count / period, period);
}

// The table as elements of a Pad or Resize of its one tensor, or else the table itself.
static const Tag *resampled(Lifter *lifter, const Tag *table, size_t count, int64_t source) {
    if (source < 0 || count <= lifter->tensors->all.items[source].size)
        return table;
    Tag *elements = scratch(lifter, Tag, count);
    return resample_copies(lifter, table, count, false, elements) ? elements : table;
}

static ValueId build_in_pieces(Lifter *lifter, const Tag *table, Shape shape,
                               const Shape *seen_as) {
    ValueId value = NO_VALUE;
    for (int axis = 0; value == NO_VALUE && axis < shape.rank; axis++) {
        Slabs slabs = slabs_along(table, shape, axis);
        if (slabs.count > 1)
            value = build_from_slabs(lifter, &slabs, seen_as);
    }
    return value;
}

static bool is_whole_tensor(const Lifter *lifter, const Tag *table, size_t count) {
    const Tensor *tensor = tag_is_dynamic(table[0]) ? tensor_of(lifter->tensors, table[0]) : NULL;
    if (!tensor || tensor->size != count)
        return false;
    Tag differences = 0;
    for (size_t i = 0; i < count; i++)
        differences |= table[i] ^ (tensor->first + (Tag)i);
    return differences == 0;
}

bool table_is_permutation(Lifter *lifter, const Tag *table, size_t count) {
    const Tensor *tensor = tag_is_dynamic(table[0]) ? tensor_of(lifter->tensors, table[0]) : NULL;
    if (!tensor || tensor->size != count || is_whole_tensor(lifter, table, count))
        return tensor && tensor->size == count;
    SCRATCH_SCOPE(&lifter->arena);
    uint8_t *is_seen = scratch(lifter, uint8_t, count + 1);
    for (size_t i = 0; i < count; i++)
        is_seen[min_of(table[i] - tensor->first, (int64_t)count)] = 1;
    return !memchr(is_seen, 0, count);
}

const Tag *table_transposed(Lifter *lifter, const Tag *table, int64_t count, int64_t height,
                            int64_t width) {
    Tag *transposed = scratch(lifter, Tag, (size_t)(count * height * width));
    for (Tag *matrix = transposed; count-- > 0; matrix += height * width)
        for (int64_t row = 0; row < height; row++)
            for (int64_t column = 0; column < width; column++)
                matrix[column * height + row] = *table++;
    return transposed;
}

static ValueId build(Lifter *lifter, const Tag *table, Shape shape, const Shape *seen_as) {
    size_t count = (size_t)shape_size(&shape);
    if (is_whole_tensor(lifter, table, count))
        return lifter_reshape(lifter, tensor_of(lifter->tensors, table[0])->value, shape);
    int64_t source = table_source(lifter, table, count);
    if (source == CONSTANTS)
        return constants_weights(lifter, table, shape, NULL);
    table = resampled(lifter, table, count, source);
    bool is_of_one_tensor = source != MIXED && !has_constants(table, count);
    size_t first_node = lifter->graph->nodes.count;
    ValueId value = is_of_one_tensor ? slice_build(lifter, table, shape, seen_as) : NO_VALUE;
    bool is_flat = shape.rank > 0 && shape.dims[shape.rank - 1] == (int64_t)count;
    if (value == NO_VALUE && !is_flat)
        value = build_in_pieces(lifter, table, shape, seen_as);
    if (value == NO_VALUE && (is_flat || source == MIXED))
        value = build_in_pieces(
            lifter, table, source == MIXED ? joined_shape(lifter, table, (int64_t)count) : shape,
            seen_as);
    if (is_of_one_tensor &&
        (value == NO_VALUE || lifter->graph->nodes.count - first_node > MANY_NODES)) {
        ValueId gathered = gather_runs(lifter, table, shape);
        value = gathered != NO_VALUE ? gathered : value;
    }
    return value != NO_VALUE ? lifter_reshape(lifter, value, shape)
                             : view_gather(lifter, table, shape);
}

ValueId view_build(Lifter *lifter, const Tag *table, Shape shape, const Shape *seen_as) {
    SCRATCH_SCOPE(&lifter->arena);
    const Tag *originals = lifter_resolved(lifter, table, (size_t)shape_size(&shape));
    return build(lifter, originals, shape, originals[0] == table[0] ? seen_as : NULL);
}

ValueId view_build_any_shape(Lifter *lifter, const Tag *table, size_t count) {
    int64_t source = table_source(lifter, table, count);
    table = resampled(lifter, table, count, source);
    Shape shape = source == MIXED               ? joined_shape(lifter, table, (int64_t)count)
                  : has_constants(table, count) ? SHAPE(1, (int64_t)count)
                                                : view_natural_shape(lifter, table, count);
    return view_build(lifter, table, shape, NULL);
}
