// A nest may call a function that has nothing to do with its floats, such as an allocator. In the
// trace the interpreter runs each such call, and the passes repeat what that did to the registers.
#include "replay/tracer.h"
#include "shadow/aside.h"

enum { MAX_CALLS = 1 << 16 };

// The interpreter's memory is still that of the nest's start, but for what earlier calls wrote.
static bool may_read(void *owner, uint64_t address) {
    const Replay *replay = owner;
    const FixedWord *word = words_find(&replay->translator, address);
    return !(word && word->stores_value) &&
           (!footprint_page(&replay->footprint, address) ||
            *tag_in_trace(replay, address) == TAG_UNNAMED ||
            *tag_in_trace(replay, address) == footprint_tag_before(&replay->footprint, address));
}

static bool may_write(void *owner, uint64_t address) {
    Replay *replay = owner;
    if (words_find(&replay->translator, address) ||
        !footprint_reach(&replay->footprint, (uint32_t)address))
        return false;
    *tag_in_trace(replay, address) = TAG_UNNAMED;
    return true;
}

void calls_repeat(const CallResult *result, Context *context) {
    for (int i = 0; i < GENERAL_COUNT; i++)
        if (!(result->kept >> i & 1))
            context->general[i] = result->general[i];
    for (int row = 0; row < LANE_REGISTERS; row++)
        for (unsigned lanes = result->overwritten_lanes[row]; lanes; lanes &= lanes - 1)
            context->vectors[row][__builtin_ctz(lanes)] = context->unknown_key;
}

size_t calls_make(Replay *replay, const Exit *exit) {
    Translator *translator = &replay->translator;
    BlockState state = exit->state;
    CallResult result = {0};
    memcpy(result.general, translator->context->general, sizeof result.general);
    AsideCall call = {.target = exit->address,
                      .return_address = exit->return_address,
                      .general = result.general,
                      .hidden = state.holdings.general_keys | state.holdings.unreadable,
                      .is_extended = translator->used.vector_bytes == sizeof(Lanes),
                      .may_read = may_read,
                      .may_write = may_write,
                      .context = replay};
    if (replay->calls.count == MAX_CALLS || !machine_call_aside(replay->machine, &call)) {
        replay->may_start_later = replay->calls.count == 0;
        translator_refuse(translator,
                          "it calls a function that works on tensor data or needs the system");
    }
    result.kept = call.hidden & ~call.overwritten;
    memcpy(result.overwritten_lanes, call.overwritten_lanes, sizeof result.overwritten_lanes);
    for (int i = 0; i < GENERAL_COUNT; i++)
        if (i != STACK_POINTER &&
            ((call.overwritten >> i & 1) || result.general[i] != translator->context->general[i]))
            general_set(translator, &state, i, 64, false, NO_ORIGIN);
    for (int row = 0; row < LANE_REGISTERS; row++)
        state.holdings.vector_keys |= (uint64_t)(call.overwritten_lanes[row] != 0) << row;
    state.holdings.flag_keys = STATUS_FLAGS;
    calls_repeat(&result, translator->context);
    result.resume = blocks_enter(translator, call.return_address, &state);
    translator_require(translator, list_push(&replay->calls, result));
    return result.resume;
}
