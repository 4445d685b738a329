// A long list of tags, read from start to end. Those of a buffer are evenly spaced in rows,
// whatever its layout, and then take almost no room.
#pragma once

#include "expr/formula.h"

typedef struct {
    Tag first, step, row_step;
    uint32_t width, height;
} TagGrid;

// A zeroed list is empty.
typedef struct {
    LIST(TagGrid) grids; // the last has one row, which may still grow
    size_t count;
} TagList;

typedef struct {
    const TagGrid *grid;
    uint32_t column, row;
} TagReader;

bool tag_list_push(TagList *list, Tag tag);
bool tag_list_append(TagList *list, const Tag *tags, size_t count);
void tag_list_free(TagList *list);

static inline TagReader tag_list_read(const TagList *list) {
    return (TagReader){.grid = list->grids.items};
}

static inline Tag tag_reader_next(TagReader *reader) {
    const TagGrid *grid = reader->grid;
    Tag tag = grid->first + reader->row * grid->row_step + reader->column * grid->step;
    if (++reader->column == grid->width)
        *reader = reader->row + 1 < grid->height ? (TagReader){grid, 0, reader->row + 1}
                                                 : (TagReader){grid + 1, 0, 0};
    return tag;
}
