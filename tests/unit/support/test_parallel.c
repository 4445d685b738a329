#include <pthread.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "support/parallel.h"

enum { TASKS = 100, WORKERS = 3 };

typedef struct {
    atomic_int runs[TASKS];
    int workers[TASKS];
    pthread_t threads[TASKS];
    pthread_barrier_t barrier;
} Log;

static void note(void *context, size_t index, int worker) {
    Log *log = context;
    log->runs[index]++;
    log->workers[index] = worker;
    log->threads[index] = pthread_self();
}

static void meet(void *context, size_t index, int worker) {
    note(context, index, worker);
    pthread_barrier_wait(&((Log *)context)->barrier);
}

static void each_task_runs_once(void **state) {
    (void)state;
    for (int jobs = 1; jobs <= WORKERS; jobs++) {
        for (size_t count = 0; count <= TASKS; count += count < WORKERS ? 1 : TASKS - WORKERS) {
            Log log = {0};
            parallel_run(jobs, count, note, &log);
            for (size_t i = 0; i < TASKS; i++)
                assert_int_equal(log.runs[i], i < count);
            for (size_t i = 0; i < count; i++) {
                assert_in_range(log.workers[i], 0, jobs - 1);
                assert_int_equal(log.workers[i] == 0,
                                 pthread_equal(log.threads[i], pthread_self()) != 0);
            }
        }
    }
}

static void tasks_run_at_the_same_time(void **state) {
    (void)state;
    Log log = {0};
    pthread_barrier_init(&log.barrier, NULL, WORKERS);
    parallel_run(WORKERS, WORKERS, meet, &log);
    pthread_barrier_destroy(&log.barrier);
    int seen = 0;
    for (size_t i = 0; i < WORKERS; i++)
        seen |= 1 << log.workers[i];
    assert_int_equal(seen, (1 << WORKERS) - 1);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(each_task_runs_once),
                                       cmocka_unit_test(tasks_run_at_the_same_time)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
