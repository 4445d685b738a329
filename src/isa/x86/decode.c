#include "isa/x86/decode.h"

bool decode_instruction(const uint8_t *bytes, size_t available, uint64_t address,
                        Decoded *decoded) {
    ZydisDecoder decoder;
    ZydisDecoderInit(&decoder, ZYDIS_MACHINE_MODE_LONG_64, ZYDIS_STACK_WIDTH_64);
    decoded->address = address;
    return ZYAN_SUCCESS(
        ZydisDecoderDecodeFull(&decoder, bytes, available, &decoded->info, decoded->operands));
}

bool decode_without_operands(const uint8_t *bytes, size_t available,
                             ZydisDecodedInstruction *info) {
    ZydisDecoder decoder;
    ZydisDecoderInit(&decoder, ZYDIS_MACHINE_MODE_LONG_64, ZYDIS_STACK_WIDTH_64);
    return ZYAN_SUCCESS(ZydisDecoderDecodeInstruction(&decoder, NULL, bytes, available, info));
}

bool decode_effect(const Effect *effect, Decoded *decoded) {
    return decode_instruction(effect->bytes, effect->length, effect->address, decoded);
}

void effect_format(const Effect *effect, char *text, size_t size) {
    ZydisFormatter formatter;
    ZydisFormatterInit(&formatter, ZYDIS_FORMATTER_STYLE_INTEL);
    ZydisFormatterSetProperty(&formatter, ZYDIS_FORMATTER_PROP_HEX_UPPERCASE, ZYAN_FALSE);
    ZydisFormatterSetProperty(&formatter, ZYDIS_FORMATTER_PROP_ADDR_PADDING_ABSOLUTE,
                              ZYDIS_PADDING_DISABLED);
    Decoded decoded;
    text[0] = '\0';
    if (decode_effect(effect, &decoded))
        ZydisFormatterFormatInstruction(&formatter, &decoded.info, decoded.operands,
                                        decoded.info.operand_count_visible, text, size,
                                        effect->address, NULL);
}

const char *decode_base_name(const Decoded *decoded) {
    const char *name = ZydisMnemonicGetString(decoded->info.mnemonic);
    bool prefixed = decoded->info.encoding != ZYDIS_INSTRUCTION_ENCODING_LEGACY && name[0] == 'v';
    return prefixed ? name + 1 : name;
}

int decode_general_number(ZydisRegister reg) {
    ZydisRegister whole = ZydisRegisterGetLargestEnclosing(ZYDIS_MACHINE_MODE_LONG_64, reg);
    return ZydisRegisterGetClass(whole) == ZYDIS_REGCLASS_GPR64 ? ZydisRegisterGetId(whole) : -1;
}

int decode_vector_number(ZydisRegister reg) {
    ZydisRegisterClass class = ZydisRegisterGetClass(reg);
    if (class != ZYDIS_REGCLASS_XMM && class != ZYDIS_REGCLASS_YMM)
        return -1;
    return ZydisRegisterGetId(reg) < 16 ? ZydisRegisterGetId(reg) : -1;
}

int decode_any_vector_number(ZydisRegister reg) {
    ZydisRegister whole = ZydisRegisterGetLargestEnclosing(ZYDIS_MACHINE_MODE_LONG_64, reg);
    return ZydisRegisterGetClass(whole) == ZYDIS_REGCLASS_ZMM ? ZydisRegisterGetId(whole) : -1;
}

int decode_mask_number(ZydisRegister reg) {
    return ZydisRegisterGetClass(reg) == ZYDIS_REGCLASS_MASK ? ZydisRegisterGetId(reg) : -1;
}

bool decode_is_high_byte(ZydisRegister reg) {
    return reg == ZYDIS_REGISTER_AH || reg == ZYDIS_REGISTER_BH || reg == ZYDIS_REGISTER_CH ||
           reg == ZYDIS_REGISTER_DH;
}
