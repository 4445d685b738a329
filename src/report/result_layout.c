// How a layer's result lies in the program's memory, such as NCHW8c.
#include <ctype.h>

#include "lift/strides.h"
#include "report/report.h"

// The value's elements among the region's cells, in the order of their addresses. NULL unless each
// is there once.
static Tag *list_stored(const Region *region, const Tensor *tensor) {
    Tag *table = malloc(tensor->size * sizeof *table);
    size_t count = 0;
    for (CellReader cell = cell_reader(&region->runs, &region->cells);
         table && cell_reader_next(&cell);)
        if (!cell.is_leftover && cell.tag - tensor->first < tensor->size && count++ < tensor->size)
            table[count - 1] = cell.tag;
    if (count == tensor->size)
        return table;
    free(table);
    return NULL;
}

// An axis is named where its slowest digit is. Its other digits are blocks.
static LayoutText name_digits(const Strides *strides, const Shape *shape) {
    static const char *const AXES[] = {[4] = "NCHW", [5] = "NCDHW"};
    LayoutText layout = {"N"};
    int64_t units[MAX_RANK];
    shape_strides(shape, units);
    int length = shape->dims[0] == 1;
    for (int i = 0; i < strides->count; i++) {
        Digit digit = strides->digits[i];
        int axis = 0;
        while (axis + 1 < shape->rank && (shape->dims[axis] == 1 || units[axis] > digit.stride))
            axis++;
        char letter = AXES[shape->rank][axis];
        size_t room = sizeof layout.text - (size_t)length;
        length +=
            digit.stride * digit.size == units[axis] * shape->dims[axis]
                ? snprintf(layout.text + length, room, "%c", letter)
                : snprintf(layout.text + length, room, "%d%c", (int)digit.size, tolower(letter));
    }
    return layout;
}

LayoutText report_result_layout(const Report *report, const Node *node) {
    const Recording *recording = report->recording;
    const Shape *shape = &graph_value(&recording->graph, node->output)->shape;
    Tag *table = NULL;
    for (size_t i = 0; !table && i < recording->tensors.all.count; i++) {
        const Tensor *tensor = &recording->tensors.all.items[i];
        if (!tensor->is_buffer && tensor->size > 1 &&
            graph_representative(&recording->graph, tensor->value) == node->output)
            table = list_stored(&recording->regions.items[node->region], tensor);
    }
    if (!table)
        return (LayoutText){""};
    Strides strides;
    bool is_regular = strides_find(table, (size_t)shape_size(shape), &strides);
    bool is_in_order = is_regular && strides.count == 1 && strides.digits[0].stride == 1;
    free(table);
    if (is_regular && (shape->rank == 4 || shape->rank == 5) &&
        shape_span(shape, 2, shape->rank) > 1 && strides_split_at_values(&strides, shape))
        return name_digits(&strides, shape);
    return is_in_order ? (LayoutText){"row-major"} : (LayoutText){"rearranged"};
}
