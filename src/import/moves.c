// Operations that only move elements.
#include <inttypes.h>

#include "import/tensor.h"
#include "support/bits.h"

// A constant for elements of `source`.
static Tensor *new_like(const Tensor *source, Shape shape) {
    Tensor *result = tensor_new(source->importer, source->type, shape);
    result->name = source->name;
    return result;
}

static char *element(const Tensor *constant, int64_t index) {
    return (char *)constant->storage->data + index * data_type_size(constant->type);
}

// Goes by strips of columns, so that a transposition stays in the cache.
static void copy_matrix(char *to, const char *from, const int64_t *dims, const int64_t *strides,
                        int64_t size) {
    enum { STRIP = 64 };
    int64_t rows = dims[0], columns = dims[1];
    for (int64_t first = 0; first < columns; first += STRIP) {
        for (int64_t row = 0; row < rows; row++) {
            for (int64_t column = first; column < min_of(first + STRIP, columns); column++) {
                int64_t at = row * columns + column,
                        source = row * strides[0] + column * strides[1];
                if (size == sizeof(uint32_t))
                    ((uint32_t *)to)[at] = ((const uint32_t *)from)[source];
                else
                    memcpy(to + at * size, from + source * size, size);
            }
        }
    }
}

static Tensor *copy_strided(const Tensor *source, Shape shape, int64_t first,
                            const int64_t *strides) {
    Tensor *result = new_like(source, shape);
    if (tensor_size(result) == 0)
        return result;
    Shape full = shape_with_rank(&shape, MAX_RANK);
    int64_t steps[MAX_RANK] = {0}, area = shape_span(&full, MAX_RANK - 2, MAX_RANK);
    memcpy(steps + MAX_RANK - shape.rank, strides, shape.rank * sizeof *steps);
    for (int64_t matrix = 0; matrix < tensor_size(result) / area; matrix++) {
        int64_t offset = first, rest = matrix;
        for (int axis = MAX_RANK - 3; rest && axis >= 0; rest /= full.dims[axis--])
            offset += rest % full.dims[axis] * steps[axis];
        copy_matrix(element(result, matrix * area), element(source, offset),
                    full.dims + MAX_RANK - 2, steps + MAX_RANK - 2,
                    (int64_t)data_type_size(source->type));
    }
    return result;
}

Tensor *tensor_reshape(Tensor *tensor, Shape shape) {
    if (tensor_checked_size(tensor->importer, &shape) != tensor_size(tensor))
        importer_fail(tensor->importer, "%s cannot be reshaped to %s",
                      shape_text(&tensor->shape).text, shape_text(&shape).text);
    if (shape_equal(&tensor->shape, &shape))
        return tensor;
    if (!tensor_is_constant(tensor))
        return tensor_add_node(OP_RESHAPE, &tensor, 1, &(Attributes){.shape = shape});
    Tensor *view = tensor_of_storage(tensor->importer, tensor->type, shape, tensor->storage);
    view->name = tensor->name;
    return view;
}

Tensor *tensor_transpose(Tensor *tensor, const int *perm) {
    Attributes attributes = {0};
    Shape shape = tensor->shape;
    int64_t source_strides[MAX_RANK], strides[MAX_RANK];
    shape_strides(&tensor->shape, source_strides);
    bool is_identity = true;
    for (int axis = 0; axis < shape.rank; axis++) {
        attributes.perm[axis] = perm[axis];
        shape.dims[axis] = tensor->shape.dims[perm[axis]];
        strides[axis] = source_strides[perm[axis]];
        is_identity &= perm[axis] == axis;
    }
    if (is_identity)
        return tensor;
    return tensor_is_constant(tensor) ? copy_strided(tensor, shape, 0, strides)
                                      : tensor_add_node(OP_TRANSPOSE, &tensor, 1, &attributes);
}

