#include "recording/tag_list.h"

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

bool tag_list_append(TagList *list, const Tag *tags, size_t count) {
    for (size_t i = 0; i < count;) {
        if (!tag_list_push(list, tags[i++]))
            return false;
        TagGrid *row = list_last(&list->grids);
        size_t begin = i;
        if (row->width == 1 && i < count)
            row->step = tags[i] - row->first;
        for (Tag next = tags[i - 1] + row->step; i < count && tags[i] == next; next += row->step)
            i++;
        row->width += (uint32_t)(i - begin);
        list->count += i - begin;
    }
    return true;
}

void tag_list_free(TagList *list) {
    list_free(&list->grids);
    list->count = 0;
}
