// Operations that compute. Those on constants alone are folded by the graph's evaluator.
#include <assert.h>
#include <math.h>

#include "graph/evaluate.h"
#include "graph/infer.h"
#include "import/tensor.h"

enum { MAX_OPERANDS = 5 };

static Tensor *new_result(Importer *importer, ElementType type, Shape shape) {
    Tensor *result = tensor_new(importer, type, shape);
    result->name = importer->result_name;
    return result;
}

Tensor *tensor_cast(Tensor *tensor, ElementType type) {
    return tensor->type == type ? tensor
                                : tensor_apply(OP_CAST, &tensor, 1, &(Attributes){.to = type});
}

static Shape broadcast_shape(Tensor *const *inputs, size_t count) {
    Shape shape = inputs[0]->shape;
    for (size_t slot = 1; slot < count; slot++)
        if (!shape_broadcast(&shape, &inputs[slot]->shape, &shape))
            importer_fail(inputs[0]->importer, "%s and %s do not broadcast",
                          shape_text(&shape).text, shape_text(&inputs[slot]->shape).text);
    tensor_checked_size(inputs[0]->importer, &shape);
    return shape;
}

// Evaluates a graph of one node, which borrows the constants' elements.
static Tensor *fold(Op op, Tensor *const *inputs, size_t count, const Attributes *attributes) {
    Importer *importer = inputs[0]->importer;
    importer_count_steps(importer, 2 * count);
    Value values[MAX_OPERANDS + 1];
    ValueId ids[MAX_OPERANDS];
    for (size_t slot = 0; slot < count; slot++) {
        if (tensor_size(inputs[slot]) == 0)
            importer_fail(importer, "an empty input is not supported");
        ids[slot] = (ValueId)slot;
        values[slot] = (Value){.kind = VALUE_CONSTANT,
                               .type = inputs[slot]->type,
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
    Tensor *result = new_result(importer, output->type, output->shape);
    void *numbers = evaluate_on_constants(&graph, &node, &graph.error);
    if (!numbers)
        importer_fail_with(importer, &graph.error);
    free(result->storage->data);
    result->storage->data = numbers;
    return result;
}

static Tensor *exact_as_float(Tensor *tensor) {
    for (int64_t i = 0; tensor_is_constant(tensor) && i < tensor_size(tensor); i++)
        if (fabs(tensor_real(tensor, i)) > 0x1p53)
            importer_fail(tensor->importer, "its integers are too large");
    return tensor;
}

// For integers or booleans, where the graph has the operator only for floats.
static Tensor *apply_to_floats(Op op, Tensor *const *inputs, size_t count,
                               const Attributes *attributes, ElementType type) {
    ElementType real = type == TYPE_BOOL ? TYPE_FLOAT32 : TYPE_FLOAT64;
    Tensor *floats[MAX_OPERANDS] = {inputs[0]};
    for (size_t slot = op == OP_WHERE; slot < count; slot++)
        floats[slot] = tensor_cast(exact_as_float(inputs[slot]), real);
    Tensor *result = exact_as_float(tensor_apply(op, floats, count, attributes));
    return result->type == real ? tensor_cast(result, type) : result;
}

Tensor *tensor_apply(Op op, Tensor *const *inputs, size_t count, const Attributes *attributes) {
    assert(count >= 1 && count <= MAX_OPERANDS);
    Importer *importer = inputs[0]->importer;
    ElementType type = inputs[count - 1]->type;
    bool is_constant = true;
    for (size_t slot = 0; slot < count; slot++) {
        ElementType expected = op == OP_WHERE && slot == 0 ? TYPE_BOOL : type;
        if (inputs[slot]->type != expected)
            importer_fail(importer, "its operands mix the types %s and %s",
                          type_name(inputs[slot]->type), type_name(expected));
        is_constant &= tensor_is_constant(inputs[slot]);
    }
    Shape shape = op_is_elementwise(op) ? broadcast_shape(inputs, count) : (Shape){0};
    if (shape_size(&shape) == 0)
        return new_result(importer,
                          op_has(op, OP_GIVES_BOOLEANS) ? TYPE_BOOL
                          : op == OP_CAST && attributes ? attributes->to
                                                        : type,
                          shape);
    if (!op_takes_type(op, type))
        return apply_to_floats(op, inputs, count, attributes, type);
    return (is_constant ? fold : tensor_add_node)(op, inputs, count, attributes);
}
