// Every kernel for one precision. The includer defines Real and the rest; see float32.c.
#include <cblas.h>
#include <string.h>
#include <tgmath.h>

#include "graph/kernels/kernels.h"
#include "graph/kernels/spread.h"
#include "support/bits.h"
#include "support/vectorised.h"

typedef struct {
    Op op;
    const Attributes *attributes;
    const Operand *operands;
    size_t operand_count;
    const Shape *shape;
    Real *result;
    Recycler *recycler; // for scratch
    Error *error;
} Call;

static int64_t smaller(int64_t a, int64_t b) {
    return a < b ? a : b;
}

static void fill(Real *numbers, int64_t count, Real number) {
    for (int64_t i = 0; i < count; i++)
        numbers[i] = number;
}

#include "graph/kernels/exponential.inc"

#include "graph/kernels/elementwise.inc"
#include "graph/kernels/moves.inc"
#include "graph/kernels/products.inc"
#include "graph/kernels/reductions.inc"
#include "graph/kernels/resize.inc"
#include "graph/kernels/windows.inc"

bool KERNELS_RUN(const Node *node, const Operand *operands, const Shape *shape, Real *result,
                 Recycler *recycler, Error *error) {
    Call call = {node->op, &node->attributes, operands, node->inputs.count, shape,
                 result,   recycler,          error};
    switch (node->op) {
    CASE_ELEMENTWISE:
        (node->op == OP_WHERE      ? run_where
         : node->inputs.count == 1 ? run_unary
                                   : run_binary)(&call);
        return true;
    case OP_CONV: return run_conv(&call);
    case OP_CONV_TRANSPOSE: return run_conv_transpose(&call);
    case OP_LRN: run_lrn(&call); return true;
    case OP_RESIZE: run_resize(&call); return true;
    case OP_GEMM: return run_gemm(&call);
    case OP_MATMUL: return run_matmul(&call);
    case OP_BATCH_NORM: run_batch_norm(&call); return true;
    case OP_LAYER_NORM: run_layer_norm(&call); return true;
    case OP_SOFTMAX:
    case OP_LOG_SOFTMAX: run_softmax(&call); return true;
    case OP_MAX_POOL:
    case OP_AVERAGE_POOL:
    case OP_SUM_POOL: return run_pool(&call);
    case OP_REDUCE_SUM:
    case OP_REDUCE_MEAN:
    case OP_REDUCE_MAX:
    case OP_REDUCE_MIN:
    case OP_GLOBAL_AVERAGE_POOL:
    case OP_GLOBAL_MAX_POOL: run_reduce(&call); return true;
    case OP_ARG_MAX: run_arg_max(&call); return true;
    case OP_RESHAPE:
    case OP_FLATTEN: copy_elements(result, operands, 0, shape_size(shape)); return true;
    case OP_TRANSPOSE:
    case OP_SLICE:
    case OP_SPLIT:
    case OP_EXPAND: run_strided_copy(&call); return true;
    case OP_PAD: run_pad(&call); return true;
    case OP_CONCAT: run_concat(&call); return true;
    case OP_GATHER: return run_gather(&call);
    case OP_PLACEHOLDER: break;
    }
    return error_set(error, ERROR_INTERNAL, "%s cannot be evaluated", op_info(node->op)->name);
}
