// The arithmetic of each operator. The .inc files are written for a type `Real` and compiled once
// for float and once for double. Integers are computed in it too, and booleans as 0 and 1.
#pragma once

#include "graph/graph.h"
#include "support/recycler.h"

typedef struct {
    const Shape *shape;
    // In the kernel's precision. NULL if `floats` or `indices` is given instead.
    const void *numbers;
    // A constant that a float64 kernel widens piece by piece; see kernels_take_floats.
    const float *floats;
    // The indices of a Gather, if they are an int64 constant.
    const int64_t *indices;
} Operand;

// Whether the float64 kernel takes this input as `floats`. These are the inputs that can be huge.
static inline bool kernels_take_floats(Op op, size_t slot) {
    return op == OP_MATMUL || ((op == OP_CONV || op == OP_GEMM) && slot == 1) ||
           (op == OP_GATHER && slot == 0);
}

// Computes a well-formed node's result, which has the given shape.
bool kernels_run_float32(const Node *node, const Operand *operands, const Shape *shape,
                         float *result, Recycler *recycler, Error *error);
bool kernels_run_float64(const Node *node, const Operand *operands, const Shape *shape,
                         double *result, Recycler *recycler, Error *error);
