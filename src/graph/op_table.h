// The operator table. Operators mean what they mean in ONNX opset 17, except where noted.
//
// A row of UNARY_OPS or BINARY_OPS is all that an elementwise operator needs: the evaluator, shape
// inference, the importer, the ONNX and PyTorch writers, the reports and `verify` read it. A row of
// TENSOR_OPS names a function for each stage. The stages make their dispatch from the rows, so an
// operator that lacks one of its functions does not compile. ops.h explains the traits and fields.
#pragma once

// clang-format off

// X(enumerator, value, ONNX name, PyTorch function, trend, traits, further fields of OpInfo)
//
// The value is in terms of `x`, and of the parameters `alpha` and `beta`. Its helpers are in
// kernels/elementwise.inc. A row with OP_TAKES_INTEGERS also needs a case in kernels/integers.c.
#define UNARY_OPS(X)                                                                               \
    X(OP_NEG, -x, "Neg", "torch.neg", TREND_SIMPLE,                                                \
      OP_IS_EXACT | OP_TAKES_INTEGERS | OP_IS_ODD | OP_ORT_FLOAT64)                                \
    X(OP_ABS, fabs(x), "Abs", "torch.abs", TREND_SIMPLE,                                           \
      OP_IS_EXACT | OP_TAKES_INTEGERS | OP_IS_EVEN | OP_ORT_FLOAT64)                               \
    X(OP_SQRT, sqrt(x), "Sqrt", "torch.sqrt", TREND_SIMPLE, OP_ORT_FLOAT64,                        \
      .domain = {0, INFINITY})                                                                     \
    X(OP_EXP, exp(x), "Exp", "torch.exp", TREND_SIMPLE, OP_ORT_FLOAT64)                            \
    X(OP_LOG, log(x), "Log", "torch.log", TREND_SIMPLE, OP_HAS_ABSOLUTE_ERROR | OP_ORT_FLOAT64,    \
      .domain = {0, INFINITY})                                                                     \
    X(OP_SIN, sin(x), "Sin", "torch.sin", TREND_PERIODIC, OP_IS_ODD | OP_ORT_FLOAT64,              \
      .amplitude = 1)                                                                              \
    X(OP_COS, cos(x), "Cos", "torch.cos", TREND_PERIODIC, OP_IS_EVEN | OP_ORT_FLOAT64,             \
      .amplitude = 1)                                                                              \
    X(OP_ASIN, asin(x), "Asin", "torch.asin", TREND_SIMPLE, OP_IS_ODD, .domain = {-1, 1})          \
    X(OP_ACOS, acos(x), "Acos", "torch.acos", TREND_SIMPLE, 0, .domain = {-1, 1})                  \
    X(OP_ATAN, atan(x), "Atan", "torch.atan", TREND_SIMPLE, OP_IS_ODD)                             \
    X(OP_TANH, tanh(x), "Tanh", "torch.tanh", TREND_SIMPLE,                                        \
      OP_HAS_ABSOLUTE_ERROR | OP_IS_ODD | OP_ORT_FLOAT64)                                          \
    X(OP_ERF, erf(x), "Erf", "torch.erf", TREND_SIMPLE, OP_HAS_ABSOLUTE_ERROR | OP_IS_ODD)         \
    X(OP_FLOOR, floor(x), "Floor", "torch.floor", TREND_STEPPED, OP_IS_EXACT | OP_ORT_FLOAT64)     \
    X(OP_CEIL, ceil(x), "Ceil", "torch.ceil", TREND_STEPPED, OP_IS_EXACT | OP_ORT_FLOAT64)         \
    X(OP_ROUND, nearbyint(x), "Round", "torch.round", TREND_STEPPED, OP_IS_EXACT | OP_ORT_FLOAT64) \
    X(OP_RELU, maximum(x, 0), "Relu", "F.relu", TREND_SIMPLE, OP_IS_EXACT | OP_ORT_FLOAT64)        \
    X(OP_SIGMOID, 1 / (1 + exponential(-x)), "Sigmoid", "torch.sigmoid", TREND_SIMPLE,             \
      OP_HAS_ABSOLUTE_ERROR | OP_ORT_FLOAT64)                                                      \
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
      OP_IS_EXACT | OP_TAKES_INTEGERS | OP_HAS_PARAMETERS_AS_INPUTS | OP_ORT_FLOAT64,              \
      .parameters = {{"min", -INFINITY}, {"max", INFINITY}})                                       \
    X(OP_IS_NAN, isnan(x) != 0, "IsNaN", "torch.isnan", TREND_STEPPED,                             \
      OP_IS_EXACT | OP_GIVES_BOOLEANS | OP_IS_EVEN | OP_ORT_FLOAT64)                               \
    X(OP_CAST, cast(x, attributes->to), "Cast", NULL, TREND_STEPPED,                               \
      OP_IS_EXACT | OP_TAKES_ANY_TYPE | OP_ORT_FLOAT64, .attributes = {AT_TO})

