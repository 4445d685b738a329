// The operator table. Operators mean what they mean in ONNX opset 17, except where noted.
#pragma once

#include "graph/shape.h"

typedef enum { TYPE_FLOAT, TYPE_INT64, TYPE_INT32, TYPE_BOOL } ElementType;

typedef enum {
    FAMILY_UNARY,   // elementwise, one input
    FAMILY_BINARY,  // elementwise with broadcasting
    FAMILY_COMPARE, // as FAMILY_BINARY, with a boolean result
    FAMILY_POOL,
    FAMILY_REDUCE,
    FAMILY_MOVE, // computes nothing
    FAMILY_OTHER,
} OpFamily;

// X(enumerator, name, family, fewest inputs, most inputs or -1)
#define GRAPH_OPS(X)                                                                            \
    X(OP_CONV, "Conv", FAMILY_OTHER, 2, 3)                    /* window, group */               \
    X(OP_CONV_TRANSPOSE, "ConvTranspose", FAMILY_OTHER, 2, 3) /* as Conv; output_padding */     \
    X(OP_GEMM, "Gemm", FAMILY_OTHER, 2, 3)     /* transB = 1: the weights are [outputs, K] */   \
    X(OP_MATMUL, "MatMul", FAMILY_OTHER, 2, 2) /* both of rank 2 or more */                     \
    X(OP_BATCH_NORM, "BatchNormalization", FAMILY_OTHER, 5, 5) /* alpha is epsilon */           \
    X(OP_LAYER_NORM, "LayerNormalization", FAMILY_OTHER, 2, 3) /* the last axis; alpha */       \
    X(OP_LRN, "LRN", FAMILY_OTHER, 1, 1)                       /* size, alpha, beta, bias */    \
    X(OP_SOFTMAX, "Softmax", FAMILY_OTHER, 1, 1)               /* axis */                       \
    X(OP_LOG_SOFTMAX, "LogSoftmax", FAMILY_OTHER, 1, 1)        /* axis */                       \
    X(OP_MAX_POOL, "MaxPool", FAMILY_POOL, 1, 1)               /* window */                     \
    X(OP_AVERAGE_POOL, "AveragePool", FAMILY_POOL, 1, 1)       /* window, count_include_pad */  \
    X(OP_SUM_POOL, "SumPool", FAMILY_POOL, 1, 1) /* not in ONNX: rewriting always removes it */ \
    X(OP_GLOBAL_AVERAGE_POOL, "GlobalAveragePool", FAMILY_OTHER, 1, 1)                          \
    X(OP_GLOBAL_MAX_POOL, "GlobalMaxPool", FAMILY_OTHER, 1, 1)                                  \
    X(OP_REDUCE_SUM, "ReduceSum", FAMILY_REDUCE, 1, 1) /* axes, keep_dims */                    \
    X(OP_REDUCE_MEAN, "ReduceMean", FAMILY_REDUCE, 1, 1)                                        \
    X(OP_REDUCE_MAX, "ReduceMax", FAMILY_REDUCE, 1, 1)                                          \
    X(OP_REDUCE_MIN, "ReduceMin", FAMILY_REDUCE, 1, 1)                                          \
    X(OP_ARG_MAX, "ArgMax", FAMILY_OTHER, 1, 1) /* axis, keep_dims, picks_last; gives int64 */  \
    X(OP_ADD, "Add", FAMILY_BINARY, 2, 2)                                                       \
    X(OP_SUB, "Sub", FAMILY_BINARY, 2, 2)                                                       \
    X(OP_MUL, "Mul", FAMILY_BINARY, 2, 2)                                                       \
    X(OP_DIV, "Div", FAMILY_BINARY, 2, 2)                                                       \
    X(OP_MOD, "Mod", FAMILY_BINARY, 2, 2) /* truncates, which floats must have */               \
    X(OP_MAX, "Max", FAMILY_BINARY, 2, 2)                                                       \
    X(OP_MIN, "Min", FAMILY_BINARY, 2, 2)                                                       \
    X(OP_POW, "Pow", FAMILY_BINARY, 2, 2)                                                       \
    X(OP_PRELU, "PRelu", FAMILY_BINARY, 2, 2)                                                   \
    X(OP_LESS, "Less", FAMILY_COMPARE, 2, 2)                                                    \
    X(OP_LESS_OR_EQUAL, "LessOrEqual", FAMILY_COMPARE, 2, 2)                                    \
    X(OP_EQUAL, "Equal", FAMILY_COMPARE, 2, 2)                                                  \
    X(OP_WHERE, "Where", FAMILY_OTHER, 3, 3)                                                    \
    X(OP_NEG, "Neg", FAMILY_UNARY, 1, 1)                                                        \
    X(OP_ABS, "Abs", FAMILY_UNARY, 1, 1)                                                        \
    X(OP_SQRT, "Sqrt", FAMILY_UNARY, 1, 1)                                                      \
    X(OP_EXP, "Exp", FAMILY_UNARY, 1, 1)                                                        \
    X(OP_LOG, "Log", FAMILY_UNARY, 1, 1)                                                        \
    X(OP_SIN, "Sin", FAMILY_UNARY, 1, 1)                                                        \
    X(OP_COS, "Cos", FAMILY_UNARY, 1, 1)                                                        \
    X(OP_TANH, "Tanh", FAMILY_UNARY, 1, 1)                                                      \
    X(OP_ERF, "Erf", FAMILY_UNARY, 1, 1)                                                        \
    X(OP_FLOOR, "Floor", FAMILY_UNARY, 1, 1)                                                    \
    X(OP_CEIL, "Ceil", FAMILY_UNARY, 1, 1)                                                      \
    X(OP_ROUND, "Round", FAMILY_UNARY, 1, 1)                                                    \
    X(OP_RELU, "Relu", FAMILY_UNARY, 1, 1)                                                      \
    X(OP_SIGMOID, "Sigmoid", FAMILY_UNARY, 1, 1)                                                \
    X(OP_SOFTPLUS, "Softplus", FAMILY_UNARY, 1, 1)                                              \
    X(OP_HARD_SWISH, "HardSwish", FAMILY_UNARY, 1, 1)                                           \
    X(OP_HARD_SIGMOID, "HardSigmoid", FAMILY_UNARY, 1, 1) /* alpha, beta */                     \
    X(OP_ELU, "Elu", FAMILY_UNARY, 1, 1)                  /* alpha */                           \
    X(OP_LEAKY_RELU, "LeakyRelu", FAMILY_UNARY, 1, 1)     /* alpha */                           \
    X(OP_CLIP, "Clip", FAMILY_UNARY, 1, 1)                /* from alpha to beta */              \
    X(OP_IS_NAN, "IsNaN", FAMILY_UNARY, 1, 1)             /* gives booleans */                  \
    X(OP_CAST, "Cast", FAMILY_UNARY, 1, 1)                /* to */                              \
    X(OP_RESIZE, "Resize", FAMILY_OTHER, 1, 1)            /* shape, resampling */               \
    X(OP_RESHAPE, "Reshape", FAMILY_MOVE, 1, 1)           /* shape */                           \
    X(OP_FLATTEN, "Flatten", FAMILY_MOVE, 1, 1)           /* axis */                            \
    X(OP_TRANSPOSE, "Transpose", FAMILY_MOVE, 1, 1)       /* perm */                            \
    X(OP_SLICE, "Slice", FAMILY_MOVE, 1, 1)               /* slice */                           \
    X(OP_SPLIT, "Split", FAMILY_MOVE, 1, 1)               /* axis, split */                     \
    X(OP_PAD, "Pad", FAMILY_MOVE, 1, 1)                   /* padding; alpha is the constant */  \
    X(OP_CONCAT, "Concat", FAMILY_MOVE, 1, -1)            /* axis */                            \
    X(OP_EXPAND, "Expand", FAMILY_MOVE, 1, 1)             /* shape */                           \
    X(OP_GATHER, "Gather", FAMILY_MOVE, 2, 2)             /* axis; integer indices */           \
    X(OP_PLACEHOLDER, "Unlifted", FAMILY_OTHER, 0, -1)    /* shape, note; cannot be evaluated */

