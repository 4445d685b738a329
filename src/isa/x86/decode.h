// Zydis's view of an instruction, for the code in this folder that must encode it again.
#pragma once

#include <Zydis/Zydis.h>

#include "isa/effect.h"

typedef struct {
    uint64_t address;
    ZydisDecodedInstruction info;
    ZydisDecodedOperand operands[ZYDIS_MAX_OPERAND_COUNT];
} Decoded;

bool decode_instruction(const uint8_t *bytes, size_t available, uint64_t address, Decoded *decoded);

bool decode_effect(const Effect *effect, Decoded *decoded);
bool decode_without_operands(const uint8_t *bytes, size_t available, ZydisDecodedInstruction *info);
// The effect's operands have the decoder's numbers, but that it leaves out EVEX's mask, which is
// the decoder's second, and the flags.
void effect_of_decoded(const Decoded *decoded, const uint8_t *bytes, Effect *effect);
Extensions decode_extension(const ZydisDecodedInstruction *info);

// The mnemonic without the "v" of its VEX or EVEX form, so that one table entry serves both.
const char *decode_base_name(const Decoded *decoded);

// 0 to 15 for any part of a general or vector register; -1 for other registers.
int decode_general_number(ZydisRegister reg);
int decode_vector_number(ZydisRegister reg);
// The same for all 32 vector registers of AVX-512, and for its mask registers.
int decode_any_vector_number(ZydisRegister reg);
int decode_mask_number(ZydisRegister reg);
bool decode_is_high_byte(ZydisRegister reg);