Tensor *tensor_slice(Tensor *tensor, const SliceRange *range) {
    Shape shape = tensor->shape;
    int64_t strides[MAX_RANK], first = 0;
    shape_strides(&tensor->shape, strides);
    for (int axis = 0; axis < shape.rank; axis++) {
        shape.dims[axis] = range->count[axis];
        first += range->start[axis] * strides[axis];
        strides[axis] *= range->step[axis];
    }
    if (first == 0 && shape_equal(&shape, &tensor->shape))
        return tensor;
    if (tensor_is_constant(tensor) || shape_size(&shape) == 0)
        return copy_strided(tensor, shape, first, strides);
    return tensor_add_node(OP_SLICE, &tensor, 1, &(Attributes){.slice = *range});
}

Tensor *tensor_slice_axis(Tensor *tensor, int axis, int64_t start, int64_t count) {
    SliceRange range = {0};
    for (int i = 0; i < tensor->shape.rank; i++) {
        range.step[i] = 1;
        range.count[i] = tensor->shape.dims[i];
    }
    range.start[axis] = start;
    range.count[axis] = count;
    return tensor_slice(tensor, &range);
}

void tensor_split(Tensor *tensor, int axis, const int64_t *lengths, size_t count, Tensor **parts) {
    Attributes attributes = {.axis = axis, .split = {.count = (int)count}};
    bool is_node = !tensor_is_constant(tensor) && count > 1 && count <= MAX_SPLIT_PARTS;
    for (size_t i = 0; is_node && i < count; i++) {
        attributes.split.lengths[i] = lengths[i];
        is_node = lengths[i] > 0;
    }
    int64_t start = 0;
    for (size_t i = 0; i < count; start += lengths[i++]) {
        attributes.split.part = (int)i;
        parts[i] = is_node ? tensor_add_node(OP_SPLIT, &tensor, 1, &attributes)
                           : tensor_slice_axis(tensor, axis, start, lengths[i]);
    }
}

Tensor *tensor_expand(Tensor *tensor, Shape shape) {
    Shape full;
    if (!shape_broadcast(&tensor->shape, &shape, &full))
        importer_fail(tensor->importer, "%s does not broadcast to %s",
                      shape_text(&tensor->shape).text, shape_text(&shape).text);
    int64_t size = tensor_checked_size(tensor->importer, &full);
    if (size == tensor_size(tensor))
        return tensor_reshape(tensor, full);
    if (!tensor_is_constant(tensor) && size)
        return tensor_add_node(OP_EXPAND, &tensor, 1, &(Attributes){.shape = full});
    Shape aligned = shape_with_rank(&tensor->shape, full.rank);
    int64_t strides[MAX_RANK];
    shape_strides(&aligned, strides);
    for (int axis = 0; axis < full.rank; axis++)
        if (aligned.dims[axis] == 1)
            strides[axis] = 0;
    return copy_strided(tensor, full, 0, strides);
}

static Tensor *join_constants(Importer *importer, DataType type, Shape shape, Tensor *const *parts,
                              size_t count, int axis) {
    Tensor *result = tensor_new(importer, type, shape);
    result->name = importer->result_name;
    int64_t blocks = count ? shape_span(&shape, 0, axis) : 0, done = 0;
    for (int64_t block = 0; block < blocks; block++) {
        for (size_t i = 0; i < count; i++) {
            int64_t length = tensor_size(parts[i]) / blocks;
            memcpy(element(result, done), element(parts[i], block * length),
                   length * data_type_size(type));
            done += length;
        }
    }
    return result;
}

Tensor *tensor_concat(Tensor *const *parts, size_t count, int axis) {
    Importer *importer = parts[0]->importer;
    Tensor **filled = arena_array(&importer->arena, Tensor *, count);
    size_t filled_count = 0;
    Shape shape = parts[0]->shape;
    shape.dims[axis] = 0;
    bool is_constant = true;
    for (size_t i = 0; i < count; i++) {
        Shape part = parts[i]->shape;
        part.dims[axis] = shape.dims[axis];
        if (parts[i]->type != parts[0]->type || !shape_equal(&part, &shape))
            importer_fail(importer, "the parts differ in type, or on another axis");
        shape.dims[axis] += parts[i]->shape.dims[axis];
        is_constant &= tensor_is_constant(parts[i]);
        if (tensor_size(parts[i]))
            filled[filled_count++] = parts[i];
    }
    if (filled_count == 1)
        return filled[0];
    if (is_constant)
        return join_constants(importer, parts[0]->type, shape, filled, filled_count, axis);
    return tensor_add_node(OP_CONCAT, filled, filled_count, &(Attributes){.axis = axis});
}

