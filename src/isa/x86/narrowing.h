// How to make a program that chooses its kernels by asking the processor choose those for AVX2.
// Before it uses AVX-512, it must ask with xgetbv whether the system saves those registers. An
// instruction of the same length can say no, which needs neither traps nor CPUID faulting.
#pragma once

#include <stdbool.h>
#include <stdint.h>

static const uint8_t WIDTH_QUESTION[] = {0x0f, 0x01, 0xd0};
// lea eax, [rcx + 7]. The question has 0 in rcx, and the three bits are x87, SSE and AVX.
static const uint8_t NARROW_ANSWER[sizeof WIDTH_QUESTION] = {0x8d, 0x41, 0x07};

static inline bool narrowing_is_needed(void) {
    return __builtin_cpu_supports("avx512f");
}

// Settings of the environment, for libraries that ask in other ways.
#define NARROW_LIBC_SETTING \
    "GLIBC_TUNABLES=glibc.cpu.hwcaps=-AVX512F,-AVX512VL,-AVX512BW,-AVX512DQ,-AVX512CD,-RTM"
// NumPy then takes exp and log from the C library, where they are recognised. Its own test several
// lanes at once. Versions from 2.4 on know the first name, and the earlier ones the others.
#define NARROW_NUMPY_SETTING "NPY_DISABLE_CPU_FEATURES=X86_V3 AVX2 FMA3 AVX512F AVX512_SKX"
#define NARROW_OPENBLAS_SETTING "OPENBLAS_CORETYPE=Haswell"
