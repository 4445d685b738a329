// Starting, running and ending the program.
#include "process/tracee.h"

#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/user.h>
#include <sys/wait.h>
#include <unistd.h>

#include "process/guard.h"
#include "process/vector_width.h"
#include "process/watchdog.h"
#include "support/map.h"

enum { SYSCALL_TRAP = SIGTRAP | 0x80, INT3 = 0xcc, LAUNCH_STACK_BYTES = 1 << 16 };

typedef struct {
    pid_t id;
    bool running;
    int signal; // to deliver when it resumes
    bool in_syscall;
    GuardVerdict verdict;
    Syscall call;                      // as the program made it
    struct user_regs_struct registers; // at that moment
} Task;

// The child shares our memory until it becomes the program, and this is all that it may write.
typedef struct {
    const Program *program;
    Environment environment;
    int gate;
    _Alignas(16) char stack[LAUNCH_STACK_BYTES];
} Launch;

struct Tracee {
    pid_t first;
    Feed feed;
    double timeout_seconds;
    LIST(Task) tasks;
    Sinks sinks;
    Map past_breakpoints;
    Watchdog watchdog, patience;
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
    if (!task && list_push(&tracee->tasks, (Task){.id = id, .running = true}))
        task = list_last(&tracee->tasks);
    return task;
}

static void resume(Task *task, int request) {
    ptrace(request, task->id, 0, task->signal);
    task->signal = 0;
    task->running = true;
}

static void resume_all(Tracee *tracee) {
    for (size_t i = 0; i < tracee->tasks.count; i++)
        if (!tracee->tasks.items[i].running)
            resume(&tracee->tasks.items[i], PTRACE_SYSCALL);
}

static void enter_syscall(Tracee *tracee, Task *task) {
    ptrace(PTRACE_GETREGS, task->id, 0, &task->registers);
    struct user_regs_struct r = task->registers;
    task->call = (Syscall){(long)r.orig_rax, {r.rdi, r.rsi, r.rdx, r.r10, r.r8, r.r9}, 0};
    Syscall call = task->call;
    task->verdict = guard_syscall(&tracee->sinks, &tracee->feed, task->id, r.rsp, &call);
    task->call.result = call.result;
    if (task->verdict == GUARD_ALLOW)
        return;
    r.orig_rax = task->verdict == GUARD_ANSWERED ? (uint64_t)-1 : (uint64_t)call.number;
    r.rdi = call.arguments[0];
    r.rsi = call.arguments[1];
    r.rdx = call.arguments[2];
    ptrace(PTRACE_SETREGS, task->id, 0, &r);
}

static void leave_syscall(Task *task) {
    if (task->verdict != GUARD_ANSWERED)
        task->call.result =
            ptrace(PTRACE_PEEKUSER, task->id, offsetof(struct user_regs_struct, rax), 0);
    if (task->verdict != GUARD_ALLOW) {
        task->registers.rax = (uint64_t)task->call.result;
        ptrace(PTRACE_SETREGS, task->id, 0, &task->registers);
    }
    const Syscall *call = &task->call;
    if (call->number == SYS_mmap && call->result >= 0 && (call->arguments[2] & PROT_EXEC))
        vector_width_limit(task->id, (uint64_t)call->result,
                           (uint64_t)call->result + call->arguments[1]);
}

static bool is_fault(int signal) {
    return signal == SIGSEGV || signal == SIGBUS || signal == SIGILL || signal == SIGFPE ||
           signal == SIGABRT;
}

static bool report_crash(const Tracee *tracee, int signal, Error *error) {
    char complaint[200];
    sinks_last_complaint(&tracee->sinks, complaint, sizeof complaint);
    return error_set(error, ERROR_PROGRAM, "the program crashed: %s%s%s", strsignal(signal),
                     complaint[0] ? "; it said: " : "", complaint);
}

