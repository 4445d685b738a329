// The tests ask Zydis itself about an instruction, so that they share no mistake with the Effects.
#pragma once

#include "isa/x86/decode.h"

// The mnemonic without the "v" of its VEX or EVEX form.
static inline const char *decode_base_name(const Decoded *decoded) {
    const char *name = ZydisMnemonicGetString(decoded->info.mnemonic);
    bool prefixed = decoded->info.encoding != ZYDIS_INSTRUCTION_ENCODING_LEGACY && name[0] == 'v';
    return prefixed ? name + 1 : name;
}

// Each of these is -1 for a register of another kind.
static inline int decode_general_number(ZydisRegister reg) {
    ZydisRegister whole = ZydisRegisterGetLargestEnclosing(ZYDIS_MACHINE_MODE_LONG_64, reg);
    return ZydisRegisterGetClass(whole) == ZYDIS_REGCLASS_GPR64 ? ZydisRegisterGetId(whole) : -1;
}

static inline int decode_vector_number(ZydisRegister reg) {
    ZydisRegisterClass class = ZydisRegisterGetClass(reg);
    if (class != ZYDIS_REGCLASS_XMM && class != ZYDIS_REGCLASS_YMM)
        return -1;
    return ZydisRegisterGetId(reg) < 16 ? ZydisRegisterGetId(reg) : -1;
}

static inline int decode_any_vector_number(ZydisRegister reg) {
    ZydisRegister whole = ZydisRegisterGetLargestEnclosing(ZYDIS_MACHINE_MODE_LONG_64, reg);
    return ZydisRegisterGetClass(whole) == ZYDIS_REGCLASS_ZMM ? ZydisRegisterGetId(whole) : -1;
}

static inline int decode_mask_number(ZydisRegister reg) {
    return ZydisRegisterGetClass(reg) == ZYDIS_REGCLASS_MASK ? ZydisRegisterGetId(reg) : -1;
}
