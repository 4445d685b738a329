// Operations that compute. Floats are folded by the graph's evaluator, but its integers are floats
// too, so whatever a shape may depend on is folded here, exactly.
#include <assert.h>
#include <math.h>

#include "graph/evaluate.h"
#include "graph/infer.h"
#include "import/tensor.h"
#include "support/bits.h"

enum { MAX_OPERANDS = 5 };

static Tensor *new_result(Importer *importer, DataType type, Shape shape) {
    Tensor *result = tensor_new(importer, type, shape);
    result->name = importer->result_name;
    return result;
}

static Tensor *cast_constant(const Tensor *tensor, DataType type) {
    Tensor *result = new_result(tensor->importer, type, tensor->shape);
    bool is_real =
        data_type_is_real(tensor->type) || (tensor->type == DATA_UINT64 && data_type_is_real(type));
    for (int64_t i = 0, size = tensor_size(tensor); i < size; i++) {
        if (is_real)
            tensor_set_real(result, i, tensor_real(tensor, i));
        else
            tensor_set_integer(result, i, tensor_integer(tensor, i));
    }
    return result;
}

// The int32 that a cast to an integer of 8 or 16 bits leaves.
static Tensor *wrapped(Tensor *tensor, DataType type) {
    if (data_type_in_graph(type) != TYPE_INT32)
        importer_fail(tensor->importer, "only constants can be cast to %s", data_type_name(type));
    double range = 1 << 8 * data_type_size(type);
    tensor = tensor_cast(tensor, DATA_INT32);
    if (type == DATA_UINT8 || type == DATA_UINT16)
        return tensor_with(OP_MOD, tensor, range);
    return tensor_with(OP_SUB, tensor_with(OP_MOD, tensor_with(OP_ADD, tensor, range / 2), range),
                       range / 2);
}

Tensor *tensor_cast(Tensor *tensor, DataType type) {
    if (tensor->type == type)
        return tensor;
    if (tensor_is_constant(tensor))
        return cast_constant(tensor, type);
    // A boolean is exact in any type.
    if (!data_type_is_computed(type) && (tensor->type != DATA_BOOL || !data_type_size(type)))
        tensor = wrapped(tensor, type);
    if (data_type_in_graph(tensor->type) != data_type_in_graph(type))
        tensor =
            tensor_add_node(OP_CAST, &tensor, 1, &(Attributes){.to = data_type_in_graph(type)});
    return tensor_of_value(tensor->importer, type, tensor->value);
}

Shape tensor_broadcast(Tensor *const *inputs, size_t count) {
    Shape shape = inputs[0]->shape;
    for (size_t slot = 1; slot < count; slot++)
        if (!shape_broadcast(&shape, &inputs[slot]->shape, &shape))
            importer_fail(inputs[0]->importer, "%s and %s do not broadcast",
                          shape_text(&shape).text, shape_text(&inputs[slot]->shape).text);
    tensor_checked_size(inputs[0]->importer, &shape);
    return shape;
}

static int64_t integer_power(int64_t base, int64_t exponent) {
    if (exponent < 0 && base != 1 && base != -1)
        return 0;
    uint64_t power = 1, square = base;
    for (uint64_t rest = exponent < 0 ? exponent & 1 : exponent; rest; rest >>= 1) {
        power *= rest & 1 ? square : 1;
        square *= square;
    }
    return (int64_t)power;
}

// Overflow wraps, as it does in the runtimes. False if the operator is not one of these.
static bool compute_integer(Importer *importer, Op op, int64_t a, int64_t b, int64_t *result) {
    int64_t negated = (int64_t)(0 - (uint64_t)a);
    if (op == OP_DIV && b == 0)
        importer_fail(importer, "an integer is divided by zero");
    switch (op) {
    case OP_ADD: *result = (int64_t)((uint64_t)a + (uint64_t)b); break;
    case OP_SUB: *result = (int64_t)((uint64_t)a - (uint64_t)b); break;
    case OP_MUL: *result = (int64_t)((uint64_t)a * (uint64_t)b); break;
    case OP_DIV: *result = b == -1 ? negated : a / b; break;
    case OP_POW: *result = integer_power(a, b); break;
    case OP_MAX: *result = max_of(a, b); break;
    case OP_MIN: *result = min_of(a, b); break;
    case OP_LESS: *result = a < b; break;
    case OP_LESS_OR_EQUAL: *result = a <= b; break;
    case OP_EQUAL: *result = a == b; break;
    case OP_NEG: *result = negated; break;
    case OP_ABS: *result = a < 0 ? negated : a; break;
    case OP_RELU: *result = max_of(a, 0); break;
    default: return false;
    }
    return true;
}

// An elementwise operator of one or two operands. False if it has no exact form here.
static bool fold_exactly(Op op, const Attributes *attributes, const Tensor *left,
                         const Tensor *right, Tensor *result) {
    for (int64_t i = 0, size = tensor_size(result); i < size; i++) {
        int64_t at_left = shape_broadcast_index(&left->shape, &result->shape, i);
        int64_t at_right = shape_broadcast_index(&right->shape, &result->shape, i);
        if (data_type_is_real(left->type)) {
            tensor_set_real(result, i,
                            op_evaluate(op, attributes, tensor_real(left, at_left),
                                        tensor_real(right, at_right)));
            continue;
        }
        int64_t a = tensor_integer(left, at_left), b = tensor_integer(right, at_right), number;
        if (left->type == DATA_UINT64 && (a < 0 || b < 0))
            importer_fail(left->importer, "integers of 2^63 and more are not supported");
        if (!compute_integer(left->importer, op, a, b, &number))
            return false;
        tensor_set_integer(result, i, number);
    }
    return true;
}

