// A region's cells in rectangles, so that loops over them need not look at each tag.
#pragma once

#include "lift/tensors.h"
#include "recording/tag_list.h"

// Consecutive cells, row by row, that hold evenly spaced elements of one tensor.
typedef struct {
    uint32_t tensor;
    int64_t first, step, row_step; // in the tensor
    int64_t width, height;
} Patch;

static inline size_t patch_size(const Patch *patch) {
    return (size_t)(patch->width * patch->height);
}

// Takes from 1 to `most` cells. The reader must have that many left.
Patch patch_next(TagReader *reader, const Tensors *tensors, size_t most);

// These copy between a tensor's elements and the patch's cells, each of `size` bytes.
void patch_scatter(const Patch *patch, size_t size, const void *cells, void *elements);
void patch_gather(const Patch *patch, size_t size, const void *elements, void *cells);
void patch_mark(const Patch *patch, bool *elements);
