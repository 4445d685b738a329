#include <float.h>
#include <stdint.h>

typedef double Real;
typedef uint64_t RealBits;
#define REAL_MANT_DIG DBL_MANT_DIG
#define REAL_MAX_EXP DBL_MAX_EXP
#define BLAS_GEMM cblas_dgemm
#define KERNELS_RUN kernels_run_float64

#include "graph/kernels/dispatch.inc"
