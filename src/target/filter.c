#include "target/filter.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "support/file.h"

enum { NOT_FOUND = 127 };

static _Noreturn void become(char *const *command, int input, int output, unsigned seconds) {
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    signal(SIGALRM, SIG_DFL);
    alarm(seconds);
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    int silence = open("/dev/null", O_WRONLY | O_CLOEXEC);
    if (silence >= 0 && dup2(input, STDIN_FILENO) >= 0 && dup2(output, STDOUT_FILENO) >= 0 &&
        dup2(silence, STDERR_FILENO) >= 0)
        execvp(command[0], command);
    _exit(NOT_FOUND);
}

static int run(char *const *command, int input, int output, unsigned seconds) {
    pid_t child = fork();
    if (child == 0)
        become(command, input, output, seconds);
    int status = -1;
    while (child > 0 && waitpid(child, &status, 0) < 0 && errno == EINTR)
        continue;
    return status == 0                                             ? 0
           : WIFEXITED(status) && WEXITSTATUS(status) == NOT_FOUND ? ENOENT
           : WIFSIGNALED(status) && WTERMSIG(status) == SIGALRM    ? ETIMEDOUT
                                                                   : EIO;
}

static char *read_whole(int fd) {
    off_t size = lseek(fd, 0, SEEK_END);
    char *text = size >= 0 ? calloc((size_t)size + 1, 1) : NULL;
    if (text && pread(fd, text, (size_t)size, 0) == size)
        return text;
    free(text);
    return NULL;
}

char *filter_run(char *const *command, const char *input, size_t size, unsigned seconds,
                 int *failure) {
    AUTO_CLOSE int source = memfd_create("filter-input", MFD_CLOEXEC);
    AUTO_CLOSE int sink = memfd_create("filter-output", MFD_CLOEXEC);
    *failure = source >= 0 && sink >= 0 && pwrite(source, input, size, 0) == (ssize_t)size
                   ? run(command, source, sink, seconds)
                   : EIO;
    char *text = *failure ? NULL : read_whole(sink);
    *failure = text || *failure ? *failure : EIO;
    return text;
}