static bool task_ended(Tracee *tracee, Task *task, int status, Event *event, Stop *stop,
                       Error *error) {
    bool is_first = task->id == tracee->first;
    *task = tracee->tasks.items[--tracee->tasks.count];
    *event = is_first ? EVENT_EXITED : EVENT_TASK_ENDED;
    if (WIFSIGNALED(status) && !tracee->patience.fired && (is_first || is_fault(WTERMSIG(status))))
        return tracee_within_time(tracee, error) && report_crash(tracee, WTERMSIG(status), error);
    stop->exit_status = WEXITSTATUS(status);
    return true;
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
            leave_syscall(task);
        stop->syscall = task->call;
        *event = task->in_syscall ? EVENT_SYSCALL_ENTERED : EVENT_SYSCALL_RETURNED;
    } else if (cause == PTRACE_EVENT_CLONE || cause == PTRACE_EVENT_FORK ||
               cause == PTRACE_EVENT_VFORK) {
        unsigned long child = 0;
        ptrace(PTRACE_GETEVENTMSG, task->id, 0, &child);
        bool gone = kill((pid_t)child, 0) != 0;
        return gone || note_task(tracee, (pid_t)child) || error_no_memory(error);
    } else if (cause == PTRACE_EVENT_EXEC) {
        task->in_syscall = true;
        vector_width_limit(task->id, 0, UINT64_MAX);
    } else if (cause == 0 && signal == SIGTRAP) {
        *event = EVENT_TRAP;
    } else if (cause == 0) {
        task->signal = signal;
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

bool tracee_within_time(const Tracee *tracee, Error *error) {
    return !tracee->watchdog.fired ||
           error_set(error, ERROR_PROGRAM, "the program ran past the limit of %g s (--timeout)",
                     tracee->timeout_seconds);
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

bool tracee_run(Tracee *tracee, Stop *stop, Error *error) {
    for (;;) {
        resume_all(tracee);
        Event event;
        if (!next_event(tracee, &event, stop, error))
            return false;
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
            resume(task, PTRACE_SYSCALL);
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
            resume(task, is_syscall ? PTRACE_SYSCALL : PTRACE_SINGLESTEP);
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

bool tracee_run_alone_to(Tracee *tracee, pid_t thread, uint64_t address, Error *error) {
    int original = replace_byte(thread, address, INT3);
    for (Task *task; original >= 0 && (task = find_task(tracee, thread));) {
        if (!task->running)
            resume(task, PTRACE_SYSCALL);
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
    return error_set(error, ERROR_INTERNAL,
                     "the program did not leave a loop where it should have");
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
                resume(task, PTRACE_SYSCALL);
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

// The child waits on the gate until we have attached, and exits with errno if it cannot start.
static int become_program(void *argument) {
    const Tracee *tracee = argument;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    setsid(); // the terminal's signals are for us
    int input = tracee->feed.standard_input;
    dup2(input >= 0 ? input : open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO);
    dup2(tracee->sinks.files.items[SINK_STANDARD_OUTPUT].fd, STDOUT_FILENO);
    dup2(tracee->sinks.files.items[SINK_STANDARD_ERROR].fd, STDERR_FILENO);
    close_range(STDERR_FILENO + 1, ~0U, CLOSE_RANGE_CLOEXEC);
    char attached;
    // Unlike read, this leaves alone the state of the thread that made us.
    if (syscall(SYS_read, tracee->launch.gate, &attached, 1) != 1)
        return ECHILD;
    return program_execute(tracee->launch.program, tracee->launch.environment.items);
}

static bool attach(Tracee *tracee, const Program *program, int gate, Error *error) {
    long options = PTRACE_O_EXITKILL | PTRACE_O_TRACESYSGOOD | PTRACE_O_TRACEEXEC |
                   PTRACE_O_TRACECLONE | PTRACE_O_TRACEFORK | PTRACE_O_TRACEVFORK;
    if (ptrace(PTRACE_SEIZE, tracee->first, 0, options) != 0 || write(gate, "", 1) != 1)
        return error_set(error, ERROR_RESOURCE, "cannot trace the program: ptrace: %s",
                         strerror(errno));
    if (!watchdog_start(&tracee->watchdog, tracee->first, program->timeout_seconds))
        return error_set(error, ERROR_RESOURCE, "cannot start a thread");
    for (;;) {
        Event event;
        Stop stop = {0};
        if (!next_event(tracee, &event, &stop, error))
            return false;
        if (event == EVENT_EXITED)
            return error_set(error, ERROR_INPUT, "cannot run %s: %s", program->path,
                             stop.exit_status == ENOENT ? "its loader or interpreter is missing"
                                                        : strerror(stop.exit_status));
        if (event == EVENT_SYSCALL_RETURNED)
            return true;
        Task *task = find_task(tracee, tracee->first);
        resume(task, task->in_syscall ? PTRACE_SYSCALL : PTRACE_CONT);
    }
}

static bool launch(Tracee *tracee, const Program *program, Error *error) {
    int gate[2];
    if (!list_reserve(&tracee->tasks, 1))
        return error_no_memory(error);
    bool ok = true;
    for (int sink = SINK_STANDARD_OUTPUT; sink <= SINK_STANDARD_ERROR; sink++)
        ok = ok && sinks_add(&tracee->sinks, "") == sink;
    if (!ok || pipe2(gate, O_CLOEXEC) != 0)
        return error_set(error, ERROR_RESOURCE, "cannot open a file: %s", strerror(errno));
    tracee->launch.program = program;
    tracee->launch.gate = gate[0];
    // A fork would copy our page tables, and make each page that we then write fault again.
    tracee->first = clone(become_program, tracee->launch.stack + LAUNCH_STACK_BYTES,
                          CLONE_VM | SIGCHLD, tracee);
    ok = tracee->first > 0
             ? note_task(tracee, tracee->first) && attach(tracee, program, gate[1], error)
             : error_set(error, ERROR_RESOURCE, "cannot fork: %s", strerror(errno));
    close(gate[0]);
    close(gate[1]);
    return ok;
}

Tracee *tracee_start(const Program *program, const Feed *feed, Error *error) {
    Tracee *tracee = calloc(1, sizeof *tracee);
    if (!tracee) {
        (void)error_no_memory(error);
        return NULL;
    }
    tracee->feed = *feed;
    tracee->timeout_seconds = program->timeout_seconds;
    if (program_environment(program, &tracee->launch.environment, error) &&
        launch(tracee, program, error))
        return tracee;
    tracee_free(tracee);
    return NULL;
}

void tracee_free(Tracee *tracee) {
    if (!tracee)
        return;
    watchdog_stop(&tracee->watchdog);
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
            *task = tracee->tasks.items[--tracee->tasks.count];
    }
    list_free(&tracee->launch.environment);
    list_free(&tracee->tasks);
    map_free(&tracee->past_breakpoints);
    sinks_free(&tracee->sinks);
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
    return (FileId){status.st_dev, status.st_ino};
}

pid_t tracee_first_thread(const Tracee *tracee) {
    return tracee->first;
}

const Sinks *tracee_sinks(const Tracee *tracee) {
    return &tracee->sinks;
}
