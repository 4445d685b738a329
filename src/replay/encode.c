#include "replay/encode.h"

#include <string.h>

enum { GS_PREFIX = 0x65, ADDRESS_32_PREFIX = 0x67, REX = 0x40, REX_B = 1, REX_X = 2 };

static void put(Code *code, unsigned byte) {
    code->bytes[code->length++] = (uint8_t)byte;
}

void encode_bytes(Code *code, const void *bytes, size_t size) {
    memcpy(code->bytes + code->length, bytes, size);
    code->length += size;
}

static void put_prefixes(Code *code, Rm rm) {
    if (rm.where != IN_WINDOW)
        return;
    put(code, GS_PREFIX);
    put(code, ADDRESS_32_PREFIX);
}

static unsigned extension_bits(Rm rm) {
    if (rm.where == IN_REGISTER)
        return rm.number >= 8 ? REX_B : 0;
    return (rm.base >= 8 ? REX_B : 0) | (rm.index >= 8 ? REX_X : 0);
}

static void put_operands(Code *code, int reg, Rm rm) {
    unsigned middle = ((unsigned)reg & 7) << 3;
    if (rm.where == IN_REGISTER) {
        put(code, 0xc0 | middle | ((unsigned)rm.number & 7));
        return;
    }
    bool has_base = rm.base != NO_REGISTER;
    bool is_short = has_base && rm.displacement == (int8_t)rm.displacement;
    put(code, (!has_base ? 0 : is_short ? 0x40 : 0x80) | middle | 4);
    put(code, (unsigned)rm.shift << 6 |
                  (rm.index == NO_REGISTER ? 4 : (unsigned)rm.index & 7) << 3 |
                  (has_base ? (unsigned)rm.base & 7 : 5));
    encode_bytes(code, &rm.displacement, is_short ? 1 : 4);
}

void encode_vector(Code *code, VectorOpcode opcode, bool is_wide, int reg, int source, Rm rm) {
    put_prefixes(code, rm);
    put(code, 0xc4);
    put(code, (~(extension_bits(rm) | (reg >= 8) << 2) & 7) << 5 | (opcode >> 8 & 15));
    put(code, (~(unsigned)source & 15) << 3 | (unsigned)is_wide << 2 | opcode >> 12);
    put(code, opcode & 0xff);
    put_operands(code, reg, rm);
    if (opcode == VINSERTPS)
        put(code, 0);
}

void encode_general(Code *code, GeneralOpcode opcode, int size, int reg, Rm rm) {
    put_prefixes(code, rm);
    put(code, REX | (size == 8) << 3 | (reg >= 8) << 2 | extension_bits(rm));
    put(code, opcode);
    put_operands(code, reg, rm);
}

void encode_load_number(Code *code, int reg, uint64_t number) {
    put(code, REX | 8 | (reg >= 8));
    put(code, 0xb8 | ((unsigned)reg & 7));
    encode_bytes(code, &number, sizeof number);
}

void encode_redirected(Code *code, const Decoded *decoded, const uint8_t *bytes, Rm rm) {
    const ZydisDecodedInstructionRaw *raw = &decoded->info.raw;
    unsigned extensions = extension_bits(rm);
    put_prefixes(code, rm);
    for (size_t i = 0; i < raw->prefix_count; i++)
        if (bytes[i] == 0x66 || bytes[i] == 0xf2 || bytes[i] == 0xf3)
            put(code, bytes[i]);
    if (decoded->info.attributes & ZYDIS_ATTRIB_HAS_REX)
        put(code, (bytes[raw->rex.offset] & ~(REX_B | REX_X)) | extensions);
    size_t opcode = code->length;
    encode_bytes(code, bytes + raw->prefix_count, raw->modrm.offset - raw->prefix_count);
    if (bytes[raw->prefix_count] == 0xc4)
        code->bytes[opcode + 1] = (uint8_t)((code->bytes[opcode + 1] | 0x60) & ~(extensions << 5));
    put_operands(code, raw->modrm.reg, rm);
    size_t rest = raw->modrm.offset + 1 + !!(decoded->info.attributes & ZYDIS_ATTRIB_HAS_SIB) +
                  raw->disp.size / 8;
    encode_bytes(code, bytes + rest, decoded->info.length - rest);
}

size_t encode_jump(Code *code, int condition) {
    if (condition != ALWAYS)
        put(code, 0x0f);
    put(code, condition == ALWAYS ? 0xe9 : 0x80 | (unsigned)condition);
    return code->length += 4;
}

void encode_aim(Code *code, size_t site, size_t target) {
    int32_t distance = (int32_t)((int64_t)target - (int64_t)site);
    memcpy(code->bytes + site - 4, &distance, 4);
}

size_t encode_target(const Code *code, size_t site) {
    int32_t distance;
    memcpy(&distance, code->bytes + site - 4, 4);
    return (size_t)((int64_t)site + distance);
}

size_t encode_jump_on_rcx(Code *code, bool if_zero) {
    static const uint8_t IF_ZERO[] = {0xe3, 2, 0xeb, JUMP_BYTES};
    static const uint8_t UNLESS_ZERO[] = {0xe3, JUMP_BYTES};
    encode_bytes(code, if_zero ? IF_ZERO : UNLESS_ZERO, if_zero ? 4 : 2);
    return encode_jump(code, ALWAYS);
}

void encode_leave(Code *code, size_t word_offset, uint32_t word, size_t address_offset) {
    put(code, 0xc7);
    put_operands(code, 0, in_context(word_offset));
    encode_bytes(code, &word, sizeof word);
    put(code, 0xff);
    put_operands(code, 4, in_context(address_offset));
}
