// A nest may call a function that has nothing to do with its floats, such as an allocator. In the
// trace the interpreter runs each such call, and the passes repeat what that did to the registers.
#include "replay/recoder.h"
#include "shadow/aside.h"

enum { MAX_CALLS = 1 << 16 };

// The interpreter's memory is still that of the nest's start.
static bool may_read(void *context, uint64_t address) {
    const Recoder *recoder = context;
    const MapValue *number = map_find(&recoder->words_by_address, address);
    if (number && recoder->words.items[number->number - 1].stores_value)
        return false;
    const FootPage *page = footprint_page(recoder->footprint, address);
    Tag tag = page ? *window_words(recoder->footprint->windows[0], address) : TAG_UNNAMED;
    return tag == TAG_UNNAMED || tag == foot_tag_before(page, address % PAGE_BYTES / 4);
}

static bool may_write(void *context, uint64_t address) {
    const Recoder *recoder = context;
    if (map_find(&recoder->words_by_address, address) ||
        !footprint_reach(recoder->footprint, (uint32_t)address))
        return false;
    *window_words(recoder->footprint->windows[0], address) = TAG_UNNAMED;
    return true;
}

void calls_repeat(const AsideResult *result, Context *context) {
    for (int i = 0; i < GENERAL_COUNT; i++)
        if (!(result->kept >> i & 1))
            context->general[i] = result->general[i];
    for (int i = 0; i < VECTOR_COUNT; i++)
        for (int lane = 0; lane < VECTOR_LANES; lane++)
            if (result->overwritten_lanes[i] >> lane & 1)
                context->vectors[i][lane] = 0;
}

const Version *calls_make(Recoder *recoder, const Exit *exit) {
    State state = exit->state;
    uint64_t return_address = exit->return_address;
    AsideResult result = {0};
    memcpy(result.general, recoder->context->general, sizeof result.general);

    AsideCall call = {exit->address,
                      return_address,
                      result.general,
                      state.kinds.general_keys | state.kinds.murky,
                      may_read,
                      may_write,
                      recoder,
                      0,
                      {0}};
    if (recoder->calls.count == MAX_CALLS || !machine_call_aside(recoder->machine, &call)) {
        recoder->may_start_later = recoder->calls.count == 0;
        recoder_refuse(recoder,
                       "it calls a function that works on tensor data or needs the system");
    }
    result.kept = call.hidden & ~call.overwritten;
    memcpy(result.overwritten_lanes, call.overwritten_lanes, sizeof result.overwritten_lanes);
    for (int i = 0; i < GENERAL_COUNT; i++)
        if (i != RSP &&
            ((call.overwritten >> i & 1) || result.general[i] != recoder->context->general[i]))
            recode_note_general(recoder, &state, i, 64, false, NO_ORIGIN);
    state.kinds.flags = STATUS_FLAG_BITS;
    calls_repeat(&result, recoder->context);
    const Version *version = blocks_enter(recoder, return_address, &state);
    result.resume = version->starts[PASS_CODE];
    recoder_require(recoder, list_push(&recoder->calls, result));
    return version;
}
