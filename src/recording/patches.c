#include "recording/patches.h"

#include <string.h>

#include "support/bits.h"

// How many steps from 0 stay within [-before, after], up to `wanted`.
static int64_t count_within(int64_t wanted, int64_t step, int64_t before, int64_t after) {
    return step == 0 ? wanted : min_of(wanted, 1 + (step > 0 ? after / step : before / -step));
}

Patch patch_next(TagReader *reader, const Tensors *tensors, size_t most) {
    const TagGrid *grid = reader->grid;
    Tag tag = grid->first + reader->row * grid->row_step + reader->column * grid->step;
    const Tensor *tensor = tensor_of(tensors, tag);
    Patch patch = {.tensor = tensor_number(tensors, tag),
                   .first = tag - tensor->first,
                   .step = (int32_t)grid->step,
                   .row_step = (int32_t)grid->row_step,
                   .height = 1};
    int64_t before = patch.first, after = tensor->size - 1 - patch.first;
    patch.width = count_within(min_of(grid->width - reader->column, (int64_t)most), patch.step,
                               before, after);
    if (patch.width == grid->width) {
        int64_t reach = (patch.width - 1) * patch.step;
        patch.height =
            count_within(min_of(grid->height - reader->row, (int64_t)most / patch.width),
                         patch.row_step, before + min_of(reach, 0), after - max_of(reach, 0));
    }
    reader->column += patch.width;
    if (reader->column == grid->width) {
        uint32_t row = reader->row + patch.height;
        *reader = row < grid->height ? (TagReader){grid, 0, row} : (TagReader){grid + 1, 0, 0};
    }
    return patch;
}

// A blocked or channels-last layout is a transposition, so a few rows at a time are taken column by
// column: both sides then stay within a few lines of the cache.
enum { BAND = 32 };

// It is inlined, so that `size` and `scatters` are constants in the usual case.
__attribute__((always_inline)) static inline void
copy_cells(Patch p, size_t size, bool scatters, const char *restrict from, char *restrict to) {
    int64_t run = p.step == 1 ? p.width : 1; // of cells that one memcpy takes
    for (int64_t top = 0; top < p.height; top += BAND) {
        int64_t bottom = min_of(top + BAND, p.height);
        for (int64_t column = 0; column < p.width; column += run) {
            for (int64_t row = top; row < bottom; row++) {
                int64_t cell = row * p.width + column;
                int64_t element = p.first + row * p.row_step + column * p.step;
                char *target = to + (scatters ? element : cell) * size;
                const char *source = from + (scatters ? cell : element) * size;
                if (p.step == 1)
                    memcpy(target, source, run * size);
                else
                    memcpy(target, source, size);
            }
        }
    }
}

void patch_scatter(const Patch *patch, size_t size, const void *cells, void *elements) {
    if (size == sizeof(float))
        copy_cells(*patch, sizeof(float), true, cells, elements);
    else
        copy_cells(*patch, size, true, cells, elements);
}

void patch_gather(const Patch *patch, size_t size, const void *elements, void *cells) {
    if (size == sizeof(float))
        copy_cells(*patch, sizeof(float), false, elements, cells);
    else
        copy_cells(*patch, size, false, elements, cells);
}

void patch_mark(const Patch *patch, bool *elements) {
    Patch p = *patch;
    if (p.step != 1 && p.row_step == 1)
        p = (Patch){p.tensor, p.first, p.row_step, p.step, p.height, p.width};
    for (int64_t row = 0; row < p.height; row++) {
        bool *start = elements + p.first + row * p.row_step;
        if (p.step == 1)
            memset(start, true, p.width);
        else
            for (int64_t column = 0; column < p.width; column++)
                start[column * p.step] = true;
    }
}
