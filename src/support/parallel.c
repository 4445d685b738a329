#include "support/parallel.h"

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

typedef struct {
    void (*task)(void *context, size_t index, int worker);
    void *context;
    size_t count;
    atomic_size_t next;
} Queue;

typedef struct {
    Queue *queue;
    int number;
    pthread_t thread;
} Worker;

int parallel_processors(void) {
    cpu_set_t allowed;
    long count = sched_getaffinity(0, sizeof allowed, &allowed) == 0
                     ? CPU_COUNT(&allowed)
                     : sysconf(_SC_NPROCESSORS_ONLN);
    return count < 1 ? 1 : count > MAX_JOBS ? MAX_JOBS : (int)count;
}

static void *work(void *argument) {
    const Worker *worker = argument;
    Queue *queue = worker->queue;
    for (size_t index; (index = atomic_fetch_add(&queue->next, 1)) < queue->count;)
        queue->task(queue->context, index, worker->number);
    return NULL;
}

void parallel_run(int jobs, size_t count, void (*task)(void *context, size_t index, int worker),
                  void *context) {
    Queue queue = {.task = task, .context = context, .count = count};
    size_t wanted = jobs < 1 ? 1 : (size_t)jobs < count ? (size_t)jobs : count;
    Worker *others = wanted > 1 ? calloc(wanted - 1, sizeof *others) : NULL;
    size_t started = 0;
    for (; others && started + 1 < wanted; started++) {
        others[started] = (Worker){.queue = &queue, .number = (int)started + 1};
        if (pthread_create(&others[started].thread, NULL, work, &others[started]) != 0)
            break;
    }
    work(&(Worker){.queue = &queue});
    for (size_t i = 0; i < started; i++)
        pthread_join(others[i].thread, NULL);
    free(others);
}
