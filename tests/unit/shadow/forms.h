// Every instruction that the interpreter handles, found by searching the space of encodings.
#pragma once

#include "rig.h"

// One mnemonic and opcode, with operands of given kinds and sizes.
typedef struct {
    uint64_t key;
    ZydisMnemonic mnemonic;
    bool is_vex, has_rex, has_w, has_l, uses_vvvv, in_memory;
    bool is_evex, has_512, has_b, is_masked; // EVEX counts as VEX too
    uint8_t prefixes; // an index into the table of them, or the pp field of VEX
    uint8_t map, opcode, reg, rm;
} Form;

typedef LIST(Form) Forms;

typedef struct {
    uint8_t bytes[32];
    Decoded decoded;
} Encoding;

Forms forms_find(Rig *rig);
// AVX-512 has so many forms, and they share so much code, that each gets a quarter of the draws.
static inline unsigned form_draws(const Form *form, unsigned draws) {
    return form->is_evex ? draws / 4 : draws;
}
// An instance with random registers, addressing, immediates and further prefixes.
void form_draw(const Form *form, Random *random, Encoding *encoding);

// NULL if the instruction names none.
const ZydisDecodedOperand *encoding_memory_operand(const Encoding *encoding);
// Prints the instruction with what is wrong with it.
__attribute__((format(printf, 2, 3))) void encoding_complain(const Encoding *encoding,
                                                             const char *format, ...);
