// The outputs of a program that prints something else than a tensor as it lies in memory: its
// elements in another order, or numbers that it computes from them on the way to printf.
//
// The arguments of those calls are taken out of the program and held, so that the formatting sees
// no tensor data. They are then lifted together, as the results of one region.
#include "record/recorder.h"
#include "shadow/history.h"

static bool is_formatter(const Formatting *formatting, uint64_t address) {
    for (size_t i = 0; i < MAX_FORMATTERS; i++)
        if (formatting->functions[i] == address)
            return true;
    return false;
}

bool recorder_holds_arguments(const Recorder *recorder) {
    return recorder->shown.count > 0 && recorder->shown.count < recorder->options->formatting.count;
}

bool recorder_hold_arguments(Recorder *recorder) {
    const Formatting *formatting = &recorder->options->formatting;
    const Session *session = &recorder->session;
    const Pause *pause = &session->pause;
    if (recorder->shown.count >= formatting->count || !(pause->happened & HAPPENED_CALL) ||
        pause->thread != session->run.thread || !is_formatter(formatting, pause->address))
        return true;
    // A native run counts from the region's start, and then from the call before.
    uint64_t hits = pause->hits;
    for (size_t i = 0; recorder->shown.count > 0 && i < MAX_FORMATTERS; i++)
        if (formatting->functions[i] == pause->address)
            hits = pause->total_hits - recorder->formatter_hits[i];
    for (int number = 0; number < VECTOR_ARGUMENTS && recorder->shown.count < formatting->count &&
                         machine_hold_argument(session->machine, number);
         number++) {
        if (!list_push(&recorder->shown, (Shown){pause->address, hits, number, TAG_ZERO}))
            return false;
        for (size_t i = 0; i < MAX_FORMATTERS; i++)
            recorder->formatter_hits[i] =
                machine_total_hits(session->machine, formatting->functions[i]);
        recorder->mark.has_called_kernel = true;
        recorder->must_cut = recorder->shown.count == formatting->count;
    }
    if (recorder->must_cut)
        recorder->shows_new_numbers = machine_widen_held(session->machine);
    return true;
}

// Each call ends a region of its own, whose results are that call's arguments. The work is all the
// first one's.
static bool add_calls(Recorder *recorder) {
    Recording *recording = recorder->recording;
    Region *region = list_last(&recording->regions);
    region->runs.count = region->copy_runs.count = 0;
    tag_list_free(&region->cells);
    tag_list_free(&region->copies);
    region->is_layer = true;
    region->has_doubles = false;
    FOR_EACH (const Shown *, shown, &recorder->shown) {
        Region call = {REGION_MOVES, region->code, .depth = region->depth,
                       .depth_before = region->depth, .depth_after = region->depth};
        if (shown->number == 0 && shown > recorder->shown.items &&
            !list_push(&recording->regions, call))
            return false;
        region = list_last(&recording->regions);
        region->end_address = shown->function;
        region->end_hits = shown->hits;
        region->total_hits = 0;
        CellRun argument = {PLACE_VECTOR + 32 * (uint64_t)shown->number, 1, true, sizeof(double)};
        if (!list_push(&region->runs, argument) || !tag_list_append(&region->cells, &shown->tag, 1))
            return false;
    }
    return true;
}

bool recorder_note_held(Recorder *recorder) {
    if (!recorder->must_cut)
        return true;
    recorder->must_cut = false;
    for (size_t i = 0; i < recorder->shown.count; i++)
        recorder->shown.items[i].tag = machine_held_tag(recorder->session.machine, i);
    if (recorder->shows_new_numbers && !add_calls(recorder))
        return false;
    recorder->shown_regions = recorder->recording->regions.count;
    return true;
}

bool recorder_add_formatted_outputs(Recorder *recorder, Error *error) {
    Recording *recording = recorder->recording;
    AUTO_FREE Tag *tags = array_new(Tag, recorder->shown.count);
    if (!tags || !list_push(&recording->graph.outputs, NO_VALUE))
        return error_no_memory(error);
    recording->model_regions = recorder->shows_new_numbers ? recorder->shown_regions : 0;
    for (size_t i = 0; i < recorder->shown.count; i++) {
        tags[i] = recorder->shown.items[i].tag;
        size_t end = (size_t)region_of_element(recording, tags[i]) + 1;
        recording->model_regions = end > recording->model_regions ? end : recording->model_regions;
    }
    recording->has_formatted_outputs = true;
    return recorder_view_buffer(recorder, tags, recorder->shown.count, 0, error);
}
