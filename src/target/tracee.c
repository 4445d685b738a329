// Starting, running and ending the program.
#include "target/tracee.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/ptrace.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/user.h>
#include <sys/wait.h>
#include <unistd.h>

#include "isa/x86/extensions.h"
#include "support/clock.h"
#include "support/map.h"
#include "target/guard.h"
#include "target/launch.h"
#include "target/run_limits.h"
#include "target/vector_width.h"
#include "target/watchdog.h"

enum { SYSCALL_TRAP = SIGTRAP | 0x80, INT3 = 0xcc };

typedef struct {
    pid_t id;
    bool running;
    int signal; // to deliver when it resumes
    bool in_syscall;
    GuardVerdict verdict;
    int handout; // a descriptor of ours that it is to get when it resumes, or -1
    bool handout_closes_on_exec;
    Syscall call;                      // as the program made it
    struct user_regs_struct registers; // at that moment
} Task;

struct Tracee {
    char missing_extension[64]; // of the latest illegal instruction
    pid_t first;
    bool sees_whole_processor, may_ask_for_avx512;
    LIST(Task) tasks;
    Guard guard;
    Map past_breakpoints;
    Map planted; // by address, the byte that a breakpoint replaces
    Limits limits;
    double sinks_measured; // when
    Watchdog patience;
    Launch launch;
};

// What one wait status meant.
typedef enum {
    EVENT_NOTHING,
    EVENT_SYSCALL_ENTERED,
    EVENT_SYSCALL_RETURNED,
    EVENT_TRAP,
    EVENT_TASK_ENDED,
    EVENT_EXITED,
} Event;

static Task *find_task(const Tracee *tracee, pid_t id) {
    for (size_t i = 0; i < tracee->tasks.count; i++)
        if (tracee->tasks.items[i].id == id)
            return &tracee->tasks.items[i];
    return NULL;
}

// A new task's first stop may come before or after its parent reports it.
static Task *note_task(Tracee *tracee, pid_t id) {
    Task *task = find_task(tracee, id);
    // NOLINTNEXTLINE(clang-analyzer-core.NullDereference): it takes a failed list_reserve to grow
    if (task || !list_push(&tracee->tasks, (Task){.id = id, .running = true, .handout = -1}))
        return task;
    limits_add_task(&tracee->limits, id);
    return list_last(&tracee->tasks);
}

static void forget_task(Tracee *tracee, Task *task) {
    limits_remove_task(&tracee->limits, task->id);
    if (task->handout >= 0)
        close(task->handout);
    *task = tracee->tasks.items[--tracee->tasks.count];
}

static void resume(const Tracee *tracee, Task *task, int request) {
    ptrace(request, task->id, 0, task->signal);
    task->signal = 0;
    task->running = true;
    if (task->handout < 0)
        return;
    sandbox_hand_over(&tracee->launch.sandbox, task->id, task->handout,
                      task->handout_closes_on_exec);
    close(task->handout);
    task->handout = -1;
}

static void resume_all(Tracee *tracee) {
    for (size_t i = 0; i < tracee->tasks.count; i++)
        if (!tracee->tasks.items[i].running)
            resume(tracee, &tracee->tasks.items[i], PTRACE_SYSCALL);
}

static void measure_sinks(Tracee *tracee) {
    limits_note_written(&tracee->limits,
                        sinks_size(&tracee->guard.sinks) + sinks_size(&tracee->guard.scratch));
    tracee->sinks_measured = clock_seconds();
}

static void enter_syscall(Tracee *tracee, Task *task) {
    if (clock_seconds() > tracee->sinks_measured + 0.01)
        measure_sinks(tracee);
    ptrace(PTRACE_GETREGS, task->id, 0, &task->registers);
    struct user_regs_struct r = task->registers;
    task->call = (Syscall){(long)r.orig_rax, {r.rdi, r.rsi, r.rdx, r.r10, r.r8, r.r9}, 0};
    Syscall call = task->call;
    task->verdict = guard_syscall(&tracee->guard, task->id, r.rsp, &call);
    task->call.result = call.result;
    if (task->verdict == GUARD_ALLOW)
        return;
    if (task->verdict == GUARD_CHANGED && call.number == SYSCALL_HAND_OVER) {
        task->handout = (int)call.arguments[0];
        task->handout_closes_on_exec = call.arguments[1] & O_CLOEXEC;
    }
    r.orig_rax = task->verdict == GUARD_ANSWERED ? (uint64_t)-1 : (uint64_t)call.number;
    r.rdi = call.arguments[0];
    r.rsi = call.arguments[1];
    r.rdx = call.arguments[2];
    ptrace(PTRACE_SETREGS, task->id, 0, &r);
}

