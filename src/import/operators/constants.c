// Operators that make constants, from attributes or from shapes.
#include <math.h>

#include "import/call.h"
#include "support/bits.h"

static Tensor *from_array(const Call *call, ElementType type, Shape shape, const void *items) {
    Tensor *result = tensor_new(call->importer, type, shape);
    if (tensor_size(result))
        memcpy(result->storage->data, items, tensor_size(result) * type_size(type));
    return result;
}

static Tensor *constant(Call *call) {
    if (call->attribute_count != 1)
        call_fail(call, "it does not have exactly one value");
    const Onnx__AttributeProto *found = call_attribute(call, "value", ATTRIBUTE_OF(TENSOR));
    if (found)
        return tensor_load(call->importer, found->t, call->is_last_use);
    found = call_attribute(call, "sparse_value", ATTRIBUTE_OF(SPARSE_TENSOR));
    if (found)
        return tensor_load_sparse(call->importer, found->sparse_tensor);
    found = call_attribute(call, "value_floats", ATTRIBUTE_OF(FLOATS));
    if (found)
        return from_array(call, TYPE_FLOAT32, SHAPE((int64_t)found->n_floats), found->floats);
    found = call_attribute(call, "value_ints", ATTRIBUTE_OF(INTS));
    if (found)
        return from_array(call, TYPE_INT64, SHAPE((int64_t)found->n_ints), found->ints);
    found = call_attribute(call, "value_float", ATTRIBUTE_OF(FLOAT));
    if (found)
        return from_array(call, TYPE_FLOAT32, (Shape){0}, &found->f);
    return from_array(call, TYPE_INT64, (Shape){0},
                      &(int64_t){call_required_int(call, "value_int")});
}

static Tensor *constant_of_shape(Call *call) {
    const Onnx__AttributeProto *given = call_attribute(call, "value", ATTRIBUTE_OF(TENSOR));
    Tensor *value = given ? tensor_load(call->importer, given->t, false)
                          : tensor_new(call->importer, TYPE_FLOAT32, (Shape){0});
    return tensor_expand(tensor_reshape(value, (Shape){0}), call_shape(call, NULL, 0));
}

static int64_t clamped_axis(int64_t axis, int rank) {
    return min_of(max_of(axis < 0 ? axis + rank : axis, 0), rank);
}

static Tensor *shape(Call *call) {
    const Shape *source = &call_input(call, 0)->shape;
    int64_t start = clamped_axis(call_int(call, "start", 0), source->rank);
    int64_t end = clamped_axis(call_int(call, "end", source->rank), source->rank);
    return from_array(call, TYPE_INT64, SHAPE(max_of(end - start, 0)), source->dims + start);
}

static Tensor *size(Call *call) {
    return from_array(call, TYPE_INT64, (Shape){0}, &(int64_t){tensor_size(call_input(call, 0))});
}

static Tensor *integer_range(const Call *call, ElementType type, int64_t start, int64_t limit,
                             int64_t delta) {
    // Unsigned, since the distance may not fit in an int64_t.
    uint64_t distance = delta > 0 ? (uint64_t)limit - start : (uint64_t)start - limit;
    uint64_t step = delta > 0 ? (uint64_t)delta : 0 - (uint64_t)delta;
    bool is_empty = delta > 0 ? limit <= start : limit >= start;
    Tensor *result = tensor_new(call->importer, type,
                                SHAPE(is_empty ? 0 : (int64_t)((distance - 1) / step + 1)));
    for (int64_t i = 0; i < tensor_size(result); i++)
        tensor_set_integer(result, i, (int64_t)(start + (uint64_t)i * delta));
    return result;
}

static Tensor *range(Call *call) {
    Tensor *start = call_scalar(call, 0), *limit = call_scalar(call, 1);
    Tensor *delta = call_scalar(call, 2);
    if (limit->type != start->type || delta->type != start->type)
        call_fail(call, "its operands differ in type");
    double first = tensor_real(start, 0), step = tensor_real(delta, 0);
    if (step == 0)
        call_fail(call, "the step is zero");
    if (!type_is_float(start->type))
        return integer_range(call, start->type, tensor_integer(start, 0), tensor_integer(limit, 0),
                             tensor_integer(delta, 0));
    double count = ceil((tensor_real(limit, 0) - first) / step);
    if (!(count <= MAX_ELEMENTS))
        call_fail(call, "the range is too long");
    Tensor *result = tensor_new(call->importer, start->type, SHAPE(count > 0 ? (int64_t)count : 0));
    for (int64_t i = 0; i < tensor_size(result); i++)
        tensor_set_real(result, i, first + (double)i * step);
    return result;
}

static Tensor *trilu(Call *call) {
    Tensor *x = call_input(call, 0);
    int64_t diagonal = call_optional(call, 1) ? tensor_integer(call_scalar(call, 1), 0) : 0;
    bool is_upper = call_int(call, "upper", 1);
    if (x->shape.rank < 2)
        call_fail(call, "the input is not a matrix");
    int64_t rows = x->shape.dims[x->shape.rank - 2], columns = x->shape.dims[x->shape.rank - 1];
    Tensor *is_kept = tensor_new(call->importer, TYPE_BOOL, SHAPE(rows, columns));
    for (int64_t i = 0; i < rows * columns; i++) {
        int64_t offset = i % columns - i / columns;
        tensor_set_integer(is_kept, i, is_upper ? offset >= diagonal : offset <= diagonal);
    }
    return tensor_where(is_kept, x, tensor_scalar(x, 0));
}

const Operator IMPORT_CONSTANTS[] = {
    {"Constant", constant, 0, "value sparse_value value_float value_floats value_int value_ints",
     0},
    {"ConstantOfShape", constant_of_shape, 1, "value", 0},
    {"Shape", shape, 1, "start end", 0},
    {"Size", size, 1, "", 0},
    {"Range", range, 3, "stash_type", 0},
    {"Trilu", trilu, 2, "upper", 0},
    {0},
};
