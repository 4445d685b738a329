// The lead thread's calls, as far as we have seen them made.
#pragma once

#include "shadow/machine.h"

typedef LIST(Frame) Frames;

typedef struct {
    Frames frames;
    int returns_unmatched; // from calls made before we took over
} CallStack;

static inline int call_stack_depth(const CallStack *stack) {
    return (int)stack->frames.count - stack->returns_unmatched;
}

bool call_stack_update(CallStack *stack, const Pause *pause);

// The deepest frame in which all of some work was done.
typedef struct {
    bool has_work;
    int depth;
    int shallowest_work;
    int lowest_before, lowest_since; // depths reached before the first work, and since
    Frames frames;                   // at the first work
    int returns_unmatched;
    uint64_t first_address; // the last place that we saw before the first work
} Span;

void span_reset(Span *span, const CallStack *stack);
// Call this for each pause, with the stack as it was before it.
bool span_update(Span *span, const CallStack *stack, bool has_worked, uint64_t previous_address);
// How many of `frames` span the work.
size_t span_frame_count(const Span *span);
// The function that was called to do the work, or else where the work began.
uint64_t span_address(const Span *span);
