#include "graph/shape.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int64_t shape_span(const Shape *shape, int first, int end) {
    int64_t size = 1;
    for (int axis = first; axis < end; axis++)
        size *= shape->dims[axis];
    return size;
}

int64_t shape_size(const Shape *shape) {
    return shape_span(shape, 0, shape->rank);
}

int64_t shape_area(const Shape *shape) {
    return shape_span(shape, 2, shape->rank);
}

int64_t shape_stride(const Shape *shape, int axis) {
    return shape_span(shape, axis + 1, shape->rank);
}

bool shape_equal(const Shape *a, const Shape *b) {
    return a->rank == b->rank && memcmp(a->dims, b->dims, a->rank * sizeof *a->dims) == 0;
}

void shape_strides(const Shape *shape, int64_t strides[MAX_RANK]) {
    int64_t stride = 1;
    for (int axis = shape->rank - 1; axis >= 0; axis--) {
        strides[axis] = stride;
        stride *= shape->dims[axis];
    }
}

ShapeText shape_text(const Shape *shape) {
    ShapeText result = {"scalar"};
    size_t length = 0;
    for (int axis = 0; axis < shape->rank; axis++)
        length += snprintf(result.text + length, sizeof result.text - length, "%s%" PRId64,
                           axis ? "x" : "", shape->dims[axis]);
    return result;
}

bool shape_is_sane(const Shape *shape) {
    if (shape->rank < 0 || shape->rank > MAX_RANK)
        return false;
    int64_t size = 1;
    for (int axis = 0; axis < shape->rank; axis++) {
        if (shape->dims[axis] < 1 || shape->dims[axis] > MAX_ELEMENTS / size)
            return false;
        size *= shape->dims[axis];
    }
    return true;
}

bool shape_parse(const char *text, Shape *shape) {
    *shape = (Shape){0};
    if (strcmp(text, "scalar") == 0)
        return true;
    while (shape->rank < MAX_RANK && isdigit((unsigned char)*text)) {
        char *end;
        shape->dims[shape->rank++] = strtoll(text, &end, 10);
        if (*end != 'x')
            return *end == '\0' && shape_is_sane(shape);
        text = end + 1;
    }
    return false;
}

Shape shape_with_rank(const Shape *shape, int rank) {
    Shape result = {.rank = rank};
    int added = rank - shape->rank;
    for (int axis = 0; axis < rank; axis++)
        result.dims[axis] = axis < added ? 1 : shape->dims[axis - added];
    return result;
}

Shape shape_batch(const Shape *matrices) {
    Shape batch = *matrices;
    batch.rank -= 2;
    return batch;
}

Shape shape_along_axis(int64_t length, int axis, int rank) {
    Shape result = shape_with_rank(&(Shape){0}, rank - axis);
    result.dims[0] = length;
    return result;
}

Shape shape_with_axis(const Shape *shape, int axis) {
    Shape result = {.rank = shape->rank + 1};
    for (int i = 0; i < result.rank; i++)
        result.dims[i] = i == axis ? 1 : shape->dims[i - (i > axis)];
    return result;
}

Shape shape_reduced(const Shape *shape, unsigned axes, bool keep_dims) {
    Shape result = {0};
    for (int axis = 0; axis < shape->rank; axis++) {
        if (!(axes >> axis & 1))
            result.dims[result.rank++] = shape->dims[axis];
        else if (keep_dims)
            result.dims[result.rank++] = 1;
    }
    return result;
}

bool shape_gathered(const Shape *table, const Shape *indices, int axis, Shape *result) {
    if (table->rank - 1 + indices->rank > MAX_RANK)
        return false;
    Shape shape = *table;
    shape.rank = axis;
    for (int i = 0; i < indices->rank; i++)
        shape.dims[shape.rank++] = indices->dims[i];
    for (int i = axis + 1; i < table->rank; i++)
        shape.dims[shape.rank++] = table->dims[i];
    *result = shape;
    return true;
}

bool shape_broadcast(const Shape *a, const Shape *b, Shape *result) {
    int rank = a->rank > b->rank ? a->rank : b->rank;
    Shape left = shape_with_rank(a, rank), right = shape_with_rank(b, rank);
    for (int axis = 0; axis < rank; axis++) {
        if (left.dims[axis] == 1)
            left.dims[axis] = right.dims[axis];
        else if (right.dims[axis] != 1 && right.dims[axis] != left.dims[axis])
            return false;
    }
    *result = left;
    return true;
}

int64_t shape_broadcast_index(const Shape *operand, const Shape *result, int64_t index) {
    int64_t found = 0, stride = 1;
    for (int back = 1; back <= operand->rank; back++) {
        int64_t length = result->dims[result->rank - back];
        if (operand->dims[operand->rank - back] != 1) {
            found += index % length * stride;
            stride *= length;
        }
        index /= length;
    }
    return found;
}
