// Watches a run's time and memory from a thread of its own, and kills the program past either.
#pragma once

#include <pthread.h>
#include <semaphore.h>
#include <stdatomic.h>

#include "target/program.h"

enum { MAX_TASKS = 512 }; // processes and threads at one time

typedef enum { LIMIT_NONE, LIMIT_TIME, LIMIT_MEMORY, LIMIT_OUR_MEMORY, LIMIT_TASKS } Limit;

// A program that is killed at a limit makes whatever we do with it next fail, and in many ways. The
// log keeps the true cause, from any run on any thread. It starts zeroed but for `seconds`.
struct LimitLog {
    double seconds; // the user's; a run that passes a shorter time of our own is not logged
    atomic_bool is_taken;
    Error first;
};

// Once the runs have ended: false, with that cause in the place of any other, if one passed a
// limit.
bool limit_log_is_empty(const LimitLog *log, Error *error);

// It starts zeroed.
typedef struct {
    double seconds, deadline;
    uint64_t memory_bytes;
    _Atomic pid_t tasks[MAX_TASKS]; // 0 for none
    _Atomic uint64_t written_bytes; // in the files that we keep in memory for it
    _Atomic Limit passed;
    _Atomic double end_time; // see limits_end_after; 0 for none
    _Atomic pid_t process_to_end;
    atomic_bool has_ended_it;
    LimitLog *log;
    pthread_t thread;
    sem_t dismissed;
    bool has_started;
} Limits;

bool limits_start(Limits *limits, const Conditions *conditions, Error *error);
void limits_stop(Limits *limits);
// Kills the process after that time, which counts as no failure. A later call replaces this one.
void limits_end_after(Limits *limits, pid_t process, double seconds);
// Too many pass a limit too.
void limits_add_task(Limits *limits, pid_t task);
void limits_remove_task(Limits *limits, pid_t task);
void limits_note_written(Limits *limits, uint64_t bytes);
// Fails, with the limit's name, if one has been passed.
bool limits_are_kept(const Limits *limits, Error *error);
