// Gemm and MatMul.
#include "import/call.h"

static const int SWAP[] = {1, 0};

// [K, outputs] as the graph's Gemm takes it.
static Tensor *as_weights(Tensor *matrix, const Tensor *left) {
    if (!tensor_is_constant(matrix) || tensor_is_constant(left))
        return tensor_transpose(matrix, SWAP);
    if (!matrix->transposed)
        matrix->transposed =
            tensor_of_value(matrix->importer, tensor_value(tensor_transpose(matrix, SWAP)));
    return matrix->transposed;
}

// The left operand of a Gemm, which since opset 29 may have any rank.
static Tensor *read_rows(const Call *call) {
    Tensor *x = call_input(call, 0);
    int rank = x->shape.rank, perm[MAX_RANK];
    if (rank < 1 || (rank != 2 && call->opset < 29) || call_input(call, 1)->shape.rank != 2)
        call_fail(call, "its operands are not matrices");
    bool transposes = rank > 1 && call_int(call, "transA", 0);
    for (int axis = 0; axis < rank; axis++)
        perm[axis] = transposes && axis >= rank - 2 ? 2 * rank - 3 - axis : axis;
    return tensor_transpose(x, perm);
}

Tensor *import_gemm(Call *call) {
    Tensor *x = read_rows(call), *weights = call_input(call, 1);
    float alpha = call_float(call, "alpha", 1), beta = call_float(call, "beta", 1);
    Tensor *bias = beta == 0 ? NULL : call_optional(call, 2);
    Shape shape = x->shape;
    int last = shape.rank - 1;
    x = tensor_as_matrix(x, last);
    if (!type_is_float(x->type) && (alpha != 1 || beta != 1))
        call_fail(call, "scaled products of integers are not supported");
    if (!call_int(call, "transB", 0))
        weights = as_weights(weights, x);
    int64_t outputs = shape.dims[last] = weights->shape.dims[0];
    bool is_third = bias && alpha == 1 && tensor_size(bias) == outputs &&
                    (bias->shape.rank == 0 || bias->shape.dims[bias->shape.rank - 1] == outputs);
    if (is_third)
        bias = tensor_reshape(bias, SHAPE(outputs));
    if (bias && beta != 1) {
        // Folding it would change the weights' bits.
        Tensor *factors[] = {bias, tensor_scalar(bias, beta)};
        bool is_folded = tensor_is_constant(x) && tensor_is_constant(weights);
        bias = is_folded ? tensor_apply(OP_MUL, factors, 2, NULL)
                         : tensor_add_node(OP_MUL, factors, 2, NULL);
    }
    Tensor *result = tensor_apply(OP_GEMM, (Tensor *[]){x, weights, bias}, is_third ? 3 : 2, NULL);
    if (alpha != 1)
        result = tensor_with(OP_MUL, result, alpha);
    result = tensor_reshape(result, shape);
    return bias && !is_third ? tensor_binary(OP_ADD, result, bias) : result;
}

static Tensor *dense_layer(Tensor *x, Tensor *matrix) {
    Shape shape = x->shape;
    int last = shape.rank - 1;
    Tensor *rows = tensor_as_matrix(x, last);
    shape.dims[last] = matrix->shape.dims[1];
    return tensor_reshape(tensor_binary(OP_GEMM, rows, as_weights(matrix, x)), shape);
}

Tensor *tensor_matmul(Tensor *left, Tensor *right) {
    if (left->shape.rank == 0 || right->shape.rank == 0)
        importer_fail(left->importer, "an operand is a scalar");
    if (tensor_is_constant(right) && right->shape.rank == 2)
        return dense_layer(left, right);
    // A vector is a matrix whose added axis the result does not have.
    bool is_row = left->shape.rank == 1, is_column = right->shape.rank == 1;
    if (is_row)
        left = tensor_reshape(left, SHAPE(1, tensor_size(left)));
    if (is_column)
        right = tensor_reshape(right, SHAPE(tensor_size(right), 1));
    Tensor *product = tensor_binary(OP_MATMUL, left, right);
    Shape shape = product->shape;
    if (is_row)
        shape.dims[shape.rank - 2] = shape.dims[shape.rank - 1];
    shape.rank -= is_row + is_column;
    return tensor_reshape(product, shape);
}

Tensor *import_matmul(Call *call) {
    return tensor_matmul(call_input(call, 0), call_input(call, 1));
}
