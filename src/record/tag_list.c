#include "record/tag_list.h"

static bool add_row(TagGrid *grid, const TagGrid *row) {
    Tag row_step = grid->height == 1 ? row->first - grid->first : grid->row_step;
    if (row->width != grid->width || row->step != grid->step ||
        row->first != grid->first + grid->height * row_step)
        return false;
    grid->row_step = row_step;
    grid->height++;
    return true;
}

bool tag_list_push(TagList *list, Tag tag) {
    TagGrid *row = list_last_or_null(&list->grids);
    if (row && row->width == 1)
        row->step = tag - row->first;
    if (row && tag == row->first + row->width * row->step) {
        row->width++;
    } else {
        list->grids.count -= list->grids.count > 1 && add_row(row - 1, row);
        if (!list_push(&list->grids, (TagGrid){.first = tag, .width = 1, .height = 1}))
            return false;
    }
    list->count++;
    return true;
}

void tag_list_free(TagList *list) {
    list_free(&list->grids);
    list->count = 0;
}
