// Arithmetic also leaves its mark in the exception flags of MXCSR, and a maths function in errno.
// We follow neither, so they count as tensor data with no formula once the program looks at them.
// Code that only saves and restores them is left alone.
#include "shadow/bypass.h"
#include "shadow/calls/calls.h"
#include "shadow/trials/trial.h"

// fetestexcept and its like branch on the flags within this many instructions of storing them.
enum { STEPS_AHEAD = 128, MOST_STORES = 4 * STEPS_AHEAD };

// What the next few instructions do.
typedef struct {
    uint64_t path; // a hash
    size_t count;
    uint32_t words[2 * GENERAL_COUNT + VECTOR_COUNT * VECTOR_LANES + MOST_STORES];
} Outcome;

static void look_ahead(Machine *machine, uint64_t address, uint32_t flags, Outcome *outcome) {
    const Cpu *cpu = &machine->cpu;
    const Journal *journal = &machine->memory.journal;
    Position path[STEPS_AHEAD];
    Trial trial;
    int steps;
    trial_begin(machine, &trial, MODE_SCOUT);
    uint32_t control = machine_peek(machine, address).bits & ~(uint32_t)EXCEPTION_FLAGS;
    store_integer(machine, address, 4, control | flags, 0);
    (void)trial_run(machine, (Position){0}, STEPS_AHEAD, path, &steps);
    *outcome = (Outcome){0};
    for (int i = 0; i < steps; i++)
        outcome->path = hash_mix(outcome->path, path[i].address);
    for (int i = 0; i < 2 * GENERAL_COUNT; i++)
        outcome->words[outcome->count++] = (uint32_t)(cpu->general[i / 2] >> 32 * (i % 2));
    for (int i = 0; i < VECTOR_COUNT * VECTOR_LANES; i++)
        outcome->words[outcome->count++] =
            vector_word(&cpu->vectors[i / VECTOR_LANES], i % VECTOR_LANES).bits;
    for (size_t i = trial.journal_mark;
         i < journal->count && outcome->count < COUNT_OF(outcome->words); i++)
        outcome->words[outcome->count++] = machine_peek(machine, journal->items[i].address).bits;
    trial_erase(machine, &trial);
    trial_end(machine, &trial);
}

// A copy of the register may have lost some flags, or have other modes, but keeps its masks.
static bool is_copy(uint32_t clear, uint32_t set, uint32_t saved) {
    return ((clear ^ set) & ~(uint32_t)EXCEPTION_FLAGS) == 0 && (clear & saved & EXCEPTION_MASKS);
}

// Whether the flags in this word bring about more than copies of themselves.
static bool are_flags_examined(Machine *machine, uint64_t address) {
    static const uint32_t TRIED[] = {EXCEPTION_FLAGS, 1, 2, 4, 8, 16, 32};
    uint32_t saved = machine_peek(machine, address).bits;
    Outcome clear, set;
    look_ahead(machine, address, 0, &clear);
    for (size_t i = 0; i < COUNT_OF(TRIED); i++) {
        look_ahead(machine, address, TRIED[i], &set);
        if (set.path != clear.path || set.count != clear.count)
            return true;
        for (size_t k = 0; k < set.count; k++)
            if (set.words[k] != clear.words[k] && !is_copy(clear.words[k], set.words[k], saved))
                return true;
    }
    return false;
}

void machine_ignore_status(Machine *machine) {
    machine->ignores_status = true;
}

void status_note_step(Machine *machine, const Instruction *instruction) {
    if (!instruction->stores_status || machine->ignores_status ||
        machine->formula.dynamic_work == 0)
        return;
    uint64_t address = effective_address(&machine->cpu, instruction);
    if (address % 4 == 0 && are_flags_examined(machine, address))
        machine_taint_range(
            machine, (MemoryRange){address, 4},
            machine_unknown_data(machine, instruction->address, "the flags of MXCSR"));
}

void status_note_function(Machine *machine, const Block *function) {
    if (!function->errno_offset || machine->trials->probe_depth > 0)
        return;
    machine->stale_errno = machine->cpu.general[FS_REGISTER] - function->errno_offset;
    machine->stale_errno_bits = machine_peek(machine, machine->stale_errno).bits;
}

// If errno has changed meanwhile, the C library has set it for reasons of its own.
static void run_near_errno(Machine *machine, Instruction *instruction) {
    uint64_t address = machine->stale_errno;
    if (address && address == effective_address(&machine->cpu, instruction)) {
        if (machine_peek(machine, address).bits == machine->stale_errno_bits &&
            instruction->reads_word)
            machine_taint_range(machine, (MemoryRange){address, 4},
                                machine_unknown_data(machine, instruction->address, "errno"));
        // A trial is taken back, and the real run must get its taint too.
        if (machine->mode == MODE_NORMAL)
            machine->stale_errno = 0;
    }
    instruction->run_unwatched(machine, instruction);
}

// A program reaches errno by a plain pointer. The C library's own saving and restoring goes through
// the thread's segment, and is passed over.
void status_watch(const Effect *effect, Instruction *instruction) {
    instruction->stores_status = effect->op == EFFECT_STORE_STATUS;
    if (!instruction->run || instruction->ends_block || instruction->base >= GENERAL_COUNT ||
        instruction->index != ZERO_REGISTER || instruction->displacement != 0 ||
        (effect->extension != 0 && effect->op != EFFECT_CONVERT) ||
        effect->operands[effect->memory].size > sizeof(int))
        return;
    instruction->reads_word = effect->operands[effect->memory].reads;
    instruction->run_unwatched = instruction->run;
    instruction->run = run_near_errno;
}
