// What a vector instruction does to the words of its operands.
#include "replay/recoder.h"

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

// The first `length` letters of the name say what it does to floats.
static VectorMeaning meaning_of_arithmetic(const char *name, size_t length, bool is_scalar) {
    VectorMeaning meaning = {.form = FORM_BY_LANE,
                             .is_scalar = is_scalar,
                             .is_unary = is_among(name, length, "sqrt rcp rsqrt round")};
    Operator *how = &meaning.how;
    how->identity = identity_of(name, length);
    how->op = is_among(name, length, "max")   ? EXPR_MAX
              : is_among(name, length, "min") ? EXPR_MIN
                                              : EXPR_WORD;
    bool is_fused = length > 3 && is_among(name, length - 3, "fmadd fmsub fnmadd fnmsub");
    how->multiplies = is_fused || is_among(name, length, "mul");
    how->commutes = how->multiplies || is_among(name, length, "max min and or xor");
    how->negates[0] = is_fused && name[1] == 'n';
    how->negates[1] = strstr(name, "sub");
    // The digits of a fused instruction's name say which operand is which.
    for (size_t i = 0; is_fused && i < 3; i++)
        meaning.order[i] = (uint8_t)(name[length - 3 + i] - '1');
    if (is_fused || is_among(name, length, "add sub"))
        meaning.form = FORM_SUM;
    else if (how->multiplies)
        meaning.form = FORM_PRODUCT;
    else if (!meaning.is_unary && !how->commutes && !is_among(name, length, "div andn cmp blendv"))
        meaning.form = FORM_OTHER;
    return meaning;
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
    VectorMeaning meaning = {.form = FORM_BY_LANE, .how.identity = identity_of(name, length)};
    if (is_among(name, length, "cvtps2dq cvttps2dq cvtdq2ps"))
        meaning.is_unary = true;
    if (is_among(name, length, ON_WORDS) || meaning.is_unary) {
        // Compilers pick the integer or the float form of these as they please.
        const char *stem = name + (name[0] == 'p');
        size_t stem_length = strlen(stem) - (name[0] == 'p' ? 0 : 2);
        meaning.how.identity = identity_of(stem, stem_length);
        meaning.how.commutes =
            is_among(stem, stem_length, "and or xor addd cmpeqd minsd maxsd minud maxud");
        return meaning;
    }
    meaning.is_scalar = length > 2 && strcmp(name + length - 2, "ss") == 0;
    if (length <= 2 || (!meaning.is_scalar && strcmp(name + length - 2, "ps") != 0))
        return (VectorMeaning){0};
    return meaning_of_arithmetic(name, length - 2, meaning.is_scalar);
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
    meaning.how.identity += (uint32_t)immediate;
    // Of the comparisons, those for equality and for NaNs.
    meaning.how.commutes |= strncmp(name, "cmp", 3) == 0 && immediate % 4 % 3 == 0;
    return meaning;
}
