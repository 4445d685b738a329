// A table of elements, cut along one axis. A slab is all that has one coordinate there, such as one
// channel of each map of a batch.
#pragma once

#include "lift/lifter.h"

typedef struct {
    const Tag *table;
    Shape shape;
    int axis;
    int64_t outer, count, inner;
} Slabs;

static inline Slabs slabs_along(const Tag *table, Shape shape, int axis) {
    return (Slabs){table,
                   shape,
                   axis,
                   shape_span(&shape, 0, axis),
                   shape.dims[axis],
                   shape_span(&shape, axis + 1, shape.rank)};
}

static inline const Tag *slab_row(const Slabs *slabs, int64_t outer, int64_t slab) {
    return slabs->table + (outer * slabs->count + slab) * slabs->inner;
}

// shuffle.c: the table by way of channel shuffles; NO_VALUE if it shows none
ValueId shuffle_build(Lifter *lifter, const Slabs *slabs);
