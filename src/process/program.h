// How to start the program under study.
#pragma once

#include <stdint.h>
#include <sys/types.h>

#include "support/error.h"
#include "support/list.h"

typedef struct {
    const char *path;
    char *const *arguments;   // from argv[0] to a NULL
    char *const *environment; // NAME=VALUE entries that win over all others, then a NULL; or NULL
    double timeout_seconds;   // for each run
} Program;

typedef struct {
    dev_t device;
    ino_t inode;
} FileId;

static inline bool file_id_equal(FileId a, FileId b) {
    return a.device == b.device && a.inode == b.inode;
}

// A file of ours that the program gets when it opens `original`.
typedef struct {
    FileId original;
    int fd;
} Substitute;

// What one run of the program reads.
typedef struct {
    int standard_input; // a descriptor of ours, or -1 for an empty file
    const Substitute *substitutes;
    size_t substitute_count;
} Feed;

// Finds a command as a shell would. The caller frees the result.
char *program_locate(const char *command, Error *error);

// In a new child: becomes the program, or returns errno.
int program_execute(const Program *program, char *const *environment);

typedef LIST(char *) Environment;

// Ours, with the settings that make runs repeatable, and a final NULL. The strings are borrowed.
bool program_environment(const Program *program, Environment *environment, Error *error);
