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
    int listener; // through which we hand it descriptors
} Sandbox;

// Does nothing for a program that is not to be confined. sandbox_free is due in any case.
bool sandbox_prepare(Sandbox *sandbox, const Program *program, Error *error);
// In the new child, which makes system calls only. It reports on the socket.
bool sandbox_enter(const Sandbox *sandbox, int socket);
// Takes that report.
bool sandbox_await(Sandbox *sandbox, int socket, Error *error);
// Answers the SYSCALL_HAND_OVER that the running thread is about to make, with a copy of `fd`.
void sandbox_hand_over(const Sandbox *sandbox, pid_t thread, int fd, bool closes_on_exec);
void sandbox_free(Sandbox *sandbox);
