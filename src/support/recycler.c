#include "support/recycler.h"

#include <stdint.h>
#include <sys/mman.h>

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#else
#define ASAN_POISON_MEMORY_REGION(memory, size) ((void)0)
#define ASAN_UNPOISON_MEMORY_REGION(memory, size) ((void)0)
#endif

enum { SMALLEST_KEPT = 1 << 15, HUGE_PAGE = 1 << 21 };

static bool map_block(RecycledBlock *block, size_t size) {
    if (size > SIZE_MAX / 2)
        return false;
    // The kernel aligns a mapping of whole huge pages.
    size_t unit = size > HUGE_PAGE / 4 ? HUGE_PAGE : SMALLEST_KEPT;
    size = (size + unit - 1) / unit * unit;
    void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED)
        return false;
    if (unit == HUGE_PAGE)
        madvise(memory, size, MADV_HUGEPAGE);
    *block = (RecycledBlock){.memory = memory, .size = size};
    ASAN_POISON_MEMORY_REGION(memory, size);
    return true;
}

static void drop_block(Recycler *recycler, RecycledBlock *block) {
    ASAN_UNPOISON_MEMORY_REGION(block->memory, block->size);
    munmap(block->memory, block->size);
    *block = recycler->items[--recycler->count];
}

// The smallest spare block that is large enough, or else the largest.
static RecycledBlock *closest_spare(const Recycler *recycler, size_t size) {
    RecycledBlock *best = NULL;
    FOR_EACH (RecycledBlock *, block, recycler)
        if (!block->is_taken &&
            (!best || (best->size < size ? block->size > best->size
                                         : block->size >= size && block->size < best->size)))
            best = block;
    return best;
}

void *recycler_take(Recycler *recycler, size_t size) {
    if (!recycler || size < SMALLEST_KEPT)
        return malloc(size ? size : 1);
    RecycledBlock *block = closest_spare(recycler, size);
    if (!block || block->size < size) {
        // So there are never more blocks than were in use at once.
        if (block)
            drop_block(recycler, block);
        if (!list_reserve(recycler, recycler->count + 1) ||
            !map_block(&recycler->items[recycler->count], size))
            return NULL;
        block = &recycler->items[recycler->count++];
    }
    block->is_taken = true;
    ASAN_UNPOISON_MEMORY_REGION(block->memory, size);
    return block->memory;
}

void recycler_give(Recycler *recycler, void *memory) {
    for (size_t i = 0; memory && recycler && i < recycler->count; i++) {
        RecycledBlock *block = &recycler->items[i];
        if (block->memory == memory) {
            block->is_taken = false;
            ASAN_POISON_MEMORY_REGION(block->memory, block->size);
            return;
        }
    }
    free(memory);
}

void recycler_free(Recycler *recycler) {
    while (recycler->count > 0)
        drop_block(recycler, list_last(recycler));
    list_free(recycler);
}
