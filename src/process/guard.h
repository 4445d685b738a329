// Keeps the program's system calls from changing files, and hands it our substitutes.
#pragma once

#include "process/registers.h"
#include "process/sinks.h"

typedef enum {
    GUARD_ALLOW,
    GUARD_CHANGED, // make the call with its new arguments
    GUARD_ANSWERED // skip the call and return its `result`
} GuardVerdict;

// `stack` is the thread's stack pointer: a new path is written below it.
GuardVerdict guard_syscall(Sinks *sinks, const Feed *feed, pid_t thread, uint64_t stack,
                           Syscall *call);
