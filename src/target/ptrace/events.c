// Waiting for the program's threads, and what each kind of stop means.
#include <errno.h>
#include <string.h>
#include <sys/mman.h>

#include "support/clock.h"
#include "target/code.h"
#include "target/ptrace/tracer.h"

enum { SYSCALL_TRAP = SIGTRAP | 0x80 };

static TargetThread *find_thread(const Target *target, pid_t id) {
    for (size_t i = 0; i < target->threads.count; i++)
        if (target->threads.items[i]->id == id)
            return target->threads.items[i];
    return NULL;
}

// A new thread's first stop may come before or after its parent reports it.
TargetThread *tracer_add_thread(Target *target, pid_t id) {
    TargetThread *thread = find_thread(target, id);
    if (thread)
        return thread;
    if (!(thread = malloc(sizeof *thread)) || !list_push(&target->threads, thread)) {
        kill(id, SIGKILL);
        free(thread);
        return NULL;
    }
    *thread = (TargetThread){target, target->newest, id, .is_running = true};
    target->first = target->first ? target->first : thread;
    limits_add_task(&target->limits, id);
    return target->newest = thread;
}

static void forget_thread(TargetThread *thread) {
    ThreadList *threads = &thread->target->threads;
    limits_remove_task(&thread->target->limits, thread->id);
    thread->has_ended = true;
    for (size_t i = 0; i < threads->count; i++)
        if (threads->items[i] == thread)
            threads->items[i] = threads->items[--threads->count];
}

void tracer_resume(TargetThread *thread, int request) {
    ptrace(request, thread->id, 0, thread->signal);
    thread->signal = 0;
    thread->is_running = true;
}

// With these flags the kernel reports what our own thread traces, and no other child of ours. We
// cannot wait for one thread of several: a killed first one does not report until the others have.
static WaitStatus wait_for_kernel(const Target *target) {
    pid_t wanted = target->newest == target->first ? target->first->id : -1;
    WaitStatus result = {0};
    do
        result.id = waitpid(wanted, &result.status, __WCLONE | __WNOTHREAD);
    while (result.id < 0 && errno == EINTR);
    return result;
}

static WaitStatus next_status(Target *target) {
    if (target->deferred.count == 0)
        return wait_for_kernel(target);
    WaitStatus *all = target->deferred.items, oldest = all[0];
    memmove(all, all + 1, --target->deferred.count * sizeof *all);
    return oldest;
}

// Runs the thread into or out of a system call. Any other news is left for tracer_next_event.
static bool pass_syscall_stop(TargetThread *thread) {
    tracer_resume(thread, PTRACE_SYSCALL);
    for (WaitStatus next; (next = wait_for_kernel(thread->target)).id > 0;) {
        int signal = next.id == thread->id && WIFSTOPPED(next.status) ? WSTOPSIG(next.status) : 0;
        int cause = next.status >> 16;
        if (signal == SYSCALL_TRAP) {
            thread->is_running = false;
            return true;
        }
        if (signal == SIGSTOP || (signal && cause && cause != PTRACE_EVENT_EXEC))
            tracer_resume(thread, PTRACE_SYSCALL);
        else if (!list_push(&thread->target->deferred, next) || next.id == thread->id)
            break;
    }
    return false;
}

int64_t tracer_call(TargetThread *thread, const Syscall *call) {
    KernelRegisters before = tracer_registers(thread), registers = before;
    uint64_t blocked = 0;
    kernel_prepare_call(&registers, thread->syscall_address, call);
    if (thread->is_running || ptrace(PTRACE_GETSIGMASK, thread->id, 8, &blocked) != 0 ||
        ptrace(PTRACE_SETSIGMASK, thread->id, 8, &(uint64_t){UINT64_MAX}) != 0 ||
        !tracer_set_registers(thread, &registers) || !pass_syscall_stop(thread))
        return -ESRCH;
    // Another thread may have changed the instruction, to get a call of its own past us.
    kernel_change_call(&registers, call);
    if (!tracer_set_registers(thread, &registers) || !pass_syscall_stop(thread))
        return -ESRCH;
    registers = tracer_registers(thread);
    tracer_set_registers(thread, &before);
    ptrace(PTRACE_SETSIGMASK, thread->id, 8, &blocked);
    return (int64_t)KERNEL_RESULT(&registers);
}

static void measure_sinks(Target *target) {
    limits_note_written(&target->limits,
                        sinks_size(&target->guard.sinks) + sinks_size(&target->guard.scratch));
    target->sinks_measured = clock_seconds();
}

