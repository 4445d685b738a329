// Arithmetic, comparisons, logic and casts.
#include <math.h>

#include "import/call.h"

Tensor *import_unary(Call *call) {
    const OpParameter *parameters = op_info(call->op)->parameters;
    double values[MAX_PARAMETERS] = {0};
    for (int i = 0; i < op_parameter_count(call->op); i++)
        values[i] = call_float(call, parameters[i].name, parameters[i].by_default);
    Tensor *x = call_input(call, 0);
    return tensor_apply(call->op, &x, 1, &(Attributes){.alpha = values[0], .beta = values[1]});
}

Tensor *import_binary(Call *call) {
    return tensor_binary(call->op, call_input(call, 0), call_input(call, 1));
}

static Tensor *swapped(Call *call) {
    return tensor_binary(call->op, call_input(call, 1), call_input(call, 0));
}

static Tensor *variadic(Call *call) {
    Tensor *result = call_input(call, 0);
    for (size_t slot = 1; slot < call->input_count; slot++)
        result = tensor_binary(call->op, result, call_input(call, slot));
    return result;
}

static Tensor *mean(Call *call) {
    return tensor_with(OP_DIV, variadic(call), (double)call->input_count);
}

// The exponent may have another type than the base.
static Tensor *power(Call *call) {
    Tensor *base = call_input(call, 0), *exponent = call_input(call, 1);
    ElementType type = base->type;
    if (!type_is_float(type) && type_is_float(exponent->type))
        type = TYPE_FLOAT64;
    Tensor *widened = tensor_cast(base, type);
    return tensor_cast(tensor_binary(OP_POW, widened, tensor_cast(exponent, type)), base->type);
}

static Tensor *reciprocal(Call *call) {
    Tensor *x = call_input(call, 0);
    return tensor_binary(OP_DIV, tensor_scalar(x, 1), x);
}

static Tensor *sign(Call *call) {
    Tensor *x = call_input(call, 0), *zero = tensor_scalar(x, 0);
    Tensor *above = tensor_cast(tensor_binary(OP_LESS, zero, x), x->type);
    return tensor_binary(OP_SUB, above, tensor_cast(tensor_binary(OP_LESS, x, zero), x->type));
}

static Tensor *tangent(Call *call) {
    Tensor *x = call_input(call, 0);
    return tensor_binary(OP_DIV, tensor_unary(OP_SIN, x), tensor_unary(OP_COS, x));
}

// Sinh, whose entry has OP_SUB, or Cosh.
static Tensor *hyperbolic(Call *call) {
    Tensor *x = call_input(call, 0);
    Tensor *up = tensor_unary(OP_EXP, x), *down = tensor_unary(OP_EXP, tensor_unary(OP_NEG, x));
    return tensor_with(OP_MUL, tensor_binary(call->op, up, down), 0.5);
}

// Asinh, whose entry has OP_ADD, or Acosh.
static Tensor *inverse_hyperbolic(Call *call) {
    Tensor *x = call_input(call, 0);
    Tensor *root = tensor_unary(OP_SQRT, tensor_with(call->op, tensor_binary(OP_MUL, x, x), 1));
    return tensor_unary(OP_LOG, tensor_binary(OP_ADD, x, root));
}

static Tensor *inverse_tanh(Call *call) {
    Tensor *x = call_input(call, 0), *rest = tensor_binary(OP_SUB, tensor_scalar(x, 1), x);
    Tensor *ratio = tensor_binary(OP_DIV, tensor_with(OP_ADD, x, 1), rest);
    return tensor_with(OP_MUL, tensor_unary(OP_LOG, ratio), 0.5);
}

static Tensor *exp_minus_one(Call *call) {
    return tensor_with(OP_SUB, tensor_unary(OP_EXP, call_input(call, 0)), 1);
}

static Tensor *log_of_one_plus(Call *call) {
    return tensor_unary(OP_LOG, tensor_with(OP_ADD, call_input(call, 0), 1));
}

static Tensor *is_infinite(Call *call) {
    Tensor *x = call_input(call, 0);
    bool up = call_int(call, "detect_positive", 1), down = call_int(call, "detect_negative", 1);
    return tensor_with(OP_EQUAL, up && down ? tensor_unary(OP_ABS, x) : x,
                       up     ? INFINITY
                       : down ? -INFINITY
                              : NAN);
}

// The remainder has the sign of the divisor if it is floored, and else that of the dividend.
static Tensor *remainder_of(Tensor *left, Tensor *right, bool is_floored) {
    bool is_real = type_is_float(left->type);
    Tensor *rest = tensor_apply(OP_MOD, (Tensor *[]){left, right}, 2,
                                &(Attributes){.truncates = !is_floored || is_real});
    if (!is_floored || !is_real)
        return rest;
    Tensor *signs_differ = tensor_with(OP_LESS, tensor_binary(OP_MUL, rest, right), 0);
    return tensor_where(signs_differ, tensor_binary(OP_ADD, rest, right), rest);
}

static Tensor *modulo(Call *call) {
    return remainder_of(call_input(call, 0), call_input(call, 1), !call_int(call, "fmod", 0));
}