// X(enumerator, value, ONNX name, PyTorch function or infix, traits, further fields of OpInfo)
//
// The value is in terms of `a` and `b`, which are broadcast.
#define BINARY_OPS(X)                                                                              \
    X(OP_ADD, a + b, "Add", "+", OP_TAKES_INTEGERS | OP_COMMUTES | OP_ORT_FLOAT64)                 \
    X(OP_SUB, a - b, "Sub", "-", OP_TAKES_INTEGERS | OP_ORT_FLOAT64)                               \
    X(OP_MUL, a * b, "Mul", "*", OP_TAKES_INTEGERS | OP_COMMUTES | OP_ORT_FLOAT64)                 \
    X(OP_DIV, a / b, "Div", "/", OP_TAKES_INTEGERS | OP_ORT_FLOAT64)                               \
    /* For floats, `truncates` must be set. */                                                     \
    X(OP_MOD, modulo(a, b, attributes->truncates), "Mod", "%", OP_TAKES_INTEGERS | OP_ORT_FLOAT64, \
      .attributes = {AT_FMOD})                                                                     \
    X(OP_MAX, maximum(a, b), "Max", "torch.maximum",                                               \
      OP_IS_EXACT | OP_TAKES_INTEGERS | OP_COMMUTES | OP_ORT_FLOAT64)                              \
    X(OP_MIN, minimum(a, b), "Min", "torch.minimum",                                               \
      OP_IS_EXACT | OP_TAKES_INTEGERS | OP_COMMUTES | OP_ORT_FLOAT64)                              \
    X(OP_POW, pow(a, b), "Pow", "torch.pow", OP_TAKES_INTEGERS | OP_ORT_FLOAT64)                   \
    X(OP_PRELU, a < 0 ? a * b : a, "PRelu", "F.prelu", 0)                                          \
    X(OP_LESS, a < b, "Less", "<", OP_COMPARES)                                                    \
    X(OP_LESS_OR_EQUAL, a <= b, "LessOrEqual", "<=", OP_COMPARES)                                  \
    X(OP_EQUAL, a == b, "Equal", "==", OP_COMPARES | OP_COMMUTES)

#define AT_WINDOW AT_KERNEL_SHAPE, AT_STRIDES, AT_PADS
#define AT_RECURRENT AT_HIDDEN_SIZE, AT_DIRECTION, AT_ACTIVATIONS
#define RECURRENT_IMPORTED "activation_alpha activation_beta clip layout output_sequence"
#define AXES_IMPORTED .also_imported = "axes noop_with_empty_axes", .most_imported = 2

