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

bool request_of_effect(const Effect *effect, ZydisEncoderRequest *request) {
    Decoded decoded;
    return decode_effect(effect, &decoded) &&
           ZYAN_SUCCESS(ZydisEncoderDecodedInstructionToEncoderRequest(
               &decoded.info, decoded.operands, decoded.info.operand_count_visible, request));
}

bool effect_of_request(const ZydisEncoderRequest *request, uint64_t address, Effect *effect) {
    uint8_t bytes[MAX_INSTRUCTION_BYTES];
    ZyanUSize length = sizeof bytes;
    return ZYAN_SUCCESS(ZydisEncoderEncodeInstruction(request, bytes, &length)) &&
           effect_decode(bytes, length, address, effect);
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
