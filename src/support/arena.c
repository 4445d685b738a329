#include "support/arena.h"

#include <stdint.h>
#include <stdlib.h>

#include "support/deadline.h"

// Arenas hold few, large arrays, so each is a block of its own and ASan sees its bounds.
struct ArenaBlock {
    ArenaBlock *older;
    max_align_t payload[];
};

void arena_give_up(Arena *arena) {
    longjmp(arena->exhausted, 1);
}

void *arena_allocate(Arena *arena, size_t count, size_t size) {
    if ((size != 0 && count > (SIZE_MAX / 2) / size) ||
        (arena->obeys_deadline && deadline_has_passed()))
        arena_give_up(arena);
    ArenaBlock *block = calloc(1, sizeof *block + count * size);
    if (!block)
        arena_give_up(arena);
    block->older = arena->newest;
    arena->newest = block;
    return block->payload;
}

ArenaMark arena_mark(const Arena *arena) {
    return arena->newest;
}

void arena_release(Arena *arena, ArenaMark mark) {
    while (arena->newest != mark) {
        ArenaBlock *older = arena->newest->older;
        free(arena->newest);
        arena->newest = older;
    }
}
