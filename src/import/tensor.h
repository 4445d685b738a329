// What a name in the file stands for: a constant, or a value of the graph. An operation on
// constants alone is done at once, and any other adds nodes. So each operator is written once, for
// both.
#pragma once

#include "import/importer.h"

typedef struct Tensor {
    Importer *importer;
    ElementType type;
    Shape shape;      // an empty tensor is always a constant
    Storage *storage; // constants only
    ValueId value;    // for a constant, NO_VALUE until a node needs it
    const char *name; // constants only; may be NULL
    // This matrix transposed and in the graph, so that layers that share weights share the value.
    struct Tensor *transposed;
    // If set, there is no tensor, since this node is not supported. That matters once it is needed.
    const Onnx__NodeProto *unsupported;
    // If set, it is a sequence of these tensors.
    struct Tensor **items;
    size_t item_count;
} Tensor;

// tensor.c

// Zero-filled.
Tensor *tensor_new(Importer *importer, ElementType type, Shape shape);
Tensor *tensor_of_storage(Importer *importer, ElementType type, Shape shape, Storage *storage);
Tensor *tensor_of_value(Importer *importer, ValueId value);
// A scalar of the same type as `like`.
Tensor *tensor_scalar(const Tensor *like, double number);
// Puts a constant in the graph, once.
ValueId tensor_value(Tensor *tensor);
// Adds a node, even if its inputs are all constants.
Tensor *tensor_add_node(Op op, Tensor *const *inputs, size_t count, const Attributes *attributes);

// The number of elements, after a check that the shape is valid, if perhaps empty.
int64_t tensor_checked_size(Importer *importer, const Shape *shape);
// The type that the file numbers so.
ElementType tensor_type_of(Importer *importer, int64_t number);
// `axis` may count from the end.
int tensor_axis(Importer *importer, int64_t axis, int rank);

static inline bool tensor_is_constant(const Tensor *tensor) {
    return tensor->storage != NULL;
}
static inline int64_t tensor_size(const Tensor *tensor) {
    return shape_size(&tensor->shape);
}
static inline double tensor_real(const Tensor *constant, int64_t index) {
    return element_get(constant->type, constant->storage->data, index);
}
static inline int64_t tensor_integer(const Tensor *constant, int64_t index) {
    return element_get_integer(constant->type, constant->storage->data, index);
}
static inline void tensor_set_real(Tensor *constant, int64_t index, double number) {
    element_set(constant->type, constant->storage->data, index, number);
}
static inline void tensor_set_integer(Tensor *constant, int64_t index, int64_t number) {
    element_set_integer(constant->type, constant->storage->data, index, number);
}

// load.c

// With `is_last_use`, the message may lose its data to the tensor.
Tensor *tensor_load(Importer *importer, Onnx__TensorProto *message, bool is_last_use);
Tensor *tensor_load_sparse(Importer *importer, const Onnx__SparseTensorProto *message);

// moves.c: constants keep their bits and, if there is one source, its name.

Tensor *tensor_reshape(Tensor *tensor, Shape shape);
// The axes before `axis` become its rows, and the others its columns.
Tensor *tensor_as_matrix(Tensor *tensor, int axis);
// `perm` must be a permutation.
Tensor *tensor_transpose(Tensor *tensor, const int *perm);
// The range must be inside the tensor, where it is not empty.
Tensor *tensor_slice(Tensor *tensor, const SliceRange *range);
Tensor *tensor_slice_axis(Tensor *tensor, int axis, int64_t start, int64_t count);
// The lengths must fill the axis.
void tensor_split(Tensor *tensor, int axis, const int64_t *lengths, size_t count, Tensor **parts);
Tensor *tensor_expand(Tensor *tensor, Shape shape);
Tensor *tensor_concat(Tensor *const *parts, size_t count, int axis);
// Fails unless they are integers and, if constant, inside an axis of that length from either end.
void tensor_check_indices(const Tensor *indices, int64_t length);
Tensor *tensor_gather(Tensor *tensor, Tensor *indices, int axis);
// One slice, without that axis; and the reverse, along a new axis that may count from the end.
Tensor *tensor_unstack(Tensor *tensor, int axis, int64_t index);
Tensor *tensor_stack(Tensor *const *parts, size_t count, int64_t axis);
// A constant of int64 in which each element is the sum of its coordinates times the strides.
Tensor *tensor_offsets(Importer *importer, Shape shape, const int64_t *strides);
// The elements at these row-major offsets.
Tensor *tensor_take(Tensor *tensor, Tensor *offsets);

// arithmetic.c

// Any operator that is not a move. `attributes` may be NULL.
Tensor *tensor_apply(Op op, Tensor *const *inputs, size_t count, const Attributes *attributes);
Tensor *tensor_cast(Tensor *tensor, ElementType type);
// As ONNX's MatMul. In operators/products.c.
Tensor *tensor_matmul(Tensor *left, Tensor *right);

static inline Tensor *tensor_unary(Op op, Tensor *x) {
    return tensor_apply(op, &x, 1, NULL);
}
static inline Tensor *tensor_binary(Op op, Tensor *left, Tensor *right) {
    return tensor_apply(op, (Tensor *[]){left, right}, 2, NULL);
}
static inline Tensor *tensor_with(Op op, Tensor *left, double right) {
    return tensor_binary(op, left, tensor_scalar(left, right));
}
static inline Tensor *tensor_where(Tensor *condition, Tensor *then, Tensor *otherwise) {
    return tensor_apply(OP_WHERE, (Tensor *[]){condition, then, otherwise}, 3, NULL);
}
