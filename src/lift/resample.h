// Pad and Resize, found from a list of results in any layout, each a mix of elements of one tensor.
#pragma once

#include "lift/lifter.h"

enum { MAX_MIXED = 1 << MAX_SPATIAL_RANK };

// One result, as a weighted sum of different elements. With none, it is the padding's constant.
typedef struct {
    int count;
    Tag elements[MAX_MIXED];
    double weights[MAX_MIXED];
} Mix;

typedef struct {
    Tensor tensor;
    size_t count;
    void (*read)(const void *context, size_t index, Mix *mix);
    const void *context;
    bool interpolates;
    bool only_maps; // no batch or channel is added
    // If some are the constant: the indices of the others, as many as the tensor has elements.
    const uint32_t *positions;
    float constant;
} Mixes;

// Adds the operator, and gives each result its element. False if none fits.
bool resample_lift(Lifter *lifter, const Mixes *mixes, Tag *results);
// For a table of one tensor's elements and of constants.
bool resample_copies(Lifter *lifter, const Tag *table, size_t count, bool only_maps, Tag *results);
