// The run loop, and the time slices that threads get in it.
#include "expr/carry.h"
#include "expr/ids.h"
#include "shadow/calls/calls.h"
#include "shadow/core/scheduler.h"
#include "shadow/core/watching.h"
#include "shadow/trials/trial.h"

// A slice that a thread gives up at once still counts for a little time, so that ticks go on.
enum { BLOCKS_IN_SLICE = 1 << 16, BLOCKS_FOR_YIELD = 64 };
enum {
    REPORTED_BY_ALL = HAPPENED_SYSCALL | HAPPENED_EXIT | HAPPENED_TICK,
    REPORTED_BY_LEAD = REPORTED_BY_ALL | HAPPENED_CALL | HAPPENED_RETURN | HAPPENED_NEW_CODE |
                       HAPPENED_WAIT | HAPPENED_NEST | HAPPENED_ALARM | HAPPENED_MARK
};

Machine *machine_new(Target *target, TargetThread *lead, Modules *modules, Error *error) {
    struct {
        Machine machine; // first, so that freeing it frees all
        Scheduler scheduler;
        CodeCache code;
        Trials trials;
    } *parts = calloc(1, sizeof *parts);
    if (!parts) {
        (void)error_no_memory(error);
        return NULL;
    }
    Machine *machine = &parts->machine;
    machine->scheduler = &parts->scheduler;
    machine->code = &parts->code;
    machine->trials = &parts->trials;
    machine->scheduler->target = target;
    machine->modules = modules;
    machine->scheduler->slice_left = BLOCKS_IN_SLICE;
    machine->stubs = stub_area_new();
    memory_init(&machine->memory, &machine->formula, lead);
    bool has_room = formula_init(&machine->formula) && machine->stubs &&
                    (machine->formula.ids = ids_new()) &&
                    (machine->formula.carried = carried_new());
    if ((has_room || error_no_memory(error)) && process_adopt_threads(machine, lead, error)) {
        machine->cpu = lead_thread(machine)->cpu;
        return machine;
    }
    machine_free(machine);
    return NULL;
}

void machine_free(Machine *machine) {
    if (!machine)
        return;
    translate_free(machine);
    nests_free(&machine->code->nests);
    memory_free(&machine->memory);
    ids_free(machine->formula.ids);
    carried_free(machine->formula.carried);
    formula_free(&machine->formula);
    stub_area_free(machine->stubs);
    for (int i = 0; i < MAX_MERGE_DEPTH; i++)
        list_free(&machine->trials->merge_words[i]);
    list_free(&machine->scheduler->threads);
    list_free(&machine->trials->probed_branches);
    list_free(&machine->held);
    list_free(&machine->live_out.results);
    list_free(&machine->live_out.tainted_uses);
    free(machine);
}

Formula *machine_formula(Machine *machine) {
    return &machine->formula;
}

uint64_t machine_moves(const Machine *machine) {
    return machine->memory.dynamic_stores;
}

uint64_t machine_take_lowest_move(Machine *machine) {
    uint64_t lowest = machine->memory.lowest_dynamic_store;
    machine->memory.lowest_dynamic_store = UINT64_MAX;
    return lowest;
}

uint64_t machine_pages(const Machine *machine) {
    return machine->memory.pages.count;
}

uint64_t machine_footprint(const Machine *machine) {
    return machine->memory.pages.count + machine->memory.touched.count;
}

bool machine_has_threads(const Machine *machine) {
    return machine->scheduler->threads.count > 1;
}

bool machine_has_helpers(const Machine *machine) {
    return machine->scheduler->has_helpers;
}

void machine_refuse_waits(Machine *machine) {
    machine->scheduler->refuses_waits = true;
}

bool machine_has_room(const Machine *machine, Error *error) {
    if (machine->formula.nodes.count == MAX_NODES)
        return error_set(error, ERROR_PROGRAM,
                         "the expressions of one call have more than the limit of %d operations",
                         MAX_NODES);
    return !machine->formula.exhausted ||
           error_set(error, ERROR_RESOURCE, "out of memory: the program's formulas are too large");
}

static void meet_block(Machine *machine, Block *block) {
    block->is_known = true;
    if (translate_visit(machine, &block->instructions[0]))
        machine->requests |= HAPPENED_NEW_CODE;
    for (size_t i = 1; i < block->count; i++)
        translate_visit(machine, &block->instructions[i]);
}

