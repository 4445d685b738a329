#include "target/readable.h"

#include <dirent.h>
#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "support/file.h"
#include "support/text.h"

// For /proc, see proc_files.h.
static const char *const SYSTEM[] = {
    "/usr",
    "/bin",
    "/sbin",
    "/lib",
    "/lib64",
    "/nix/store",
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

// Whoever made the program may have made the links in and beside its folder too.
typedef struct {
    Readable *readable;
    Readable homes; // the folders of the programs
    bool takes_only_programs;
} Finder;

static bool is_beneath(const char *path, const char *folder, size_t length) {
    return strncmp(path, folder, length) == 0 &&
           (length == 1 || path[length] == '/' || !path[length]);
}

bool readable_covers(const Readable *readable, const char *path) {
    for (size_t i = 0; i < readable->count; i++)
        if (is_beneath(path, readable->items[i], strlen(readable->items[i])))
            return true;
    return false;
}

static bool push(Readable *list, const char *real) {
    return list_reserve(list, list->count + 1) && (list->items[list->count] = strdup(real)) &&
           ++list->count;
}

// A path that does not exist needs no rule.
static bool add(Readable *readable, const char *path) {
    char real[PATH_MAX];
    return !realpath(path, real) || readable_covers(readable, real) || push(readable, real);
}

static bool is_link(const char *path) {
    struct stat status;
    return lstat(path, &status) == 0 && S_ISLNK(status.st_mode);
}

// As `add`, but only --allow-read opens /proc, also where the root folder is named.
static bool add_implied(Readable *readable, const char *path) {
    char real[PATH_MAX];
    if (!realpath(path, real) || is_beneath(real, "/proc", strlen("/proc")))
        return true;
    DIR *root = strcmp(real, "/") == 0 ? opendir(real) : NULL;
    if (!root)
        return strcmp(real, "/") == 0 || add(readable, real);
    bool ok = true;
    for (const struct dirent *entry; ok && (entry = readdir(root));) {
        snprintf(real, sizeof real, "/%s", entry->d_name);
        ok = strspn(real, "/.") == strlen(real) || is_link(real) || add_implied(readable, real);
    }
    closedir(root);
    return ok;
}

// Whether the folder is a program's, is in one, holds one, or is in a `lib` beside one.
static bool is_near_home(const Finder *finder, const char *folder) {
    for (size_t i = 0; i < finder->homes.count; i++) {
        const char *home = finder->homes.items[i], *name = strrchr(home, '/');
        size_t outer = (size_t)(name - home);
        bool is_beside = outer > 0 && is_beneath(folder, home, outer) &&
                         (!folder[outer] || text_starts_with(folder + outer, "/lib"));
        if (is_beside || is_beneath(folder, home, strlen(home)))
            return true;
    }
    return false;
}

// What such a link leads to is readable only if it is so anyway.
static bool passes_untrusted_link(const Finder *finder, const char *path) {
    char part[PATH_MAX], folder[PATH_MAX];
    snprintf(part, sizeof part, "%s", path);
    for (char *at = part; strspn(at, "/.") < strlen(at);) {
        // A slash at the end would make lstat follow the link.
        for (size_t length = strlen(at); at[length - 1] == '/';)
            at[--length] = '\0';
        bool is_a_link = is_link(at);
        at = dirname(at);
        if (is_a_link && realpath(at, folder) && is_near_home(finder, folder))
            return true;
    }
    return false;
}

// An installed program, or a Python environment's, has its libraries beside its `bin`.
static bool add_folder(Finder *finder, const char *folder) {
    static const char *const BESIDE_BIN[] = {"lib", "lib64", "pyvenv.cfg"};
    char real[PATH_MAX];
    if (!realpath(folder, real))
        return true;
    bool is_bin = strcmp(strrchr(real, '/'), "/bin") == 0;
    // The links of /usr/bin are the system's.
    bool ok = strcmp(real, "/") == 0 || (is_bin && readable_covers(finder->readable, real)) ||
              push(&finder->homes, real);
    for (size_t i = 0; ok && is_bin && i < COUNT_OF(BESIDE_BIN); i++) {
        char path[PATH_MAX + 16];
        snprintf(path, sizeof path, "%s/../%s", real, BESIDE_BIN[i]);
        ok = is_link(path) || add(finder->readable, path);
    }
    return ok && add_implied(finder->readable, real);
}

static bool add_with_folder(Finder *finder, const char *path) {
    char given[PATH_MAX];
    char real[PATH_MAX];
    snprintf(given, sizeof given, "%s", path);
    return add_folder(finder, dirname(given)) &&
           (!realpath(path, real) || add_folder(finder, dirname(real)));
}

static bool is_program(const char *path) {
    struct stat status;
    char head[5];
    return stat(path, &status) == 0 && S_ISREG(status.st_mode) && access(path, X_OK) == 0 &&
           file_read_text(path, head, sizeof head) == 4 &&
           (strcmp(head, "\177ELF") == 0 || strncmp(head, "#!", 2) == 0);
}

// A program among the arguments, as after `env` or `taskset`, brings its folder.
static bool add_named(Finder *finder, const char *path) {
    if (passes_untrusted_link(finder, path))
        return true;
    return is_program(path) ? add_with_folder(finder, path)
                            : finder->takes_only_programs || add_implied(finder->readable, path);
}

// Also finds the paths in --input=FILE, in a list and in the command of `sh -c`. A lone slash or
// dot there is more likely to be no path.
static bool add_argument(Finder *finder, const char *argument) {
    if (access(argument, F_OK) == 0)
        return add_named(finder, argument);
    const char *equals = strchr(argument, '=');
    if (equals && access(equals + 1, F_OK) == 0)
        return add_named(finder, equals + 1);
    bool ok = true;
    for (size_t length; ok && *argument; argument += length + (argument[length] != '\0')) {
        char word[PATH_MAX];
        length = strcspn(argument, SEPARATORS);
        snprintf(word, sizeof word, "%.*s", (int)length, argument);
        ok = strspn(word, "/.") == length || add_named(finder, word);
    }
    return ok;
}

static bool add_arguments(Finder *finder, const Program *program) {
    bool ok = true;
    for (char *const *argument = program->arguments + 1; ok && *argument; argument++)
        ok = add_argument(finder, *argument);
    for (char *const *entry = program->conditions.environment; ok && entry && *entry; entry++)
        ok = add_argument(finder, strchr(*entry, '=') + 1);
    return ok;
}

// The packages of the virtual environment that has this `bin`, if it is one, and the standard
// library of the Python that it was made from. Anyone may have made it, so it brings nothing else.
static bool add_python_environment(Readable *readable, const char *bin) {
    char path[PATH_MAX + 32], python[PATH_MAX];
    snprintf(path, sizeof path, "%s/../pyvenv.cfg", bin);
    if (is_link(path) || access(path, F_OK) != 0)
        return true;
    bool ok = add(readable, path);
    snprintf(path, sizeof path, "%s/../lib", bin);
    ok = ok && (is_link(path) || add(readable, path));
    snprintf(path, sizeof path, "%s/python3", bin);
    if (!ok || !realpath(path, python) || !is_program(python))
        return ok;
    char *name = strrchr(python, '/');
    *name++ = '\0';
    if (!text_starts_with(name, "python3"))
        return true;
    char library[2 * PATH_MAX + 16], real[PATH_MAX];
    snprintf(library, sizeof library, "%s/../lib/%s", python, name);
    return add(readable, path) &&
           (!realpath(library, real) || strcmp(strrchr(real, '/') + 1, name) != 0 ||
            add(readable, real));
}

// An active one is where `env python3` looks first.
static bool add_active_environment(Readable *readable) {
    const char *path = getenv("PATH");
    char bin[PATH_MAX];
    snprintf(bin, sizeof bin, "%.*s", path ? (int)strcspn(path, ":") : 0, path ? path : "");
    return !bin[0] || add_python_environment(readable, bin);
}

// A script is not to be trusted, so it gets only the programs that it names, without their folders.
// They must be ELF files, which anyone may read, unless the kernel takes them for its interpreter.
static bool add_script_programs(const Finder *finder, const char *script) {
    char text[1 << 14];
    if (file_read_text(script, text, sizeof text) < 3 || strncmp(text, "#!", 2) != 0)
        return true;
    bool ok = true;
    char *rest = text + 2;
    for (int i = 0; ok; i++) {
        const char *word = strtok_r(i == 0 ? rest : NULL, i == 0 ? " \t\n" : SEPARATORS, &rest);
        if (!word)
            break;
        char head[2];
        bool is_wanted =
            is_program(word) && ((i == 0 && !passes_untrusted_link(finder, word)) ||
                                 (file_read_text(word, head, sizeof head) == 1 && head[0] != '#'));
        char folder[PATH_MAX];
        snprintf(folder, sizeof folder, "%s", word);
        ok = !is_wanted || (add(finder->readable, word) &&
                            add_python_environment(finder->readable, dirname(folder)));
    }
    return ok && add_active_environment(finder->readable);
}

bool readable_find(const Program *program, Readable *readable) {
    // The programs come first, since their folders tell which links to distrust.
    Finder finder = {readable, .takes_only_programs = true};
    bool ok = true;
    for (size_t i = 0; ok && i < COUNT_OF(SYSTEM); i++)
        ok = add(readable, SYSTEM[i]);
    ok = ok && add_with_folder(&finder, program->path) && add_arguments(&finder, program);
    finder.takes_only_programs = false;
    ok = ok && add_arguments(&finder, program) && add_script_programs(&finder, program->path);
    for (char *const *path = program->conditions.readable; ok && path && *path; path++)
        ok = add(readable, *path);
    readable_free(&finder.homes);
    return ok && (!program->companion || add(readable, program->companion));
}

void readable_free(Readable *readable) {
    for (size_t i = 0; i < readable->count; i++)
        free(readable->items[i]);
    list_free(readable);
}
