// Lowers an instruction of the extended state to simpler ones, its parts, which each work on
// pieces of 32 bytes. `vaddps zmm0, zmm1, zmm2` becomes two `vaddps` on ymm registers. So what
// understands those needs no second set of rules. The parts ignore the mask.
#pragma once

#include "isa/stub.h"
#include "support/list.h"

enum { PIECE_BYTES = 32, PART_REGISTERS = 4 };
// Parts may use spare registers, which are numbered after the real ones. A staged operand i lies in
// the i-th, so the first also takes the result.
enum { SPARE_COUNT = 7, RESULT = VECTOR_REGISTERS, FIRST_SCRATCH = RESULT + EXTENDED_OPERANDS };

typedef struct {
    uint8_t number, half;
} RegisterPiece;

typedef struct {
    Effect effect;
    RegisterPiece pieces[PART_REGISTERS]; // for which its vector registers stand
} Part;

typedef struct {
    LIST(Part) parts;
    bool is_staged; // or else the parts work on the operands themselves
    // The parts' formulas only come near the result, which is an estimate or is rounded otherwise.
    bool is_approximate;
    // If the target is a mask, its lanes are the signs of RESULT's elements, or else their
    // opposites.
    bool inverts;
} Lowering;

// False, and all zero, if there are no such parts, as for a shuffle across the two pieces.
bool lowering_make(const Effect *effect, Lowering *lowering);
