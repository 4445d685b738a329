#include "record/frames.h"

#include "support/bits.h"

// Frames are popped by the stack pointer, since exceptions and longjmp skip returns.
bool call_stack_update(CallStack *stack, const Pause *pause) {
    bool is_call = pause->happened & HAPPENED_CALL;
    if (!is_call && !(pause->happened & HAPPENED_RETURN))
        return true;
    stack->returns_unmatched += !is_call && stack->frames.count == 0;
    while (stack->frames.count > 0 &&
           list_last(&stack->frames)->return_slot < pause->stack + is_call)
        stack->frames.count--;
    return !is_call || list_push(&stack->frames, (Frame){pause->address, pause->stack});
}

void span_reset(Span *span, const CallStack *stack) {
    *span = (Span){.frames = span->frames, .lowest_before = call_stack_depth(stack)};
}

bool span_update(Span *span, const CallStack *stack, bool has_worked, uint64_t previous_address) {
    int depth = call_stack_depth(stack);
    if (span->has_work) {
        span->lowest_since = (int)min_of(span->lowest_since, depth);
        if (has_worked) {
            span->depth = span->lowest_since;
            span->shallowest_work = (int)min_of(span->shallowest_work, depth);
        }
        return true;
    }
    span->lowest_before = (int)min_of(span->lowest_before, depth);
    if (!has_worked)
        return true;
    span->has_work = true;
    span->depth = span->lowest_since = span->shallowest_work = depth;
    span->returns_unmatched = stack->returns_unmatched;
    span->first_address = previous_address;
    if (!list_reserve(&span->frames, stack->frames.count + 1))
        return false;
    span->frames.count = stack->frames.count;
    for (size_t i = 0; i < stack->frames.count; i++)
        span->frames.items[i] = stack->frames.items[i];
    return true;
}

size_t span_frame_count(const Span *span) {
    return (size_t)max_of(span->depth + span->returns_unmatched, 0);
}

uint64_t span_address(const Span *span) {
    size_t count = span_frame_count(span);
    return count > 0 && span->depth > span->lowest_before ? span->frames.items[count - 1].entry
                                                          : span->first_address;
}
