// Decides what becomes of each system call. It makes changes to files appear to work, and hands the
// program our substitutes and its libraries.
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
    pid_t former_id; // in a copy, the number of the process that was started; else 0
    struct {
        uint64_t count; // of the words that it has had
        bool has_opened_device;
    } randomness;
} Guard;

typedef enum {
    GUARD_ALLOW,
    GUARD_CHANGE,    // make the call as the guard has changed it
    GUARD_POSTPONE,  // put the thread back to just before the call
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
// For a call that has returned. Allocators place memory by random numbers, and engines share out
// work by the number of processors, so those must repeat.
void guard_change_answer(Guard *guard, TargetThread *thread, const Syscall *call);
void guard_free(Guard *guard);