static Tensor *fold_where(Tensor *const *inputs, Tensor *result) {
    size_t size = data_type_size(result->type);
    for (int64_t i = 0, count = tensor_size(result); i < count; i++) {
        int64_t at = shape_broadcast_index(&inputs[0]->shape, &result->shape, i);
        const Tensor *chosen = inputs[tensor_integer(inputs[0], at) ? 1 : 2];
        at = shape_broadcast_index(&chosen->shape, &result->shape, i);
        memcpy((char *)result->storage->data + i * size,
               (const char *)chosen->storage->data + at * size, size);
    }
    return result;
}

// Evaluates a graph of one node, which borrows the constants' elements.
static Tensor *fold_floats(Op op, Tensor *const *inputs, size_t count,
                           const Attributes *attributes) {
    Importer *importer = inputs[0]->importer;
    importer_count_steps(importer, 2 * count);
    Value *values = arena_array(&importer->arena, Value, count + 1);
    ValueId ids[MAX_OPERANDS];
    for (size_t slot = 0; slot < count; slot++) {
        if (tensor_size(inputs[slot]) == 0)
            importer_fail(importer, "an empty input is not supported");
        ids[slot] = (ValueId)slot;
        values[slot] = (Value){.kind = VALUE_CONSTANT,
                               .shape = inputs[slot]->shape,
                               .data = inputs[slot]->storage->data};
    }
    Graph graph = {.values = {values, count + 1, 0}};
    Node node = {.op = op, .inputs = {ids, count, 0}, .output = (ValueId)count};
    if (attributes)
        node.attributes = *attributes;
    Value *output = &values[count];
    if (!infer_result(&graph, &node, &output->type, &output->shape, &graph.error))
        importer_fail_with(importer, &graph.error);
    Tensor *result = new_result(importer, DATA_FLOAT, output->shape);
    float *numbers = evaluate_on_constants(&graph, &node, &graph.error);
    if (!numbers)
        importer_fail_with(importer, &graph.error);
    free(result->storage->data);
    result->storage->data = numbers;
    return tensor_cast(result, TYPE_INFO[output->type].onnx);
}

static Tensor *exact_as_float(Tensor *tensor, DataType type) {
    bool is_checked = tensor_is_constant(tensor) && !data_type_is_real(type);
    for (int64_t i = 0; is_checked && i < tensor_size(tensor); i++)
        if (fabs(tensor_real(tensor, i)) > EXACT_INTEGERS)
            importer_fail(tensor->importer, "its integers are too large");
    return tensor;
}

// For an operator that the graph has only for floats.
static Tensor *apply_to_floats(Op op, Tensor *const *inputs, size_t count,
                               const Attributes *attributes, DataType type) {
    Tensor *floats[MAX_OPERANDS] = {inputs[0]};
    for (size_t slot = op == OP_WHERE; slot < count; slot++)
        floats[slot] = tensor_cast(exact_as_float(inputs[slot], type), DATA_FLOAT);
    Tensor *result = exact_as_float(tensor_apply(op, floats, count, attributes), type);
    return result->type == DATA_FLOAT ? tensor_cast(result, type) : result;
}

Tensor *tensor_apply(Op op, Tensor *const *inputs, size_t count, const Attributes *attributes) {
    assert(count >= 1 && count <= MAX_OPERANDS);
    Importer *importer = inputs[0]->importer;
    DataType type = inputs[count - 1]->type;
    bool is_constant = true;
    for (size_t slot = 0; slot < count; slot++) {
        DataType expected = op == OP_WHERE && slot == 0 ? DATA_BOOL : type;
        if (inputs[slot]->type != expected)
            importer_fail(importer, "its operands mix the types %s and %s",
                          data_type_name(inputs[slot]->type), data_type_name(expected));
        is_constant &= tensor_is_constant(inputs[slot]);
    }
    if (op_is_elementwise(op)) {
        Shape shape = tensor_broadcast(inputs, count);
        if (shape_size(&shape) == 0 || (is_constant && (type != DATA_FLOAT || op == OP_WHERE))) {
            Tensor *result =
                new_result(importer, op_has(op, OP_GIVES_BOOLEANS) ? DATA_BOOL : type, shape);
            if (op == OP_WHERE)
                return fold_where(inputs, result);
            if (fold_exactly(op, attributes, inputs[0], inputs[count - 1], result))
                return result;
        }
    }
    if (is_constant && type == DATA_FLOAT)
        return fold_floats(op, inputs, count, attributes);
    // Masks come as uint8 too.
    if (!is_constant && op_info(op)->family == FAMILY_COMPARE && data_type_size(type) < 4 &&
        data_type_in_graph(type) == TYPE_INT32)
        return tensor_binary(op, tensor_cast(inputs[0], DATA_INT32),
                             tensor_cast(inputs[count - 1], DATA_INT32));
    if (!is_constant && !data_type_is_computed(type))
        importer_fail(importer, "arithmetic in %s is not supported", data_type_name(type));
    if (!is_constant &&
        (data_type_is_real(type) || (type != DATA_BOOL && op_has(op, OP_TAKES_INTEGERS))))
        return tensor_add_node(op, inputs, count, attributes);
    return apply_to_floats(op, inputs, count, attributes, type);
}
