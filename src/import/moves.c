// Operations that only move elements.
#include <inttypes.h>

#include "graph/kernels/indexing.h"
#include "import/tensor.h"

// `shape` is that of the result, and the attributes have been checked against it. Constants are
// moved at once, and an empty result is a constant too.
static Tensor *move(Op op, Tensor *const *inputs, size_t count, const Attributes *attributes,
                    Shape shape) {
    Importer *importer = inputs[0]->importer;
    bool is_empty = tensor_checked_size(importer, &shape) == 0;
    Operand *operands = arena_array(&importer->arena, Operand, count);
    for (size_t slot = 0; !is_empty && slot < count; slot++) {
        const Tensor *input = inputs[slot];
        if (!tensor_is_constant(input))
            return tensor_add_node(op, inputs, count, attributes);
        operands[slot] = (Operand){&input->shape, input->type, input->storage->data};
    }
    Tensor *result = tensor_new(importer, inputs[0]->type, shape);
    result->name = op == OP_CONCAT ? importer->result_name : inputs[0]->name;
    Error error = {0};
    if (!is_empty && !kernels_run((KernelCall){op, attributes, operands, count, &shape,
                                               result->type, result->storage->data, NULL, &error}))
        importer_fail_with(importer, &error);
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

Tensor *tensor_as_matrix(Tensor *tensor, int axis) {
    const Shape *shape = &tensor->shape;
    return tensor_reshape(tensor,
                          SHAPE(shape_span(shape, 0, axis), shape_span(shape, axis, shape->rank)));
}

Tensor *tensor_transpose(Tensor *tensor, const int *perm) {
    Attributes attributes = {0};
    Shape shape = tensor->shape;
    bool is_identity = true;
    for (int axis = 0; axis < shape.rank; axis++) {
        attributes.perm[axis] = perm[axis];
        shape.dims[axis] = tensor->shape.dims[perm[axis]];
        is_identity &= perm[axis] == axis;
    }
    return is_identity ? tensor : move(OP_TRANSPOSE, &tensor, 1, &attributes, shape);
}

Tensor *tensor_slice(Tensor *tensor, const SliceRange *range) {
    Shape shape = tensor->shape;
    bool is_whole = true;
    for (int axis = 0; axis < shape.rank; axis++) {
        is_whole &= range->start[axis] == 0 && range->count[axis] == shape.dims[axis];
        shape.dims[axis] = range->count[axis];
    }
    return is_whole ? tensor : move(OP_SLICE, &tensor, 1, &(Attributes){.slice = *range}, shape);
}

Tensor *tensor_slice_axis(Tensor *tensor, int axis, int64_t start, int64_t count) {
    SliceRange range = slice_whole(&tensor->shape);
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
    if (tensor_checked_size(tensor->importer, &full) == tensor_size(tensor))
        return tensor_reshape(tensor, full);
    return move(OP_EXPAND, &tensor, 1, &(Attributes){.shape = full}, full);
}

Tensor *tensor_concat(Tensor *const *parts, size_t count, int axis) {
    Importer *importer = parts[0]->importer;
    Tensor **filled = arena_array(&importer->arena, Tensor *, count);
    size_t filled_count = 0;
    Shape shape = parts[0]->shape;
    shape.dims[axis] = 0;
    for (size_t i = 0; i < count; i++) {
        Shape part = parts[i]->shape;
        part.dims[axis] = shape.dims[axis];
        if (parts[i]->type != parts[0]->type || !shape_equal(&part, &shape))
            importer_fail(importer, "the parts differ in type, or on another axis");
        shape.dims[axis] += parts[i]->shape.dims[axis];
        if (tensor_size(parts[i]))
            filled[filled_count++] = parts[i];
    }
    if (filled_count == 1)
        return filled[0];
    return move(OP_CONCAT, filled_count ? filled : parts, filled_count, &(Attributes){.axis = axis},
                shape);
}

void tensor_check_indices(const Tensor *indices, int64_t length) {
    if (indices->type != TYPE_INT64 && indices->type != TYPE_INT32)
        importer_fail(indices->importer, "the indices are not integers");
    int64_t count = tensor_is_constant(indices) ? tensor_size(indices) : 0;
    for (int64_t i = 0; i < count; i++) {
        int64_t index = tensor_integer(indices, i);
        if (index < -length || index >= length)
            importer_fail(indices->importer, "index %" PRId64 " is out of range", index);
    }
}

Tensor *tensor_gather(Tensor *tensor, Tensor *indices, int axis) {
    tensor_check_indices(indices, tensor->shape.dims[axis]);
    Shape shape;
    if (!shape_gathered(&tensor->shape, &indices->shape, axis, &shape))
        importer_fail(tensor->importer, "the result has more than %d axes", MAX_RANK);
    return move(OP_GATHER, (Tensor *[]){tensor, indices}, 2, &(Attributes){.axis = axis}, shape);
}

Tensor *tensor_unstack(Tensor *tensor, int axis, int64_t index) {
    Shape shape = shape_reduced(&tensor->shape, 1u << axis, false);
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
        widened[i] = tensor_reshape(parts[i], shape_with_axis(&shape, place));
    }
    return tensor_concat(widened, count, place);
}

Tensor *tensor_offsets(Importer *importer, Shape shape, const int64_t *strides) {
    Tensor *result = tensor_new(importer, TYPE_INT64, shape);
    int64_t *offsets = result->storage->data;
    for (int64_t i = 0, size = tensor_size(result); i < size; i++)
        for (int64_t axis = shape.rank - 1, rest = i; rest; rest /= shape.dims[axis--])
            offsets[i] += rest % shape.dims[axis] * strides[axis];
    return result;
}

Tensor *tensor_take(Tensor *tensor, Tensor *offsets) {
    return tensor_gather(tensor_reshape(tensor, SHAPE(tensor_size(tensor))), offsets, 0);
}
