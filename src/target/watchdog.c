#include "target/watchdog.h"

#include <errno.h>
#include <signal.h>

#include "support/clock.h"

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
    watchdog->deadline = clock_time(clock_seconds() + seconds);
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
