#include "host/scratch.h"

#include <ctype.h>
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "support/file.h"
#include "support/interruption.h"

static char folder[PATH_MAX];
static pid_t owner;

// Makes system calls only, as a signal's handler may.
void scratch_remove(void) {
    if (!folder[0] || getpid() != owner)
        return;
    _Alignas(struct dirent64) char entries[4096];
    int fd = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    for (ssize_t size; (size = getdents64(fd, entries, sizeof entries)) > 0;)
        for (ssize_t at = 0; at < size; at += ((struct dirent64 *)(entries + at))->d_reclen)
            unlinkat(fd, ((struct dirent64 *)(entries + at))->d_name, 0);
    close(fd);
    rmdir(folder);
    folder[0] = '\0';
}

static bool make_folder(Error *error) {
    const char *parent = getenv("TMPDIR");
    parent = parent && parent[0] ? parent : "/tmp";
    char pattern[PATH_MAX];
    snprintf(pattern, sizeof pattern, "%s/bin2onnx-XXXXXX", parent);
    if (!mkdtemp(pattern) || !realpath(pattern, folder)) {
        folder[0] = '\0';
        return error_set(error, ERROR_INPUT,
                         "cannot make a scratch folder in %s: %s; set TMPDIR to another", parent,
                         strerror(errno));
    }
    owner = getpid();
    on_interruption(scratch_remove);
    return true;
}

static bool cannot_write(Error *error) {
    return error_set(error, ERROR_INPUT, "cannot write in %s: %s; set TMPDIR to another folder",
                     folder, strerror(errno));
}

int scratch_create(const char *name, char path[PATH_MAX], Error *error) {
    static unsigned clashes;
    if (!folder[0] && !make_folder(error))
        return -1;
    char plain[100];
    snprintf(plain, sizeof plain, "%s", path_last_part(name));
    for (char *c = plain; *c; c++)
        *c = isalnum((unsigned char)*c) || (c > plain && strchr(".-+", *c)) ? *c : '_';
    for (bool is_numbered = !plain[0];; is_numbered = true) {
        int length = is_numbered ? snprintf(path, PATH_MAX, "%s/%u-%s", folder, ++clashes, plain)
                                 : snprintf(path, PATH_MAX, "%s/%s", folder, plain);
        errno = ENAMETOOLONG;
        int fd = length < PATH_MAX ? open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0700) : -1;
        if (fd >= 0)
            return fd;
        if (errno != EEXIST) {
            cannot_write(error);
            return -1;
        }
    }
}

bool scratch_append(int fd, const void *bytes, size_t size, Error *error) {
    for (size_t done = 0; done < size;) {
        ssize_t count = write(fd, (const char *)bytes + done, size - done);
        if (count <= 0)
            return cannot_write(error);
        done += (size_t)count;
    }
    return true;
}

bool scratch_write(const char *name, const void *bytes, size_t size, char path[PATH_MAX],
                   Error *error) {
    AUTO_CLOSE int fd = scratch_create(name, path, error);
    return fd >= 0 && scratch_append(fd, bytes, size, error);
}
