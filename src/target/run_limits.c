#include "target/run_limits.h"

#include <signal.h>
#include <unistd.h>

#include "support/clock.h"
#include "support/deadline.h"
#include "target/memory_use.h"

// In this time a program fills some tens of megabytes.
static const double POLL_SECONDS = 0.02;

static void kill_all(Limits *limits, Limit passed) {
    Limit none = LIMIT_NONE;
    atomic_compare_exchange_strong(&limits->passed, &none, passed);
    for (int i = 0; i < MAX_TASKS; i++) {
        pid_t task = limits->tasks[i];
        if (task)
            kill(task, SIGKILL);
    }
}

static uint64_t memory_of_program(const Limits *limits) {
    pid_t counted[MAX_TASKS];
    int count = 0;
    uint64_t bytes = limits->written_bytes;
    for (int i = 0; i < MAX_TASKS; i++) {
        pid_t task = limits->tasks[i];
        MemoryUse use;
        bool is_new = task && memory_use_of(task, &use);
        for (int k = 0; is_new && k < count; k++)
            is_new = counted[k] != use.process;
        if (is_new) {
            counted[count++] = use.process;
            bytes += use.bytes;
        }
    }
    return bytes;
}

// Interpreting keeps the program's memory with us, where its own limit does not see it.
static uint64_t our_limit(const Limits *limits) {
    const uint64_t base = 1 << 30;
    uint64_t most = memory_use_room() / 5 * 4;
    return limits->memory_bytes && 3 * limits->memory_bytes + base < most
               ? 3 * limits->memory_bytes + base
               : most;
}

static void *watch(void *argument) {
    Limits *limits = argument;
    uint64_t ours_at_most = 0;
    for (;;) {
        struct timespec next = clock_time(clock_seconds() + POLL_SECONDS);
        if (sem_clockwait(&limits->dismissed, CLOCK_MONOTONIC, &next) == 0)
            return NULL;
        MemoryUse ours = {0};
        memory_use_of(getpid(), &ours);
        ours_at_most = ours_at_most ? ours_at_most : our_limit(limits);
        if (clock_seconds() > limits->deadline || deadline_has_passed())
            kill_all(limits, LIMIT_TIME);
        else if (limits->memory_bytes && memory_of_program(limits) > limits->memory_bytes)
            kill_all(limits, LIMIT_MEMORY);
        else if (ours.bytes > ours_at_most)
            kill_all(limits, LIMIT_OUR_MEMORY);
        else if (limits->end_time > 0 && clock_seconds() > limits->end_time &&
                 !atomic_exchange(&limits->has_ended_it, true))
            kill(limits->process_to_end, SIGKILL);
    }
}

bool limits_start(Limits *limits, const Conditions *conditions, Error *error) {
    if (!deadline_is_kept(error))
        return false;
    limits->seconds = conditions->timeout_seconds;
    limits->deadline = clock_seconds() + limits->seconds;
    limits->memory_bytes = conditions->memory_bytes;
    limits->log = conditions->limit_log;
    limits->has_started = sem_init(&limits->dismissed, 0, 0) == 0 &&
                          pthread_create(&limits->thread, NULL, watch, limits) == 0;
    return limits->has_started || error_set(error, ERROR_RESOURCE, "cannot start a thread");
}

void limits_stop(Limits *limits) {
    if (!limits->has_started)
        return;
    sem_post(&limits->dismissed);
    pthread_join(limits->thread, NULL);
    sem_destroy(&limits->dismissed);
    limits->has_started = false;
    LimitLog *log = limits->log;
    if (log && limits->passed &&
        (limits->passed != LIMIT_TIME || limits->seconds >= log->seconds) &&
        !atomic_exchange(&log->is_taken, true))
        limits_are_kept(limits, &log->first);
}

void limits_end_after(Limits *limits, pid_t process, double seconds) {
    limits->process_to_end = process;
    limits->end_time = clock_seconds() + seconds;
}

bool limit_log_is_empty(const LimitLog *log, Error *error) {
    if (log->is_taken)
        *error = log->first;
    return !log->is_taken;
}

static bool replace_task(Limits *limits, pid_t old, pid_t task) {
    for (int i = 0; i < MAX_TASKS; i++) {
        if (limits->tasks[i] == old) {
            limits->tasks[i] = task;
            return true;
        }
    }
    return false;
}

void limits_add_task(Limits *limits, pid_t task) {
    if (replace_task(limits, 0, task) && !limits->passed)
        return;
    kill(task, SIGKILL);
    kill_all(limits, LIMIT_TASKS);
}

void limits_remove_task(Limits *limits, pid_t task) {
    replace_task(limits, task, 0);
}

void limits_note_written(Limits *limits, uint64_t bytes) {
    limits->written_bytes = bytes;
    if (limits->memory_bytes && bytes > limits->memory_bytes)
        kill_all(limits, LIMIT_MEMORY);
}

bool limits_are_kept(const Limits *limits, Error *error) {
    switch ((Limit)limits->passed) {
    case LIMIT_NONE: break;
    case LIMIT_TIME:
        return error_set(error, ERROR_PROGRAM, "the program ran past the limit of %g s (--timeout)",
                         limits->seconds);
    case LIMIT_MEMORY:
        return error_set(error, ERROR_PROGRAM,
                         "the program took more than the limit of %llu MB of memory (--memory)",
                         (unsigned long long)limits->memory_bytes >> 20);
    case LIMIT_OUR_MEMORY:
        return error_set(error, ERROR_PROGRAM,
                         "following the program took more than the limit of %llu MB of memory (see "
                         "--memory)",
                         (unsigned long long)our_limit(limits) >> 20);
    case LIMIT_TASKS:
        return error_set(error, ERROR_PROGRAM,
                         "the program started more than the limit of %d processes and threads",
                         MAX_TASKS);
    }
    return true;
}
