// Independent tasks on several threads.
#pragma once

#include <stddef.h>

enum { MAX_JOBS = 1024 };

// How many processors this process may run on; at least 1.
int parallel_processors(void);

// Runs tasks 0 to count - 1, started in that order, on up to `jobs` threads, and returns when all
// have ended. `worker` is below `jobs`, and the calling thread is worker 0. A task stays on one
// thread. Where a thread cannot be made, the others do its share.
void parallel_run(int jobs, size_t count, void (*task)(void *context, size_t index, int worker),
                  void *context);
