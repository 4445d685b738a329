#include "target/sinks.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <unistd.h>

int sinks_add(Sinks *sinks, const char *path) {
    Sink sink = {.path = strdup(path), .fd = memfd_create("bin2onnx", MFD_CLOEXEC)};
    struct stat status;
    if (sink.path && sink.fd >= 0 && fstat(sink.fd, &status) == 0) {
        sink.id = (FileId){status.st_dev, status.st_ino};
        if (list_push(&sinks->files, sink))
            return (int)sinks->files.count - 1;
    }
    free(sink.path);
    if (sink.fd >= 0)
        close(sink.fd);
    return NO_SINK;
}

bool sinks_copy(Sinks *sinks, const Sinks *from) {
    ssize_t sent = 0;
    for (size_t i = 0; sent == 0 && i < from->files.count; i++) {
        const Sink *sink = &from->files.items[i];
        sent = sinks_add(sinks, sink->path) == NO_SINK ? -1 : 1;
        for (off_t offset = 0; sent > 0;)
            sent = sendfile(list_last(&sinks->files)->fd, sink->fd, &offset, 1 << 30);
    }
    return sent == 0;
}

int sinks_find_path(const Sinks *sinks, const char *path) {
    for (size_t i = 0; i < sinks->files.count; i++)
        if (strcmp(sinks->files.items[i].path, path) == 0)
            return (int)i;
    return NO_SINK;
}

static bool set_path(Sink *sink, const char *path) {
    char *copy = strdup(path);
    if (copy) {
        free(sink->path);
        sink->path = copy;
    }
    return copy;
}

bool sinks_rename(Sinks *sinks, const char *from, const char *to) {
    int moved = sinks_find_path(sinks, from);
    int replaced = sinks_find_path(sinks, to);
    if (replaced != NO_SINK && replaced != moved &&
        (ftruncate(sinks->files.items[replaced].fd, 0) != 0 ||
         !set_path(&sinks->files.items[replaced], "/dev/null")))
        return false;
    return moved == NO_SINK || set_path(&sinks->files.items[moved], to);
}

int sinks_find_file(const Sinks *sinks, FileId id) {
    for (size_t i = 0; i < sinks->files.count; i++)
        if (file_id_equal(sinks->files.items[i].id, id))
            return (int)i;
    return NO_SINK;
}

bool sinks_read(const Sinks *sinks, int sink, uint64_t offset, void *bytes, size_t size) {
    return (size_t)sink < sinks->files.count &&
           pread(sinks->files.items[sink].fd, bytes, size, (off_t)offset) == (ssize_t)size;
}

uint64_t sinks_length(const Sinks *sinks, int sink) {
    struct stat status;
    return fstat(sinks->files.items[sink].fd, &status) == 0 ? (uint64_t)status.st_size : 0;
}

uint64_t sinks_size(const Sinks *sinks) {
    uint64_t bytes = 0;
    struct stat status;
    for (size_t i = 0; i < sinks->files.count; i++)
        if (fstat(sinks->files.items[i].fd, &status) == 0)
            bytes += 512 * (uint64_t)status.st_blocks;
    return bytes;
}

// Text may be coloured, and may be UTF-8 if it ends its last line.
bool sinks_hold_text(const Sinks *sinks, int sink) {
    unsigned char bytes[4096];
    unsigned char last = 0;
    bool is_ascii = true;
    ssize_t size;
    for (off_t offset = 0;
         (size = pread(sinks->files.items[sink].fd, bytes, sizeof bytes, offset)) > 0;
         offset += size) {
        for (ssize_t i = 0; i < size; i++) {
            is_ascii &= isascii(bytes[i]);
            if (bytes[i] < ' ' && !isspace(bytes[i]) && bytes[i] != '\033')
                return false;
        }
        last = bytes[size - 1];
    }
    return is_ascii || last == '\n';
}

void sinks_last_complaint(const Sinks *sinks, char *line, size_t size) {
    char tail[1024];
    int fd = sinks->files.items[SINK_STANDARD_ERROR].fd;
    struct stat status = {0};
    fstat(fd, &status);
    off_t start = status.st_size > (off_t)sizeof tail ? status.st_size - (off_t)sizeof tail : 0;
    ssize_t end = pread(fd, tail, sizeof tail, start);
    while (end > 0 && isspace((unsigned char)tail[end - 1]))
        end--;
    ssize_t begin = end;
    for (; begin > 0 && tail[begin - 1] != '\n'; begin--)
        if (!isprint((unsigned char)tail[begin - 1]))
            tail[begin - 1] = '?';
    snprintf(line, size, "%.*s", (int)(end - begin), end > 0 ? tail + begin : "");
}

void sinks_free(Sinks *sinks) {
    FOR_EACH (const Sink *, sink, &sinks->files) {
        free(sink->path);
        close(sink->fd);
    }
    list_free(&sinks->files);
}
