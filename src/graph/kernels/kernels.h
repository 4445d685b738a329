// The arithmetic of each operator. The .inc files are written for a type `Real` and compiled once
// for float and once for double. integers.c and moves.c take their element type as data.
#pragma once

#include "graph/graph.h"
#include "support/recycler.h"

typedef struct {
    const Shape *shape;
    ElementType type;
    const void *numbers;
} Operand;

// A node at work. It is well formed, and computes on float32, float64 or integers: only a move or
// a Cast takes a 16-bit float.
typedef struct {
    Op op;
    const Attributes *attributes;
    const Operand *operands;
    size_t operand_count;
    const Shape *shape; // of the result, like the next two
    ElementType type;
    void *result;
    Recycler *recycler; // for scratch; may be NULL
    Error *error;
} KernelCall;

bool kernels_run(KernelCall call);

// Whether a float64 kernel also takes this input in float32, and widens it piece by piece. These
// are the inputs that can be huge.
static inline bool kernels_widen(Op op, size_t slot) {
    return op == OP_MATMUL || ((op == OP_CONV || op == OP_GEMM) && slot == 1) ||
           (op == OP_GATHER && slot == 0);
}

// The rest is for the kernels themselves. They report a failure in call->error.
typedef void Kernel(const KernelCall *call);
Kernel kernels_run_float32, kernels_run_float64, run_integers;
Kernel run_copy, run_strided_copy, run_concat, run_pad, run_gather, run_where;
