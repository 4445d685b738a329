#include "process/watchdog.h"

#include <errno.h>
#include <signal.h>
#include <time.h>

static void *watch(void *argument) {
    Watchdog *watchdog = argument;
    while (sem_clockwait(&watchdog->dismissed, CLOCK_MONOTONIC, &watchdog->deadline) != 0) {
        if (errno == EINTR)
            continue;
        watchdog->fired = true;
        kill(watchdog->process, SIGKILL);
        break;
    }
    return NULL;
}

bool watchdog_start(Watchdog *watchdog, pid_t process, double seconds) {
    watchdog->process = process;
    clock_gettime(CLOCK_MONOTONIC, &watchdog->deadline);
    double end = seconds + 1e-9 * (double)watchdog->deadline.tv_nsec;
    watchdog->deadline.tv_sec += (time_t)end;
    watchdog->deadline.tv_nsec = (long)(1e9 * (end - (double)(time_t)end));
    watchdog->started = sem_init(&watchdog->dismissed, 0, 0) == 0 &&
                        pthread_create(&watchdog->thread, NULL, watch, watchdog) == 0;
    return watchdog->started;
}

void watchdog_stop(Watchdog *watchdog) {
    if (!watchdog->started)
        return;
    sem_post(&watchdog->dismissed);
    pthread_join(watchdog->thread, NULL);
    sem_destroy(&watchdog->dismissed);
    watchdog->started = false;
}
