// Small helpers for files and their paths.
#pragma once

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

// These close a local descriptor or stream when its block is left, unless it is negative or NULL.
#define AUTO_CLOSE __attribute__((cleanup(close_descriptor_at)))
#define AUTO_FCLOSE __attribute__((cleanup(close_stream_at)))

static inline void close_descriptor_at(const int *fd) {
    if (*fd >= 0)
        close(*fd);
}

static inline void close_stream_at(FILE *const *stream) {
    if (*stream)
        fclose(*stream);
}

// Reads the start of a file as a string, which is empty on failure. Returns its length.
static inline size_t file_read_text(const char *path, char *text, size_t room) {
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    ssize_t size = fd < 0 ? 0 : read(fd, text, room - 1);
    text[size > 0 ? size : 0] = '\0';
    return strlen(text);
}

static inline const char *path_last_part(const char *path) {
    return strrchr(path, '/') ? strrchr(path, '/') + 1 : path;
}
