// Makes changes to files appear to work, and hands the program our substitutes and its libraries.
// This is a courtesy to the program. What protects the user is the sandbox.
#pragma once

#include "isa/x86/registers.h"
#include "target/sandbox.h"
#include "target/sinks.h"

typedef struct {
    Sinks sinks;
    Sinks scratch; // the files in memory that it has asked for; they count as its memory
    Feed feed;
    const Sandbox *sandbox;
    Refusals refusals;
} Guard;

typedef enum {
    GUARD_ALLOW,
    GUARD_CHANGED, // make the call with its new arguments
    GUARD_ANSWERED // skip the call and return its `result`
} GuardVerdict;

// `stack` is the thread's stack pointer: a new path may be written below it. If the call becomes
// SYSCALL_HAND_OVER, its arguments are a new descriptor of ours and the flags that it was opened
// with.
GuardVerdict guard_syscall(Guard *guard, pid_t thread, uint64_t stack, Syscall *call);
