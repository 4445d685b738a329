// Kills a process that outlives its time.
#pragma once

#include <pthread.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <sys/types.h>

typedef struct {
    pid_t process;
    struct timespec deadline;
    pthread_t thread;
    sem_t dismissed;
    bool started;
    atomic_bool fired;
} Watchdog;

bool watchdog_start(Watchdog *watchdog, pid_t process, double seconds);
void watchdog_stop(Watchdog *watchdog);