static void enter_syscall(TargetThread *thread) {
    if (clock_seconds() > thread->target->sinks_measured + 0.01)
        measure_sinks(thread->target);
    KernelRegisters registers = thread->registers = tracer_registers(thread);
    Syscall call = thread->call = kernel_entered_call(&registers);
    thread->syscall_address = KERNEL_PC(&registers) - SYSCALL_LENGTH;
    thread->verdict = guard_syscall(&thread->target->guard, thread, &call);
    if (thread->verdict.action == GUARD_ALLOW)
        return;
    call.number = thread->verdict.action == GUARD_CHANGE ? call.number : -1;
    kernel_change_call(&registers, &call);
    tracer_set_registers(thread, &registers);
}

static Event leave_syscall(TargetThread *thread) {
    Syscall *call = &thread->call;
    GuardVerdict verdict = thread->verdict;
    KernelRegisters registers = tracer_registers(thread);
    thread->verdict = (GuardVerdict){.action = GUARD_ALLOW};
    if (verdict.action == GUARD_POSTPONE) {
        kernel_prepare_call(&registers, thread->syscall_address, call);
        tracer_set_registers(thread, &registers);
        return EVENT_SYSCALL_POSTPONED;
    }
    call->result =
        verdict.action == GUARD_ANSWER ? verdict.value : (int64_t)KERNEL_RESULT(&registers);
    if (verdict.action == GUARD_HAND_OVER) {
        call->result = channel_hand_over(&thread->target->guard.channel, thread, (int)verdict.value,
                                         verdict.closes_on_exec);
        close((int)verdict.value);
    }
    KERNEL_RESULT(&thread->registers) = (uint64_t)call->result;
    if (verdict.action != GUARD_ALLOW && !thread->is_running)
        tracer_set_registers(thread, &thread->registers);
    if (call->number == SYS_mmap && call->result >= 0 && (call->arguments[2] & PROT_EXEC))
        tracer_narrow_vectors(thread, (uint64_t)call->result,
                              (uint64_t)call->result + call->arguments[1]);
    if (thread->is_executing && thread->target->guard.feed.kind != RUN_PLAIN)
        tracer_fix_layout(thread);
    thread->is_executing = false;
    tracer_note_call(thread->target, call);
    guard_change_answer(&thread->target->guard, thread, call);
    // It may have been killed during a call of ours.
    return thread->is_running ? EVENT_NOTHING : EVENT_SYSCALL_RETURNED;
}

// The sandbox asks about each call that is aimed at a process. To the program, no others exist.
static void judge_aim(TargetThread *thread) {
    KernelRegisters registers = tracer_registers(thread);
    Syscall call = kernel_entered_call(&registers);
    int64_t aim = (pid_t)call.arguments[0];
    if (call.number == SYS_kill && aim < -1)
        aim = -aim;
    if (aim == 0 || find_thread(thread->target, (pid_t)aim))
        return;
    call.number = -1;
    kernel_change_call(&registers, &call);
    KERNEL_RESULT(&registers) = (uint64_t)-ESRCH;
    tracer_set_registers(thread, &registers);
}

// The thread that a fork, clone or exec stop is about.
static pid_t event_message(const TargetThread *thread) {
    unsigned long message = 0;
    ptrace(PTRACE_GETEVENTMSG, thread->id, 0, &message);
    return (pid_t)message;
}

static void drop_verdict(TargetThread *thread) {
    if (thread->verdict.action == GUARD_HAND_OVER)
        close((int)thread->verdict.value);
    thread->verdict = (GuardVerdict){.action = GUARD_ALLOW};
}

// A thread that runs another program takes the first one's number, and its own never ends.
static void note_execution(TargetThread *thread) {
    TargetThread *caller = find_thread(thread->target, event_message(thread));
    thread->is_in_syscall = thread->is_executing = true;
    drop_verdict(thread);
    tracer_narrow_vectors(thread, 0, UINT64_MAX);
    if (caller && caller != thread) {
        thread->call = caller->call;
        forget_thread(caller);
    }
}

static bool is_fault(int signal) {
    return signal == SIGSEGV || signal == SIGBUS || signal == SIGILL || signal == SIGFPE ||
           signal == SIGABRT;
}

