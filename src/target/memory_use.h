// How much memory processes hold, and how much there is.
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

typedef struct {
    pid_t process;
    uint64_t bytes; // resident or swapped, without the files that it maps
} MemoryUse;

// That of the thread's process. False if the thread has ended.
bool memory_use_of(pid_t thread, MemoryUse *use);
// The machine's memory, or the limit of our control group if that is less.
uint64_t memory_use_room(void);
