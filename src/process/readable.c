#include "process/readable.h"

#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

// Landlock itself keeps the private parts of other processes in /proc closed.
static const char *const SYSTEM[] = {
    "/usr",
    "/bin",
    "/sbin",
    "/lib",
    "/lib64",
    "/nix/store",
    "/proc",
    "/sys/devices/system",
    "/sys/kernel/mm",
    "/sys/fs/cgroup",
    "/etc/ld.so.cache",
    "/etc/ld.so.preload",
    "/etc/localtime",
    "/dev/null",
    "/dev/zero",
    "/dev/random",
    "/dev/urandom",
};

static const char SEPARATORS[] = " \t\n=,:;<>|&()'\"";

bool readable_covers(const Readable *readable, const char *path) {
    for (size_t i = 0; i < readable->count; i++) {
        size_t length = strlen(readable->items[i]);
        if (strncmp(path, readable->items[i], length) == 0 &&
            (length == 1 || path[length] == '/' || !path[length]))
            return true;
    }
    return false;
}

// What is not there needs no leave.
static bool add(Readable *readable, const char *path) {
    char real[PATH_MAX];
    if (!realpath(path, real) || readable_covers(readable, real))
        return true;
    return list_reserve(readable, readable->count + 1) &&
           (readable->items[readable->count] = strdup(real)) && ++readable->count;
}

// An installed program, or a Python environment's, has its libraries beside its `bin`.
static bool add_folder(Readable *readable, const char *folder) {
    static const char *const BESIDE_BIN[] = {"lib", "lib64", "pyvenv.cfg"};
    const char *name = strrchr(folder, '/') ? strrchr(folder, '/') + 1 : folder;
    bool ok = add(readable, folder);
    for (size_t i = 0; ok && strcmp(name, "bin") == 0 && i < COUNT_OF(BESIDE_BIN); i++) {
        char path[PATH_MAX + 16];
        snprintf(path, sizeof path, "%s/../%s", folder, BESIDE_BIN[i]);
        ok = add(readable, path);
    }
    return ok;
}

static bool add_with_folder(Readable *readable, const char *path) {
    char given[PATH_MAX];
    char real[PATH_MAX];
    snprintf(given, sizeof given, "%s", path);
    return add_folder(readable, dirname(given)) &&
           (!realpath(path, real) || add_folder(readable, dirname(real)));
}

static size_t read_head(const char *path, char *head, size_t room) {
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    ssize_t size = fd < 0 ? 0 : read(fd, head, room - 1);
    if (fd >= 0)
        close(fd);
    head[size > 0 ? size : 0] = '\0';
    return strlen(head);
}

static bool is_program(const char *path) {
    struct stat status;
    char head[5];
    return stat(path, &status) == 0 && S_ISREG(status.st_mode) && access(path, X_OK) == 0 &&
           read_head(path, head, sizeof head) == 4 &&
           (strcmp(head, "\177ELF") == 0 || strncmp(head, "#!", 2) == 0);
}

// A program among the arguments, as after `env` or `taskset`, brings its folder.
static bool add_named(Readable *readable, const char *path) {
    return is_program(path) ? add_with_folder(readable, path) : add(readable, path);
}

// Also finds the paths in --input=FILE, in a list and in the command of `sh -c`. A lone slash or
// dot there is more likely to be no path.
static bool add_argument(Readable *readable, const char *argument) {
    if (access(argument, F_OK) == 0)
        return add_named(readable, argument);
    const char *equals = strchr(argument, '=');
    if (equals && access(equals + 1, F_OK) == 0)
        return add_named(readable, equals + 1);
    bool ok = true;
    for (size_t length; ok && *argument; argument += length + (argument[length] != '\0')) {
        char word[PATH_MAX];
        length = strcspn(argument, SEPARATORS);
        snprintf(word, sizeof word, "%.*s", (int)length, argument);
        ok = strspn(word, "/.") == length || add_named(readable, word);
    }
    return ok;
}

// A script is not to be trusted, so it gets only the programs that it names, without their folders.
// Beyond its interpreter they must be ELF files, which anyone may read.
static bool add_script_programs(Readable *readable, const char *script) {
    char text[1 << 14];
    if (read_head(script, text, sizeof text) < 3 || strncmp(text, "#!", 2) != 0)
        return true;
    bool ok = true;
    char *rest = text + 2;
    for (int i = 0; ok; i++) {
        const char *word = strtok_r(i == 0 ? rest : NULL, SEPARATORS, &rest);
        if (!word)
            break;
        char head[2];
        bool is_wanted = is_program(word) &&
                         (i == 0 || (read_head(word, head, sizeof head) == 1 && head[0] != '#'));
        ok = !is_wanted || add(readable, word);
    }
    return ok;
}

bool readable_find(const Program *program, Readable *readable) {
    bool ok = true;
    for (size_t i = 0; ok && i < COUNT_OF(SYSTEM); i++)
        ok = add(readable, SYSTEM[i]);
    ok = ok && add_with_folder(readable, program->path) &&
         add_script_programs(readable, program->path);
    for (char *const *argument = program->arguments + 1; ok && *argument; argument++)
        ok = add_argument(readable, *argument);
    for (char *const *entry = program->conditions.environment; ok && entry && *entry; entry++)
        ok = add_argument(readable, strchr(*entry, '=') + 1);
    for (char *const *path = program->conditions.readable; ok && path && *path; path++)
        ok = add(readable, *path);
    return ok && (!program->companion || add(readable, program->companion));
}

void readable_free(Readable *readable) {
    for (size_t i = 0; i < readable->count; i++)
        free(readable->items[i]);
    list_free(readable);
}
