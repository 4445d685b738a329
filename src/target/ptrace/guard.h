// Makes changes to files appear to work, and hands the program our substitutes and its libraries.
// This is a courtesy to the program. What protects the user is the sandbox.
#pragma once

#include "target/ptrace/channel.h"
#include "target/sandbox.h"

typedef struct {
    Sinks sinks;
    Sinks scratch; // the files in memory that it has asked for; they count as its memory
    Feed feed;
    Channel channel;
    const Sandbox *sandbox;
    Refusals refusals;
} Guard;

typedef enum {
    GUARD_ALLOW,
    GUARD_CHANGE,    // make the call as the guard has changed it
    GUARD_ANSWER,    // skip the call and return `value`
    GUARD_HAND_OVER, // skip it and return a copy of our descriptor `value`, which is then closed
} GuardAction;

typedef struct {
    GuardAction action;
    int64_t value;
    bool closes_on_exec; // the copy
} GuardVerdict;

// For a call that the thread has just entered.
GuardVerdict guard_syscall(Guard *guard, const TargetThread *thread, Syscall *call);
void guard_free(Guard *guard);
