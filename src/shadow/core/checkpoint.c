#include "shadow/checkpoint.h"

#include "shadow/core/scheduler.h"

struct MachineCheckpoint {
    uint64_t dynamic_work, static_work, sum_work, dynamic_stores, work_at_store, stale_errno;
    uint32_t stale_errno_bits;
    unsigned requests;
    size_t running, thread_count;
    Thread threads[];
};

void machine_checkpoint(Machine *machine, MachineCheckpoint **checkpoint) {
    const Formula *formula = &machine->formula;
    size_t count = machine->scheduler->threads.count;
    if (!*checkpoint || (*checkpoint)->thread_count != count) {
        free(*checkpoint);
        if (!(*checkpoint = calloc(1, sizeof **checkpoint + count * sizeof(Thread))))
            return;
    }
    **checkpoint = (MachineCheckpoint){formula->dynamic_work,
                                       formula->static_work,
                                       formula->sum_work,
                                       machine->memory.dynamic_stores,
                                       machine->memory.work_at_store,
                                       machine->stale_errno,
                                       machine->stale_errno_bits,
                                       machine->requests,
                                       machine->scheduler->running,
                                       count};
    for (size_t i = 0; i < count; i++) {
        cpu_copy(&(*checkpoint)->threads[i].cpu, thread_cpu(machine, i));
        (*checkpoint)->threads[i].block = machine->scheduler->threads.items[i].block;
    }
    memory_start_undo_log(&machine->memory);
}

bool machine_can_rewind(const Machine *machine, const MachineCheckpoint *checkpoint) {
    return checkpoint && checkpoint->thread_count == machine->scheduler->threads.count &&
           machine->memory.undo.is_complete;
}

void machine_rewind(Machine *machine, const MachineCheckpoint *checkpoint) {
    for (size_t i = 0; i < machine->code->blocks.count; i++) {
        Block *block = machine->code->blocks.items[i];
        if (block->region == machine->region)
            block->total_hits = block->hits_before_region;
    }
    machine_begin_region(machine);
    memory_rewind(&machine->memory);
    for (size_t i = 0; i < checkpoint->thread_count; i++) {
        cpu_copy(&machine->scheduler->threads.items[i].cpu, &checkpoint->threads[i].cpu);
        machine->scheduler->threads.items[i].block = checkpoint->threads[i].block;
    }
    machine->scheduler->running = checkpoint->running;
    cpu_copy(&machine->cpu, &checkpoint->threads[machine->scheduler->running].cpu);
    machine->requests = checkpoint->requests;
    machine->stale_errno = checkpoint->stale_errno;
    machine->stale_errno_bits = checkpoint->stale_errno_bits;
    machine->formula.dynamic_work = checkpoint->dynamic_work;
    machine->formula.static_work = checkpoint->static_work;
    machine->formula.sum_work = checkpoint->sum_work;
    machine->memory.dynamic_stores = checkpoint->dynamic_stores;
    machine->memory.work_at_store = checkpoint->work_at_store;
}

void machine_will_change(Machine *machine, uint64_t address) {
    GUARDED(machine, memory_touch(&machine->memory, address));
}

size_t machine_thread_count(const Machine *machine) {
    return machine->scheduler->threads.count;
}
