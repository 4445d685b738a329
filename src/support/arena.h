// Memory that belongs to one phase and is released all at once.
#pragma once

#include <setjmp.h>
#include <stdbool.h>
#include <stddef.h>

typedef struct ArenaBlock ArenaBlock;

// When memory runs out, an allocation jumps to `exhausted`. The phase's entry point sets that up
// and turns the jump into an error; nothing leaks, since the arena owns all that the phase holds.
typedef struct {
    ArenaBlock *newest;
    jmp_buf exhausted;
    bool obeys_deadline; // it jumps there too once the job's time has run out
} Arena;

typedef const ArenaBlock *ArenaMark;

// Zero-filled.
__attribute__((returns_nonnull)) void *arena_allocate(Arena *arena, size_t count, size_t size);
#define arena_array(arena, type, count) ((type *)arena_allocate(arena, count, sizeof(type)))

_Noreturn void arena_give_up(Arena *arena);

ArenaMark arena_mark(const Arena *arena);
// Frees what was allocated after the mark; a NULL mark frees everything.
void arena_release(Arena *arena, ArenaMark mark);

typedef struct {
    Arena *arena;
    ArenaMark mark;
} ArenaScope;

static inline void arena_leave_scope(const ArenaScope *scope) {
    arena_release(scope->arena, scope->mark);
}

// What is allocated from here on is freed when the enclosing block is left.
#define SCRATCH_SCOPE(arena)                            \
    __attribute__((cleanup(arena_leave_scope), unused)) \
    ArenaScope scope_ = {arena, arena_mark(arena)}
