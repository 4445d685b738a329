// What an instruction set implements to have replays, beside context.h and exit_transfer. Nothing
// here changes the flags, or a register that it is not told to, unless its comment says so.
#pragma once

#include "isa/replay/translator.h"

enum { EXIT_BYTES = 32 }; // the most that emit_exit may take

void emit_exit(ReplayCode *code, uint32_t number);
void emit_trap(ReplayCode *code);
// A jump is known by the place after it. `condition` is a FlagCondition, or NO_NUMBER for always.
size_t emit_jump(ReplayCode *code, int condition);
void aim_jump(ReplayCode *code, size_t jump, size_t target);
size_t jump_target(const ReplayCode *code, size_t jump);

// The instruction at hand: as it is, or with another memory operand.
void emit_original(Translator *translator, const Location *memory);
// The same for one that stores values in the window. It takes EXIT_TO_STORE unless they are zeros,
// which are their own keys.
void emit_store_of_values(Translator *translator, Location window, size_t size);
// Adds TURN_STEP to some counters, and takes EXIT_TO_WAIT if the first has wrapped.
void emit_count(Translator *translator, int first, int last);
void emit_load_number(ReplayCode *code, int general, uint64_t number);
// Sets the flags by a general register or 8 bytes of the context.
void emit_compare(ReplayCode *code, Location operand, uint64_t number);
// To memory, from memory or a general register.
void emit_move_word(ReplayCode *code, Location to, Location from);
// Between a vector register and memory. A single word fills the register, or comes from lane 0.
void emit_move_vector(ReplayCode *code, int bytes, Location to, Location from);

// Adds a site that leaves a marker in `target`, which may be memory. With a `mask` other than 0,
// the lanes that this register switches off become zero, or else stay.
void emit_arithmetic(Translator *translator, Arithmetic arithmetic, Location target, int mask,
                     bool zeroes);
void emit_plan(const Translator *translator, ReplayCode *code, size_t site, Plan plan);

// Makes the instruction at hand the same one without its mask.
void drop_mask(Translator *translator);
// Calls `translate`, with another register standing in where the instruction needs the program's
// stack pointer as a number.
void lend_stack_pointer(Translator *translator, void (*translate)(Translator *));
