// What the classifier can say of a function. docs/inspect.md defines each label.
#pragma once

#include <stdint.h>

// In the order of the network's outputs, which is also the usual order within a fused kernel.
#define FOR_EACH_LABEL(X)               \
    X(CONV, "conv")                     \
    X(CONV_TRANSPOSE, "conv_transpose") \
    X(DENSE, "dense")                   \
    X(EMBEDDING, "embedding")           \
    X(MAX_POOL, "max_pool")             \
    X(AVG_POOL, "avg_pool")             \
    X(REDUCE, "reduce")                 \
    X(LRN, "lrn")                       \
    X(LAYER_NORM, "layer_norm")         \
    X(SOFTMAX, "softmax")               \
    X(RESIZE, "resize")                 \
    X(MUL, "mul")                       \
    X(ADD, "add")                       \
    X(SUB, "sub")                       \
    X(DIV, "div")                       \
    X(NEG, "neg")                       \
    X(SQRT, "sqrt")                     \
    X(POW, "pow")                       \
    X(EXP, "exp")                       \
    X(ERF, "erf")                       \
    X(SELECT, "select")                 \
    X(RELU, "relu")                     \
    X(LEAKY_RELU, "leaky_relu")         \
    X(CLIP, "clip")                     \
    X(SIGMOID, "sigmoid")               \
    X(TANH, "tanh")                     \
    X(CONCAT, "concat")                 \
    X(SLICE, "slice")                   \
    X(PAD, "pad")                       \
    X(TRANSPOSE, "transpose")           \
    X(RESHAPE, "reshape")               \
    X(FILL, "fill")

typedef enum {
#define LABEL_ENUMERATOR(id, name) LABEL_##id,
    FOR_EACH_LABEL(LABEL_ENUMERATOR) LABEL_COUNT
} Label;

typedef uint32_t Labels; // a bit for each
#define LABEL_BIT(id) ((Labels)1 << LABEL_##id)

typedef enum {
    MAKER_NONE,
    MAKER_TVM_O0,
    MAKER_TVM_O3,
    MAKER_GLOW,
    MAKER_NNFUSION,
    MAKER_COUNT
} Maker;

const char *label_name(Label label);

typedef struct {
    char text[LABEL_COUNT * 16];
} LabelsText;

// "conv, add, relu"
LabelsText labels_text(Labels labels);

typedef struct {
    const char *compiler;  // "tvm", "glow" or "nnfusion"; NULL for none
    const char *opt_level; // "O0" or "O3"; NULL unless it is TVM
    const char *title;     // for people: "TVM -O3"
} MakerNames;

extern const MakerNames MAKERS[MAKER_COUNT];
