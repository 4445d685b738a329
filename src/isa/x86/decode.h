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

// The request that would encode the instruction again, and the reverse.
bool request_of_effect(const Effect *effect, ZydisEncoderRequest *request);
bool effect_of_request(const ZydisEncoderRequest *request, uint64_t address, Effect *effect);
