// Files in memory that take the place of every file that the program writes. They are numbered in
// the order of their first use, so the same number means the same file in each run.
#pragma once

#include "target/program.h"

enum { SINK_STANDARD_OUTPUT, SINK_STANDARD_ERROR, NO_SINK = -1 };

typedef struct {
    char *path; // absolute; empty for the standard streams
    int fd;
    FileId id;
} Sink;

typedef struct {
    LIST(Sink) files;
} Sinks;

// Returns the new sink's number, or NO_SINK with errno set.
int sinks_add(Sinks *sinks, const char *path);
// Adds a sink with the same path and contents for each of `from`.
bool sinks_copy(Sinks *sinks, const Sinks *from);
int sinks_find_path(const Sinks *sinks, const char *path);
// A sink that had the new path loses its contents. False when memory runs out.
bool sinks_rename(Sinks *sinks, const char *from, const char *to);
int sinks_find_file(const Sinks *sinks, FileId id);
bool sinks_read(const Sinks *sinks, int sink, uint64_t offset, void *bytes, size_t size);
// In bytes, as the program sees it.
uint64_t sinks_length(const Sinks *sinks, int sink);
// The memory that they take.
uint64_t sinks_size(const Sinks *sinks);
bool sinks_hold_text(const Sinks *sinks, int sink);
// The last line of standard error, made printable; empty if there is none.
void sinks_last_complaint(const Sinks *sinks, char *line, size_t size);
void sinks_free(Sinks *sinks);
