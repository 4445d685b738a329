#include "cli/output_file.h"

#include <errno.h>
#include <libgen.h>
#include <limits.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "support/interruption.h"

enum { MAX_STAGED = 8 };

typedef struct {
    char target[PATH_MAX], temporary[PATH_MAX + 32];
} Staged;

static Staged staged[MAX_STAGED];
static atomic_int staged_count;
static const char *_Atomic made_folder;

static bool cannot_write(const char *path, int cause, Error *error) {
    return error_set(error, ERROR_INPUT, "cannot write %s: %s", path, strerror(cause));
}

// A link keeps pointing at the new file.
static bool resolve(const char *path, char target[PATH_MAX]) {
    return realpath(path, target) || snprintf(target, PATH_MAX, "%s", path) < PATH_MAX;
}

bool output_is_same_file(const char *path, const char *other) {
    struct stat a;
    struct stat b;
    return stat(path, &a) == 0 && stat(other, &b) == 0 && S_ISREG(a.st_mode) &&
           a.st_dev == b.st_dev && a.st_ino == b.st_ino;
}

bool output_check(const char *path, Error *error) {
    struct stat status;
    bool exists = stat(path, &status) == 0;
    char target[PATH_MAX];
    if (!path[0] || !resolve(path, target))
        return cannot_write(path, path[0] ? ENAMETOOLONG : ENOENT, error);
    if (exists ? S_ISDIR(status.st_mode) : path[strlen(path) - 1] == '/')
        return cannot_write(path, EISDIR, error);
    if ((exists && access(path, W_OK) != 0) || (!exists && errno != ENOENT) ||
        ((!exists || S_ISREG(status.st_mode)) && access(dirname(target), W_OK | X_OK) != 0))
        return cannot_write(path, errno, error);
    return true;
}

static bool write_and_close(FILE *out, bool syncs, const char *path, OutputWriter *writer,
                            const void *context, Error *error) {
    Error cause = {0};
    bool ok = writer(context, out, &cause);
    if (ferror(out) || fflush(out) != 0 || (ok && syncs && fsync(fileno(out)) != 0))
        ok = cannot_write(path, errno, error);
    else if (!ok)
        *error = cause;
    return (fclose(out) == 0 || cannot_write(path, errno, error)) && ok;
}

// Makes system calls only, as a signal's handler may.
void output_discard(void) {
    for (int count = atomic_exchange(&staged_count, 0); count > 0; count--)
        unlink(staged[count - 1].temporary);
    const char *folder = atomic_exchange(&made_folder, NULL);
    if (folder)
        rmdir(folder);
}

bool output_check_folder(const char *path, Error *error) {
    char parent[PATH_MAX];
    snprintf(parent, sizeof parent, "%s", path);
    return access(path, F_OK) == 0 ||
           (errno == ENOENT && access(dirname(parent), W_OK | X_OK) == 0) ||
           cannot_write(path, errno, error);
}

bool output_stage_folder(const char *path, Error *error) {
    on_interruption(output_discard);
    if (mkdir(path, 0777) != 0)
        return errno == EEXIST || cannot_write(path, errno, error);
    made_folder = path;
    return true;
}

static bool write_beside(const char *path, mode_t mode, OutputWriter *writer, const void *context,
                         Error *error) {
    if (staged_count == MAX_STAGED)
        return error_set(error, ERROR_INTERNAL, "too many output files");
    Staged *file = &staged[staged_count];
    char folder[PATH_MAX];
    if (!resolve(path, file->target))
        return cannot_write(path, ENAMETOOLONG, error);
    snprintf(file->temporary, sizeof file->temporary, "%s/.bin2onnx-XXXXXX",
             dirname(memcpy(folder, file->target, sizeof folder)));
    on_interruption(output_discard);
    staged_count++;
    int fd = mkstemp(file->temporary);
    if (fd < 0) {
        staged_count--;
        return cannot_write(path, errno, error);
    }
    FILE *out = fchmod(fd, mode) == 0 || errno == EPERM ? fdopen(fd, "wb") : NULL;
    if (out)
        return write_and_close(out, true, path, writer, context, error);
    cannot_write(path, errno, error);
    close(fd);
    return false;
}

bool output_stage(const char *path, OutputWriter *writer, const void *context, Error *error) {
    struct stat status;
    bool exists = stat(path, &status) == 0;
    if (exists && !S_ISREG(status.st_mode)) {
        FILE *out = fopen(path, "wbe");
        return out ? write_and_close(out, false, path, writer, context, error)
                   : cannot_write(path, errno, error);
    }
    mode_t mask = umask(0);
    umask(mask);
    return write_beside(path, exists ? status.st_mode & 0777 : 0666 & ~mask, writer, context,
                        error);
}

bool output_commit(Error *error) {
    for (; staged_count > 0; staged_count--) {
        const Staged *file = &staged[staged_count - 1];
        if (rename(file->temporary, file->target) != 0)
            return cannot_write(file->target, errno, error);
    }
    made_folder = NULL;
    return true;
}
