// Makes tensors, and puts them in the graph.
#include "import/tensor.h"

#include <inttypes.h>
#include <string.h>

// A node takes as much memory as many tensors do.
enum { STEPS_PER_NODE = 8 };

int64_t tensor_checked_size(Importer *importer, const Shape *shape) {
    Shape filled = *shape;
    for (int axis = 0; axis < shape->rank; axis++)
        if (shape->dims[axis] == 0)
            filled.dims[axis] = 1;
    if (!shape_is_sane(&filled))
        importer_fail(importer, "the shape %s is invalid or too large", shape_text(shape).text);
    return shape_size(shape);
}

int tensor_axis(Importer *importer, int64_t axis, int rank) {
    if (axis < -rank || axis >= rank)
        importer_fail(importer, "axis %" PRId64 " is out of range for rank %d", axis, rank);
    return (int)(axis < 0 ? axis + rank : axis);
}

ElementType tensor_type_of(Importer *importer, int64_t number) {
    ElementType type;
    if (!type_from_onnx(number, &type))
        importer_fail(importer, "type %" PRId64 " is not supported", number);
    return type;
}

Tensor *tensor_of_storage(Importer *importer, ElementType type, Shape shape, Storage *storage) {
    importer_count_steps(importer, 1);
    Tensor *tensor = arena_array(&importer->arena, Tensor, 1);
    *tensor = (Tensor){
        .importer = importer, .type = type, .shape = shape, .storage = storage, .value = NO_VALUE};
    return tensor;
}

Tensor *tensor_new(Importer *importer, ElementType type, Shape shape) {
    int64_t bytes = tensor_checked_size(importer, &shape) * (int64_t)type_size(type);
    importer->bytes_left -= bytes;
    if (importer->bytes_left < 0)
        importer_fail(importer, "the constants that the model computes are too large");
    Storage *storage = importer_store(importer, calloc(bytes ? bytes : 1, 1));
    return tensor_of_storage(importer, type, shape, storage);
}

Tensor *tensor_of_value(Importer *importer, ValueId value) {
    if (value == NO_VALUE)
        importer_fail_with(importer, &importer->graph->error);
    const Value *own = graph_value(importer->graph, value);
    Tensor *tensor = tensor_of_storage(importer, own->type, own->shape, NULL);
    tensor->value = value;
    return tensor;
}

Tensor *tensor_scalar(const Tensor *like, double number) {
    Tensor *scalar = tensor_new(like->importer, like->type, (Shape){0});
    tensor_set_real(scalar, 0, number);
    return scalar;
}

ValueId tensor_value(Tensor *tensor) {
    if (tensor->value != NO_VALUE)
        return tensor->value;
    Importer *importer = tensor->importer;
    if (tensor_size(tensor) == 0)
        importer_fail(importer, "empty tensors are supported only in shapes and constants");
    ElementType type = tensor->type;
    Storage *storage = tensor->storage;
    if (storage->is_adopted) {
        Storage *copy = tensor_new(importer, type, tensor->shape)->storage;
        memcpy(copy->data, storage->data, tensor_size(tensor) * type_size(type));
        storage = copy;
    }
    // The graph takes over the elements, so that the weights are never held twice.
    ValueId id = graph_add_constant(importer->graph, type, (Shape){0});
    if (id == NO_VALUE)
        importer_fail_with(importer, &importer->graph->error);
    Value *value = graph_value(importer->graph, id);
    free(value->data);
    value->data = storage->data;
    value->shape = tensor->shape;
    storage->is_adopted = true;
    importer_name_value(importer, id, tensor->name);
    return tensor->value = id;
}

Tensor *tensor_add_node(Op op, Tensor *const *inputs, size_t count, const Attributes *attributes) {
    Importer *importer = inputs[0]->importer;
    importer_count_steps(importer, STEPS_PER_NODE + count);
    ValueId *values = arena_array(&importer->arena, ValueId, count);
    for (size_t slot = 0; slot < count; slot++)
        values[slot] = tensor_value(inputs[slot]);
    return tensor_of_value(importer,
                           graph_add_node(importer->graph, op, values, count, attributes));
}
