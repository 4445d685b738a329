#include "target/program.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/personality.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "isa/x86/narrowing.h"
#include "support/text.h"

static char *const REPEATABLE_SETTINGS[] = {
    // Lazy binding saves the vector registers in a form that the interpreter does not follow.
    "LD_BIND_NOW=1",
    // Workers that spin only waste interpreted time.
    "OMP_NUM_THREADS=1",
    "OPENBLAS_NUM_THREADS=1",
    "TVM_NUM_THREADS=1",
    // The order of a Python set decides where later objects lie.
    "PYTHONHASHSEED=0",
    NULL,
};

bool file_is_at(FileId id, const char *path) {
    struct stat status;
    return stat(path, &status) == 0 && file_id_equal(id, (FileId){status.st_dev, status.st_ino});
}

int file_reopen(int fd, int flags) {
    char link[32];
    snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    flags &= ~(O_CREAT | O_EXCL | O_NOFOLLOW | O_DIRECT | O_TMPFILE | O_PATH);
    return open(link, flags | O_CLOEXEC);
}

int feed_find_copy(const Feed *feed, FileId file) {
    for (size_t i = 0; i < feed->substitute_count; i++)
        if (file_id_equal(feed->substitutes[i].copy, file))
            return (int)i;
    return -1;
}

char *program_locate(const char *command, Error *error) {
    char *path = NULL;
    if (strchr(command, '/')) {
        path = strdup(command);
        if (!path)
            (void)error_no_memory(error);
        return path;
    }
    for (const char *folder = getenv("PATH"); folder && *folder;) {
        int length = (int)strcspn(folder, ":");
        if (asprintf(&path, "%.*s/%s", length, folder, command) < 0) {
            (void)error_no_memory(error);
            return NULL;
        }
        if (length > 0 && access(path, X_OK) == 0)
            return path;
        free(path);
        folder += length + (folder[length] == ':');
    }
    if (access(command, F_OK) == 0)
        error_record(error, ERROR_INPUT, "%s is not in PATH; write ./%s", command, command);
    else
        error_record(error, ERROR_INPUT, "cannot find %s: no such file or command", command);
    return NULL;
}

// The rest of the user's environment may hold secrets.
static const char *const NEEDED_TO_LOAD[] = {
    "PATH=", "LD_LIBRARY_PATH=", "MKL_NUM_THREADS=", "TVM_BIND_THREADS=", NULL};

static bool add_new_names(Environment *environment, char *const *entries, bool takes_all) {
    size_t earlier = environment->count;
    for (; entries && *entries; entries++) {
        size_t name_length = strcspn(*entries, "=") + 1;
        bool taken = false;
        for (size_t i = 0; i < earlier && !taken; i++)
            taken = strncmp(environment->items[i], *entries, name_length) == 0;
        if (!taken && (takes_all || text_starts_with_any(*entries, NEEDED_TO_LOAD)) &&
            !list_push(environment, *entries))
            return false;
    }
    return true;
}

bool program_environment(const Program *program, RunKind kind, Environment *environment,
                         Error *error) {
    char *const narrow[] = {NARROW_LIBC_SETTING, NARROW_NUMPY_SETTING,
                            narrowing_is_needed() ? NARROW_OPENBLAS_SETTING : NULL, NULL};
    const Conditions *conditions = &program->conditions;
    return (add_new_names(environment, conditions->environment, true) &&
            (kind == RUN_PLAIN || add_new_names(environment, narrow, true)) &&
            add_new_names(environment, REPEATABLE_SETTINGS, true) &&
            add_new_names(environment, environ, !conditions->is_confined) &&
            list_push(environment, NULL)) ||
           error_no_memory(error);
}

int program_execute(const Program *program, char *const *environment) {
    // The checks look for tensors at the addresses where an earlier run had them. If this is
    // refused, ptrace/layout.c sees to that.
    personality(ADDR_NO_RANDOMIZE);
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
    // What it writes stays in memory.
    rlim_t most = program->conditions.memory_bytes + (1 << 20);
    if (program->conditions.memory_bytes)
        setrlimit(RLIMIT_FSIZE, &(struct rlimit){most, most});
    execve(program->path, program->arguments, environment);
    return errno;
}
