// The few x86 instructions that a replay is made of. The library's encoder takes ten times as long,
// and a network has some hundred thousand instructions in its loops.
#pragma once

#include <stddef.h>

#include "isa/x86/decode.h"

// The caller sees to it that there is room.
typedef struct {
    uint8_t *bytes;
    size_t length;
} Code;

enum { NO_REGISTER = -1 };

// An operand that may be a register or memory.
typedef struct {
    enum {
        IN_REGISTER,
        IN_CONTEXT, // `displacement` past the stack pointer
        IN_WINDOW,  // the low 32 bits of the address, past the base of the GS segment
        AS_ADDRESS, // for lea
    } where;
    int number;
    int base, index, shift;
    int32_t displacement;
} Rm;

static inline Rm in_register(int number) {
    return (Rm){.where = IN_REGISTER, .number = number};
}
static inline Rm in_context(size_t offset) {
    return (Rm){IN_CONTEXT, 0, 4, NO_REGISTER, 0, (int32_t)offset};
}

static inline bool rm_is_register(Rm rm, int number) {
    return rm.where == IN_REGISTER && rm.number == number;
}

// The opcode, its map and its implied prefix.
typedef enum {
    VMOVUPS_LOAD = 0x0110,
    VMOVUPS_STORE = 0x0111,
    VMOVSS_STORE = 0x2111,
    VXORPS = 0x0157,
    VADDPS = 0x0158,
    VMULPS = 0x0159,
    VMAXSS = 0x215f,
    VBROADCASTSS = 0x1218,
    VPMAXUD = 0x123f,
    VPADDD = 0x11fe,
    VPSUBD = 0x11fa,
    VPMULLD = 0x1240,
    VPSHUFB = 0x1200,
    VPBLENDD = 0x1302,  // the caller adds the byte that picks the lanes
    VINSERTPS = 0x1321, // into the first lane
} VectorOpcode;

typedef enum { CMP_LOAD = 0x3b, MOV_STORE = 0x89, MOV_LOAD = 0x8b, LEA = 0x8d } GeneralOpcode;

// `source` is 0 for an instruction that has none.
void encode_vector(Code *code, VectorOpcode opcode, bool is_wide, int reg, int source, Rm rm);
void encode_general(Code *code, GeneralOpcode opcode, int size, int reg, Rm rm);
void encode_load_number(Code *code, int reg, uint64_t number);
// The program's own instruction, with another memory operand.
void encode_redirected(Code *code, const Decoded *decoded, const uint8_t *bytes, Rm rm);
void encode_bytes(Code *code, const void *bytes, size_t size);

enum { ALWAYS = -1, JUMP_BYTES = 5 };

// `condition` is that of a jcc, or ALWAYS. Returns the site to give to encode_aim.
size_t encode_jump(Code *code, int condition);
void encode_aim(Code *code, size_t site, size_t target);
size_t encode_target(const Code *code, size_t site);
// A jump that is taken unless rcx is zero, or the reverse. Neither changes the flags.
size_t encode_jump_on_rcx(Code *code, bool if_zero);
// Sets a word of the context, and jumps to the address in another place of it.
void encode_leave(Code *code, size_t word_offset, uint32_t word, size_t address_offset);