typedef enum {
#define X(op, name, family, fewest, most) op,
    GRAPH_OPS(X)
#undef X
        OP_COUNT
} Op;

typedef struct {
    const char *name;
    OpFamily family;
    int fewest_inputs, most_inputs;
} OpInfo;

const OpInfo *op_info(Op op);
// Each element of the result depends on the same element of each input, after broadcasting.
bool op_is_elementwise(Op op);
// Whether it computes on integers as well as on floats. Moves take any type.
bool op_takes_integers(Op op);
// Reshape and Flatten, which keep the row-major contents.
bool op_is_view(Op op);

// Up to here, a float holds every integer.
enum { EXACT_INTEGERS = 1 << 24 };

enum { MAX_SPATIAL_RANK = 3 };

// A sliding window over the axes after batch and channel. As the lifter finds it, a last window
// that hangs over the edge shows as a larger pad_end.
typedef struct {
    int rank;
    int64_t kernel[MAX_SPATIAL_RANK], stride[MAX_SPATIAL_RANK], dilation[MAX_SPATIAL_RANK];
    int64_t pad_begin[MAX_SPATIAL_RANK], pad_end[MAX_SPATIAL_RANK];
} Window;

// Takes `count` elements from `start`, `step` apart, on every axis. A step may be negative.
typedef struct {
    int64_t start[MAX_RANK], step[MAX_RANK], count[MAX_RANK];
} SliceRange;

