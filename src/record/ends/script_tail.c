// What a script does after its network is the work of an interpreter. The digits and indices that
// come from the scores decide there which objects are used and how long a string is. Soon every
// pointer would count as tensor data, and every step would be slow. So those results are let go.
#include "record/recorder.h"
#include "shadow/history.h"

bool recorder_list_script_results(const Recorder *recorder, const LiveOut *live_out,
                                  TagPlaces *places) {
    const Recording *recording = recorder->recording;
    if (!recorder->session.subject->is_interpreter || recorder->regions_with_sums == 0 ||
        (list_last(&recording->regions)->is_layer && live_out->tainted_uses.count == 0))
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

bool recorder_is_script_due(const Recorder *recorder) {
    const Session *session = &recorder->session;
    return session->subject->is_interpreter && (session->pause.happened & HAPPENED_RETURN) &&
           machine_open_live_out(session->machine)->tainted_uses.count > 0 &&
           recorder->recording->regions.count < MAX_REGIONS / 2;
}

// Counts the calls from `first` on that use each value which the network has left.
static void count_uses(const Recording *recording, size_t first, size_t *uses, size_t *last_user) {
    const Graph *graph = &recording->graph;
    for (size_t region = first, next = 0; region < recording->regions.count; region++) {
        const ValueList *tested = &recording->regions.items[region].taint_sources;
        for (size_t i = 0; i < tested->count; i++) {
            uses[tested->items[i]] += last_user[tested->items[i]] != region;
            last_user[tested->items[i]] = region;
        }
        for (; next < graph->nodes.count && graph->nodes.items[next].region <= (int)region;
             next++) {
            const Node *node = &graph->nodes.items[next];
            for (size_t k = 0; node->region == (int)region && k < node->inputs.count; k++) {
                uses[node->inputs.items[k]] += last_user[node->inputs.items[k]] != region;
                last_user[node->inputs.items[k]] = region;
            }
        }
    }
}

// To choose a format, NumPy first computes more tensors from the one that it is to print. But it
// goes back to that one for each number.
bool recorder_add_script_outputs(Recorder *recorder, const bool *follows, Error *error) {
    Recording *recording = recorder->recording;
    Graph *graph = &recording->graph;
    size_t last_layer = recording->networks.items[recording->network].last_region;
    size_t first = recording->regions.count;
    FOR_EACH (const Branch *, branch, &recording->branches)
        if ((size_t)branch->region > last_layer && (size_t)branch->region < first)
            first = (size_t)branch->region;
    AUTO_FREE size_t *uses = array_new(size_t, graph->values.count);
    AUTO_FREE size_t *last_user = array_new(size_t, graph->values.count);
    AUTO_FREE size_t *most_above = array_new(size_t, graph->values.count);
    AUTO_FREE uint8_t *is_hidden = array_new(uint8_t, graph->values.count);
    if (!uses || !last_user || !most_above || !is_hidden)
        return error_no_memory(error);
    count_uses(recording, first, uses, last_user);
    for (size_t i = graph->nodes.count; i-- > 0;) {
        const Node *node = &graph->nodes.items[i];
        if (op_is_contraction(node->op) || is_hidden[node->output])
            mark_operands(node, is_hidden, true);
    }
    FOR_EACH (const Node *, node, &graph->nodes) {
        size_t *most = &most_above[node->output];
        FOR_EACH (const ValueId *, input, &node->inputs)
            *most = most_above[*input] > *most ? most_above[*input] : *most;
        if ((size_t)node->region >= first || !is_in_network(recording, node->region) ||
            !follows[node->output] || is_hidden[node->output] ||
            !recording->regions.items[node->region].is_layer || uses[node->output] <= *most)
            continue;
        *most = uses[node->output];
        recording->model_regions = (size_t)node->region + 1;
        if (!list_push(&graph->outputs, node->output))
            return error_no_memory(error);
    }
    return true;
}
