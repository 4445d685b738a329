#include "isa/x86/extensions.h"

#include <stdio.h>
#include <string.h>

#include "support/list.h"
#include "support/text.h"

enum { SSE, SSE4, AVX, AVX2, FMA, F16C, AVX512 };

Extensions extension_of(const Decoded *decoded) {
    return decode_extension(&decoded->info);
}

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

bool extension_is_wide(const Decoded *decoded) {
    return extension_of(decoded) == 1 << AVX512;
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

bool extension_describe(const Decoded *decoded, char *text, size_t size) {
    ZydisISAExt extension = decoded->info.meta.isa_ext;
    const char *set = ZydisISASetGetString(decoded->info.meta.isa_set);
    const char *width = strrchr(set, '_');
    if (extension_is_wide(decoded))
        snprintf(text, size, "AVX-512 (%.*s)", (int)(width ? width - set : 32), set);
    else
        snprintf(text, size, "%s", ZydisISAExtGetString(extension));
    return extension != ZYDIS_ISA_EXT_BASE && extension != ZYDIS_ISA_EXT_LONGMODE;
}

static bool has_any(const char *name, const char *const *parts) {
    while (*parts && !strstr(name, *parts))
        parts++;
    return *parts;
}

ElementHint element_hint_of(const Decoded *decoded) {
    const char *name = decode_base_name(decoded);
    int bits = 0;
    for (int i = 0; i < decoded->info.operand_count_visible; i++)
        if (decoded->operands[i].type == ZYDIS_OPERAND_TYPE_MEMORY)
            bits = decoded->operands[i].size;
    if (has_any(name, (const char *[]){"ph2ps", "ps2ph", NULL}))
        return ELEMENTS_FLOAT16;
    if (bits == 8 ||
        has_any(name, (const char *[]){"movsxb", "movzxb", "packsswb", "packuswb", "pmaddubsw",
                                       "pextrb", "pinsrb", "punpcklbw", "pdpb", NULL}))
        return ELEMENTS_INT8;
    if (bits == 16 || has_any(name, (const char *[]){"movsxw", "movzxw", "pmaddwd", "pmullw",
                                                     "pextrw", "pinsrw", NULL}))
        return ELEMENTS_16_BITS;
    return has_any(name, (const char *[]){"pmulld", "pmuludq", "ps2dq", "ss2si", NULL})
               ? ELEMENTS_INT32
               : ELEMENTS_UNKNOWN;
}

const char *element_hint_name(ElementHint hint) {
    static const char *const NAMES[] = {"unknown", "int32", "float16 or int16", "int8 or uint8",
                                        "float16"};
    return NAMES[hint];
}