enum { MAX_SPLIT_PARTS = 16 };

// A node has one result, so each part of a Split is a node. They are written as one.
typedef struct {
    int count, part;
    int64_t lengths[MAX_SPLIT_PARTS];
} SplitPart;

typedef enum { PAD_CONSTANT, PAD_EDGE, PAD_REFLECT } PadMode;

typedef struct {
    PadMode mode;
    int64_t begin[MAX_RANK], end[MAX_RANK];
} Padding;

// Which element of an axis is found `at` that far from its start; -1 for the constant.
int64_t op_pad_source(PadMode mode, int64_t at, int64_t length);

typedef enum { GRID_ASYMMETRIC, GRID_HALF_PIXEL, GRID_ALIGN_CORNERS, GRID_COUNT } ResizeGrid;
typedef enum {
    SAMPLE_FLOOR,
    SAMPLE_ROUND_DOWN, // a half goes down
    SAMPLE_ROUND_UP,
    SAMPLE_CEIL,
    SAMPLE_LINEAR,
} ResizeSample;

typedef struct {
    ResizeGrid grid;
    ResizeSample sample;
} Resampling;

// An element of a resized axis is (1 - weight) * source[low] + weight * source[high].
typedef struct {
    int64_t low, high;
    double weight;
} ResizeTap;

ResizeTap op_resize_tap(Resampling resampling, int64_t at, int64_t old_length, int64_t new_length);

// Why a computation was not lifted.
typedef struct {
    char address[96], formula[256], reason[160];
} PlaceholderNote;

// The table above says which fields an operator reads.
typedef struct {
    Window window;
    int64_t group;
    int64_t output_padding[MAX_SPATIAL_RANK];
    bool count_include_pad;
    // AveragePool and MaxPool: a last window may hang over pad_end, and that part is never counted.
    bool ceil_mode;
    int axis;      // never negative
    unsigned axes; // one bit for each axis
    bool keep_dims;
    bool picks_last; // of equal maxima
    // The remainder has the sign of the dividend, as with C's %. Otherwise it has the divisor's.
    bool truncates;
    int perm[MAX_RANK];
    Shape shape;
    SliceRange slice;
    SplitPart split;
    Padding padding;
    Resampling resampling;
    ElementType to;
    int64_t size;
    float alpha, beta, bias;
    // If the program approximates the operator: the largest difference found. It changes no result.
    float deviation;
    bool is_spelled_out; // it ends arithmetic that fitted no operator; this changes no result
    PlaceholderNote note;
} Attributes;

static inline bool op_commutes(Op op) {
    return op == OP_ADD || op == OP_MUL || op == OP_MAX || op == OP_MIN || op == OP_EQUAL;
}

static inline bool op_is_contraction(Op op) {
    return op == OP_CONV || op == OP_CONV_TRANSPOSE || op == OP_GEMM || op == OP_MATMUL;
}
