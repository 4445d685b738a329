// AVX-512. An instruction that keeps to its 128-bit lanes is lowered to VEX instructions, its
// parts, which the rest of the interpreter runs on each piece. The processor runs any other, and
// shows what it moves where. Masks are applied afterwards, here.
#pragma once

#include "expr/carry.h"
#include "isa/x86/stub.h"
#include "shadow/interpreter.h"
#include "support/text.h"

enum { WIDE_BYTES = 64, WIDE_LANES = 16, PIECE_BYTES = 32, WIDE_OPERANDS = 3 };

// The spare registers. Operand i is staged in the i-th, so the first also takes the result.
enum { RESULT = WIDE_COUNT, FIRST_SCRATCH = RESULT + WIDE_OPERANDS };

typedef enum { WIDE_GENERAL, WIDE_VECTOR, WIDE_MEMORY, WIDE_MASK } WideKind;

typedef struct {
    WideKind kind;
    ZydisRegister reg;
    uint8_t number;
    uint8_t size;         // in bytes: of the whole register, or of the access
    uint8_t element_size; // in bytes
    bool reads, is_only_read;
} WideOperand;

// What the mask does to a memory operand.
typedef enum { TOUCHES_ALL, TOUCHES_ENABLED, TOUCHES_AS_MANY } Touch;

typedef enum { MOVES_NOTHING, MOVES_FIXED, MOVES_BY_OPERAND, MOVES_BY_MASK } Movement;

struct WideForm {
    const char *name;
    WideOperand operands[WIDE_OPERANDS]; // without the mask; the first is the target
    int operand_count;
    bool has_immediate;
    uint8_t immediate;
    uint8_t size; // of its vectors
    bool broadcasts;

    uint8_t mask;
    bool is_masked, zeroes;
    uint8_t element_size, element_count; // of what the mask governs
    uint8_t kept;                        // the operand that shows where the mask is clear
    Touch touch;
    bool multiplies, inverts;

    LIST(Instruction) parts;
    bool is_staged; // or else the parts work on the operands themselves

    uint8_t code[ZYDIS_MAX_INSTRUCTION_LENGTH]; // see native.c
    uint8_t code_length;
    Stub *stub;        // made when first needed
    bool is_estimated; // the parts give the tags, and the processor the bits
    Movement movement;
    uint8_t control; // the operand
    bool is_traced;
    int8_t origins[WIDE_LANES];
};

static inline uint8_t wide_slot(int number, int half) {
    return number < WIDE_COUNT ? slot_of_piece(number + half * WIDE_COUNT)
                               : (uint8_t)(FIRST_SPARE_SLOT + 2 * (number - WIDE_COUNT) + half);
}

static inline Word wide_word(const Cpu *cpu, int number, int lane) {
    return vector_word(&cpu->vectors[wide_slot(number, lane / VECTOR_LANES)], lane % VECTOR_LANES);
}

static inline void wide_set_word(Cpu *cpu, int number, int lane, Word word) {
    vector_set_word(&cpu->vectors[wide_slot(number, lane / VECTOR_LANES)], lane % VECTOR_LANES,
                    &word);
}

static inline void piece_clear(Vector *piece) {
    half_clear(&piece->halves[0]);
    half_clear(&piece->halves[1]);
}

static inline uint64_t low_bits(int count) {
    return count >= 64 ? UINT64_MAX : ((uint64_t)1 << count) - 1;
}

// The bytes that the letter b, w, d or q stands for.
static inline int size_of_letter(char letter) {
    return letter == 'b' ? 1 : letter == 'w' ? 2 : letter == 'd' ? 4 : 8;
}

// Every handler begins with this.
static inline void wide_enter(Machine *machine) {
    if (!machine->cpu.is_wide) {
        cpu_widen(&machine->cpu);
        wide_notice(machine);
    }
}

static inline Tag wide_settle(Formula *formula, Word word) {
    return carry_revive(formula, word_settle(formula, &word));
}

// lower.c: false, and no parts, if the instruction has no lowering
bool wide_lower(Machine *machine, const Instruction *instruction, const Decoded *decoded);

// native.c
// False if the processor cannot safely run the instruction for us.
bool native_prepare(WideForm *wide, const Decoded *decoded, const uint8_t *bytes);
// From the staged operands to RESULT, or to `mask` if the target is a mask register.
void native_run(Machine *machine, WideForm *wide, Mask *mask);
// The first words that it would leave in RESULT.
void native_bits(Machine *machine, WideForm *wide, uint32_t bits[WIDE_LANES]);

// masking.c
// The instruction's mask, as it bears on each word of the result.
typedef struct {
    const Mask *mask;
    uint64_t bytes;   // those that the result gives, on the sample
    unsigned dynamic; // the words for which that depends on tensor data
} Selection;

Selection selection_of(Machine *machine, const WideForm *wide);
static inline unsigned selection_bytes(const Selection *selection, int lane) {
    return selection->bytes >> 4 * lane & 15;
}
// Takes RESULT to the target.
void masking_write_vector(Machine *machine, const WideForm *wide, const Selection *selection);
void masking_write_memory(Machine *machine, Instruction *instruction, const Selection *selection);
// The signs of RESULT's elements.
void masking_take_signs(Machine *machine, const WideForm *wide, Mask *result);
void masking_write_mask(Machine *machine, const WideForm *wide, Mask *result);

// mask_registers.c
// The result is right only in its first `count` lanes.
void masks_combine(Machine *machine, Bitwise op, Mask *result, const Mask *a, const Mask *b,
                   int count);
Handler run_mask_instruction;

// run.c
Handler run_parts, run_staged;

// gather.c
Handler run_wide_gather, run_scatter;
