// The program under ptrace, with all its threads and children. Only this module calls ptrace or
// waits. Addresses are those of the program, never pointers of ours.
#pragma once

#include "isa/x86/registers.h"
#include "target/program.h"

typedef struct Tracee Tracee;

typedef enum {
    STOP_SYSCALL,    // a system call has returned
    STOP_BREAKPOINT, // tracee_run_to has arrived, or a thread is at a planted breakpoint
    STOP_STEPPED,    // tracee_step has run an instruction that is no system call
    STOP_THREAD_ENDED,
    STOP_EXITED,
} StopKind;

typedef struct {
    StopKind kind;
    pid_t thread;
    Syscall syscall;
    int exit_status;
} Stop;

// The program starts out stopped. It cannot change a file: what it writes goes to memory of ours.
Tracee *tracee_start(const Program *program, const Feed *feed, Error *error);
// Kills every process of the program.
void tracee_free(Tracee *tracee);

// The functions that run the program fail with ERROR_PROGRAM when it crashes or passes a limit.

// Runs until any thread returns from a system call or comes to a planted breakpoint, or the program
// exits. Other threads go on.
bool tracee_run(Tracee *tracee, Stop *stop, Error *error);
// A breakpoint for tracee_run, which goes when it is hit. Nothing happens if the address is not
// mapped. False when memory runs out.
bool tracee_plant(Tracee *tracee, pid_t thread, uint64_t address);
void tracee_remove_breakpoints(Tracee *tracee, pid_t thread);
// Runs until `thread` comes to `address` for the `hits`th time, or the program exits.
bool tracee_run_to(Tracee *tracee, pid_t thread, uint64_t address, uint64_t hits, Stop *stop,
                   Error *error);
// The same while the other threads stand still. No system call may come first.
bool tracee_run_alone_to(Tracee *tracee, pid_t thread, uint64_t address, size_t hits, Error *error);
// Runs one instruction of one thread.
bool tracee_step(Tracee *tracee, pid_t thread, bool is_syscall, Stop *stop, Error *error);
// Ends the program, as if it had exited, unless this is called again within that time.
bool tracee_end_after(Tracee *tracee, double seconds, Error *error);
bool tracee_was_ended(const Tracee *tracee);
bool tracee_within_limits(const Tracee *tracee, Error *error);

typedef LIST(pid_t) ThreadList;

// Stops the threads that share `thread`'s memory and adds them, and it, to the list.
bool tracee_hold_threads(Tracee *tracee, pid_t thread, ThreadList *threads, Error *error);
// Whether the thread has just become another program.
bool tracee_has_executed(const Stop *stop);
// The executable file of a thread's process.
FileId tracee_image(pid_t thread);
// The process that was started.
pid_t tracee_first_thread(const Tracee *tracee);

// A thread stopped inside a blocking system call appears as about to make that call.
bool tracee_get_registers(pid_t thread, Registers *registers, Error *error);
bool tracee_set_registers(pid_t thread, const Registers *registers, Error *error);
bool tracee_read(pid_t thread, uint64_t address, void *bytes, size_t size);
bool tracee_write(pid_t thread, uint64_t address, const void *bytes, size_t size);

typedef struct Sinks Sinks;

// What the program has written.
const Sinks *tracee_sinks(const Tracee *tracee);
Refusals tracee_refusals(const Tracee *tracee);
// Whether hiding AVX-512 has changed any code but that of the system's libraries.
bool tracee_may_ask_for_avx512(const Tracee *tracee);
