#include <float.h>
#include <stdint.h>

typedef float Real;
typedef uint32_t RealBits;
#define REAL_MANT_DIG FLT_MANT_DIG
#define REAL_MAX_EXP FLT_MAX_EXP
#define BLAS_GEMM cblas_sgemm
#define KERNELS_RUN kernels_run_float32

#include "graph/kernels/dispatch.inc"
