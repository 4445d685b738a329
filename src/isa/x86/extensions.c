#include "isa/x86/extensions.h"

#include <stdio.h>
#include <string.h>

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

bool extension_is_wide(const Decoded *decoded) {
    return extension_of(decoded) == 1 << AVX512;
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
