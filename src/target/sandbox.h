// Confines a program with Landlock, which judges the files that it opens, and seccomp, which judges
// its other calls. Both hold whatever the tracer does. docs/safety.md says what that protects.
#pragma once

#include "target/readable.h"
#include "target/syscall_filter.h"

typedef struct {
    bool is_on;
    Readable readable;
    const struct sock_fprog *filter;
    int ruleset;
} Sandbox;

// Does nothing for a program that is not to be confined. sandbox_free is due in any case.
bool sandbox_prepare(Sandbox *sandbox, const Program *program, Error *error);
// In the new child, which makes system calls only. Sets errno if it fails.
bool sandbox_enter(const Sandbox *sandbox);
// Records that the program cannot be confined, for an errno. Returns false.
bool sandbox_fail(const char *what, int cause, Error *error);
void sandbox_free(Sandbox *sandbox);
