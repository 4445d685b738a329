// What every part of the interpreter may use. Nothing outside shadow/ includes it.
#pragma once

#include "shadow/core/instruction.h"
#include "shadow/memory.h"

typedef enum {
    MODE_NORMAL,
    MODE_SCOUT, // a trial run that follows branches as they go
    MODE_SIDE,  // one side of a branch on tensor data
    MODE_PROBE, // a trial run that notes which way such branches go
} Mode;

// What a handler asks of the run loop, beside the HAPPENED bits.
enum { WANTS_STEP = 32, WANTS_SYSCALL = 64, WANTS_YIELD = 128 };

struct Machine {
    Cpu cpu;
    Instruction *current;
    unsigned requests;
    Mode mode;
    Formula formula;
    Memory memory;
    StubArea *stubs;
    Modules *modules;
    uint32_t region;
    LiveOut live_out;
    LIST(Tag) held; // the two words of each double: see machine_hold_argument
    // The address of an errno that a maths function may have set, or 0, and what it then held.
    uint64_t stale_errno;
    uint32_t stale_errno_bits;
    bool ignores_status;

    // Only the files that include their headers can look inside these.
    struct Scheduler *scheduler; // core/scheduler.h
    struct CodeCache *code;      // core/translate.h
    struct Trials *trials;       // trials/trial.h
    struct Traffic *traffic;     // traffic.h; may be NULL
};

// Leaves the instruction undone. The real process then runs it; a trial run fails.
static inline _Noreturn void machine_abandon(Machine *machine) {
    longjmp(*machine->memory.fault, 1);
}

// Runs `statement` so that machine_abandon, or a fault of the program's memory, only ends it.
#define GUARDED(machine, statement)               \
    do {                                          \
        jmp_buf fault;                            \
        jmp_buf *outer = (machine)->memory.fault; \
        (machine)->memory.fault = &fault;         \
        if (setjmp(fault) == 0)                   \
            (statement);                          \
        (machine)->memory.fault = outer;          \
    } while (0)

static inline bool machine_in_system_library(Machine *machine, uint64_t address) {
    const Module *module = modules_find(machine->modules, machine->memory.thread, address);
    return module && module->is_system_library;
}

// taint.c: where tensor data go that no formula can follow
// The site of an instruction whose result we cannot state.
uint32_t machine_site(Machine *machine, Instruction *instruction);
// Reports that tensor data steer the program in a way that no formula shows.
void machine_tainted_use(Machine *machine, Instruction *instruction, const char *what, Tag cause);
// Each is a tainted use only if the tag is dynamic.
void machine_note_store_address(Machine *machine, Instruction *instruction, Tag taint);
void machine_note_access_mask(Machine *machine, Instruction *instruction, Tag mask);
// Adds what is dynamic in a pair of tags to `taint`, an opaque node of the current instruction.
Tag machine_taint(Machine *machine, Tag taint, uint64_t tags);
// The same for words, and for some lanes of a mask register.
Tag machine_taint_word(Machine *machine, Tag taint, Word word);
Tag machine_taint_words(Machine *machine, Tag taint, const Word *words, int count);
Tag machine_taint_lanes(Machine *machine, Tag taint, const Mask *mask, uint64_t lanes);
// What the memory operand's address depends on, if that is tensor data.
Tag machine_address_taint(Machine *machine, const Instruction *instruction);
// Tensor data that has come by a way that we do not follow, such as errno or a pipe.
Tag machine_unknown_data(Machine *machine, uint64_t site_address, const char *what);
// Gives the tag to every word that the range reaches into.
void machine_taint_range(Machine *machine, MemoryRange range, Tag tag);

// A tainted use by the current instruction, if the tags of this general register are dynamic.
ALWAYS_INLINE void machine_require_static(Machine *machine, uint64_t tags, const char *what) {
    if (tags & DYNAMIC_IN_PAIR)
        machine_tainted_use(machine, machine->current, what,
                            machine_taint(machine, TAG_ZERO, tags));
}

// conditions.c
// While a function is being probed: which way tensor data has made the instruction go.
void machine_note_outcome(Machine *machine, Instruction *instruction, bool outcome);
// These two need flags that are not concrete. The test is static if the outcome is.
Tag machine_flags_taint(Machine *machine);
Condition machine_condition(Machine *machine, Instruction *instruction);
