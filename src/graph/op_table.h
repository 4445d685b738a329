// The operator table. Operators mean what they mean in ONNX opset 17, except where noted.
//
// A row of UNARY_OPS or BINARY_OPS is all that an elementwise operator needs: the evaluator, shape
// inference, the importer, the ONNX and PyTorch writers, the reports and `verify` read it. Any
// other operator also needs a case wherever a switch has CASE_ELEMENTWISE; the compiler lists
// those.
#pragma once

// clang-format off

// X(enumerator, value, ONNX name, PyTorch function, trend, traits, further fields of OpInfo)
//
// The value is in terms of `x`, and of the parameters `alpha` and `beta`. Its helpers are in
// kernels/elementwise.inc.
#define UNARY_OPS(X)                                                                               \
    X(OP_NEG, -x, "Neg", "torch.neg", TREND_SIMPLE, OP_IS_EXACT | OP_TAKES_INTEGERS | OP_IS_ODD)   \
    X(OP_ABS, fabs(x), "Abs", "torch.abs", TREND_SIMPLE,                                           \
      OP_IS_EXACT | OP_TAKES_INTEGERS | OP_IS_EVEN)                                                \
    X(OP_SQRT, sqrt(x), "Sqrt", "torch.sqrt", TREND_SIMPLE, 0, .domain = {0, INFINITY})            \
    X(OP_EXP, exp(x), "Exp", "torch.exp", TREND_SIMPLE, 0)                                         \
    X(OP_LOG, log(x), "Log", "torch.log", TREND_SIMPLE, OP_HAS_ABSOLUTE_ERROR,                     \
      .domain = {0, INFINITY})                                                                     \
    X(OP_SIN, sin(x), "Sin", "torch.sin", TREND_PERIODIC, OP_IS_ODD, .amplitude = 1)               \
    X(OP_COS, cos(x), "Cos", "torch.cos", TREND_PERIODIC, OP_IS_EVEN, .amplitude = 1)              \
    X(OP_TANH, tanh(x), "Tanh", "torch.tanh", TREND_SIMPLE, OP_HAS_ABSOLUTE_ERROR | OP_IS_ODD)     \
    X(OP_ERF, erf(x), "Erf", "torch.erf", TREND_SIMPLE, OP_HAS_ABSOLUTE_ERROR | OP_IS_ODD)         \
    X(OP_FLOOR, floor(x), "Floor", "torch.floor", TREND_STEPPED, OP_IS_EXACT)                      \
    X(OP_CEIL, ceil(x), "Ceil", "torch.ceil", TREND_STEPPED, OP_IS_EXACT)                          \
    X(OP_ROUND, nearbyint(x), "Round", "torch.round", TREND_STEPPED, OP_IS_EXACT)                  \
    X(OP_RELU, maximum(x, 0), "Relu", "F.relu", TREND_SIMPLE, OP_IS_EXACT)                         \
    X(OP_SIGMOID, 1 / (1 + exponential(-x)), "Sigmoid", "torch.sigmoid", TREND_SIMPLE,             \
      OP_HAS_ABSOLUTE_ERROR)                                                                       \
    X(OP_SOFTPLUS, softplus(x), "Softplus", "F.softplus", TREND_SIMPLE, OP_HAS_ABSOLUTE_ERROR)     \
    X(OP_HARD_SWISH, x * clip(x / 6 + (Real)0.5, 0, 1), "HardSwish", "F.hardswish", TREND_SIMPLE,  \
      0, .turn = -1.5)                                                                             \
    X(OP_HARD_SIGMOID, clip(x * alpha + beta, 0, 1), "HardSigmoid", "F.hardsigmoid", TREND_SIMPLE, \
      OP_HAS_ABSOLUTE_ERROR, .parameters = {{"alpha", 0.2F}, {"beta", 0.5F}})                      \
    X(OP_ELU, x < 0 ? expm1(x) * alpha : x, "Elu", "F.elu", TREND_SIMPLE, OP_HAS_ABSOLUTE_ERROR,   \
      .parameters = {{"alpha", 1}})                                                                \
    X(OP_LEAKY_RELU, x < 0 ? x * alpha : x, "LeakyRelu", "F.leaky_relu", TREND_SIMPLE, 0,          \
      .parameters = {{"alpha", 0.01F}})                                                            \
    X(OP_CLIP, clip(x, alpha, beta), "Clip", "torch.clamp", TREND_SIMPLE,                          \
      OP_IS_EXACT | OP_TAKES_INTEGERS | OP_HAS_PARAMETERS_AS_INPUTS,                               \
      .parameters = {{"min", -INFINITY}, {"max", INFINITY}})                                       \
    X(OP_IS_NAN, isnan(x) != 0, "IsNaN", "torch.isnan", TREND_STEPPED,                             \
      OP_IS_EXACT | OP_GIVES_BOOLEANS | OP_IS_EVEN)                                                \
    X(OP_CAST, cast(x, attributes->to), "Cast", NULL, TREND_STEPPED, OP_IS_EXACT)

