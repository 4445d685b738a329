// What the parts of the translator share.
#pragma once

#include "isa/replay/emit.h"

// Reasons for refusing a nest.
#define CALLS_FUNCTION "it calls a function that is no simple copy"
#define CANNOT_ENCODE "it has an instruction that cannot be encoded again"
#define DOES_MORE "it has an instruction that does more than compute"
#define MIXES "it mixes tensor data with numbers that it makes from integers"
#define STEERS_ADDRESS "an address may depend on tensor data"

// blocks.c
void code_append(ReplayCode *code, const void *bytes, size_t size);
// CODE_IN_NEST and so on. A called function counts as in the nest, and as having no loops.
unsigned blocks_role(const Translator *translator, uint64_t address);
// Leads the jump to a new exit, which resumes at the end of the code.
Exit *blocks_add_exit(Translator *translator, ExitKind kind, size_t jump);
Exit *blocks_leave_if(Translator *translator, int condition, ExitKind kind);
void blocks_jump_if(Translator *translator, int condition, uint64_t address);
// Records the code from `begin` on as a site.
void blocks_add_site(Translator *translator, const Arithmetic *arithmetic, size_t begin);
// Due before each jump, so that the loops of a called function cannot run for ever.
void blocks_count_callee_turn(Translator *translator, uint64_t target);

// control.c: returns the next instruction's address, or 0 at the end of the block
uint64_t translate_instruction(Translator *translator, uint64_t address, bool starts_block);

// fixed_words.c: the memory operand of the instruction at hand
typedef struct {
    Location window; // without the index, if that is a vector
    uint64_t fixed;  // its address, if that never changes
    bool is_on_stack;
    size_t size;
} MemoryAccess;

MemoryAccess words_locate(Translator *translator);
// Keys have turned up where values are needed. Begins again if the origin may be an integer.
_Noreturn void words_need_value(Translator *translator, Origin origin, const char *otherwise);
// HOLDS_VALUE, HOLDS_KEY or HOLDS_BOTH.
Holding words_holding(Translator *translator, const MemoryAccess *access, Origin *origin);
// These give the operand for reading or writing it as a value, or else as keys.
Location words_load(Translator *translator, const MemoryAccess *access, bool as_value);
Location words_store(Translator *translator, const MemoryAccess *access, Holding holding,
                     Origin origin);
// Where the key of a number is.
Location words_literal(Translator *translator, uint32_t bits);

// general.c
void translate_general(Translator *translator);
// Refuses an instruction that could do anything to our process, were it to run as it is.
void general_require_harmless(Translator *translator);
// Refuses unless the low `size` bytes of the register, if any, are a value.
void general_need_value(Translator *translator, int number, size_t size, const char *otherwise);
// For an instruction that runs on values: checks the general registers and flags that it reads, and
// notes those that it writes.
void general_follow_values(Translator *translator, const char *otherwise);
// For one that only stores a value.
void general_store_value(Translator *translator, const MemoryAccess *access);

// vector.c
void translate_vector(Translator *translator);
// For an instruction that a branch on tensor data may skip. False unless it only sets one register.
bool translate_skippable(Translator *translator, FlagCondition condition);