static void leave_syscall(Tracee *tracee, Task *task) {
    if (task->verdict != GUARD_ANSWERED)
        task->call.result =
            ptrace(PTRACE_PEEKUSER, task->id, offsetof(struct user_regs_struct, rax), 0);
    if (task->verdict != GUARD_ALLOW) {
        task->registers.rax = (uint64_t)task->call.result;
        ptrace(PTRACE_SETREGS, task->id, 0, &task->registers);
    }
    const Syscall *call = &task->call;
    if (call->number == SYS_mmap && call->result >= 0 && (call->arguments[2] & PROT_EXEC) &&
        !tracee->sees_whole_processor)
        tracee->may_ask_for_avx512 |= vector_width_limit(
            task->id, (uint64_t)call->result, (uint64_t)call->result + call->arguments[1]);
}

// The sandbox asks about each call that is aimed at a process. To the program, no others exist.
static void judge_target(const Tracee *tracee, pid_t thread) {
    struct user_regs_struct r = {0};
    ptrace(PTRACE_GETREGS, thread, 0, &r);
    int64_t target = (pid_t)r.rdi;
    if (r.orig_rax == SYS_kill && target < -1)
        target = -target;
    if (target == 0 || find_task(tracee, (pid_t)target))
        return;
    r.orig_rax = (uint64_t)-1;
    r.rax = (uint64_t)-ESRCH;
    ptrace(PTRACE_SETREGS, thread, 0, &r);
}

// A thread that runs another program takes the first one's number, and its own never ends.
static void note_execution(Tracee *tracee, Task *task) {
    unsigned long former = 0;
    task->in_syscall = true;
    if (!tracee->sees_whole_processor)
        tracee->may_ask_for_avx512 |= vector_width_limit(task->id, 0, UINT64_MAX);
    ptrace(PTRACE_GETEVENTMSG, task->id, 0, &former);
    Task *ghost = find_task(tracee, (pid_t)former);
    if (ghost && ghost != task) {
        task->call = ghost->call;
        task->verdict = GUARD_ALLOW;
        forget_task(tracee, ghost);
    }
}

static bool is_fault(int signal) {
    return signal == SIGSEGV || signal == SIGBUS || signal == SIGILL || signal == SIGFPE ||
           signal == SIGABRT;
}

static bool report_crash(const Tracee *tracee, int signal, Error *error) {
    char complaint[200];
    sinks_last_complaint(&tracee->guard.sinks, complaint, sizeof complaint);
    if (signal == SIGILL && tracee->missing_extension[0])
        return error_set(error, ERROR_PROGRAM,
                         "the program needs %s, which this processor does not have",
                         tracee->missing_extension);
    return error_set(error, ERROR_PROGRAM, "the program crashed: %s%s%s", strsignal(signal),
                     complaint[0] ? "; it said: " : "", complaint);
}

static bool task_ended(Tracee *tracee, Task *task, int status, Event *event, Stop *stop,
                       Error *error) {
    bool is_first = task->id == tracee->first;
    forget_task(tracee, task);
    *event = is_first ? EVENT_EXITED : EVENT_TASK_ENDED;
    if (is_first)
        measure_sinks(tracee);
    if (!tracee_within_limits(tracee, error))
        return false;
    if (WIFSIGNALED(status) && !tracee->patience.fired && (is_first || is_fault(WTERMSIG(status))))
        return report_crash(tracee, WTERMSIG(status), error);
    stop->exit_status = WEXITSTATUS(status);
    return true;
}

static void note_missing_extension(Tracee *tracee, pid_t thread) {
    struct user_regs_struct registers;
    uint8_t bytes[ZYDIS_MAX_INSTRUCTION_LENGTH];
    Decoded decoded;
    if (ptrace(PTRACE_GETREGS, thread, 0, &registers) != 0 ||
        !tracee_read(thread, registers.rip, bytes, sizeof bytes) ||
        !decode_instruction(bytes, sizeof bytes, registers.rip, &decoded) ||
        !extension_describe(&decoded, tracee->missing_extension, sizeof tracee->missing_extension))
        tracee->missing_extension[0] = '\0';
}