// Only as programs wrap ids: x & (2^k - 1) is a remainder.
static Tensor *bitwise_and(Call *call) {
    size_t slot = tensor_is_constant(call_input(call, 1)) ? 1 : 0;
    Tensor *x = call_input(call, 1 - slot), *mask = call_scalar(call, slot);
    int64_t bits = tensor_integer(mask, 0);
    if ((x->type != TYPE_INT32 && x->type != TYPE_INT64) || bits < 0 || bits >= INT32_MAX ||
        (bits & (bits + 1)))
        call_fail(call, "only a mask of the low bits is supported");
    return remainder_of(x, tensor_with(OP_ADD, mask, 1), true);
}

// Weights that are stored as integers.
static Tensor *dequantize(Call *call) {
    Tensor *x = call_constant(call, 0), *zero = call_optional(call, 2),
           *scale = call_input(call, 1);
    Shape shape = {0};
    if (tensor_size(scale) > 1)
        shape = shape_along_axis(tensor_size(scale), call_axis(call, x, 1), x->shape.rank);
    x = tensor_cast(x, scale->type);
    if (zero)
        x = tensor_binary(OP_SUB, x, tensor_reshape(tensor_cast(zero, scale->type), shape));
    return tensor_binary(OP_MUL, x, tensor_reshape(scale, shape));
}

static Tensor *boolean_input(const Call *call, size_t slot) {
    if (call_input(call, slot)->type != TYPE_BOOL)
        call_fail(call, "input %zu is not boolean", slot + 1);
    return call_input(call, slot);
}

static Tensor *logical_not(Call *call) {
    return tensor_with(OP_EQUAL, boolean_input(call, 0), 0);
}

// A difference is true where the operands differ, so it serves for Xor.
static Tensor *logical(Call *call) {
    return tensor_binary(call->op, boolean_input(call, 0), boolean_input(call, 1));
}

Tensor *import_where(Call *call) {
    return tensor_where(call_input(call, 0), call_input(call, 1), call_input(call, 2));
}

static Tensor *cast(Call *call) {
    return tensor_cast(call_input(call, 0),
                       tensor_type_of(call->importer, call_required_int(call, "to")));
}

static Tensor *cast_like(Call *call) {
    return tensor_cast(call_input(call, 0), call_input(call, 1)->type);
}

// It also passes a sequence on.
static Tensor *identity(Call *call) {
    return call->input_count && call->inputs[0] ? call->inputs[0] : call_input(call, 0);
}

static Tensor *dropout(Call *call) {
    Tensor *x = call_input(call, 0);
    bool is_training = call_optional(call, 2) && tensor_real(call_scalar(call, 2), 0) != 0;
    if (is_training && (!call_optional(call, 1) || tensor_real(call_scalar(call, 1), 0) != 0))
        call_fail(call, "training mode is not supported");
    if (call_wants(call, 1)) {
        Tensor *kept = tensor_cast(tensor_scalar(x, 1), call->opset < 10 ? x->type : TYPE_BOOL);
        call->outputs[1] = tensor_expand(kept, x->shape);
    }
    return x;
}

const Operator IMPORT_ELEMENTWISE[] = {
    {"Tan", tangent, 1, "", 0},
    {"Sinh", hyperbolic, 1, "", OP_SUB},
    {"Cosh", hyperbolic, 1, "", OP_ADD},
    {"Asinh", inverse_hyperbolic, 1, "", OP_ADD},
    {"Acosh", inverse_hyperbolic, 1, "", OP_SUB},
    {"Atanh", inverse_tanh, 1, "", 0},
    {"Expm1", exp_minus_one, 1, "", 0},
    {"Log1p", log_of_one_plus, 1, "", 0},
    {"IsInf", is_infinite, 1, "detect_negative detect_positive", 0},
    {"Reciprocal", reciprocal, 1, "", 0},
    {"Sign", sign, 1, "", 0},
    {"Pow", power, 2, "", 0},
    {"Mod", modulo, 2, "fmod", 0},
    {"BitwiseAnd", bitwise_and, 2, "", 0},
    {"DequantizeLinear", dequantize, 3, "axis", 0},
    {"Max", variadic, ANY_COUNT, "", OP_MAX},
    {"Min", variadic, ANY_COUNT, "", OP_MIN},
    {"Sum", variadic, ANY_COUNT, "", OP_ADD},
    {"Mean", mean, ANY_COUNT, "", OP_ADD},
    {"Greater", swapped, 2, "", OP_LESS},
    {"GreaterOrEqual", swapped, 2, "", OP_LESS_OR_EQUAL},
    {"Not", logical_not, 1, "", 0},
    {"And", logical, 2, "", OP_MUL},
    {"Or", logical, 2, "", OP_MAX},
    {"Xor", logical, 2, "", OP_SUB},
    {"Cast", cast, 1, "to saturate round_mode", 0},
    {"CastLike", cast_like, 2, "saturate round_mode", 0},
    {"Identity", identity, 1, "", 0},
    {"Dropout", dropout, 3, "ratio seed is_test", 0},
    {0},
};
