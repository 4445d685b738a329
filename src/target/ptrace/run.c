// The ways of running the program up to a stop.
#include <sys/mman.h>

#include "target/ptrace/tracer.h"

// Resumes `only` that thread, or all if it is NULL.
static bool resume_and_wait(Target *target, const TargetThread *only, Event *event, Stop *stop,
                            Error *error) {
    for (size_t i = 0; i < target->threads.count; i++)
        if (!target->threads.items[i]->is_running && (!only || target->threads.items[i] == only))
            tracer_resume(target->threads.items[i], PTRACE_SYSCALL);
    return tracer_next_event(target, event, stop, error);
}

static uint64_t program_counter(const TargetThread *thread) {
    KernelRegisters registers = tracer_registers(thread);
    return KERNEL_PC(&registers);
}

// That of the breakpoint, if it was one that made the thread trap.
static uint64_t trap_address(const TargetThread *thread) {
    return program_counter(thread) - BREAKPOINT_LENGTH;
}

static bool rewind_trap(TargetThread *thread) {
    KernelRegisters registers = tracer_registers(thread);
    KERNEL_PC(&registers) -= BREAKPOINT_LENGTH;
    return tracer_set_registers(thread, &registers);
}

// A trap that we did not ask for is the program's own.
static void pass_trap_on(TargetThread *thread) {
    // Another thread may have come to a breakpoint just before we took it out.
    if (map_find(&thread->target->past_breakpoints, trap_address(thread)))
        rewind_trap(thread);
    else
        thread->signal = SIGTRAP;
}

// Returns the byte that was there, or -1.
static int replace_byte(TargetThread *thread, uint64_t address, uint64_t value) {
    uint8_t byte = (uint8_t)value;
    return tracer_swap(thread, address, &byte, 1) ? byte : -1;
}

bool target_plant(TargetThread *thread, uint64_t address) {
    int original = replace_byte(thread, address, BREAKPOINT_INSTRUCTION);
    if (original < 0 || original == BREAKPOINT_INSTRUCTION)
        return true;
    MapValue *planted = map_insert(&thread->target->planted, address);
    if (planted)
        planted->number = (uint64_t)original;
    return planted;
}

void target_remove_breakpoints(TargetThread *thread) {
    const Map *planted = &thread->target->planted;
    for (size_t i = 0; i < planted->capacity; i++)
        if (planted->entries[i].used)
            replace_byte(thread, planted->entries[i].key, planted->entries[i].value.number);
}

// The address stays known, since another thread or a forked child may yet come to it.
static bool lift_breakpoint(TargetThread *thread) {
    uint64_t address = trap_address(thread);
    const MapValue *original = map_find(&thread->target->planted, address);
    return original && replace_byte(thread, address, original->number) >= 0 && rewind_trap(thread);
}

bool target_run(Target *target, Stop *stop, Error *error) {
    for (Event event; resume_and_wait(target, NULL, &event, stop, error);) {
        if (event == EVENT_TRAP && !lift_breakpoint(stop->thread))
            pass_trap_on(stop->thread);
        else if (event != EVENT_NOTHING)
            return true;
    }
    return false;
}

static bool shares_memory(const TargetThread *thread, const TargetThread *other) {
    return thread == other || access(tracer_path(thread, "task", other->id).text, F_OK) == 0;
}

bool target_step(TargetThread *thread, bool is_syscall, Stop *stop, Error *error) {
    const ThreadList *threads = &thread->target->threads;
    while (!thread->has_ended) {
        if (!thread->is_running)
            tracer_resume(thread, is_syscall ? PTRACE_SYSCALL : PTRACE_SINGLESTEP);
        // Other processes go on, since the call may wait for them.
        for (size_t i = 0; is_syscall && i < threads->count; i++)
            if (!threads->items[i]->is_running && !shares_memory(thread, threads->items[i]))
                tracer_resume(threads->items[i], PTRACE_SYSCALL);
        Event event;
        if (!tracer_next_event(thread->target, &event, stop, error))
            return false;
        stop->kind = event == EVENT_TRAP ? STOP_STEPPED : stop->kind;
        if (event == EVENT_EXITED || (stop->thread == thread && event != EVENT_NOTHING))
            return true;
    }
    stop->kind = STOP_THREAD_ENDED;
    return true;
}

