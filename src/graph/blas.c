#include "graph/blas.h"

#include <cblas.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

// Only a build of OpenBLAS with kernels for several processors has these.
__attribute__((weak)) void gotoblas_dynamic_init(void);
__attribute__((weak)) void gotoblas_dynamic_quit(void);

// On a processor that is newer than itself, OpenBLAS takes its oldest and slowest kernels.
static void choose_kernels(void) {
    static const char VARIABLE[] = "OPENBLAS_CORETYPE";
    if (!gotoblas_dynamic_init || !gotoblas_dynamic_quit || getenv(VARIABLE) ||
        strcmp(openblas_get_corename(), "Prescott") != 0 || !__builtin_cpu_supports("avx2") ||
        !__builtin_cpu_supports("fma"))
        return;
    setenv(VARIABLE, __builtin_cpu_supports("avx512vl") ? "SkylakeX" : "Haswell", 1);
    gotoblas_dynamic_quit();
    gotoblas_dynamic_init();
    unsetenv(VARIABLE);
}

// BLAS's threads would spin while we have other work for the processors, and their number would
// change the rounding.
static void prepare(void) {
    openblas_set_num_threads(1);
    choose_kernels();
}

void blas_prepare(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, prepare);
}