// X(enumerator, value, ONNX name, PyTorch function or infix, traits)
//
// The value is in terms of `a` and `b`, which are broadcast.
#define BINARY_OPS(X)                                                                              \
    X(OP_ADD, a + b, "Add", "+", OP_TAKES_INTEGERS | OP_COMMUTES)                                  \
    X(OP_SUB, a - b, "Sub", "-", OP_TAKES_INTEGERS)                                                \
    X(OP_MUL, a * b, "Mul", "*", OP_TAKES_INTEGERS | OP_COMMUTES)                                  \
    X(OP_DIV, a / b, "Div", "/", 0)                                                                \
    /* For floats, `truncates` must be set. */                                                     \
    X(OP_MOD, modulo(a, b, attributes->truncates), "Mod", "%", OP_TAKES_INTEGERS)                  \
    X(OP_MAX, maximum(a, b), "Max", "torch.maximum",                                               \
      OP_IS_EXACT | OP_TAKES_INTEGERS | OP_COMMUTES)                                               \
    X(OP_MIN, minimum(a, b), "Min", "torch.minimum",                                               \
      OP_IS_EXACT | OP_TAKES_INTEGERS | OP_COMMUTES)                                               \
    X(OP_POW, pow(a, b), "Pow", "torch.pow", 0)                                                    \
    X(OP_PRELU, a < 0 ? a * b : a, "PRelu", "F.prelu", 0)                                          \
    X(OP_LESS, a < b, "Less", "<", OP_IS_EXACT | OP_TAKES_INTEGERS | OP_GIVES_BOOLEANS)            \
    X(OP_LESS_OR_EQUAL, a <= b, "LessOrEqual", "<=",                                               \
      OP_IS_EXACT | OP_TAKES_INTEGERS | OP_GIVES_BOOLEANS)                                         \
    X(OP_EQUAL, a == b, "Equal", "==",                                                             \
      OP_IS_EXACT | OP_TAKES_INTEGERS | OP_GIVES_BOOLEANS | OP_COMMUTES)

