// The program's threads, which take turns in the interpreter, and what makes the machine pause.
#pragma once

#include "shadow/core/translate.h"

typedef struct {
    TargetThread *id;
    Cpu cpu; // stale while the thread is the one that runs
    Block *block;
    bool has_ended;
    unsigned idle_waits;
} Thread;

enum { MAX_IDLE_CALLS = 32 };

typedef struct Scheduler {
    Target *target;
    LIST(Thread) threads; // the lead first
    size_t running;
    unsigned slice_left, blocks_since_tick;
    uint64_t program_break;
    uint64_t steps; // that the process made for us
    bool refuses_waits;
    bool has_helpers;       // a thread other than the lead has done arithmetic on tensor data
    bool has_entered_nest;  // with the latest block
    bool has_just_returned; // at the latest pause
    uint64_t turns_to_alarm, alarm_address; // 0 for none
    uint64_t idle_pauses, work_at_pause; // in a row, without arithmetic or a store of tensor data
    Frame idle_calls[MAX_IDLE_CALLS];
    size_t idle_call_count;
} Scheduler;

static inline Thread *lead_thread(const Machine *machine) {
    return &machine->scheduler->threads.items[0];
}

static inline Thread *running_thread(const Machine *machine) {
    return &machine->scheduler->threads.items[machine->scheduler->running];
}

// Where the registers of the thread with this number are now.
static inline Cpu *thread_cpu(Machine *machine, size_t number) {
    return number == machine->scheduler->running ? &machine->cpu
                                                 : &machine->scheduler->threads.items[number].cpu;
}

// machine.c: false once memory or tags have run out
bool machine_has_room(const Machine *machine, Error *error);
// After the running thread has been moved to other code.
void machine_arrive(Machine *machine);

// process.c: has the real process run the current instruction
bool process_step(Machine *machine, Pause *pause, Error *error);
bool process_syscall(Machine *machine, Pause *pause, Error *error);
bool process_adopt_threads(Machine *machine, TargetThread *known, Error *error);
// Takes over registers that the real process has changed.
void process_import(Machine *machine, Cpu *cpu, const Registers *registers);
