// Instructions whose result a stub computes, and whose tags follow from a rule for their family.
#pragma once

#include "isa/x86/stub.h"
#include "shadow/interpreter.h"

enum { MAX_OPERANDS = 6 };

typedef struct {
    OperandKind kind;
    uint8_t number; // the register, or IN_MEMORY
    uint8_t slot;   // of a vector: the same, except in a part of an AVX-512 instruction
    uint8_t size;   // in bytes
    bool reads, writes;
} Operand;

typedef struct BitTrick BitTrick;
typedef struct IdRule IdRule;
typedef struct Execution Execution;
typedef void Rule(Execution *execution);

struct Generic {
    Stub *stub;
    int operand_count; // without immediates and flags
    int visible_count;
    Operand operands[MAX_OPERANDS];
    bool has_constant;
    int64_t constant;  // the immediate
    uint8_t immediate; // its lowest byte
    uint32_t tested_flags, written_flags;
    uint32_t kept_flags; // those that may keep their old values
    bool is_wide;        // VEX: writes the whole of a vector register

    Rule *rule;
    int variant; // for the rule: an ExprOp, a Bitwise, or the operand that controls a shuffle
    bool is_scalar, is_double;
    bool blends_words, compares_integers; // in their VEX forms
    // What may then find a meaning for the rule's opaque results.
    enum { MASKS_NEVER, MASKS_BY_BYTE, MASKS_BY_WORD, MASKS_AS_A_WHOLE } passes_masks;
    const BitTrick *bit_trick;
    const IdRule *id_rule;
    char name[16];
};

// One run of an instruction. A rule reads `in` and sets the tags of `out`, whose bits are final.
// Words that it leaves alone count as concrete.
struct Execution {
    Machine *machine;
    Formula *formula;
    const Generic *generic;
    Word in[MAX_OPERANDS][VECTOR_LANES], out[MAX_OPERANDS][VECTOR_LANES];
    uint32_t flags_before, flags;
    FlagsOrigin flags_origin;
    Tag flags_operands[2];
};

// NULL if no stub can run the instruction.
Generic *generic_prepare(Machine *machine, Instruction *instruction, const Decoded *decoded);

// rules.c
void rules_choose(Generic *generic, const Decoded *decoded);
// For a probe: maxima, integer comparisons and blends can hide a trigger just as branches can.
void rules_note_choices(Execution *execution);
// Makes every result opaque if any operand is dynamic.
Rule rule_opaque;
// The same, but each word of the result depends only on the same word of the sources.
Rule rule_opaque_by_word;
// Adds a word to `taint`, an opaque node of the current instruction, if it is dynamic.
Tag execution_taint(Execution *execution, Tag taint, const Word *word);

// shortcuts.c: false if the instruction has yet to be run
bool shortcuts_run(Machine *machine, const Generic *generic);

// masks.c
void masks_choose(Generic *generic, const Decoded *decoded);
// After the rule: gives exact tags to the results that are made of masks alone.
void masks_refine(Execution *execution);

// bit_tricks.c and id_rules.c: each chooses NULL if it has nothing to say
const BitTrick *bit_tricks_choose(const Generic *generic, const Decoded *decoded);
void bit_tricks_refine(Execution *execution);
const IdRule *id_rules_choose(const Generic *generic, const Decoded *decoded);
void id_rules_refine(Execution *execution);

// shuffle.c
Rule rule_shuffle;
bool shuffle_recognise(Generic *generic);
// Whether its name alone, or that with an immediate, says which words it moves where.
bool shuffle_is_fixed(const char *name);
// Of a word whose bytes were numbered from 1: the number of the word that it is a copy of.
int shuffle_origin(const uint8_t labels[4]);

enum { FROM_NOWHERE = -1, FROM_PIECES = -2 };

// Finds which word each word of the first operand is a copy of: VECTOR_LANES * operand + lane,
// FROM_NOWHERE for zero, or FROM_PIECES. `control` gives the bits of a controlling operand.
void shuffle_trace(StubFrame *frame, const Generic *generic, const Word *control,
                   int origins[VECTOR_LANES]);

static inline int operand_words(const Operand *operand) {
    return (operand->size + 3) / 4;
}

static inline int words_in_frame(const Operand *operand) {
    return operand->kind == OPERAND_GENERAL ? 2 : VECTOR_LANES;
}

static inline uint32_t *operand_in_frame(StubFrame *frame, const Operand *operand) {
    return operand->kind == OPERAND_GENERAL ? (uint32_t *)&frame->general[operand->number]
                                            : frame->vectors[operand->number];
}
