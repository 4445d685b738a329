// Activations. Those that the graph lacks are spelled out as ONNX defines them.
#include <math.h>

#include "import/call.h"

static Tensor *prelu(Call *call) {
    Tensor *x = call_input(call, 0), *slope = call_input(call, 1);
    // Before opset 7, a vector of slopes went along the channels.
    if (call->opset < 7 && slope->shape.rank == 1 && x->shape.rank > 2)
        slope = tensor_reshape(slope, shape_along_axis(tensor_size(slope), 1, x->shape.rank));
    return tensor_binary(OP_PRELU, x, slope);
}

static Tensor *clip(Call *call) {
    Tensor *x = call_input(call, 0), *low = call_optional(call, 1), *high = call_optional(call, 2);
    if ((low || high) && (!type_is_float(x->type) || (low && !tensor_is_constant(low)) ||
                          (high && !tensor_is_constant(high)))) {
        x = low ? tensor_binary(OP_MAX, x, low) : x;
        return high ? tensor_binary(OP_MIN, x, high) : x;
    }
    if (!low && !high && call->attribute_count == 0)
        return x;
    Attributes attributes = {
        .alpha = low ? tensor_real(call_scalar(call, 1), 0) : call_float(call, "min", -INFINITY),
        .beta = high ? tensor_real(call_scalar(call, 2), 0) : call_float(call, "max", INFINITY)};
    return tensor_apply(OP_CLIP, &x, 1, &attributes);
}

// Before opset 13, everything from the axis on counted as one axis.
Tensor *import_softmax(Call *call) {
    Tensor *x = call_input(call, 0);
    Shape shape = x->shape;
    bool is_old = call->opset < 13;
    int axis = call_axis(call, x, is_old && shape.rank > 1 ? 1 : -1);
    while (is_old && axis + 1 < shape.rank && shape.dims[axis] == 1)
        axis++;
    if (is_old && shape_stride(&shape, axis) != 1) {
        x = tensor_as_matrix(x, axis);
        axis = 1;
    }
    return tensor_reshape(tensor_apply(call->op, &x, 1, &(Attributes){.axis = axis}), shape);
}

static Tensor *scaled(Tensor *x, float factor) {
    return factor == 1 ? x : tensor_with(OP_MUL, x, factor);
}

static Tensor *exponential_unit(Tensor *x, Tensor *exponent, float alpha) {
    Tensor *below = scaled(tensor_with(OP_SUB, tensor_unary(OP_EXP, exponent), 1), alpha);
    return tensor_where(tensor_with(OP_LESS, x, 0), below, x);
}

static Tensor *elu(Call *call) {
    Tensor *x = call_input(call, 0);
    return exponential_unit(x, x, call_float(call, "alpha", 1));
}

static Tensor *selu(Call *call) {
    Tensor *x = call_input(call, 0);
    return scaled(exponential_unit(x, x, call_float(call, "alpha", 1.67326319217681884765625f)),
                  call_float(call, "gamma", 1.05070102214813232421875f));
}

static Tensor *celu(Call *call) {
    Tensor *x = call_input(call, 0);
    float alpha = call_float(call, "alpha", 1);
    return exponential_unit(x, alpha == 1 ? x : tensor_with(OP_DIV, x, alpha), alpha);
}

static Tensor *gelu(Call *call) {
    Tensor *x = call_input(call, 0), *step;
    if (call_choice(call, "approximate", "none tanh") == 0) {
        step = tensor_unary(OP_ERF, tensor_with(OP_DIV, x, M_SQRT2));
    } else {
        Tensor *cube = tensor_binary(OP_MUL, tensor_binary(OP_MUL, x, x), x);
        Tensor *sum = tensor_binary(OP_ADD, x, tensor_with(OP_MUL, cube, 0.044715));
        step = tensor_unary(OP_TANH, tensor_with(OP_MUL, sum, sqrt(M_2_PI)));
    }
    return tensor_with(OP_MUL, tensor_binary(OP_MUL, x, tensor_with(OP_ADD, step, 1)), 0.5);
}

static Tensor *mish(Call *call) {
    Tensor *x = call_input(call, 0);
    return tensor_binary(OP_MUL, x, tensor_unary(OP_TANH, tensor_unary(OP_SOFTPLUS, x)));
}

static Tensor *swish(Call *call) {
    Tensor *x = call_input(call, 0);
    return tensor_binary(OP_MUL, x,
                         tensor_unary(OP_SIGMOID, scaled(x, call_float(call, "alpha", 1))));
}

static Tensor *gated_gelu(Call *call) {
    return tensor_binary(OP_MUL, gelu(call), call_input(call, 1));
}

static Tensor *gated_swish(Call *call) {
    return tensor_binary(OP_MUL, swish(call), call_input(call, 1));
}

static Tensor *shrink(Call *call) {
    Tensor *x = call_input(call, 0);
    float bias = call_float(call, "bias", 0), bound = call_float(call, "lambd", 0.5f);
    Tensor *above = tensor_where(tensor_binary(OP_LESS, tensor_scalar(x, bound), x),
                                 tensor_with(OP_SUB, x, bias), tensor_scalar(x, 0));
    return tensor_where(tensor_with(OP_LESS, x, -bound), tensor_with(OP_ADD, x, bias), above);
}

static Tensor *softsign(Call *call) {
    Tensor *x = call_input(call, 0);
    return tensor_binary(OP_DIV, x, tensor_with(OP_ADD, tensor_unary(OP_ABS, x), 1));
}

static Tensor *thresholded_relu(Call *call) {
    Tensor *x = call_input(call, 0), *alpha = tensor_scalar(x, call_float(call, "alpha", 1));
    Tensor *is_above = tensor_binary(OP_LESS, alpha, x);
    return tensor_where(is_above, x, tensor_scalar(x, 0));
}

const Operator IMPORT_ACTIVATIONS[] = {
    {"PRelu", prelu, 2, "", 0},
    {"Clip", clip, 3, "min max", 0},
    {"Elu", elu, 1, "alpha", 0},
    {"Selu", selu, 1, "alpha gamma", 0},
    {"Celu", celu, 1, "alpha", 0},
    {"Gelu", gelu, 1, "approximate", 0},
    {"Mish", mish, 1, "", 0},
    {"Swish", swish, 1, "alpha", 0},
    {"GeGLU", gated_gelu, 2, "approximate", 0},
    {"SwiGLU", gated_swish, 2, "alpha", 0},
    {"Shrink", shrink, 1, "bias lambd", 0},
    {"Softsign", softsign, 1, "", 0},
    {"ThresholdedRelu", thresholded_relu, 1, "alpha", 0},
    {0},
};
