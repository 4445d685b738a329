#include "target/launch.h"

#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <unistd.h>

enum { OUR_END, ITS_END };

static int become_program(void *argument) {
    const Launch *launch = argument;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    setsid(); // the terminal's signals are for us
    // Unlike close and read, these leave alone the state of the thread that made us.
    syscall(SYS_close, launch->gate[OUR_END]);
    int input = launch->streams[STDIN_FILENO];
    dup2(input >= 0 ? input : open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO);
    dup2(launch->streams[STDOUT_FILENO], STDOUT_FILENO);
    dup2(launch->streams[STDERR_FILENO], STDERR_FILENO);
    close_range(STDERR_FILENO + 1, ~0U, CLOSE_RANGE_CLOEXEC);
    char released;
    if (!sandbox_enter(&launch->sandbox, launch->gate[ITS_END]) ||
        syscall(SYS_read, launch->gate[ITS_END], &released, 1) != 1)
        return ECHILD;
    return program_execute(launch->program, launch->environment.items);
}

bool launch_child(Launch *launch, const Program *program, const int streams[3], pid_t *child,
                  Error *error) {
    launch->program = program;
    launch->gate[OUR_END] = -1;
    memcpy(launch->streams, streams, sizeof launch->streams);
    if (!sandbox_prepare(&launch->sandbox, program, error) ||
        !program_environment(program, &launch->environment, error))
        return false;
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, launch->gate) != 0)
        return error_set(error, ERROR_RESOURCE, "cannot open a file: %s", strerror(errno));
    // A fork would copy our page tables, and make each page that we then write fault again.
    *child = clone(become_program, launch->stack + LAUNCH_STACK_BYTES, CLONE_VM | SIGCHLD, launch);
    bool ok = *child > 0 || error_set(error, ERROR_RESOURCE, "cannot fork: %s", strerror(errno));
    close(launch->gate[ITS_END]);
    return ok && sandbox_await(&launch->sandbox, launch->gate[OUR_END], error);
}

bool launch_release(Launch *launch) {
    return send(launch->gate[OUR_END], "", 1, MSG_NOSIGNAL) == 1;
}

void launch_free(Launch *launch) {
    if (launch->program && launch->gate[OUR_END] >= 0)
        close(launch->gate[OUR_END]);
    list_free(&launch->environment);
    sandbox_free(&launch->sandbox);
}
