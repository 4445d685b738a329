// Large buffers that are used again, since a fresh page costs more than most work done on it.
#pragma once

#include "support/list.h"

typedef struct {
    void *memory;
    size_t size;
    bool is_taken;
} RecycledBlock;

// A zeroed Recycler is empty. It is for one thread at a time.
typedef LIST(RecycledBlock) Recycler;

// Like malloc and free, which they are for small sizes or a NULL recycler.
void *recycler_take(Recycler *recycler, size_t size);
void recycler_give(Recycler *recycler, void *memory);
// Every buffer must have been given back.
void recycler_free(Recycler *recycler);