// X(enumerator, ONNX name, family, fewest inputs, most inputs or -1, traits)
//
// The comments name the fields of Attributes that each reads.
#define TENSOR_OPS(X)                                                                              \
    X(OP_CONV, "Conv", FAMILY_OTHER, 2, 3, 0)                    /* window, group */               \
    X(OP_CONV_TRANSPOSE, "ConvTranspose", FAMILY_OTHER, 2, 3, 0) /* as Conv; output_padding */     \
    X(OP_GEMM, "Gemm", FAMILY_OTHER, 2, 3, 0)     /* transB = 1: the weights are [outputs, K] */   \
    X(OP_MATMUL, "MatMul", FAMILY_OTHER, 2, 2, 0) /* both of rank 2 or more */                     \
    X(OP_BATCH_NORM, "BatchNormalization", FAMILY_OTHER, 5, 5, 0) /* alpha is epsilon */           \
    X(OP_LAYER_NORM, "LayerNormalization", FAMILY_OTHER, 2, 3, 0) /* the last axis; alpha */       \
    X(OP_LRN, "LRN", FAMILY_OTHER, 1, 1, 0)                       /* size, alpha, beta, bias */    \
    X(OP_SOFTMAX, "Softmax", FAMILY_OTHER, 1, 1, 0)               /* axis */                       \
    X(OP_LOG_SOFTMAX, "LogSoftmax", FAMILY_OTHER, 1, 1, OP_HAS_ABSOLUTE_ERROR) /* axis */          \
    X(OP_MAX_POOL, "MaxPool", FAMILY_POOL, 1, 1, OP_IS_EXACT)     /* window */                     \
    X(OP_AVERAGE_POOL, "AveragePool", FAMILY_POOL, 1, 1, 0)       /* window, count_include_pad */  \
    X(OP_SUM_POOL, "SumPool", FAMILY_POOL, 1, 1, 0) /* not in ONNX: rewriting always removes it */ \
    X(OP_GLOBAL_AVERAGE_POOL, "GlobalAveragePool", FAMILY_OTHER, 1, 1, 0)                          \
    X(OP_GLOBAL_MAX_POOL, "GlobalMaxPool", FAMILY_OTHER, 1, 1, OP_IS_EXACT)                        \
    X(OP_REDUCE_SUM, "ReduceSum", FAMILY_REDUCE, 1, 1, 0)         /* axes, keep_dims */            \
    X(OP_REDUCE_MEAN, "ReduceMean", FAMILY_REDUCE, 1, 1, 0)                                        \
    X(OP_REDUCE_MAX, "ReduceMax", FAMILY_REDUCE, 1, 1, OP_IS_EXACT)                                \
    X(OP_REDUCE_MIN, "ReduceMin", FAMILY_REDUCE, 1, 1, OP_IS_EXACT)                                \
    /* axis, keep_dims, picks_last; gives int64 */                                                 \
    X(OP_ARG_MAX, "ArgMax", FAMILY_OTHER, 1, 1, OP_IS_EXACT)                                       \
    X(OP_WHERE, "Where", FAMILY_OTHER, 3, 3, OP_IS_EXACT | OP_TAKES_INTEGERS)                      \
    X(OP_RESIZE, "Resize", FAMILY_OTHER, 1, 1, 0)                 /* shape, resampling */          \
    X(OP_RESHAPE, "Reshape", FAMILY_MOVE, 1, 1, OP_IS_EXACT)      /* shape */                      \
    X(OP_FLATTEN, "Flatten", FAMILY_MOVE, 1, 1, OP_IS_EXACT)      /* axis */                       \
    X(OP_TRANSPOSE, "Transpose", FAMILY_MOVE, 1, 1, OP_IS_EXACT)  /* perm */                       \
    X(OP_SLICE, "Slice", FAMILY_MOVE, 1, 1, OP_IS_EXACT)          /* slice */                      \
    X(OP_SPLIT, "Split", FAMILY_MOVE, 1, 1, OP_IS_EXACT)          /* axis, split */                \
    X(OP_PAD, "Pad", FAMILY_MOVE, 1, 1, OP_IS_EXACT)       /* padding; alpha is the constant */    \
    X(OP_CONCAT, "Concat", FAMILY_MOVE, 1, -1, OP_IS_EXACT)       /* axis */                       \
    X(OP_EXPAND, "Expand", FAMILY_MOVE, 1, 1, OP_IS_EXACT)        /* shape */                      \
    X(OP_GATHER, "Gather", FAMILY_MOVE, 2, 2, OP_IS_EXACT)        /* axis; integer indices */

#define OP_AS_CASE(op, ...) case op:
// The labels of all elementwise operators, for a switch that has no default.
#define CASE_ELEMENTWISE UNARY_OPS(OP_AS_CASE) BINARY_OPS(OP_AS_CASE) case OP_WHERE

// clang-format on
