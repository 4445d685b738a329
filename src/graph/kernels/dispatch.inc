// Every kernel for one precision. The includer defines Real and the rest; see float32.c.
#include <cblas.h>
#include <string.h>
#include <tgmath.h>

#include "graph/kernels/kernels.h"
#include "graph/kernels/spread.h"
#include "support/bits.h"
#include "support/vectorised.h"

static Real *results(const KernelCall *call) {
    return call->result;
}

// A float64 kernel may be given float32 weights; see kernels_widen.
static bool needs_widening(const Operand *operand) {
    return type_size(operand->type) < sizeof(Real);
}

VECTORISED static void copy_elements(Real *to, const Operand *from, int64_t first, int64_t count) {
    if (!needs_widening(from))
        memcpy(to, (const Real *)from->numbers + first, count * sizeof *to);
    else
        for (int64_t i = 0; i < count; i++)
            to[i] = ((const float *)from->numbers)[first + i];
}

static void fill(Real *numbers, int64_t count, Real number) {
    for (int64_t i = 0; i < count; i++)
        numbers[i] = number;
}

#include "graph/kernels/exponential.inc"

#include "graph/kernels/elementwise.inc"
#include "graph/kernels/products.inc"
#include "graph/kernels/recurrent.inc"
#include "graph/kernels/reductions.inc"
#include "graph/kernels/resize.inc"
#include "graph/kernels/windows.inc"

static void run_placeholder(const KernelCall *call) {
    error_record(call->error, ERROR_MISFIT, "a call that was not lifted cannot be evaluated");
}

void KERNELS_RUN(const KernelCall *call) {
#define TENSOR_CASE(op, name, family, fewest, most, infer, run, ...) \
    case op: run(call); break;
    switch (call->op) {
        TENSOR_OPS(TENSOR_CASE) // NOLINT(bugprone-branch-clone): some rows share a kernel
        UNARY_AND_BINARY_CASES run_elementwise(call);
    }
}