// X(enumerator, ONNX name, family, fewest inputs, most inputs,
//   its shape in infer.c, its kernel in kernels/, its reader in import/operators/,
//   its expression in emit/torch/, traits, further fields of OpInfo)
#define TENSOR_OPS(X)                                                                              \
    X(OP_CONV, "Conv", FAMILY_OTHER, 2, 3, infer_conv, run_conv, import_conv, torch_conv, 0,       \
      .attributes = {AT_WINDOW, AT_DILATIONS, AT_GROUP}, .also_imported = "auto_pad")              \
    X(OP_CONV_TRANSPOSE, "ConvTranspose", FAMILY_OTHER, 2, 3,                                      \
      infer_conv_transpose, run_conv_transpose, import_conv_transpose, torch_conv, 0,              \
      .attributes = {AT_WINDOW, AT_DILATIONS, AT_OUTPUT_PADDING, AT_GROUP},                        \
      .also_imported = "auto_pad output_shape")                                                    \
    /* The weights are [outputs, K]. */                                                            \
    X(OP_GEMM, "Gemm", FAMILY_OTHER, 2, 3, infer_gemm, run_gemm, import_gemm, torch_gemm,          \
      OP_ORT_FLOAT64, .attributes = {AT_TRANS_B}, .also_imported = "alpha beta transA broadcast")  \
    /* Both operands have rank 2 or more. */                                                       \
    X(OP_MATMUL, "MatMul", FAMILY_OTHER, 2, 2,                                                     \
      infer_matmul, run_matmul, import_matmul, torch_matmul, OP_ORT_FLOAT64)                       \
    X(OP_BATCH_NORM, "BatchNormalization", FAMILY_OTHER, 5, 5,                                     \
      infer_batch_norm, run_batch_norm, import_batch_norm, torch_batch_norm, OP_ORT_FLOAT64,       \
      .attributes = {AT_EPSILON}, .also_imported = "momentum spatial is_test training_mode")       \
    /* Over the last axis only. */                                                                 \
    X(OP_LAYER_NORM, "LayerNormalization", FAMILY_OTHER, 2, 3,                                     \
      infer_layer_norm, run_layer_norm, import_layer_norm, torch_layer_norm, OP_ORT_FLOAT64,       \
      .attributes = {AT_AXIS, AT_EPSILON}, .also_imported = "stash_type")                          \
    X(OP_LRN, "LRN", FAMILY_OTHER, 1, 1, infer_lrn, run_lrn, import_lrn, torch_lrn, 0,             \
      .attributes = {AT_SIZE, AT_ALPHA, AT_BETA, AT_BIAS})                                         \
    /* One direction, with constant weights. The first states follow the biases at once. */        \
    X(OP_LSTM, "LSTM", FAMILY_OTHER, 4, 6, infer_recurrent, run_recurrent, import_lstm,            \
      torch_recurrent, OP_HAS_ABSOLUTE_ERROR, .attributes = {AT_RECURRENT},                        \
      .also_imported = RECURRENT_IMPORTED " input_forget", .most_imported = 8)                     \
    X(OP_GRU, "GRU", FAMILY_OTHER, 4, 5, infer_recurrent, run_recurrent, import_gru,               \
      torch_recurrent, OP_HAS_ABSOLUTE_ERROR, .attributes = {AT_RECURRENT, AT_RESET},              \
      .also_imported = RECURRENT_IMPORTED, .most_imported = 6)                                     \
    X(OP_RNN, "RNN", FAMILY_OTHER, 4, 5, infer_recurrent, run_recurrent, import_rnn,               \
      torch_recurrent, OP_HAS_ABSOLUTE_ERROR, .attributes = {AT_RECURRENT},                        \
      .also_imported = RECURRENT_IMPORTED, .most_imported = 6)                                     \
    X(OP_SOFTMAX, "Softmax", FAMILY_OTHER, 1, 1, infer_softmax, run_softmax, import_softmax,       \
      torch_softmax, OP_ORT_FLOAT64, .torch = "softmax", .attributes = {AT_AXIS})                  \
    X(OP_LOG_SOFTMAX, "LogSoftmax", FAMILY_OTHER, 1, 1, infer_softmax, run_softmax,                \
      import_softmax, torch_softmax, OP_HAS_ABSOLUTE_ERROR | OP_ORT_FLOAT64,                       \
      .torch = "log_softmax", .attributes = {AT_AXIS})                                             \
    X(OP_MAX_POOL, "MaxPool", FAMILY_POOL, 1, 1, infer_window, run_pool, import_pool, torch_pool,  \
      OP_IS_EXACT | OP_ORT_FLOAT64, .attributes = {AT_WINDOW, AT_DILATIONS, AT_CEIL_MODE},         \
      .also_imported = "auto_pad storage_order")                                                   \
    X(OP_AVERAGE_POOL, "AveragePool", FAMILY_POOL, 1, 1, infer_window, run_pool, import_pool,      \
      torch_pool, 0, .attributes = {AT_WINDOW, AT_COUNT_INCLUDE_PAD, AT_CEIL_MODE},                \
      .also_imported = "auto_pad dilations")                                                       \
    /* Rewriting always removes it. */                                                             \
    X(OP_SUM_POOL, "SumPool", FAMILY_POOL, 1, 1, infer_window, run_pool, import_pool, torch_pool,  \
      OP_IS_NOT_ONNX, .attributes = {AT_WINDOW, AT_DILATIONS})                                     \
    X(OP_GLOBAL_AVERAGE_POOL, "GlobalAveragePool", FAMILY_OTHER, 1, 1,                             \
      infer_global_pool, run_reduce, import_unary, torch_reduce, 0, .torch = "mean")               \
    X(OP_GLOBAL_MAX_POOL, "GlobalMaxPool", FAMILY_OTHER, 1, 1,                                     \
      infer_global_pool, run_reduce, import_unary, torch_reduce, OP_IS_EXACT, .torch = "amax")     \
    X(OP_REDUCE_SUM, "ReduceSum", FAMILY_REDUCE, 1, 1,                                             \
      infer_reduce, run_reduce, import_reduce, torch_reduce, OP_ORT_FLOAT64,                       \
      .torch = "sum", .attributes = {AT_AXES_AS_INPUT, AT_KEEPDIMS}, AXES_IMPORTED)                \
    X(OP_REDUCE_MEAN, "ReduceMean", FAMILY_REDUCE, 1, 1,                                           \
      infer_reduce, run_reduce, import_reduce, torch_reduce, OP_ORT_FLOAT64,                       \
      .torch = "mean", .attributes = {AT_AXES, AT_KEEPDIMS}, AXES_IMPORTED)                        \
    X(OP_REDUCE_MAX, "ReduceMax", FAMILY_REDUCE, 1, 1,                                             \
      infer_reduce, run_reduce, import_reduce, torch_reduce, OP_IS_EXACT | OP_ORT_FLOAT64,         \
      .torch = "amax", .attributes = {AT_AXES, AT_KEEPDIMS}, AXES_IMPORTED)                        \
    X(OP_REDUCE_MIN, "ReduceMin", FAMILY_REDUCE, 1, 1,                                             \
      infer_reduce, run_reduce, import_reduce, torch_reduce, OP_IS_EXACT | OP_ORT_FLOAT64,         \
      .torch = "amin", .attributes = {AT_AXES, AT_KEEPDIMS}, AXES_IMPORTED)                        \
    X(OP_ARG_MAX, "ArgMax", FAMILY_OTHER, 1, 1,                                                    \
      infer_arg_max, run_arg_max, import_arg_max, torch_arg_max, OP_IS_EXACT | OP_ORT_FLOAT64,     \
      .attributes = {AT_AXIS, AT_KEEPDIMS, AT_SELECT_LAST_INDEX})                                  \
    /* The `size` largest in order, the first of equals first; or their indices. */                \
    X(OP_TOP_K, "TopK", FAMILY_OTHER, 1, 1, infer_top_k, run_top_k, import_top_k, torch_top_k,     \
      OP_IS_EXACT | OP_ORT_FLOAT64, .attributes = {AT_AXIS, AT_K},                                 \
      .also_imported = "k largest sorted", .most_imported = 2)                                     \
    X(OP_WHERE, "Where", FAMILY_OTHER, 3, 3, infer_elementwise, run_where, import_where,           \
      torch_elementwise, OP_IS_EXACT | OP_TAKES_INTEGERS | OP_ORT_FLOAT64, .torch = "torch.where") \
    X(OP_RESIZE, "Resize", FAMILY_OTHER, 1, 1, infer_resize, run_resize, import_resize,            \
      torch_resize, 0, .attributes = {AT_RESIZE_MODE, AT_GRID, AT_NEAREST_MODE, AT_SIZES},         \
      .also_imported = "antialias axes cubic_coeff_a exclude_outside extrapolation_value "         \
                       "keep_aspect_ratio_policy", .most_imported = 4)                             \
    X(OP_RESHAPE, "Reshape", FAMILY_MOVE, 1, 1,                                                    \
      infer_reshape, run_copy, import_reshape, torch_reshape, OP_MOVES,                            \
      .attributes = {AT_SHAPE}, .also_imported = "shape allowzero", .most_imported = 2)            \
    X(OP_FLATTEN, "Flatten", FAMILY_MOVE, 1, 1,                                                    \
      infer_flatten, run_copy, import_flatten, torch_reshape, OP_MOVES, .attributes = {AT_AXIS})   \
    X(OP_TRANSPOSE, "Transpose", FAMILY_MOVE, 1, 1, infer_transpose, run_strided_copy,             \
      import_transpose, torch_transpose, OP_MOVES, .attributes = {AT_PERM})                        \
    X(OP_SLICE, "Slice", FAMILY_MOVE, 1, 1, infer_slice, run_strided_copy, import_slice,           \
      torch_slice, OP_MOVES, .attributes = {AT_STARTS, AT_ENDS, AT_SLICED_AXES, AT_STEPS},         \
      .also_imported = "starts ends axes", .most_imported = 5)                                     \
    X(OP_SPLIT, "Split", FAMILY_MOVE, 1, 1,                                                        \
      infer_split, run_strided_copy, import_split, torch_split, OP_MOVES,                          \
      .attributes = {AT_AXIS, AT_SPLIT}, .also_imported = "split num_outputs", .most_imported = 2) \
    X(OP_PAD, "Pad", FAMILY_MOVE, 1, 1, infer_pad, run_pad, import_pad, torch_pad, OP_MOVES,       \
      .attributes = {AT_PAD_MODE, AT_PADDING, AT_CONSTANT_VALUE}, .also_imported = "pads value",   \
      .most_imported = 4)                                                                          \
    X(OP_CONCAT, "Concat", FAMILY_MOVE, 1, ANY_COUNT,                                              \
      infer_concat, run_concat, import_concat, torch_concat, OP_MOVES, .attributes = {AT_AXIS})    \
    X(OP_EXPAND, "Expand", FAMILY_MOVE, 1, 1, infer_expand, run_strided_copy, import_expand,       \
      torch_expand, OP_MOVES, .attributes = {AT_SHAPE}, .most_imported = 2)                        \
    X(OP_GATHER, "Gather", FAMILY_MOVE, 2, 2,                                                      \
      infer_gather, run_gather, import_gather, torch_gather, OP_MOVES, .attributes = {AT_AXIS})    \
    /* A call that was not lifted. Its result has the type `to` and the shape `shape`. */          \
    X(OP_PLACEHOLDER, "Unlifted", FAMILY_OTHER, 0, ANY_COUNT,                                      \
      infer_placeholder, run_placeholder, import_unary, torch_placeholder,                         \
      OP_IS_NOT_ONNX | OP_TAKES_ANY_TYPE | OP_ORT_FLOAT64,                                         \
      .attributes = {AT_ADDRESS, AT_FORMULA, AT_REASON})

