// Operators and their attributes. The operators themselves are listed in op_table.h.
#pragma once

#include "graph/op_table.h"
#include "graph/shape.h"
#include "support/element_type.h"
#include "support/exp_limits.h"

typedef enum {
    FAMILY_UNARY,   // elementwise, one input
    FAMILY_BINARY,  // elementwise with broadcasting
    FAMILY_COMPARE, // as FAMILY_BINARY, with a boolean result
    FAMILY_POOL,
    FAMILY_REDUCE,
    FAMILY_MOVE, // computes nothing
    FAMILY_OTHER,
} OpFamily;

#define ENUMERATOR(name, ...) name,
typedef enum { TENSOR_OPS(ENUMERATOR) UNARY_OPS(ENUMERATOR) BINARY_OPS(ENUMERATOR) } Op;
typedef enum { AT_END, ONNX_ATTRIBUTES(ENUMERATOR) ONNX_INPUTS(ENUMERATOR) } AttributeId;
#undef ENUMERATOR

// It is no enumerator, so that the compiler can tell whether a switch has every operator.
#define ONE_MORE(...) +1 // NOLINT(bugprone-macro-parentheses)
enum { OPERATOR_ROWS = TENSOR_OPS(ONE_MORE) UNARY_OPS(ONE_MORE) BINARY_OPS(ONE_MORE) };
#define OP_COUNT ((Op)OPERATOR_ROWS)

typedef enum {
    OP_IS_EXACT = 1 << 0, // it never rounds
    // Programs compute it by way of a sum with 1, so even a tiny result is off by about 1e-7.
    OP_HAS_ABSOLUTE_ERROR = 1 << 1,
    OP_TAKES_INTEGERS = 1 << 2, // as well as floats
    OP_GIVES_BOOLEANS = 1 << 3,
    OP_COMMUTES = 1 << 4,
    OP_IS_ODD = 1 << 5,                   // f(-x) = -f(x)
    OP_IS_EVEN = 1 << 6,                  // f(-x) = f(x)
    OP_HAS_PARAMETERS_AS_INPUTS = 1 << 7, // in ONNX, and not as attributes
    OP_TAKES_ANY_TYPE = 1 << 8,
    OP_IS_NOT_ONNX = 1 << 9,
    // onnxruntime has a float64 kernel for it. Without this, emit/portable/types.c works around it.
    OP_ORT_FLOAT64 = 1 << 10,
    OP_MOVES = OP_IS_EXACT | OP_TAKES_ANY_TYPE | OP_ORT_FLOAT64,
    OP_COMPARES = OP_IS_EXACT | OP_TAKES_INTEGERS | OP_GIVES_BOOLEANS | OP_ORT_FLOAT64,
} OpTrait;

// The shape of a unary operator's curve.
typedef enum {
    TREND_SIMPLE,  // continuous; it changes direction at `turn`, if at all
    TREND_STEPPED, // flat between its jumps
    TREND_PERIODIC,
} OpTrend;

typedef struct {
    double low, high;
} Bounds;

// Attributes.alpha or .beta, as ONNX names it.
typedef struct {
    const char *name;
    float by_default;
} OpParameter;

enum { MAX_PARAMETERS = 2, MAX_ATTRIBUTES = 8, ANY_COUNT = -1 };

typedef struct {
    const char *name;
    OpFamily family;
    int fewest_inputs, most_inputs;
    unsigned traits;
    const char *torch; // its function or method; an elementwise one takes the parameters last
    AttributeId attributes[MAX_ATTRIBUTES]; // that are written, in order, before any parameters
    // Other opsets and exporters have more: the further attributes that its reader understands,
    // between spaces, and the most inputs if that is not `most_inputs`.
    const char *also_imported;
    int most_imported;
    // The rest is for unary operators.
    OpTrend trend;
    double turn;
    double amplitude; // of a periodic one; 0 if it has poles
    Bounds domain;    // outside which it gives NaN; all zeros if it takes any number
    OpParameter parameters[MAX_PARAMETERS];
} OpInfo;

const OpInfo *op_info(Op op);
int op_parameter_count(Op op);
const char *attribute_name(AttributeId id);

static inline bool attribute_is_input(AttributeId id) {
    return id >= AT_AXES_AS_INPUT;
}

static inline bool op_has(Op op, OpTrait trait) {
    return op_info(op)->traits & trait;
}

static inline bool op_takes_type(Op op, ElementType type) {
    return type_is_float(type) || op_has(op, OP_TAKES_ANY_TYPE) ||
           (type_is_integer(type) && op_has(op, OP_TAKES_INTEGERS));
}

// Each element of the result depends on the same element of each input, after broadcasting.
bool op_is_elementwise(Op op);
// Reshape and Flatten, which keep the row-major contents.
bool op_is_view(Op op);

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

// The program computes a Div or a Sqrt by an estimate and a step of Newton's method, which gives a
// NaN for some operands. The evaluator ignores this, so rewriting spells it out or disproves it.
typedef struct {
    int32_t results; // a constant: 1 for each such result and 0 for the others, or one 1 for all
    bool fails_at_zero, fails_at_infinity;
} Refinement;

static inline bool refinement_may_fail(const Refinement *refinement) {
    return refinement->fails_at_zero || refinement->fails_at_infinity;
}

// Why a computation was not lifted.
typedef struct {
    char address[96], formula[256], reason[160];
} PlaceholderNote;

// The table says which fields an operator reads.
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
    bool picks_last;    // of equal maxima
    bool gives_indices; // TopK
    // The remainder has the sign of the dividend, as with C's %. Otherwise it has the divisor's.
    bool truncates;
    // LSTM, GRU and RNN, whose hidden size is `size`. The result is the state after each step,
    // unless it is an LSTM's last cell state.
    bool is_reversed, linear_before_reset, is_rectified, gives_cell_state;
    int perm[MAX_RANK];
    Shape shape;
    SliceRange slice;
    SplitPart split;
    Padding padding;
    Resampling resampling;
    ElementType to;
    int64_t size;
    double alpha, beta, bias; // in a node of float32, they are float32 numbers
    // If the program approximates the operator: the largest difference found. It changes no result.
    float deviation;
    // The evaluator ignores these, so rewriting disproves them, spells them out or leaves a
    // placeholder.
    ExpLimits limits;
    Refinement refinement;
    bool follows_overflow; // a Where for the NaN of a Refinement whose operand has overflowed
    bool is_spelled_out;   // it ends arithmetic that fitted no operator; this changes no result
    PlaceholderNote note;
} Attributes;

static inline double op_parameter(const Attributes *attributes, int index) {
    return index == 0 ? attributes->alpha : attributes->beta;
}

// What a unary or binary operator makes of single numbers, in double precision. `attributes` may be
// NULL for one that reads none.
double op_evaluate(Op op, const Attributes *attributes, double a, double b);
// What a unary operator gives for the operands in an interval, NaNs apart.
Bounds op_bounds(Op op, const Attributes *attributes, Bounds operands);

static inline bool op_is_contraction(Op op) {
    return op == OP_CONV || op == OP_CONV_TRANSPOSE || op == OP_GEMM || op == OP_MATMUL;
}

// 0 unless it is recurrent.
static inline int op_gate_count(Op op) {
    return op == OP_LSTM ? 4 : op == OP_GRU ? 3 : op == OP_RNN;
}
