// Finds the axes along which an operand only repeats.
#include "lift/lifter.h"

// Elements repeat when they are the same one, and constants when they are equal.
static const Tag *comparable(Lifter *lifter, const Tag *table, size_t count) {
    enum { REMEMBERED = 4096 }; // fingerprints, in a cache
    if (tag_is_dynamic(table[0]))
        return table;
    Tag *fingerprints = scratch(lifter, Tag, count);
    // Arithmetic that only some have been through, such as adding a product of padding, is not
    // kept.
    const Formula *formula = lifter->formula;
    bool are_alike = true;
    for (size_t i = 0; i < count; i++) {
        are_alike &= formula_op(formula, table[i]) == formula_op(formula, table[0]);
        fingerprints[i] = constant_hash(formula, table[i]);
    }
    if (!are_alike || formula_op(formula, table[0]) == EXPR_WORD)
        return fingerprints;
    struct {
        Tag constant;
        uint32_t print;
    } recent[REMEMBERED] = {0};
    for (size_t i = 0; i < count; i++) {
        size_t slot = hash_mix(table[i], 0) % REMEMBERED;
        if (recent[slot].constant != table[i]) {
            recent[slot].constant = table[i];
            recent[slot].print = constant_fingerprint(formula, table[i]);
        }
        fingerprints[i] = recent[slot].print;
    }
    return fingerprints;
}

// Whether each run of `size` entries, `spacing` apart, is one entry repeated.
static bool repeats(const Tag *keys, int64_t count, int64_t size, int64_t spacing) {
    for (int64_t block = 0; block < count; block += size * spacing)
        if (memcmp(keys + block, keys + block + spacing,
                   (size_t)((size - 1) * spacing) * sizeof(Tag)) != 0)
            return false;
    return true;
}

// The size of the inner part if the axis splits into one part that repeats and one that does not.
static int64_t find_split(const Tag *keys, int64_t count, int64_t size, int64_t spacing) {
    if (repeats(keys, count, size, spacing))
        return 1;
    for (int64_t parts = 2; parts < size; parts++) {
        if (size % parts != 0)
            continue;
        if (repeats(keys, count, size / parts, spacing))
            return size / parts;
        if (repeats(keys, count, size / parts, spacing * parts))
            return parts;
    }
    return 1;
}

void broadcast_refine(Lifter *lifter, const Tag *table, Shape *shape) {
    // Constants can be equal by chance, which is no reason to doubt the shape of a map.
    if (!tag_is_dynamic(table[0]) && shape->rank > 2)
        return;
    int64_t count = shape_size(shape);
    const Tag *keys = comparable(lifter, table, (size_t)count);
    for (int axis = 0; axis < shape->rank && shape->rank < MAX_RANK;) {
        int64_t units[MAX_RANK];
        shape_strides(shape, units);
        int64_t inner = find_split(keys, count, shape->dims[axis], units[axis]);
        if (inner == 1)
            axis++;
        else
            shape_split_axis(shape, axis, inner);
    }
}

const Tag *broadcast_narrow(Lifter *lifter, const Tag *keys, const Tag *table, Shape *shape) {
    int64_t units[MAX_RANK], count = shape_size(shape);
    shape_strides(shape, units);
    for (int axis = 0; axis < shape->rank; axis++)
        if (shape->dims[axis] > 1 && repeats(keys, count, shape->dims[axis], units[axis]))
            shape->dims[axis] = 1;
    if (count == shape_size(shape))
        return table;
    count = shape_size(shape);
    Tag *firsts = scratch(lifter, Tag, (size_t)count);
    for (int64_t i = 0; i < count; i++) {
        int64_t at = 0;
        for (int64_t axis = shape->rank - 1, rest = i; axis >= 0; rest /= shape->dims[axis--])
            at += rest % shape->dims[axis] * units[axis];
        firsts[i] = table[at];
    }
    return firsts;
}

ValueId broadcast_build(Lifter *lifter, const Tag *table, Shape shape) {
    SCRATCH_SCOPE(&lifter->arena);
    table = broadcast_narrow(lifter, table, table, &shape);
    if (tag_is_dynamic(table[0]))
        return view_build(lifter, table, shape, NULL);
    table = broadcast_narrow(lifter, comparable(lifter, table, (size_t)shape_size(&shape)), table,
                             &shape);
    return constants_build(lifter, table, shape);
}