static void watch_block(Machine *machine, const Block *from, const Block *block) {
    Scheduler *scheduler = machine->scheduler;
    if (scheduler->running != 0)
        return;
    bool is_last_turn = block->place.starts_turn && scheduler->turns_to_alarm > 0 &&
                        --scheduler->turns_to_alarm == 0;
    scheduler->has_entered_nest = block->place.nest != 0 && block->place.nest != from->place.nest &&
                                  !(machine->requests & HAPPENED_RETURN);
    if (is_last_turn || block->address == scheduler->alarm_address) {
        machine->requests |= HAPPENED_ALARM;
        scheduler->turns_to_alarm = scheduler->alarm_address = 0;
    }
    if (block->address == machine->code->mark)
        machine->requests |= HAPPENED_MARK;
    if (scheduler->has_entered_nest)
        machine->requests |= HAPPENED_NEST;
}

// Finds the block at rip, which follows `from`, and counts the visit.
ALWAYS_INLINE Block *arrive(Machine *machine, Block *from) {
    uint64_t address = machine->cpu.rip;
    Block **link = &from->successors[address == from->end];
    if ((*link)->address != address)
        *link = translate_block(machine, address);
    Block *block = *link;
    if (!block->is_known)
        meet_block(machine, block);
    if (block->region != machine->region) {
        block->region = machine->region;
        block->hits_before_region = block->total_hits;
    }
    block->total_hits += machine->scheduler->running == 0;
    if (block->is_watched)
        watch_block(machine, from, block);
    return block;
}

void machine_mark(Machine *machine, uint64_t address) {
    machine->code->mark = address;
}

void machine_restart_hits(Machine *machine) {
    for (size_t i = 0; i < machine->code->blocks.count; i++)
        machine->code->blocks.items[i]->hits_before_region =
            machine->code->blocks.items[i]->total_hits;
}

void machine_arrive(Machine *machine) {
    Thread *thread = running_thread(machine);
    thread->block = arrive(machine, thread->block);
}

// Returns after a block that asks for something, or when the thread's slice is over.
ALWAYS_INLINE void run_blocks(Machine *machine, Thread *thread, bool notes_traffic) {
    Scheduler *scheduler = machine->scheduler;
    Block *block = thread->block;
    for (;;) {
        machine->cpu.rip = block->end;
        Instruction *end = block->instructions + block->count;
        for (Instruction *instruction = block->instructions; instruction != end; instruction++) {
            machine->current = instruction;
            if (notes_traffic && instruction->access_size)
                traffic_note_access(machine, instruction);
            instruction->run(machine, instruction);
        }
        if (--scheduler->slice_left == 0)
            machine->requests |= WANTS_YIELD;
        if (machine->requests & (WANTS_STEP | WANTS_SYSCALL))
            return;
        thread->block = block = arrive(machine, block);
        if (machine->requests)
            return;
    }
}

__attribute__((noinline)) static void run_with_traffic(Machine *machine, Thread *thread) {
    run_blocks(machine, thread, true);
    if ((machine->requests & (HAPPENED_CALL | HAPPENED_RETURN)) &&
        !(machine->requests & (WANTS_STEP | WANTS_SYSCALL)))
        traffic_note_jump(machine, thread->block, machine->requests & HAPPENED_CALL);
}

static void switch_thread(Machine *machine) {
    Scheduler *scheduler = machine->scheduler;
    scheduler->blocks_since_tick += BLOCKS_IN_SLICE - scheduler->slice_left + BLOCKS_FOR_YIELD;
    scheduler->slice_left = BLOCKS_IN_SLICE;
    // Nothing else may change memory while a nest is sampled.
    if (scheduler->threads.count == 1 || scheduler->alarm_address)
        return;
    cpu_copy(&running_thread(machine)->cpu, &machine->cpu);
    do
        scheduler->running = (scheduler->running + 1) % scheduler->threads.count;
    while (running_thread(machine)->has_ended);
    cpu_copy(&machine->cpu, &running_thread(machine)->cpu);
}