static Shape gathered_shape(const Tensor *tensor, const Shape *indices, int axis) {
    if (tensor->shape.rank - 1 + indices->rank > MAX_RANK)
        importer_fail(tensor->importer, "the result has more than %d axes", MAX_RANK);
    Shape shape = tensor->shape;
    shape.rank = axis;
    for (int i = 0; i < indices->rank; i++)
        shape.dims[shape.rank++] = indices->dims[i];
    for (int i = axis + 1; i < tensor->shape.rank; i++)
        shape.dims[shape.rank++] = tensor->shape.dims[i];
    return shape;
}

Tensor *tensor_gather(Tensor *tensor, Tensor *indices, int axis) {
    Importer *importer = tensor->importer;
    if (indices->type != DATA_INT64 && indices->type != DATA_INT32)
        importer_fail(importer, "the indices are not integers");
    int64_t length = tensor->shape.dims[axis], count = tensor_size(indices);
    for (int64_t i = 0; tensor_is_constant(indices) && i < count; i++) {
        int64_t index = tensor_integer(indices, i);
        if (index < -length || index >= length)
            importer_fail(importer, "index %" PRId64 " is out of range", index);
    }
    Shape shape = gathered_shape(tensor, &indices->shape, axis);
    if (tensor_checked_size(importer, &shape) == 0)
        return new_like(tensor, shape);
    if (!tensor_is_constant(tensor) || !tensor_is_constant(indices))
        return tensor_add_node(OP_GATHER, (Tensor *[]){tensor, indices}, 2,
                               &(Attributes){.axis = axis});
    Tensor *result = new_like(tensor, shape);
    int64_t row = shape_span(&tensor->shape, axis + 1, tensor->shape.rank);
    for (int64_t i = 0; i < tensor_size(result) / row; i++) {
        int64_t index = tensor_integer(indices, i % count);
        index += i / count * length + (index < 0 ? length : 0);
        memcpy(element(result, i * row), element(tensor, index * row),
               row * data_type_size(tensor->type));
    }
    return result;
}

Tensor *tensor_unstack(Tensor *tensor, int axis, int64_t index) {
    Shape shape = tensor->shape;
    memmove(shape.dims + axis, shape.dims + axis + 1, (--shape.rank - axis) * sizeof *shape.dims);
    return tensor_reshape(tensor_slice_axis(tensor, axis, index, 1), shape);
}

Tensor *tensor_stack(Tensor *const *parts, size_t count, int64_t axis) {
    Importer *importer = parts[0]->importer;
    Tensor **widened = arena_array(&importer->arena, Tensor *, count);
    int place = tensor_axis(importer, axis, parts[0]->shape.rank + 1);
    for (size_t i = 0; i < count; i++) {
        Shape shape = parts[i]->shape;
        if (shape.rank == MAX_RANK || !shape_equal(&shape, &parts[0]->shape))
            importer_fail(importer, "the parts differ in shape, or have too many axes");
        memmove(shape.dims + place + 1, shape.dims + place,
                (shape.rank++ - place) * sizeof *shape.dims);
        shape.dims[place] = 1;
        widened[i] = tensor_reshape(parts[i], shape);
    }
    return tensor_concat(widened, count, place);
}

Tensor *tensor_offsets(Importer *importer, Shape shape, const int64_t *strides) {
    Tensor *result = tensor_new(importer, DATA_INT64, shape);
    int64_t *offsets = result->storage->data;
    for (int64_t i = 0, size = tensor_size(result); i < size; i++)
        for (int64_t axis = shape.rank - 1, rest = i; rest; rest /= shape.dims[axis--])
            offsets[i] += rest % shape.dims[axis] * strides[axis];
    return result;
}

Tensor *tensor_take(Tensor *tensor, Tensor *offsets) {
    return tensor_gather(tensor_reshape(tensor, SHAPE(tensor_size(tensor))), offsets, 0);
}
