// The running program, with all its threads and children. This is the only way to it: callers know
// no process numbers, and addresses are those of the program, never pointers of ours. ptrace/ has
// the implementation. A Target belongs to the thread of ours that made it, which runs one at a
// time.
#pragma once

#include <limits.h>

#include "isa/x86/registers.h"
#include "target/program.h"
#include "target/sinks.h"

typedef struct Target Target;
// A thread of any of the program's processes. It lasts until target_free, even if it has ended.
typedef struct TargetThread TargetThread;
typedef LIST(TargetThread *) ThreadList;

// The program starts out stopped. It cannot change a file: what it writes goes to memory of ours.
Target *target_start(const Program *program, const Feed *feed, Error *error);
// Kills every process of the program.
void target_free(Target *target);
Target *target_owning(const TargetThread *thread);
// That of the process that was started.
TargetThread *target_first_thread(const Target *target);

// Running. These fail with ERROR_PROGRAM when the program crashes or passes a limit.

typedef enum {
    STOP_SYSCALL,      // a system call has returned
    STOP_BREAKPOINT,   // target_run_to has arrived, or a thread is at a planted breakpoint
    STOP_STEPPED,      // target_step has run an instruction that is no system call
    STOP_THREAD_ENDED, // likewise from target_step
    STOP_BEFORE_INPUT, // see Feed
    STOP_EXITED,
} StopKind;

typedef struct {
    StopKind kind;
    TargetThread *thread;
    Syscall syscall;
    int exit_status;
} Stop;

// Runs until any thread returns from a system call or comes to a planted breakpoint, or the program
// exits. Other threads go on.
bool target_run(Target *target, Stop *stop, Error *error);
// A breakpoint for target_run, which goes when it is hit. Nothing happens if the address is not
// mapped. False when memory runs out.
bool target_plant(TargetThread *thread, uint64_t address);
void target_remove_breakpoints(TargetThread *thread);
// Runs until `thread` comes to `address` for the `hits`th time, or the program exits.
bool target_run_to(TargetThread *thread, uint64_t address, uint64_t hits, Stop *stop, Error *error);
// The same while the other threads stand still. No system call may come first.
bool target_run_alone_to(TargetThread *thread, uint64_t address, size_t hits, Error *error);
// Runs one instruction of one thread.
bool target_step(TargetThread *thread, bool is_syscall, Stop *stop, Error *error);
// Stops the threads that share `thread`'s memory and adds them, and it, to the list.
bool target_hold_threads(TargetThread *thread, ThreadList *threads, Error *error);
// Ends the program, as if it had exited, unless this is called again within that time.
void target_end_after(Target *target, double seconds);
bool target_was_ended(const Target *target);
bool target_within_limits(const Target *target, Error *error);
// Whether the thread has just become another program.
bool target_has_executed(const Stop *stop);

// Snapshots.

typedef struct Snapshot Snapshot;

// Turns the stopped program into a snapshot, and the Target is gone. NULL, with the Target as it
// was, if copies would not behave like it: as with several threads or processes, a pipe, a timer or
// planted breakpoints. The snapshot must go before the thread of ours that made it does.
Snapshot *target_freeze(Target *target);
// A copy that stands where the program stood, with what it had written, and limits of its own. The
// feed's substitutes take the places of the earlier ones, in their order. Any thread may call this.
// NULL if the system has no room for it.
Target *snapshot_restart(Snapshot *snapshot, const Conditions *conditions, const Feed *feed);
// Its copies, and their snapshots, must have been freed.
void snapshot_free(Snapshot *snapshot);

// The state of a stopped thread and its process.

// A thread stopped inside a blocking system call appears as about to make that call.
bool target_get_registers(TargetThread *thread, Registers *registers, Error *error);
bool target_set_registers(TargetThread *thread, const Registers *registers, Error *error);
bool target_read(const TargetThread *thread, uint64_t address, void *bytes, size_t size);
bool target_write(TargetThread *thread, uint64_t address, const void *bytes, size_t size);

typedef struct {
    uint64_t begin, end;
    uint64_t offset; // of `begin` in the file
    uint64_t inode;
    char access[5];      // such as "r-xp"
    char path[PATH_MAX]; // empty or in brackets for memory that belongs to no file
} Mapping;

// Goes through the mappings in the order of their addresses.
typedef struct Mappings Mappings;
// NULL if the thread is NULL or has ended. The other functions take that for no mappings.
Mappings *mappings_open(const TargetThread *thread);
// False at the end.
bool mappings_next_any(Mappings *maps, Mapping *mapping);
// The same for mappings of files only.
bool mappings_next(Mappings *maps, Mapping *mapping);
void mappings_close(Mappings *maps);
// The one that holds the address. False if there is none.
bool mappings_find(const TargetThread *thread, uint64_t address, Mapping *mapping);

typedef struct {
    FileId id;
    bool is_regular, is_device;
    bool is_random; // /dev/random or /dev/urandom
    uint64_t size;
} OpenFile;

// These take one of the program's descriptors.
bool target_file(const TargetThread *thread, int fd, OpenFile *file);
uint64_t target_file_position(const TargetThread *thread, int fd);
bool target_file_path(const TargetThread *thread, int fd, char path[PATH_MAX]);
// The executable file of the thread's process. `path` may be NULL.
FileId target_image(const TargetThread *thread, char *path);

// What the run has shown so far.

// What the program has written.
const Sinks *target_sinks(const Target *target);
Refusals target_refusals(const Target *target);
// Whether hiding AVX-512 has changed any code but that of the system's libraries.
bool target_may_ask_for_avx512(const Target *target);
