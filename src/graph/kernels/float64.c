typedef double Real;
#define BLAS_GEMM cblas_dgemm
#define KERNELS_RUN kernels_run_float64

#include "graph/kernels/dispatch.inc"