static bool maps_code_at(const Syscall *call, uint64_t address) {
    uint64_t begin = call->number == SYS_mmap ? (uint64_t)call->result : call->arguments[0];
    return (call->number == SYS_mmap || call->number == SYS_mprotect) && call->result >= 0 &&
           (call->arguments[2] & PROT_EXEC) && address - begin < call->arguments[1];
}

// A thread that runs alone also stops after a system call, and when it ends.
static bool run_to(TargetThread *thread, bool is_alone, uint64_t address, uint64_t hits, Stop *stop,
                   Error *error) {
    if (program_counter(thread) == address && !target_step(thread, false, stop, error))
        return false;
    int original = replace_byte(thread, address, BREAKPOINT_INSTRUCTION);
    for (Event event;
         resume_and_wait(thread->target, is_alone ? thread : NULL, &event, stop, error);) {
        TargetThread *stopped = stop->thread;
        if (event == EVENT_EXITED || (is_alone && stopped == thread &&
                                      (event == EVENT_SYSCALL_RETURNED || thread->has_ended)))
            return true;
        // The code may lie in a library that is yet to be loaded.
        if (event == EVENT_SYSCALL_RETURNED && maps_code_at(&stop->syscall, address) &&
            shares_memory(thread, stopped)) {
            int found = replace_byte(stopped, address, BREAKPOINT_INSTRUCTION);
            original = found == BREAKPOINT_INSTRUCTION ? original : found;
        }
        if (event != EVENT_TRAP)
            continue;
        if (original < 0 || trap_address(stopped) != address || !rewind_trap(stopped)) {
            pass_trap_on(stopped);
            continue;
        }
        replace_byte(stopped, address, (uint64_t)original);
        if (stopped == thread && --hits == 0)
            return map_insert(&thread->target->past_breakpoints, address) || error_no_memory(error);
        if (!target_step(stopped, false, stop, error))
            return false;
        if (stop->kind == STOP_EXITED)
            return true;
        replace_byte(stopped, address, BREAKPOINT_INSTRUCTION);
    }
    return false;
}

bool target_run_to(TargetThread *thread, uint64_t address, uint64_t hits, Stop *stop,
                   Error *error) {
    return run_to(thread, false, address, hits, stop, error);
}

bool target_run_alone_to(TargetThread *thread, uint64_t address, size_t hits, Error *error) {
    Stop stop;
    return hits == 0 || (run_to(thread, true, address, hits, &stop, error) &&
                         (stop.kind == STOP_BREAKPOINT ||
                          error_set(error, ERROR_DIVERGED,
                                    "the program did not leave a loop where it should have")));
}

bool target_hold_threads(TargetThread *thread, ThreadList *threads, Error *error) {
    const ThreadList *all = &thread->target->threads;
    for (bool is_waiting = true; is_waiting;) {
        is_waiting = false;
        for (size_t i = 0; i < all->count; i++) {
            TargetThread *other = all->items[i];
            if ((!other->is_running && !other->is_in_syscall) || !shares_memory(thread, other))
                continue;
            // A call that has been entered must return, or be interrupted, before we take over.
            if (!other->is_running)
                tracer_resume(other, PTRACE_SYSCALL);
            ptrace(PTRACE_INTERRUPT, other->id, 0, 0);
            is_waiting = true;
        }
        if (is_waiting && !tracer_next_event(thread->target, &(Event){0}, &(Stop){0}, error))
            return false;
    }
    for (size_t i = 0; i < all->count; i++)
        if (shares_memory(thread, all->items[i]) && !list_push(threads, all->items[i]))
            return error_no_memory(error);
    return true;
}

void target_end_after(Target *target, double seconds) {
    limits_end_after(&target->limits, target->first->id, seconds);
}

bool target_was_ended(const Target *target) {
    return target->limits.has_ended_it;
}

bool target_within_limits(const Target *target, Error *error) {
    return limits_are_kept(&target->limits, error);
}

bool target_has_executed(const Stop *stop) {
    return stop->kind == STOP_SYSCALL && stop->syscall.result == 0 &&
           (stop->syscall.number == SYS_execve || stop->syscall.number == SYS_execveat);
}
