// What a vector instruction does to the words of its operands.
#include "probe/recoder.h"

static bool is_among(const char *name, size_t length, const char *names) {
    for (const char *at = names; *at; at += *at == ' ') {
        size_t size = strcspn(at, " ");
        if (size == length && memcmp(at, name, length) == 0)
            return true;
        at += size;
    }
    return false;
}

static uint32_t identity_of(const char *name, size_t length) {
    uint64_t hash = 0;
    for (size_t i = 0; i < length; i++)
        hash = hash_mix(hash, (uint8_t)name[i]);
    return (uint32_t)hash;
}

static VectorMeaning meaning_of_name(const char *name) {
    static const char MOVES[] =
        "movaps movups movss movapd movupd movsd movdqa movdqu lddqu movd movq movlps movhps "
        "movlpd movhpd movlhps movhlps movshdup movsldup movddup movntps movntpd movntdq movntdqa "
        "shufps shufpd pshufd unpcklps unpckhps unpcklpd unpckhpd punpckldq punpckhdq punpcklqdq "
        "punpckhqdq blendps blendpd pblendd insertps extractps pextrd pextrq pinsrd pinsrq "
        "broadcastss broadcastsd broadcastf128 broadcasti128 pbroadcastd pbroadcastq insertf128 "
        "inserti128 extractf128 extracti128 perm2f128 perm2i128 permpd permq permilps permilpd";
    static const char ON_WORDS[] =
        "andpd andnpd orpd xorpd pand pandn por pxor paddd psubd pcmpeqd pcmpgtd pminsd pmaxsd "
        "pminud pmaxud pslld psrld psrad";
    size_t length = strlen(name);
    if (is_among(name, length, MOVES))
        return (VectorMeaning){.form = FORM_MOVE};
    if (is_among(name, length, "permps permd maskmovps pmaskmovd"))
        return (VectorMeaning){.form = FORM_STEERED, .control = 1};
    if (is_among(name, length, "ucomiss comiss"))
        return (VectorMeaning){.form = FORM_TEST};
    VectorMeaning meaning = {.form = FORM_BY_LANE, .identity = identity_of(name, length)};
    if (is_among(name, length, "cvtps2dq cvttps2dq cvtdq2ps"))
        meaning.is_unary = true;
    if (is_among(name, length, ON_WORDS) || meaning.is_unary) {
        // Compilers pick the integer or the float form of these as they please.
        const char *stem = name + (name[0] == 'p');
        size_t stem_length = strlen(stem) - (name[0] == 'p' ? 0 : 2);
        meaning.identity = identity_of(stem, stem_length);
        return meaning;
    }
    meaning.is_scalar = length > 2 && strcmp(name + length - 2, "ss") == 0;
    if (length <= 2 || (!meaning.is_scalar && strcmp(name + length - 2, "ps") != 0))
        return (VectorMeaning){0};
    length -= 2;
    meaning.identity = identity_of(name, length);
    meaning.is_unary = is_among(name, length, "sqrt rcp rsqrt round");
    meaning.op = is_among(name, length, "max")   ? EXPR_MAX
                 : is_among(name, length, "min") ? EXPR_MIN
                                                 : EXPR_WORD;
    if (is_among(name, length, "add sub") ||
        (length > 3 && is_among(name, length - 3, "fmadd fmsub fnmadd fnmsub")))
        meaning.form = FORM_SUM;
    else if (is_among(name, length, "mul"))
        meaning.form = FORM_PRODUCT;
    else if (!meaning.is_unary && !meaning.op &&
             !is_among(name, length, "div and andn or xor cmp blendv"))
        meaning.form = FORM_OTHER;
    return meaning;
}

static bool has_immediate(const Decoded *decoded) {
    return decoded->info.operand_count_visible > 0 &&
           decoded->operands[decoded->info.operand_count_visible - 1].type ==
               ZYDIS_OPERAND_TYPE_IMMEDIATE;
}

VectorMeaning vector_meaning(const Decoded *decoded) {
    static _Thread_local struct {
        bool is_known;
        VectorMeaning meaning;
    } recent[ZYDIS_MNEMONIC_MAX_VALUE + 1];
    ZydisMnemonic mnemonic = decoded->info.mnemonic;
    const char *name = decode_base_name(decoded);
    if (!recent[mnemonic].is_known)
        recent[mnemonic].meaning = meaning_of_name(name);
    recent[mnemonic].is_known = true;
    VectorMeaning meaning = recent[mnemonic].meaning;
    uint64_t immediate = has_immediate(decoded) ? decoded->info.raw.imm[0].value.u & 0xff : 0;
    bool shifts = name[0] == 'p' && name[1] == 's' && (name[2] == 'l' || name[2] == 'r');
    if ((mnemonic == ZYDIS_MNEMONIC_VPERMILPS || mnemonic == ZYDIS_MNEMONIC_VPERMILPD) &&
        !has_immediate(decoded))
        return (VectorMeaning){.form = FORM_STEERED, .control = 2};
    if (shifts && !has_immediate(decoded))
        return (VectorMeaning){0};
    if (meaning.form == FORM_OTHER && has_immediate(decoded)) {
        size_t length = strlen(name);
        if ((is_among(name, length, "palignr pslldq psrldq") && immediate % 4 == 0) ||
            (is_among(name, length, "psllq psrlq") && immediate == 32) ||
            (is_among(name, length, "pblendw") && (immediate & 0x55) == (immediate >> 1 & 0x55)))
            meaning.form = FORM_MOVE;
    }
    meaning.identity += (uint32_t)immediate;
    return meaning;
}
