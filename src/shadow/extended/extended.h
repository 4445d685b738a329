// Instructions of the extended state, which on x86 is AVX-512. One that keeps to its 16-byte lanes
// is lowered to parts (isa/lowering.h), which the rest of the interpreter runs. A stub runs any
// other, and shows what it moves where. Masks are applied afterwards, here.
#pragma once

#include "expr/carry.h"
#include "shadow/core/interpreter.h"

struct Extended {
    Effect effect;        // with the target read only if it would be without a mask
    int operand_count;    // without the immediate
    uint8_t element_size; // of the lanes that the mask governs
    Lowering lowering;    // whose parts have become these
    LIST(Instruction) parts;
    ExtendedStub stub;
    LaneMap lane_map;
    bool has_lane_map;
};

static inline Tag settled_tag(Formula *formula, Word word) {
    return carry_revive(formula, word_settle(formula, &word));
}

// native.c
// From the staged operands to RESULT, or to `mask` if the target is a mask register.
void native_run(Machine *machine, Extended *form, Mask *mask);
// The first words that it would leave in RESULT.
void native_bits(Machine *machine, Extended *form, uint32_t bits[EXTENDED_LANES]);

// masking.c
// The instruction's mask, as it bears on each word of the result.
typedef struct {
    const Mask *mask;
    uint64_t bytes;   // those that the result gives, on the sample
    unsigned dynamic; // the words for which that depends on tensor data
} Selection;

Selection selection_of(Machine *machine, const Extended *form);
static inline unsigned selection_bytes(const Selection *selection, int lane) {
    return selection->bytes >> 4 * lane & 15;
}
// Takes RESULT to the target.
void masking_write_vector(Machine *machine, const Extended *form, const Selection *selection);
void masking_write_memory(Machine *machine, Instruction *instruction, const Selection *selection);
// The signs of RESULT's elements.
void masking_take_signs(Machine *machine, const Extended *form, Mask *result);
void masking_write_mask(Machine *machine, const Extended *form, Mask *result);

// mask_registers.c
// The result is right only in its first `count` lanes.
void masks_combine(Machine *machine, Bitwise op, Mask *result, const Mask *a, const Mask *b,
                   int count);
Handler run_mask_instruction;

// run.c
Handler *extended_handler(Machine *machine, const Effect *effect, Instruction *instruction);
void extended_free(Extended *form);