// X(enumerator, ONNX name) for what a row lists in `attributes`. attributes.c says which fields of
// Attributes each stands for.
#define ONNX_ATTRIBUTES(X)                                                                         \
    X(AT_KERNEL_SHAPE, "kernel_shape") X(AT_STRIDES, "strides") X(AT_PADS, "pads")                 \
    X(AT_DILATIONS, "dilations") X(AT_GROUP, "group") X(AT_OUTPUT_PADDING, "output_padding")       \
    X(AT_COUNT_INCLUDE_PAD, "count_include_pad") X(AT_CEIL_MODE, "ceil_mode")                      \
    X(AT_TRANS_B, "transB") X(AT_EPSILON, "epsilon") X(AT_SIZE, "size") X(AT_ALPHA, "alpha")       \
    X(AT_BETA, "beta") X(AT_BIAS, "bias") X(AT_AXIS, "axis") X(AT_AXES, "axes")                    \
    X(AT_KEEPDIMS, "keepdims") X(AT_SELECT_LAST_INDEX, "select_last_index")                        \
    X(AT_RESIZE_MODE, "mode") X(AT_GRID, "coordinate_transformation_mode")                         \
    X(AT_NEAREST_MODE, "nearest_mode") X(AT_PERM, "perm") X(AT_PAD_MODE, "mode")                   \
    X(AT_FMOD, "fmod") X(AT_TO, "to")                                                              \
    X(AT_HIDDEN_SIZE, "hidden_size") X(AT_DIRECTION, "direction") X(AT_ACTIVATIONS, "activations") \
    X(AT_RESET, "linear_before_reset")                                                             \
    X(AT_ADDRESS, "address") X(AT_FORMULA, "formula") X(AT_REASON, "reason")

// The same for those that opset 17 takes as further inputs of the node.
#define ONNX_INPUTS(X)                                                                             \
    X(AT_AXES_AS_INPUT, "axes") X(AT_SIZES, "sizes") X(AT_SHAPE, "shape") X(AT_STARTS, "starts")   \
    X(AT_ENDS, "ends") X(AT_SLICED_AXES, "axes") X(AT_STEPS, "steps") X(AT_SPLIT, "split")         \
    X(AT_PADDING, "pads") X(AT_CONSTANT_VALUE, "constant_value") X(AT_K, "k")

// For a switch with a case for each operator, and no default.
#define OP_AS_CASE(op, ...) case op:
#define UNARY_AND_BINARY_CASES UNARY_OPS(OP_AS_CASE) BINARY_OPS(OP_AS_CASE)

// clang-format on
