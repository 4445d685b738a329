// An instruction as the interpreter keeps it: its handler, and the operands ready for that.
#pragma once

#include "shadow/core/cpu.h"
#include "shadow/machine.h"

typedef struct Instruction Instruction;
typedef struct Generic Generic;
typedef struct Permutation Permutation;
typedef struct Extended Extended;
typedef void Handler(Machine *machine, Instruction *instruction);

struct Instruction {
    Handler *run;
    int64_t displacement, immediate;
    uint8_t base, index, shift;          // of the memory operand
    uint8_t target, left, right, addend; // registers, or IN_MEMORY for a vector operand
    uint8_t size;                        // in bytes
    bool clears_upper;
    bool ends_block;
    uint8_t length;
    uint8_t condition;
    uint32_t condition_table; // one bit for each combination of the five flags
    Permutation *permutation;
    union {
        struct {            // integer and control instructions
            int32_t factor; // of a multiplication with three operands
            uint8_t source_size;
            bool source_in_memory, is_signed, repeats;
        };
        struct {                   // masked accesses and gathers
            uint8_t mask, indices; // registers
            uint8_t element_size, index_size;
            bool has_mask_register;
        };
    };

    Extended *extended;
    // What `run` was, before status_watch or translate_track_upper_pieces wrapped it.
    Handler *run_unwatched, *run_unextended;
    uint16_t cleared_vectors; // those whose upper pieces it clears
    bool is_part;             // of a lowering; its vector registers stand for these slots
    uint8_t slots[PART_REGISTERS];
    uint16_t flags_read;
    uint8_t outcomes; // see machine_note_outcome
    // These three are for traffic.c. The size is 0 unless a plain memory operand is accessed.
    uint8_t access_size;
    bool access_writes;
    uint32_t open_stretch;

    uint64_t address;
    uint64_t callee;        // the latest, whose nests are known
    Generic *generic;       // made when first needed
    uint64_t merge_address; // where the two sides of a branch met last time
    int64_t merge_stack;    // relative to the stack pointer at the branch
    uint32_t site;          // plus one; 0 until needed
    uint16_t merge_steps;
    bool stores_status, reads_word;    // see status.c
    bool is_tainted_use;               // its two sides cannot be merged
    bool is_judged_as_guard, is_guard; // see guards.c
    uint8_t bytes[MAX_INSTRUCTION_BYTES];
};

// Decodes it again.
Effect instruction_effect(const Instruction *instruction);
void instruction_free(Instruction *instruction);

ALWAYS_INLINE uint64_t effective_address(const Cpu *cpu, const Instruction *instruction) {
    return cpu->general[instruction->base] +
           (cpu->general[instruction->index] << instruction->shift) +
           (uint64_t)instruction->displacement;
}

ALWAYS_INLINE bool address_is_dynamic(const Cpu *cpu, const Instruction *instruction) {
    return (cpu->general_tags[instruction->base] | cpu->general_tags[instruction->index]) &
           DYNAMIC_IN_PAIR;
}

ALWAYS_INLINE bool condition_holds_for(uint32_t flags, const Instruction *instruction) {
    unsigned combination =
        (flags & 1) | (flags >> 1 & 2) | (flags >> 4 & 0xc) | (flags >> 7 & 0x10);
    return instruction->condition_table >> combination & 1;
}

ALWAYS_INLINE bool condition_holds(const Cpu *cpu, const Instruction *instruction) {
    return condition_holds_for(cpu->status_flags, instruction);
}

ALWAYS_INLINE uint64_t branch_destination(const Instruction *branch, bool taken) {
    return taken ? (uint64_t)branch->immediate : branch->address + branch->length;
}

// For a vector register or a memory operand.
static inline uint8_t vector_slot(const Instruction *instruction, const EffectOperand *operand) {
    return operand->kind == OPERAND_MEMORY ? IN_MEMORY
           : instruction->is_part          ? instruction->slots[operand->number % PART_REGISTERS]
                                           : operand->number;
}