static bool task_stopped(Tracee *tracee, Task *task, int status, Event *event, Stop *stop,
                         Error *error) {
    int signal = WSTOPSIG(status);
    int cause = status >> 16;
    task->running = false;
    *event = EVENT_NOTHING;
    if (signal == SYSCALL_TRAP) {
        task->in_syscall = !task->in_syscall;
        if (task->in_syscall)
            enter_syscall(tracee, task);
        else
            leave_syscall(tracee, task);
        stop->syscall = task->call;
        *event = task->in_syscall ? EVENT_SYSCALL_ENTERED : EVENT_SYSCALL_RETURNED;
    } else if (cause == PTRACE_EVENT_CLONE || cause == PTRACE_EVENT_FORK ||
               cause == PTRACE_EVENT_VFORK) {
        unsigned long child = 0;
        ptrace(PTRACE_GETEVENTMSG, task->id, 0, &child);
        bool gone = kill((pid_t)child, 0) != 0;
        return gone || note_task(tracee, (pid_t)child) || error_no_memory(error);
    } else if (cause == PTRACE_EVENT_EXEC) {
        note_execution(tracee, task);
    } else if (cause == PTRACE_EVENT_SECCOMP) {
        judge_target(tracee, task->id);
    } else if (cause == 0 && signal == SIGTRAP) {
        *event = EVENT_TRAP;
    } else if (cause == 0) {
        task->signal = signal;
        if (signal == SIGILL)
            note_missing_extension(tracee, task->id);
    }
    return true;
}

static bool next_event(Tracee *tracee, Event *event, Stop *stop, Error *error) {
    int status;
    do
        stop->thread = waitpid(-1, &status, __WALL | __WNOTHREAD);
    while (stop->thread < 0 && errno == EINTR);
    if (stop->thread < 0)
        return error_set(error, ERROR_PROGRAM, "the program is gone: %s", strerror(errno));
    Task *task = note_task(tracee, stop->thread);
    if (!task)
        return error_no_memory(error);
    return WIFSTOPPED(status) ? task_stopped(tracee, task, status, event, stop, error)
                              : task_ended(tracee, task, status, event, stop, error);
}

bool tracee_end_after(Tracee *tracee, double seconds, Error *error) {
    watchdog_stop(&tracee->patience);
    return watchdog_start(&tracee->patience, tracee->first, seconds) ||
           error_set(error, ERROR_RESOURCE, "cannot start a thread");
}

bool tracee_was_ended(const Tracee *tracee) {
    return tracee->patience.fired;
}

bool tracee_within_limits(const Tracee *tracee, Error *error) {
    return limits_are_kept(&tracee->limits, error);
}

// A trap that we did not ask for is the program's own.
static void pass_trap_on(Tracee *tracee, pid_t thread) {
    // Another thread may have come to a breakpoint just before we took it out.
    size_t rip = offsetof(struct user_regs_struct, rip);
    uint64_t address = (uint64_t)ptrace(PTRACE_PEEKUSER, thread, rip, 0) - 1;
    if (map_find(&tracee->past_breakpoints, address))
        ptrace(PTRACE_POKEUSER, thread, rip, address);
    else
        find_task(tracee, thread)->signal = SIGTRAP;
}

// Unlike tracee_write, this reaches code. Returns the byte that was there, or -1.
static int replace_byte(pid_t thread, uint64_t address, uint8_t byte) {
    uint64_t aligned = address & ~(uint64_t)7;
    unsigned shift = 8 * (address % 8);
    errno = 0;
    uint64_t word = (uint64_t)ptrace(PTRACE_PEEKTEXT, thread, aligned, 0);
    uint64_t changed = (word & ~((uint64_t)0xff << shift)) | (uint64_t)byte << shift;
    if (errno != 0 || ptrace(PTRACE_POKETEXT, thread, aligned, changed) != 0)
        return -1;
    return (int)(word >> shift & 0xff);
}

