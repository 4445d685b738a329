#include "cli/output_file.h"

#include <errno.h>
#include <libgen.h>
#include <limits.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static bool cannot_write(const char *path, int cause, Error *error) {
    return error_set(error, ERROR_INPUT, "cannot write %s: %s", path, strerror(cause));
}

// A link keeps pointing at the new file.
static bool resolve(const char *path, char target[PATH_MAX]) {
    return realpath(path, target) || snprintf(target, PATH_MAX, "%s", path) < PATH_MAX;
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

static bool replace(const char *path, mode_t mode, OutputWriter *writer, const void *context,
                    Error *error) {
    char target[PATH_MAX];
    char folder[PATH_MAX];
    char temporary[PATH_MAX + 32];
    if (!resolve(path, target))
        return cannot_write(path, ENAMETOOLONG, error);
    snprintf(temporary, sizeof temporary, "%s/.bin2onnx-XXXXXX",
             dirname(memcpy(folder, target, sizeof folder)));
    int fd = mkstemp(temporary);
    if (fd < 0)
        return cannot_write(path, errno, error);
    FILE *out = fchmod(fd, mode) == 0 || errno == EPERM ? fdopen(fd, "wb") : NULL;
    bool ok = out ? write_and_close(out, true, path, writer, context, error)
                  : cannot_write(path, errno, error);
    ok = ok && (rename(temporary, target) == 0 || cannot_write(path, errno, error));
    if (!out)
        close(fd);
    if (!ok)
        unlink(temporary);
    return ok;
}

bool output_write(const char *path, OutputWriter *writer, const void *context, Error *error) {
    struct stat status;
    bool exists = stat(path, &status) == 0;
    if (exists && !S_ISREG(status.st_mode)) {
        FILE *out = fopen(path, "wbe");
        return out ? write_and_close(out, false, path, writer, context, error)
                   : cannot_write(path, errno, error);
    }
    mode_t mask = umask(0);
    umask(mask);
    // Past a limit on file size, the write should fail rather than kill us with a file half made.
    signal(SIGXFSZ, SIG_IGN);
    return replace(path, exists ? status.st_mode & 0777 : 0666 & ~mask, writer, context, error);
}
