// How to start the program under study.
#pragma once

#include <stdint.h>
#include <sys/types.h>

#include "support/error.h"
#include "support/list.h"

typedef struct LimitLog LimitLog;
typedef struct Snapshots Snapshots;

// What a run is given, and held to. The lists end with a NULL, and may be NULL.
typedef struct {
    char *const *environment; // NAME=VALUE entries that win over all others
    double timeout_seconds;
    uint64_t memory_bytes; // 0 for no limit
    bool is_confined;
    char *const *readable; // files and folders beyond the usual ones
    LimitLog *limit_log;   // learns of a limit that the run passes; may be NULL
    Snapshots *snapshots;  // see subject.h; may be NULL
} Conditions;

typedef struct {
    const char *path;
    char *const *arguments; // from argv[0] to a NULL
    Conditions conditions;
    const char *companion; // a file that it reads without being told to, or NULL
} Program;

enum { REFUSED_PATH_BYTES = 256 };

// What a confined program has tried in vain.
typedef struct {
    // The last file, and the last folder, that exists, is not the system's, and may not be read.
    char path[REFUSED_PATH_BYTES], folder[REFUSED_PATH_BYTES];
    bool wanted_network;
} Refusals;

typedef struct {
    dev_t device;
    ino_t inode;
} FileId;

static inline bool file_id_equal(FileId a, FileId b) {
    return a.device == b.device && a.inode == b.inode;
}

// Whether the path leads to that file.
bool file_is_at(FileId id, const char *path);
// Opens the file of one of our descriptors again, which gives a position of its own. -1 on failure.
int file_reopen(int fd, int flags);

// A file of ours that the program gets when it opens `original`.
typedef struct {
    FileId original, copy;
    int fd;
} Substitute;

typedef enum {
    // AVX-512 is hidden, so that the run can be interpreted, and so are all processors but one. Its
    // addresses, and what it gets from
    // getrandom and /dev/urandom, are those of every such run.
    RUN_REPEATABLE,
    RUN_FRESH, // the same, but never from a snapshot, and with random numbers of its own
    RUN_PLAIN, // as the user would start it; its addresses may be any
} RunKind;

// What one run of the program reads.
typedef struct {
    int standard_input; // a descriptor of ours, or -1 for an empty file
    const Substitute *substitutes;
    size_t substitute_count;
    RunKind kind;
    bool stops_before_input; // once, when a thread is about to read a substitute
} Feed;

// The number of the substitute that is this file, or -1.
int feed_find_copy(const Feed *feed, FileId file);

// Finds a command as a shell would. The caller frees the result.
char *program_locate(const char *command, Error *error);

// In a new child: becomes the program, or returns errno.
int program_execute(const Program *program, char *const *environment);

typedef LIST(char *) Environment;

// With the settings that make runs repeatable, and a final NULL. The strings are borrowed.
bool program_environment(const Program *program, RunKind kind, Environment *environment,
                         Error *error);
