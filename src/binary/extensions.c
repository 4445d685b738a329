#include "binary/extensions.h"

enum { SSE, SSE4, AVX, AVX2, FMA, F16C, AVX512 };

Extensions extension_of(const Decoded *decoded) {
    switch (decoded->info.meta.isa_ext) {
    case ZYDIS_ISA_EXT_SSE:
    case ZYDIS_ISA_EXT_SSE2: return 1 << SSE;
    case ZYDIS_ISA_EXT_SSE3:
    case ZYDIS_ISA_EXT_SSSE3:
    case ZYDIS_ISA_EXT_SSE4: return 1 << SSE4;
    case ZYDIS_ISA_EXT_AVX: return 1 << AVX;
    case ZYDIS_ISA_EXT_AVX2:
    case ZYDIS_ISA_EXT_AVX2GATHER: return 1 << AVX2;
    case ZYDIS_ISA_EXT_FMA: return 1 << FMA;
    case ZYDIS_ISA_EXT_F16C: return 1 << F16C;
    case ZYDIS_ISA_EXT_AVX512EVEX:
    case ZYDIS_ISA_EXT_AVX512VEX: return 1 << AVX512;
    default: return 0;
    }
}

const char *extension_name(int bit) {
    static const char *const NAMES[EXTENSION_COUNT] = {
        [SSE] = "SSE2", [SSE4] = "SSE4", [AVX] = "AVX",       [AVX2] = "AVX2",
        [FMA] = "FMA",  [F16C] = "F16C", [AVX512] = "AVX-512"};
    return NAMES[bit];
}