bool tracee_plant(Tracee *tracee, pid_t thread, uint64_t address) {
    int original = replace_byte(thread, address, INT3);
    if (original < 0 || original == INT3)
        return true;
    MapValue *planted = map_insert(&tracee->planted, address);
    if (planted)
        planted->number = (uint64_t)original;
    return planted;
}

void tracee_remove_breakpoints(Tracee *tracee, pid_t thread) {
    for (size_t i = 0; i < tracee->planted.capacity; i++) {
        const MapEntry *entry = &tracee->planted.entries[i];
        if (entry->used)
            replace_byte(thread, entry->key, (uint8_t)entry->value.number);
    }
}

// The address stays known, since another thread or a forked child may yet come to it.
static bool lift_breakpoint(const Tracee *tracee, pid_t thread) {
    size_t rip = offsetof(struct user_regs_struct, rip);
    uint64_t address = (uint64_t)ptrace(PTRACE_PEEKUSER, thread, rip, 0) - 1;
    const MapValue *original = map_find(&tracee->planted, address);
    return original && replace_byte(thread, address, (uint8_t)original->number) >= 0 &&
           ptrace(PTRACE_POKEUSER, thread, rip, address) == 0;
}

bool tracee_run(Tracee *tracee, Stop *stop, Error *error) {
    for (;;) {
        resume_all(tracee);
        Event event;
        if (!next_event(tracee, &event, stop, error))
            return false;
        if (event == EVENT_TRAP && lift_breakpoint(tracee, stop->thread)) {
            stop->kind = STOP_BREAKPOINT;
            return true;
        }
        if (event == EVENT_TRAP)
            pass_trap_on(tracee, stop->thread);
        if (event == EVENT_SYSCALL_RETURNED || event == EVENT_EXITED) {
            stop->kind = event == EVENT_EXITED ? STOP_EXITED : STOP_SYSCALL;
            return true;
        }
    }
}

static bool shares_memory(pid_t thread, pid_t other) {
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/task/%d", thread, other);
    return access(path, F_OK) == 0;
}

// Other processes go on, since the stepped call may wait for them.
static void resume_other_processes(Tracee *tracee, pid_t thread) {
    for (size_t i = 0; i < tracee->tasks.count; i++) {
        Task *task = &tracee->tasks.items[i];
        if (!task->running && task->id != thread && !shares_memory(thread, task->id))
            resume(tracee, task, PTRACE_SYSCALL);
    }
}

bool tracee_step(Tracee *tracee, pid_t thread, bool is_syscall, Stop *stop, Error *error) {
    for (;;) {
        Task *task = find_task(tracee, thread);
        if (!task) {
            stop->kind = STOP_THREAD_ENDED;
            return true;
        }
        if (!task->running)
            resume(tracee, task, is_syscall ? PTRACE_SYSCALL : PTRACE_SINGLESTEP);
        if (is_syscall)
            resume_other_processes(tracee, thread);
        Event event;
        if (!next_event(tracee, &event, stop, error))
            return false;
        if (event == EVENT_EXITED) {
            stop->kind = STOP_EXITED;
            return true;
        }
        if (stop->thread == thread && (event == EVENT_TRAP || event == EVENT_SYSCALL_RETURNED)) {
            stop->kind = event == EVENT_TRAP ? STOP_STEPPED : STOP_SYSCALL;
            return true;
        }
    }
}

static bool rewind_to(pid_t thread, uint64_t address) {
    size_t rip = offsetof(struct user_regs_struct, rip);
    return (uint64_t)ptrace(PTRACE_PEEKUSER, thread, rip, 0) == address + 1 &&
           ptrace(PTRACE_POKEUSER, thread, rip, address) == 0;
}

static bool stands_at(pid_t thread, uint64_t address) {
    size_t rip = offsetof(struct user_regs_struct, rip);
    return (uint64_t)ptrace(PTRACE_PEEKUSER, thread, rip, 0) == address;
}

static bool maps_code_at(const Syscall *call, uint64_t address) {
    uint64_t begin = call->number == SYS_mmap ? (uint64_t)call->result : call->arguments[0];
    return (call->number == SYS_mmap || call->number == SYS_mprotect) && call->result >= 0 &&
           (call->arguments[2] & PROT_EXEC) && address - begin < call->arguments[1];
}

