// The extensions of x86-64: which an instruction belongs to, and which our processor has.
#include <stdio.h>
#include <string.h>

#include "isa/x86/decode.h"
#include "support/list.h"
#include "support/text.h"

enum { SSE, SSE4, AVX, AVX2, FMA, F16C, AVX512 };

Extensions decode_extension(const ZydisDecodedInstruction *info) {
    switch (info->meta.isa_ext) {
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

static bool has_avx512_part(const Effect *effect) {
    const struct {
        const char *set;
        bool is_there;
    } sets[] = {
        {"AVX512F_", true},
        {"AVX512BW_", true},
        {"AVX512DQ_", true},
        {"AVX512CD_", __builtin_cpu_supports("avx512cd")},
        {"AVX512_VNNI_", __builtin_cpu_supports("avx512vnni")},
        {"AVX512_BF16_", __builtin_cpu_supports("avx512bf16")},
        {"AVX512_VBMI_", __builtin_cpu_supports("avx512vbmi")},
        {"AVX512_VBMI2_", __builtin_cpu_supports("avx512vbmi2")},
        {"AVX512_IFMA_", __builtin_cpu_supports("avx512ifma")},
        {"AVX512_VPOPCNTDQ_", __builtin_cpu_supports("avx512vpopcntdq")},
    };
    ZydisDecodedInstruction info;
    if (!__builtin_cpu_supports("avx512vl") || !__builtin_cpu_supports("avx512bw") ||
        !__builtin_cpu_supports("avx512dq") ||
        !decode_without_operands(effect->bytes, effect->length, &info))
        return false;
    for (size_t i = 0; i < COUNT_OF(sets); i++)
        if (text_starts_with(ZydisISASetGetString(info.meta.isa_set), sets[i].set))
            return sets[i].is_there;
    return false;
}

// The side of a branch that was not taken may hold an instruction that would stop our own process.
bool effect_is_available(const Effect *effect) {
    switch (effect->extension) {
    case 1 << SSE:
    case 1 << SSE4: return true;
    case 1 << AVX: return __builtin_cpu_supports("avx");
    case 1 << FMA: return __builtin_cpu_supports("fma");
    case 1 << F16C: // it came no later than AVX2, like movbe below
    case 1 << AVX2: return __builtin_cpu_supports("avx2");
    case 1 << AVX512: return has_avx512_part(effect);
    default: break;
    }
    ZydisDecodedInstruction info;
    if (!decode_without_operands(effect->bytes, effect->length, &info))
        return false;
    switch (info.meta.isa_ext) {
    case ZYDIS_ISA_EXT_BASE:
    case ZYDIS_ISA_EXT_LONGMODE:
    case ZYDIS_ISA_EXT_LZCNT: return true; // where it is missing, it runs as bsr for us too
    case ZYDIS_ISA_EXT_BMI1: return __builtin_cpu_supports("bmi");
    case ZYDIS_ISA_EXT_BMI2: return __builtin_cpu_supports("bmi2");
    case ZYDIS_ISA_EXT_MOVBE: return __builtin_cpu_supports("avx2");
    default: return false;
    }
}

const char *extension_name(int bit) {
    static const char *const NAMES[EXTENSION_COUNT] = {
        [SSE] = "SSE2", [SSE4] = "SSE4", [AVX] = "AVX",       [AVX2] = "AVX2",
        [FMA] = "FMA",  [F16C] = "F16C", [AVX512] = "AVX-512"};
    return NAMES[bit];
}

bool effect_describe_extension(const Effect *effect, char *text, size_t size) {
    ZydisDecodedInstruction info = {0};
    (void)decode_without_operands(effect->bytes, effect->length, &info);
    const char *set = ZydisISASetGetString(info.meta.isa_set);
    const char *width = strrchr(set, '_');
    if (effect->uses_extended_state)
        snprintf(text, size, "AVX-512 (%.*s)", (int)(width ? width - set : 32), set);
    else
        snprintf(text, size, "%s", ZydisISAExtGetString(info.meta.isa_ext));
    return info.meta.isa_ext != ZYDIS_ISA_EXT_BASE && info.meta.isa_ext != ZYDIS_ISA_EXT_LONGMODE;
}
