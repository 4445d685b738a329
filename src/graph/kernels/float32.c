typedef float Real;
#define BLAS_GEMM cblas_sgemm
#define KERNELS_RUN kernels_run_float32

#include "graph/kernels/dispatch.inc"
