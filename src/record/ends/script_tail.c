// What a script does after its network is the work of an interpreter. The digits and indices that
// come from the scores decide there which objects are used and how long a string is. Soon every
// pointer would count as tensor data, and every step would be slow. So those results are let go.
#include "record/recorder.h"

bool recorder_list_script_results(const Recorder *recorder, const LiveOut *live_out,
                                  TagPlaces *places) {
    const Recording *recording = recorder->recording;
    if (!recorder->session.subject->is_interpreter || list_last(&recording->regions)->is_layer ||
        recorder->regions_with_sums == 0)
        return true;
    FOR_EACH (const Result *, result, &live_out->results) {
        bool is_unexplained =
            result->place != PLACE_OTHER && tag_is_element(*result->tag) &&
            is_placeholder(&recording->graph, recording_value_of(recording, *result->tag));
        for (int word = 0; is_unexplained && 4 * word < result->size; word++)
            if (!list_push(places, result->tag + word))
                return false;
    }
    return true;
}
