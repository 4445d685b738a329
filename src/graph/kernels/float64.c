#include <float.h>
#include <stdint.h>

typedef double Real;
typedef uint64_t RealBits;
#define REAL_MANT_DIG DBL_MANT_DIG
#define REAL_MAX_EXP DBL_MAX_EXP
#define BLAS_GEMM cblas_dgemm
#define KERNELS_RUN kernels_run_float64

#include "graph/kernels/dispatch.inc"

double op_evaluate(Op op, const Attributes *attributes, double a, double b) {
    static const Attributes NONE;
    attributes = attributes ? attributes : &NONE;
    double x = a, alpha = attributes->alpha, beta = attributes->beta;
    switch (op) {
#define X(op, value, ...) \
    case op: return (value);
        UNARY_OPS(X)
        BINARY_OPS(X)
#undef X
    default: abort();
    }
}
