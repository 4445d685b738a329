#include "shadow/trials/trial.h"

#include "shadow/calls/signals.h"
#include "shadow/core/translate.h"
#include "shadow/handlers/handlers.h"

void trial_begin(Machine *machine, Trial *trial, Mode mode) {
    const Formula *formula = &machine->formula;
    cpu_copy(&trial->cpu, &machine->cpu);
    trial->current = machine->current;
    trial->requests = machine->requests;
    trial->mode = machine->mode;
    trial->journal_mark = memory_open_journal(&machine->memory);
    trial->node_mark = formula->nodes.count;
    trial->dynamic_work = formula->dynamic_work;
    trial->static_work = formula->static_work;
    trial->sum_work = formula->sum_work;
    trial->dynamic_stores = machine->memory.dynamic_stores;
    trial->elided = formula->elided;
    // A run uses its weights without leaving nodes, so that could not be taken back.
    trial->avoided_runs = formula->avoids_runs;
    machine->formula.avoids_runs = true;
    machine->mode = mode;
}

void trial_rewind(Machine *machine, const Trial *trial) {
    cpu_copy(&machine->cpu, &trial->cpu);
    machine->requests = trial->requests;
    memory_undo(&machine->memory, trial->journal_mark);
    formula_release_weights(&machine->formula, trial->node_mark);
}

void trial_erase(Machine *machine, const Trial *trial) {
    Formula *formula = &machine->formula;
    trial_rewind(machine, trial);
    formula_truncate(formula, trial->node_mark);
    formula->dynamic_work = trial->dynamic_work;
    formula->static_work = trial->static_work;
    formula->sum_work = trial->sum_work;
    machine->memory.dynamic_stores = trial->dynamic_stores;
    formula->elided = trial->elided;
}

void trial_end(Machine *machine, const Trial *trial) {
    machine->current = trial->current;
    machine->requests = trial->requests;
    machine->mode = trial->mode;
    machine->formula.avoids_runs = trial->avoided_runs;
    memory_close_journal(&machine->memory);
}

static bool run_steps(Machine *machine, Position goal, int limit, Position *path, int *steps,
                      uint64_t highest_stack) {
    Cpu *cpu = &machine->cpu;
    uint64_t start = cpu->rip;
    uint64_t work = machine->formula.dynamic_work;
    Instruction *next = NULL;
    for (*steps = 0; !(machine->requests & (WANTS_STEP | WANTS_SYSCALL)); ++*steps) {
        if (highest_stack &&
            (cpu->general[STACK_POINTER] > highest_stack || (*steps > 0 && cpu->rip == start) ||
             machine->formula.dynamic_work != work))
            return false;
        bool at_depth = cpu->general[STACK_POINTER] == goal.stack;
        if (at_depth && cpu->rip == goal.address)
            return true;
        Instruction *instruction = next ? next : translate_block(machine, cpu->rip)->instructions;
        uint64_t identity =
            machine->mode == MODE_PROBE ? cpu->rip : control_identity(machine, instruction);
        // Other data would take another way, so no region may end here.
        if (machine->mode == MODE_SIDE)
            translate_visit(machine, instruction);
        if (at_depth && identity == goal.address)
            return true;
        if (*steps == limit)
            return false;
        if (path)
            path[*steps] = (Position){identity, cpu->general[STACK_POINTER]};
        machine->current = instruction;
        cpu->rip = instruction->address + instruction->length;
        (machine->trials->signal_probe ? signals_run : instruction->run)(machine, instruction);
        next = instruction->ends_block ? NULL : instruction + 1;
    }
    return false;
}

static bool run_guarded(Machine *machine, Position goal, int limit, Position *path, int *steps,
                        uint64_t highest_stack) {
    volatile bool arrived = false;
    GUARDED(machine, arrived = run_steps(machine, goal, limit, path, steps, highest_stack));
    return arrived;
}

bool trial_run(Machine *machine, Position goal, int limit, Position *path, int *steps) {
    return run_guarded(machine, goal, limit, path, steps, 0);
}

bool trial_walk(Machine *machine, Position goal, int limit, uint64_t highest_stack) {
    return run_guarded(machine, goal, limit, NULL, &(int){0}, highest_stack);
}

bool trial_call(Machine *machine, uint64_t function, uint64_t stack, int limit) {
    enum { RETURN_MARK = 0x10 }; // no code lies there
    store_integer(machine, stack - 8, 8, RETURN_MARK, 0);
    machine->cpu.general[STACK_POINTER] = stack - 8;
    machine->cpu.rip = function;
    machine->trials->probe_depth++;
    bool has_returned =
        run_guarded(machine, (Position){RETURN_MARK, stack}, limit, NULL, &(int){0}, 0);
    machine->trials->probe_depth--;
    return has_returned;
}