static bool ask_process(Machine *machine, Pause *pause, Error *error) {
    bool is_syscall = machine->requests & WANTS_SYSCALL;
    machine->requests &= ~(unsigned)(WANTS_STEP | WANTS_SYSCALL);
    const Instruction *instruction = machine->current;
    if (!(is_syscall ? process_syscall(machine, pause, error)
                     : process_step(machine, pause, error)))
        return false;
    Thread *thread = running_thread(machine);
    if (thread->has_ended || (machine->requests & HAPPENED_EXIT))
        return true;
    status_note_step(machine, instruction);
    machine_arrive(machine);
    return true;
}

// Some programs make hundreds of millions of calls to fill a buffer with constants. After many
// pauses in a row without any work, calls and returns no longer make the machine pause.
static bool skips_pause(Machine *machine, const Block *block, unsigned happened) {
    Scheduler *scheduler = machine->scheduler;
    enum { FEW_PAUSES = 4096 };
    const Formula *formula = &machine->formula;
    uint64_t work = formula->dynamic_work + formula->static_work + machine->memory.dynamic_stores;
    scheduler->idle_pauses = work == scheduler->work_at_pause ? scheduler->idle_pauses + 1 : 0;
    scheduler->work_at_pause = work;
    if (!machine->code->reports_nests || scheduler->idle_pauses < FEW_PAUSES)
        return false;
    uint64_t stack = machine->cpu.general[STACK_POINTER];
    size_t count = scheduler->idle_call_count;
    happened &= ~(unsigned)(block->is_muted ? HAPPENED_NEST : 0);
    if (happened == HAPPENED_CALL && count < MAX_IDLE_CALLS)
        scheduler->idle_calls[scheduler->idle_call_count++] = (Frame){machine->cpu.rip, stack};
    else if (happened == HAPPENED_RETURN && count > 0 &&
             scheduler->idle_calls[count - 1].return_slot + 8 == stack)
        scheduler->idle_call_count--;
    else
        return happened == 0;
    return true;
}

static bool run_until_pause(Machine *machine, Pause *pause, Error *error) {
    Scheduler *scheduler = machine->scheduler;
    for (;;) {
        if (!machine_has_room(machine, error))
            return false;
        if ((machine->requests & (WANTS_STEP | WANTS_SYSCALL)) &&
            !ask_process(machine, pause, error))
            return false;
        Thread *thread = running_thread(machine);
        unsigned reported = scheduler->running == 0 ? REPORTED_BY_LEAD : REPORTED_BY_ALL;
        pause->happened = machine->requests & reported;
        machine->requests &= WANTS_YIELD;
        if (pause->happened && !skips_pause(machine, thread->block, pause->happened)) {
            pause->idle_calls = scheduler->idle_calls;
            pause->idle_call_count = scheduler->idle_call_count;
            scheduler->idle_call_count = 0;
            scheduler->has_just_returned = pause->happened & HAPPENED_RETURN;
            pause->has_stored = machine->memory.work_at_store == machine->formula.dynamic_work;
            pause->thread = thread->id;
            pause->address = machine->cpu.rip;
            pause->stack = machine->cpu.general[STACK_POINTER];
            pause->total_hits = thread->block->total_hits;
            pause->hits = thread->block->total_hits - thread->block->hits_before_region;
            return true;
        }
        if (machine->requests) {
            machine->requests = 0;
            if (!target_within_limits(scheduler->target, error))
                return false;
            switch_thread(machine);
            thread = running_thread(machine);
        }
        if (!thread->block) {
            thread->block = translate_block(machine, machine->cpu.rip);
            meet_block(machine, thread->block);
            machine->requests = 0;
        }
        if (scheduler->blocks_since_tick >= BLOCKS_IN_SLICE) {
            scheduler->blocks_since_tick = 0;
            machine->requests = HAPPENED_TICK;
            continue;
        }
        uint64_t sums = machine->formula.sum_work;
        if (machine->traffic && scheduler->running == 0)
            run_with_traffic(machine, thread);
        else
            run_blocks(machine, thread, false);
        scheduler->has_helpers |= scheduler->running != 0 && machine->formula.sum_work != sums;
    }
}

bool machine_run(Machine *machine, Pause *pause, Error *error) {
    jmp_buf fault;
    machine->memory.fault = &fault;
    // The process may be able to do what we could not, such as read the kernel's clock page.
    // If not, it crashes as it would have.
    if (setjmp(fault) != 0)
        machine->requests = WANTS_STEP;
    bool ok = run_until_pause(machine, pause, error);
    machine->memory.fault = NULL;
    return ok;
}