bool tracee_run_to(Tracee *tracee, pid_t thread, uint64_t address, uint64_t hits, Stop *stop,
                   Error *error) {
    if (stands_at(thread, address) && !tracee_step(tracee, thread, false, stop, error))
        return false;
    int original = replace_byte(thread, address, INT3);
    for (;;) {
        resume_all(tracee);
        Event event;
        if (!next_event(tracee, &event, stop, error))
            return false;
        if (event == EVENT_EXITED) {
            stop->kind = STOP_EXITED;
            return true;
        }
        // The code may lie in a library that is yet to be loaded.
        if (event == EVENT_SYSCALL_RETURNED && maps_code_at(&stop->syscall, address) &&
            shares_memory(thread, stop->thread)) {
            int found = replace_byte(stop->thread, address, INT3);
            original = found == INT3 ? original : found;
        }
        if (event != EVENT_TRAP)
            continue;
        pid_t trapped = stop->thread;
        if (original < 0 || !rewind_to(trapped, address)) {
            pass_trap_on(tracee, trapped);
            continue;
        }
        replace_byte(trapped, address, (uint8_t)original);
        if (trapped == thread && --hits == 0) {
            stop->kind = STOP_BREAKPOINT;
            return map_insert(&tracee->past_breakpoints, address) || error_no_memory(error);
        }
        if (!tracee_step(tracee, trapped, false, stop, error))
            return false;
        if (stop->kind == STOP_EXITED)
            return true;
        replace_byte(trapped, address, INT3);
    }
}

static bool run_alone_once(Tracee *tracee, pid_t thread, uint64_t address, Error *error) {
    int original = replace_byte(thread, address, INT3);
    for (Task *task; original >= 0 && (task = find_task(tracee, thread));) {
        if (!task->running)
            resume(tracee, task, PTRACE_SYSCALL);
        Event event;
        Stop stop;
        if (!next_event(tracee, &event, &stop, error))
            return false;
        if (event == EVENT_EXITED || (event == EVENT_SYSCALL_RETURNED && stop.thread == thread))
            break;
        if (event != EVENT_TRAP || stop.thread != thread)
            continue;
        if (!rewind_to(thread, address))
            break;
        replace_byte(thread, address, (uint8_t)original);
        return true;
    }
    return error_set(error, ERROR_DIVERGED,
                     "the program did not leave a loop where it should have");
}

bool tracee_run_alone_to(Tracee *tracee, pid_t thread, uint64_t address, size_t hits,
                         Error *error) {
    bool ok = true;
    for (Stop stop; ok && hits > 0; hits--)
        ok = (!stands_at(thread, address) || tracee_step(tracee, thread, false, &stop, error)) &&
             run_alone_once(tracee, thread, address, error);
    return ok;
}

bool tracee_hold_threads(Tracee *tracee, pid_t thread, ThreadList *threads, Error *error) {
    for (bool waiting = true; waiting;) {
        waiting = false;
        for (size_t i = 0; i < tracee->tasks.count; i++) {
            Task *task = &tracee->tasks.items[i];
            if ((!task->running && !task->in_syscall) || !shares_memory(thread, task->id))
                continue;
            // A call that has been entered must return, or be interrupted, before we take over.
            if (!task->running)
                resume(tracee, task, PTRACE_SYSCALL);
            ptrace(PTRACE_INTERRUPT, task->id, 0, 0);
            waiting = true;
        }
        Event event;
        Stop stop;
        if (waiting && !next_event(tracee, &event, &stop, error))
            return false;
    }
    for (size_t i = 0; i < tracee->tasks.count; i++) {
        pid_t id = tracee->tasks.items[i].id;
        if (shares_memory(thread, id) && !list_push(threads, id))
            return error_no_memory(error);
    }
    return true;
}

