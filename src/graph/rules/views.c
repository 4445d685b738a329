// Builds the moves that give a table of elements.
#include "graph/kernels/indexing.h"
#include "graph/rules/elements.h"

// `table` has the shape's elements, which has three axes, but at these strides.
typedef struct {
    const Element *table;
    Shape shape;
    int64_t strides[3];
} Box;

static Element element_at(const Box *box, int64_t index) {
    int64_t at[3];
    split_index(index, box->shape.dims, 3, at);
    return box->table[at[0] * box->strides[0] + at[1] * box->strides[1] + at[2] * box->strides[2]];
}

static bool is_in_order(const Box *box) {
    for (int64_t i = shape_size(&box->shape); i-- > 0;)
        if (element_at(box, i).index != box->table->index + i)
            return false;
    return true;
}

// Whole rows of the tensor's first axis are taken along that.
static ValueId add_range(Graph *graph, Element first, int64_t count) {
    Shape shape = *graph_shape(graph, first.value);
    int64_t size = shape_size(&shape), row = shape.rank > 0 ? size / shape.dims[0] : 1;
    if (count == size)
        return first.value;
    if (first.index % row != 0 || count % row != 0) {
        shape = SHAPE(size);
        row = 1;
    }
    ValueId source = graph_add_reshape(graph, first.value, shape);
    Attributes attributes = {.slice = slice_whole(&shape)};
    attributes.slice.start[0] = first.index / row;
    attributes.slice.count[0] = count / row;
    return graph_add_node(graph, OP_SLICE, &source, 1, &attributes);
}

// Finds an order of the axes in which the box is a range of its tensor. `back` undoes it.
static bool find_order(const Box *box, Box *stored, int *back) {
    static const int ORDERS[][3] = {{0, 1, 2}, {1, 0, 2}, {0, 2, 1},
                                    {1, 2, 0}, {2, 0, 1}, {2, 1, 0}};
    *stored = *box;
    for (size_t i = 0; i < COUNT_OF(ORDERS); i++) {
        for (int axis = 0; axis < 3; axis++) {
            stored->shape.dims[axis] = box->shape.dims[ORDERS[i][axis]];
            stored->strides[axis] = box->strides[ORDERS[i][axis]];
            back[ORDERS[i][axis]] = axis;
        }
        if (is_in_order(stored))
            return true;
    }
    return false;
}

static ValueId add_of_one_tensor(Graph *graph, const Box *box) {
    int64_t size = shape_size(&box->shape);
    Box stored;
    Attributes back = {0};
    if (find_order(box, &stored, back.perm)) {
        ValueId range = graph_add_reshape(graph, add_range(graph, *box->table, size), stored.shape);
        return back.perm[0] == 0 && back.perm[1] == 1
                   ? range
                   : graph_add_node(graph, OP_TRANSPOSE, &range, 1, &back);
    }
    ValueId inputs[] = {
        graph_add_reshape(graph, box->table->value, SHAPE(graph_size(graph, box->table->value))),
        graph_add_constant(graph, TYPE_INT64, box->shape)};
    for (int64_t i = 0; inputs[1] != NO_VALUE && i < size; i++)
        ((int64_t *)graph_value(graph, inputs[1])->data)[i] = element_at(box, i).index;
    return graph_add_node(graph, OP_GATHER, inputs, 2, NULL);
}

// Whether the layer at that place of the axis comes from the same tensors as the one before.
static bool goes_on(const Box *box, int axis, int64_t at) {
    Box layer = *box, before = *box;
    layer.shape.dims[axis] = before.shape.dims[axis] = 1;
    layer.table += at * box->strides[axis];
    before.table += (at - 1) * box->strides[axis];
    for (int64_t i = shape_size(&layer.shape); i-- > 0;)
        if (element_at(&layer, i).value != element_at(&before, i).value)
            return false;
    return true;
}

// The longest part of the box from `begin` on, along that axis, whose tensors do not change.
static Box next_part(const Box *box, int axis, int64_t begin) {
    Box part = *box;
    part.table += begin * box->strides[axis];
    for (part.shape.dims[axis] = 1; begin + part.shape.dims[axis] < box->shape.dims[axis] &&
                                    goes_on(box, axis, begin + part.shape.dims[axis]);)
        part.shape.dims[axis]++;
    return part;
}

// The box is cut into such parts along each axis from this one on.
static ValueId add_box(Graph *graph, Arena *arena, const Box *box, int axis) {
    if (axis == 3)
        return add_of_one_tensor(graph, box);
    ValueId *parts = arena_array(arena, ValueId, box->shape.dims[axis]);
    size_t count = 0;
    for (int64_t begin = 0; begin < box->shape.dims[axis];) {
        Box part = next_part(box, axis, begin);
        parts[count++] = add_box(graph, arena, &part, axis + 1);
        begin += part.shape.dims[axis];
    }
    return count == 1 ? *parts
                      : graph_add_node(graph, OP_CONCAT, parts, count, &(Attributes){.axis = axis});
}

// `parts` is how many are still allowed.
static bool is_plain(const Box *box, int axis, int *parts) {
    if (axis == 3)
        return --*parts >= 0 && find_order(box, &(Box){0}, (int[3]){0});
    for (int64_t begin = 0; begin < box->shape.dims[axis];) {
        Box part = next_part(box, axis, begin);
        if (!is_plain(&part, axis + 1, parts))
            return false;
        begin += part.shape.dims[axis];
    }
    return true;
}

static Box whole_box(const Element *table, Shape shape) {
    return (Box){table, shape, {shape.dims[1] * shape.dims[2], shape.dims[2], 1}};
}

ValueId elements_add_view(Graph *graph, Arena *arena, const Element *table, Shape shape) {
    Box box = whole_box(table, shape);
    return add_box(graph, arena, &box, 0);
}

bool elements_are_plain_view(const Element *table, Shape shape) {
    Box box = whole_box(table, shape);
    return is_plain(&box, 0, &(int){2});
}
