// Constants as the file stores them.
#include <string.h>

#include "import/tensor.h"

// How many bytes of folded constants the model may make for each byte that it stores.
enum { FOLDING_ALLOWANCE = 16 };

static _Noreturn void refuse(Importer *importer, const Onnx__TensorProto *message,
                             const char *problem) {
    importer_fail(importer, "tensor '%.160s' %s", source_text(message->name), problem);
}

static Shape read_shape(Importer *importer, const Onnx__TensorProto *message, const int64_t *dims,
                        size_t rank) {
    if (rank > MAX_RANK)
        refuse(importer, message, "has too many axes");
    Shape shape = {.rank = (int)rank};
    for (size_t axis = 0; axis < rank; axis++)
        shape.dims[axis] = dims[axis];
    tensor_checked_size(importer, &shape);
    return shape;
}

// Where a message keeps its elements, of which each takes `width` bytes.
typedef struct {
    const void *items;
    size_t bytes, width;
} Field;

#define FIELD(message, name)                                                 \
    ((Field){(message)->name, (message)->n_##name * sizeof *(message)->name, \
             sizeof *(message)->name})

static Field find_field(const Onnx__TensorProto *message, ElementType type) {
    if (message->raw_data.len)
        return (Field){message->raw_data.data, message->raw_data.len, type_size(type)};
    switch (type) {
    case TYPE_FLOAT32: return FIELD(message, float_data);
    case TYPE_FLOAT64: return FIELD(message, double_data);
    case TYPE_INT64: return FIELD(message, int64_data);
    case TYPE_UINT32:
    case TYPE_UINT64: return FIELD(message, uint64_data);
    default: return FIELD(message, int32_data); // short floats too, as their bits
    }
}

static void *take_elements(Importer *importer, Onnx__TensorProto *message, ElementType type,
                           size_t count, bool is_last_use) {
    size_t size = type_size(type);
    Field field = find_field(message, type);
    if (field.bytes != count * field.width)
        refuse(importer, message, "has another amount of data than its shape needs");
    void *data;
    if (is_last_use && count && message->raw_data.len) {
        data = message->raw_data.data;
        message->raw_data = (ProtobufCBinaryData){0};
    } else if (is_last_use && count && type == TYPE_FLOAT32) {
        data = message->float_data;
        message->float_data = NULL;
        message->n_float_data = 0;
    } else {
        data = malloc(count ? count * size : 1);
        for (size_t i = 0; data && i < count; i++)
            memcpy((char *)data + i * size, (const char *)field.items + i * field.width, size);
    }
    return data;
}

static void *read_external(Importer *importer, const Onnx__TensorProto *message, size_t bytes) {
    Error cause = {0};
    void *data = source_file_read_external(importer->model->file, message, bytes, &cause);
    if (cause.kind == ERROR_INPUT)
        importer_fail(importer, "external data of '%.160s': %s", source_text(message->name),
                      cause.message);
    return data;
}

Tensor *tensor_load(Importer *importer, Onnx__TensorProto *message, bool is_last_use) {
    ElementType type;
    if (!type_from_onnx(message->data_type, &type))
        importer_fail(importer, "tensor '%.160s' has type %d, which is not supported",
                      source_text(message->name), (int)message->data_type);
    if (message->segment)
        refuse(importer, message, "is in segments, which is not supported");
    Shape shape = read_shape(importer, message, message->dims, message->n_dims);
    int64_t count = shape_size(&shape), bytes = count * (int64_t)type_size(type);
    // A function's constant is loaded at each call, so it earns nothing.
    importer->bytes_left += is_last_use ? FOLDING_ALLOWANCE * bytes : -bytes;
    if (importer->bytes_left < 0)
        refuse(importer, message, "makes the model's constants too large");
    void *data = message->data_location == ONNX__TENSOR_PROTO__DATA_LOCATION__EXTERNAL
                     ? read_external(importer, message, bytes)
                     : take_elements(importer, message, type, count, is_last_use);
    Tensor *tensor = tensor_of_storage(importer, type, shape, importer_store(importer, data));
    for (int64_t i = 0; type == TYPE_BOOL && i < count; i++)
        tensor_set_integer(tensor, i, tensor_integer(tensor, i));
    return tensor;
}

Tensor *tensor_load_sparse(Importer *importer, const Onnx__SparseTensorProto *message) {
    if (!message->values || !message->indices)
        importer_fail(importer, "a sparse tensor lacks its values or indices");
    Shape shape = read_shape(importer, message->values, message->dims, message->n_dims);
    Tensor *values = tensor_load(importer, message->values, false);
    Tensor *indices = tensor_load(importer, message->indices, false);
    Tensor *dense = tensor_new(importer, values->type, shape);
    // An index is either a row-major position or a row of coordinates.
    Shape space = indices->shape.rank == 2 ? shape : SHAPE(shape_size(&shape));
    if (tensor_size(indices) != tensor_size(values) * space.rank)
        refuse(importer, message->values, "has another number of indices than of values");
    size_t size = type_size(values->type);
    for (int64_t i = 0; i < tensor_size(values); i++) {
        int64_t position = 0;
        for (int axis = 0; axis < space.rank; axis++) {
            int64_t at = tensor_integer(indices, i * space.rank + axis);
            if (at < 0 || at >= space.dims[axis])
                refuse(importer, message->values, "has an index out of range");
            position = position * space.dims[axis] + at;
        }
        memcpy((char *)dense->storage->data + position * size,
               (const char *)values->storage->data + i * size, size);
    }
    return dense;
}
