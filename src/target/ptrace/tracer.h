// What the files of ptrace/ share.
#pragma once

#include <signal.h>
#include <stdio.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "isa/x86/kernel_registers.h"
#include "support/map.h"
#include "support/memory_range.h"
#include "target/ptrace/guard.h"
#include "target/run_limits.h"

struct TargetThread {
    Target *target;
    TargetThread *older; // the one that was made before it
    pid_t id;
    bool is_running, is_in_syscall, is_executing, has_ended;
    int signal;                // to deliver when it resumes
    Syscall call;              // the latest, as the program made it
    KernelRegisters registers; // at that moment
    uint64_t syscall_address;  // of its instruction
    GuardVerdict verdict;      // on that call
};

typedef struct {
    pid_t id;
    int status;
} WaitStatus;

// The child that becomes the program shares our memory until then, and works from this.
typedef struct {
    const Program *program;
    Environment environment;
    Sandbox sandbox;
    int confinement_failure; // an errno
    _Alignas(16) char stack[1 << 16];
} Launch;

struct Target {
    TargetThread *first, *newest;
    ThreadList threads;        // those that have not ended
    LIST(WaitStatus) deferred; // what came in while we waited for one particular thread
    long options;              // of ptrace
    Launch launch;
    Guard guard;
    Limits limits;
    double sinks_measured; // when
    Map planted;           // by address, the byte that a breakpoint replaces
    Map past_breakpoints;  // of target_run_to
    bool may_ask_for_avx512, cannot_be_copied;
    // In a copy: the large blocks of readable memory that it shares with its snapshot, and its
    // /proc/PID/mem. Reading them with process_vm_readv would pin each page, and so copy it.
    MemoryRanges inherited;
    FILE *memory;
    uint64_t exit_futex;        // from set_tid_address, which a fork forgets
    char missing_extension[64]; // of the latest illegal instruction
};

// What one wait status meant.
typedef enum {
    EVENT_NOTHING,
    EVENT_SYSCALL_RETURNED,
    EVENT_SYSCALL_POSTPONED,
    EVENT_TRAP,
    EVENT_EXITED,
} Event;

// events.c

// NULL if memory runs out.
TargetThread *tracer_add_thread(Target *target, pid_t id);
void tracer_resume(TargetThread *thread, int request);
// Waits until some thread stops or ends, and deals with all that needs no decision of the caller's.
bool tracer_next_event(Target *target, Event *event, Stop *stop, Error *error);
// Makes a thread that stands between two instructions make a system call of ours, unseen by the
// guard, and leaves it as it was. Returns the call's result, or -ESRCH if the thread is lost.
int64_t tracer_call(TargetThread *thread, const Syscall *call);
#define INJECT(thread, number, ...) tracer_call(thread, &(Syscall){number, {__VA_ARGS__}, 0})

// state.c

KernelRegisters tracer_registers(const TargetThread *thread);
bool tracer_set_registers(TargetThread *thread, const KernelRegisters *registers);
// Swaps our bytes with the program's. Unlike target_write, this reaches code and grows the stack.
bool tracer_swap(TargetThread *thread, uint64_t address, void *bytes, size_t size);

typedef struct {
    char text[64];
} ProcPath;

// "/proc/THREAD/name", with "/number" after it unless that is negative.
ProcPath tracer_path(const TargetThread *thread, const char *name, int number);
// The unsigned long that `format` finds at the start of the file, or 0.
uint64_t tracer_scan(ProcPath path, const char *format);

// layout.c

// Needs a thread that has just returned from execve.
void tracer_fix_layout(TargetThread *thread);

// snapshot.c

// Learns of each call of the program's that has returned.
void tracer_note_call(Target *target, const Syscall *call);

// vector_width.c

// Hides AVX-512 from the code that the thread has just mapped from files, from `begin` up to `end`.
void tracer_narrow_vectors(TargetThread *thread, uint64_t begin, uint64_t end);