static bool report_crash(const Target *target, int signal, Error *error) {
    char complaint[200];
    sinks_last_complaint(&target->guard.sinks, complaint, sizeof complaint);
    if (signal == SIGILL && target->missing_extension[0])
        return error_set(error, ERROR_PROGRAM,
                         "the program needs %s, which this processor does not have",
                         target->missing_extension);
    return error_set(error, ERROR_PROGRAM, "the program crashed: %s%s%s", strsignal(signal),
                     complaint[0] ? "; it said: " : "", complaint);
}

static bool thread_ended(TargetThread *thread, int status, Error *error) {
    Target *target = thread->target;
    bool is_first = thread == target->first;
    forget_thread(thread);
    if (is_first)
        measure_sinks(target);
    return target_within_limits(target, error) &&
           (!WIFSIGNALED(status) || target_was_ended(target) ||
            (!is_first && !is_fault(WTERMSIG(status))) ||
            report_crash(target, WTERMSIG(status), error));
}

static void note_missing_extension(TargetThread *thread) {
    Target *target = thread->target;
    KernelRegisters registers = tracer_registers(thread);
    Effect effect;
    if (!target_decode(thread, KERNEL_PC(&registers), &effect) ||
        !effect_describe_extension(&effect, target->missing_extension,
                                   sizeof target->missing_extension))
        target->missing_extension[0] = '\0';
}

static bool thread_stopped(TargetThread *thread, int status, Event *event, Error *error) {
    int signal = WSTOPSIG(status);
    int cause = status >> 16;
    thread->is_running = false;
    if (signal == SYSCALL_TRAP) {
        thread->is_in_syscall = !thread->is_in_syscall;
        if (thread->is_in_syscall)
            enter_syscall(thread);
        else
            *event = leave_syscall(thread);
    } else if (cause == PTRACE_EVENT_CLONE || cause == PTRACE_EVENT_FORK ||
               cause == PTRACE_EVENT_VFORK) {
        pid_t child = event_message(thread);
        bool is_gone = child <= 0 || kill(child, 0) != 0;
        return is_gone || tracer_add_thread(thread->target, child) || error_no_memory(error);
    } else if (cause == PTRACE_EVENT_EXEC) {
        note_execution(thread);
    } else if (cause == PTRACE_EVENT_SECCOMP) {
        judge_aim(thread);
    } else if (cause == 0 && signal == SIGTRAP) {
        *event = EVENT_TRAP;
    } else if (cause == 0) {
        thread->signal = signal;
        if (signal == SIGILL)
            note_missing_extension(thread);
    }
    return true;
}

bool tracer_next_event(Target *target, Event *event, Stop *stop, Error *error) {
    WaitStatus next = next_status(target);
    if (next.id < 0)
        return error_set(error, ERROR_PROGRAM, "the program is gone: %s", strerror(errno));
    TargetThread *thread = tracer_add_thread(target, next.id);
    if (!thread)
        return error_no_memory(error);
    bool has_ended = !WIFSTOPPED(next.status);
    *event = has_ended && thread == target->first ? EVENT_EXITED : EVENT_NOTHING;
    bool ok = has_ended ? thread_ended(thread, next.status, error)
                        : thread_stopped(thread, next.status, event, error);
    static const StopKind KINDS[] = {[EVENT_SYSCALL_POSTPONED] = STOP_BEFORE_INPUT,
                                     [EVENT_TRAP] = STOP_BREAKPOINT,
                                     [EVENT_EXITED] = STOP_EXITED};
    *stop = (Stop){KINDS[*event], thread, thread->call, has_ended ? WEXITSTATUS(next.status) : 0};
    return ok;
}

void target_free(Target *target) {
    if (!target)
        return;
    limits_stop(&target->limits);
    for (size_t i = 0; i < target->threads.count; i++)
        kill(target->threads.items[i]->id, SIGKILL);
    for (WaitStatus next; target->threads.count > 0 && (next = next_status(target)).id > 0;) {
        TargetThread *thread = tracer_add_thread(target, next.id);
        if (WIFSTOPPED(next.status))
            kill(next.id, SIGKILL); // born since we looked
        else if (thread)
            forget_thread(thread);
    }
    for (TargetThread *thread; (thread = target->newest); free(thread)) {
        target->newest = thread->older;
        drop_verdict(thread);
    }
    list_free(&target->threads);
    list_free(&target->deferred);
    list_free(&target->inherited);
    if (target->memory)
        fclose(target->memory);
    map_free(&target->past_breakpoints);
    map_free(&target->planted);
    guard_free(&target->guard);
    sandbox_free(&target->launch.sandbox);
    list_free(&target->launch.environment);
    free(target);
}
