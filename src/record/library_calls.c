// The last step of a model may run into the printing with no cut between them, as a Softmax in
// `main` does. Whether a call leads into the system's library shows only once it is under way, so
// such calls are noted, and another recording cuts at one of them.
#include "record/recorder.h"

static bool comes_from_library(Recorder *recorder) {
    uint32_t words[2] = {0};
    machine_read_constants(recorder->session.machine, recorder->session.pause.stack, words, 2);
    return recorder_locate(recorder, words[0] | (uint64_t)words[1] << 32).is_system_library;
}

bool recorder_note_library_call(Recorder *recorder) {
    const Pause *pause = &recorder->session.pause;
    Recording *recording = recorder->recording;
    const LibraryCall *noted = list_last_or_null(&recorder->library_calls);
    size_t region = recording->regions.count;
    if (!(pause->happened & HAPPENED_CALL) || pause->thread != recorder->session.run.thread ||
        recorder->activity.dynamic == 0 || (noted && noted->region == region))
        return true;
    if (!comes_from_library(recorder)) {
        recorder->own_call =
            (LibraryCall){{pause->address, pause->total_hits}, region, recorder->activity};
        return true;
    }
    // A copy or a maths function calls nothing in its turn, and may be part of a layer.
    return recorder->own_call.region != region || recorder->own_call.before.dynamic == 0 ||
           list_push(&recorder->library_calls, recorder->own_call);
}

static bool has_library_branch(const Recording *recording, size_t region) {
    FOR_EACH (const Branch *, branch, &recording->branches)
        if ((size_t)branch->region == region && branch->code.is_system_library)
            return true;
    return false;
}

// One number that is scaled or picked for printing is no tensor.
static bool may_end_tensor(const Activity *before) {
    return before->dynamic > 2 && before->sums > 1 && before->moves > 1;
}

void recorder_find_missed_cut(Recorder *recorder) {
    Recording *recording = recorder->recording;
    for (size_t i = 0; i < recorder->library_calls.count && !recording->missed_cut.address; i++) {
        const LibraryCall *call = &recorder->library_calls.items[i];
        bool is_given_up = call->region == recording->regions.count;
        if (call->region < recording->model_regions
                ? has_library_branch(recording, call->region)
                : (recording->printing.has_derived || is_given_up) &&
                      may_end_tensor(&call->before)) {
            recording->missed_cut = call->cut;
            recording->missed_cut_region = call->region;
        }
    }
}
