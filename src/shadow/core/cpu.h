// The interpreted processor's registers, each word with its tag.
#pragma once

#include "isa/lowering.h"
#include "shadow/half.h"

// Registers that do not exist, but let one handler serve several forms.
enum { ZERO_REGISTER = GENERAL_COUNT, FS_REGISTER, GS_REGISTER, GENERAL_SLOTS };
// A slot holds a piece of 32 bytes. The basic ones are the registers of AVX, and a memory operand.
enum { IN_MEMORY = VECTOR_COUNT, BASIC_SLOTS };
// The other pieces of the extended state follow, and then those of the spare registers.
enum { FIRST_SPARE_SLOT = PIECE_COUNT + 1 };
enum { VECTOR_SLOTS = FIRST_SPARE_SLOT + 2 * SPARE_COUNT, MASK_LANES = 64 };

// How the flags depend on tensor data, and so what `flags_operands` are.
typedef enum {
    FLAGS_CONCRETE,       // not at all
    FLAGS_COMPARED,       // two floats
    FLAGS_WORDS_COMPARED, // two 32-bit integers, of a formula on bits
    FLAGS_OPAQUE,         // an opaque node
    FLAGS_PARTLY_OPAQUE,  // an instruction such as inc has replaced only some of them
    FLAGS_MASK_TESTED,    // an EXPR_SIGNS node, and a literal of the bits tested
    FLAGS_SIGN_TESTED,    // the word whose sign bit the sign flag is; no carry and no overflow
    FLAGS_BIT_TESTED,     // the mask that the carry flag is
    FLAGS_TABULATED,      // a tree or a function of an id that is the flags, but for parity
} FlagsOrigin;

// For the tags of two words side by side, as a general register has them.
#define DYNAMIC_IN_PAIR 0x8000000080000000U

// A mask register. A lane that is dynamic has the tag of a word that is all ones where it is set.
typedef struct {
    uint64_t bits, dynamic;
    Tag tags[MASK_LANES];
} Mask;

typedef struct {
    uint64_t general[GENERAL_SLOTS];
    uint64_t general_tags[GENERAL_SLOTS]; // of both words; here TAG_ZERO stands for any bits
    uint64_t rip;
    uint32_t status_flags, other_flags;
    FlagsOrigin flags_origin;
    Tag flags_operands[2];
    uint32_t opaque_flags; // which ones, if they are partly opaque
    uint32_t tested_sign;  // the bit of a tested mask that the sign flag shows, if any
    bool is_extended;      // if not, all after the basic slots counts as zero and is not copied
    Vector vectors[VECTOR_SLOTS];
    Mask masks[MASK_COUNT];
} Cpu;

void cpu_copy(Cpu *to, const Cpu *from);
// Gives it the extended state, all zero, unless it has that.
void cpu_extend(Cpu *cpu);
// A word that has the same bits as before keeps its tag.
void cpu_import(Cpu *cpu, const Registers *registers);
void cpu_export(const Cpu *cpu, Registers *registers);
Word cpu_general_word(const Cpu *cpu, int number, int half);
// The integer in one or two words of a vector register. `tags` gets only the dynamic ones.
uint64_t cpu_vector_integer(const Cpu *cpu, Formula *formula, int number, int lane, int words,
                            uint64_t *tags);
Word mask_word(const Mask *mask, int lane);
// The word is all ones or all zeros, and no unfinished sum.
void mask_set_word(Mask *mask, int lane, const Word *word);
// After a call that we have not run. The real function may use any of them, so a check must not
// look for results there.
void cpu_clear_vectors(Cpu *cpu);

ALWAYS_INLINE uint64_t tag_pair(Tag tag) {
    return (uint64_t)tag << 32 | tag;
}

// The low or the high word of an integer and its pair of tags.
static inline Word word_of_pair(uint64_t value, uint64_t tags, int half) {
    uint32_t bits = (uint32_t)(value >> 32 * half);
    Tag tag = (Tag)(tags >> 32 * half);
    return tag == TAG_ZERO ? word_concrete(bits) : word_of(bits, tag);
}

ALWAYS_INLINE uint64_t low_bits(size_t count) {
    return count >= 64 ? UINT64_MAX : ((uint64_t)1 << count) - 1;
}

ALWAYS_INLINE uint64_t size_mask(size_t size) {
    return size == 8 ? UINT64_MAX : ((uint64_t)1 << 8 * size) - 1;
}

ALWAYS_INLINE uint64_t general_tags(const Cpu *cpu, int number, size_t size) {
    return size == 8 ? cpu->general_tags[number] : (uint32_t)cpu->general_tags[number];
}

ALWAYS_INLINE void set_general(Cpu *cpu, int number, size_t size, uint64_t value, uint64_t tags) {
    uint64_t kept = size < 4 ? cpu->general[number] & ~size_mask(size) : 0;
    cpu->general[number] = kept | (value & size_mask(size));
    cpu->general_tags[number] = size == 8 ? tags : (uint32_t)tags;
}

// The status flags that depend on tensor data.
ALWAYS_INLINE uint32_t dynamic_flags(const Cpu *cpu) {
    return cpu->flags_origin == FLAGS_CONCRETE        ? 0
           : cpu->flags_origin == FLAGS_PARTLY_OPAQUE ? cpu->opaque_flags
                                                      : STATUS_FLAGS;
}

ALWAYS_INLINE void set_flags_origin(Cpu *cpu, FlagsOrigin origin, Tag first, Tag second) {
    cpu->flags_origin = origin;
    cpu->flags_operands[0] = first;
    cpu->flags_operands[1] = second;
}

// After an instruction that has given all the other flags concrete values.
ALWAYS_INLINE void keep_dynamic_flags(Cpu *cpu, uint32_t kept) {
    cpu->flags_origin = kept ? FLAGS_PARTLY_OPAQUE : FLAGS_CONCRETE;
    cpu->opaque_flags = kept;
}

static inline int cpu_piece_count(const Cpu *cpu) {
    return cpu->is_extended ? PIECE_COUNT : VECTOR_COUNT;
}

static inline uint8_t slot_of_piece(int piece) {
    return (uint8_t)(piece + (piece >= IN_MEMORY));
}

static inline uint8_t piece_slot(int number, int half) {
    return number < VECTOR_REGISTERS
               ? slot_of_piece(number + half * VECTOR_REGISTERS)
               : (uint8_t)(FIRST_SPARE_SLOT + 2 * (number - VECTOR_REGISTERS) + half);
}

// `lane` counts the words of both pieces.
static inline Word cpu_vector_word(const Cpu *cpu, int number, int lane) {
    return vector_word(&cpu->vectors[piece_slot(number, lane / VECTOR_LANES)], lane % VECTOR_LANES);
}

static inline void cpu_set_vector_word(Cpu *cpu, int number, int lane, Word word) {
    vector_set_word(&cpu->vectors[piece_slot(number, lane / VECTOR_LANES)], lane % VECTOR_LANES,
                    &word);
}

// Copies the first `size` bytes of a vector register, and clears the rest of its two pieces.
static inline void cpu_copy_vector(Cpu *cpu, int to, int from, int size) {
    for (int i = 0; i < 4; i++) {
        Half *half = &cpu->vectors[piece_slot(to, i / 2)].halves[i % 2];
        if (i * HALF_BYTES < size)
            half_copy(half, &cpu->vectors[piece_slot(from, i / 2)].halves[i % 2]);
        else
            half_clear(half);
    }
}

static inline void piece_clear(Vector *piece) {
    half_clear(&piece->halves[0]);
    half_clear(&piece->halves[1]);
}