static bool attach(Tracee *tracee, const Program *program, Error *error) {
    long options = PTRACE_O_EXITKILL | PTRACE_O_TRACESYSGOOD | PTRACE_O_TRACEEXEC |
                   PTRACE_O_TRACECLONE | PTRACE_O_TRACEFORK | PTRACE_O_TRACEVFORK |
                   (program->conditions.is_confined ? PTRACE_O_TRACESECCOMP : 0);
    if (ptrace(PTRACE_SEIZE, tracee->first, 0, options) != 0 || !launch_release(&tracee->launch))
        return error_set(error, ERROR_RESOURCE, "cannot trace the program: ptrace: %s",
                         strerror(errno));
    for (;;) {
        Event event;
        Stop stop = {0};
        if (!next_event(tracee, &event, &stop, error))
            return false;
        if (event == EVENT_EXITED)
            return error_set(error, ERROR_INPUT, "cannot run %s: %s", program->path,
                             stop.exit_status == ENOENT ? "its loader or interpreter is missing"
                                                        : strerror(stop.exit_status));
        // Until now its memory was ours.
        if (event == EVENT_SYSCALL_RETURNED)
            return limits_start(&tracee->limits, &program->conditions, error);
        Task *task = find_task(tracee, tracee->first);
        resume(tracee, task, task->in_syscall ? PTRACE_SYSCALL : PTRACE_CONT);
    }
}

static bool launch(Tracee *tracee, const Program *program, Error *error) {
    Guard *guard = &tracee->guard;
    if (!list_reserve(&tracee->tasks, 1))
        return error_no_memory(error);
    for (int sink = SINK_STANDARD_OUTPUT; sink <= SINK_STANDARD_ERROR; sink++)
        if (sinks_add(&guard->sinks, "") != sink)
            return error_set(error, ERROR_RESOURCE, "cannot open a file: %s", strerror(errno));
    const int streams[] = {guard->feed.standard_input,
                           guard->sinks.files.items[SINK_STANDARD_OUTPUT].fd,
                           guard->sinks.files.items[SINK_STANDARD_ERROR].fd};
    bool ok = launch_child(&tracee->launch, program, streams, &tracee->first, error);
    return tracee->first > 0 && note_task(tracee, tracee->first) && ok &&
           attach(tracee, program, error);
}

Tracee *tracee_start(const Program *program, const Feed *feed, Error *error) {
    Tracee *tracee = calloc(1, sizeof *tracee);
    if (!tracee) {
        (void)error_no_memory(error);
        return NULL;
    }
    tracee->sees_whole_processor = program->conditions.sees_whole_processor;
    tracee->guard = (Guard){.feed = *feed, .sandbox = &tracee->launch.sandbox};
    if (launch(tracee, program, error))
        return tracee;
    tracee_free(tracee);
    return NULL;
}

void tracee_free(Tracee *tracee) {
    if (!tracee)
        return;
    limits_stop(&tracee->limits);
    watchdog_stop(&tracee->patience);
    for (size_t i = 0; i < tracee->tasks.count; i++)
        kill(tracee->tasks.items[i].id, SIGKILL);
    while (tracee->tasks.count > 0) {
        int status;
        pid_t id = waitpid(-1, &status, __WALL | __WNOTHREAD);
        if (id < 0 && errno != EINTR)
            break;
        Task *task = id > 0 ? note_task(tracee, id) : NULL;
        if (task && WIFSTOPPED(status))
            kill(id, SIGKILL); // born since we looked
        else if (task)
            forget_task(tracee, task);
    }
    launch_free(&tracee->launch);
    list_free(&tracee->tasks);
    map_free(&tracee->past_breakpoints);
    map_free(&tracee->planted);
    sinks_free(&tracee->guard.sinks);
    sinks_free(&tracee->guard.scratch);
    free(tracee);
}

bool tracee_has_executed(const Stop *stop) {
    return stop->kind == STOP_SYSCALL && stop->syscall.result == 0 &&
           (stop->syscall.number == SYS_execve || stop->syscall.number == SYS_execveat);
}

FileId tracee_image(pid_t thread) {
    char link[64];
    struct stat status = {0};
    snprintf(link, sizeof link, "/proc/%d/exe", thread);
    stat(link, &status);
    // A program that unpacks itself makes a new nameless file in each run.
    return status.st_nlink ? (FileId){status.st_dev, status.st_ino} : (FileId){0, status.st_size};
}

pid_t tracee_first_thread(const Tracee *tracee) {
    return tracee->first;
}

const Sinks *tracee_sinks(const Tracee *tracee) {
    return &tracee->guard.sinks;
}

Refusals tracee_refusals(const Tracee *tracee) {
    return tracee->guard.refusals;
}

bool tracee_may_ask_for_avx512(const Tracee *tracee) {
    return tracee->may_ask_for_avx512;
}
