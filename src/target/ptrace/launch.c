// Makes the child that becomes the program.
#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <string.h>
#include <sys/prctl.h>

#include "target/ptrace/tracer.h"

// Waits until we trace it. It exits with errno if it cannot become the program.
static int become_program(void *argument) {
    Target *target = argument;
    Launch *launch = &target->launch;
    const Guard *guard = &target->guard;
    const Channel *channel = &guard->channel;
    char released;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    setsid(); // the terminal's signals are for us
    // Unlike close and read, these leave alone the state of the thread that made us.
    syscall(SYS_close, channel->ours);
    if (syscall(SYS_read, channel->theirs, &released, 1) != 1)
        return ECHILD;
    int input = guard->feed.standard_input;
    dup2(input >= 0 ? input : open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO);
    dup2(guard->sinks.files.items[SINK_STANDARD_OUTPUT].fd, STDOUT_FILENO);
    dup2(guard->sinks.files.items[SINK_STANDARD_ERROR].fd, STDERR_FILENO);
    close_range(STDERR_FILENO + 1, ~0U, CLOSE_RANGE_CLOEXEC);
    if (!sandbox_enter(&launch->sandbox))
        return launch->confinement_failure = errno;
    if (dup2(channel->theirs, channel->number) < 0 || fcntl(channel->number, F_SETFD, 0) != 0)
        return errno;
    return program_execute(launch->program, launch->environment.items);
}

static bool make_child(Target *target, Error *error) {
    char *stack = target->launch.stack + sizeof target->launch.stack;
    // A fork would copy our page tables, and make each page that we then write fault again.
    pid_t child = clone(become_program, stack, CLONE_VM | SIGCHLD, target);
    if (child < 0)
        return error_set(error, ERROR_RESOURCE, "cannot fork: %s", strerror(errno));
    if (ptrace(PTRACE_SEIZE, child, 0, target->options) == 0 &&
        write(target->guard.channel.ours, "", 1) == 1 && tracer_add_thread(target, child))
        return true;
    error_record(error, ERROR_RESOURCE, "cannot trace the program: ptrace: %s", strerror(errno));
    kill(child, SIGKILL);
    waitpid(child, NULL, 0);
    return false;
}

static bool await_execution(Target *target, Error *error) {
    const Launch *launch = &target->launch;
    Stop stop;
    for (Event event; tracer_next_event(target, &event, &stop, error);) {
        if (event == EVENT_EXITED && launch->confinement_failure)
            return sandbox_fail("Landlock or seccomp", launch->confinement_failure, error);
        if (event == EVENT_EXITED)
            return error_set(error, ERROR_INPUT, "cannot run %s: %s", launch->program->path,
                             stop.exit_status == ENOENT ? "its loader or interpreter is missing"
                                                        : strerror(stop.exit_status));
        if (event == EVENT_SYSCALL_RETURNED)
            return true;
        tracer_resume(stop.thread, stop.thread->is_in_syscall ? PTRACE_SYSCALL : PTRACE_CONT);
    }
    return false;
}

static bool launch(Target *target, const Program *program, const Feed *feed, Error *error) {
    const Conditions *conditions = &program->conditions;
    target->options = PTRACE_O_EXITKILL | PTRACE_O_TRACESYSGOOD | PTRACE_O_TRACEEXEC |
                      PTRACE_O_TRACECLONE | PTRACE_O_TRACEFORK | PTRACE_O_TRACEVFORK |
                      (conditions->is_confined ? PTRACE_O_TRACESECCOMP : 0);
    target->launch.program = program;
    target->guard = (Guard){.feed = *feed, .sandbox = &target->launch.sandbox};
    for (int sink = SINK_STANDARD_OUTPUT; sink <= SINK_STANDARD_ERROR; sink++)
        if (sinks_add(&target->guard.sinks, "") != sink)
            return error_set(error, ERROR_RESOURCE, "cannot open a file: %s", strerror(errno));
    // The limits come last, since its memory is ours until it is the program.
    return sandbox_prepare(&target->launch.sandbox, program, error) &&
           program_environment(program, feed->kind, &target->launch.environment, error) &&
           channel_open(&target->guard.channel, error) && make_child(target, error) &&
           await_execution(target, error) && limits_start(&target->limits, conditions, error);
}

Target *target_start(const Program *program, const Feed *feed, Error *error) {
    Target *target = calloc(1, sizeof *target);
    if (target ? launch(target, program, feed, error) : error_no_memory(error))
        return target;
    target_free(target);
    return NULL;
}
