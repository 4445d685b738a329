// The state that a frame leaves for the next is what lies in its memory when that one begins.
#include "expr/types.h"
#include "record/recorder.h"

bool recorder_note_next_state(Recorder *recorder, Error *error) {
    const Subject *subject = recorder->session.subject;
    for (size_t i = subject->input_count - subject->state_count; i < subject->input_count; i++) {
        const DataFile *state = subject->inputs[i].file;
        size_t words = state->size / 4, count = 0;
        AUTO_FREE Tag *tags = array_new(Tag, words);
        if (!tags || !list_push(&recorder->next_states, NO_VALUE))
            return error_no_memory(error);
        if (!machine_read_tags(recorder->session.machine,
                               (MemoryRange){state->address, state->size}, tags, error))
            return false;
        tensors_resolve_all(&recorder->recording->tensors, tags, words);
        for (size_t k = 0; k < words;
             k += 1 + (types_of(recorder->session.formula, tags[k]) == TYPE_FLOAT64))
            tags[count++] = tags[k];
        Graph *graph = &recorder->recording->graph;
        graph->region--;
        bool ok =
            lift_view(&recorder->target, tags, count, list_last(&recorder->next_states), error);
        graph->region++;
        if (!ok)
            return false;
    }
    return true;
}

// The value that it is a copy of, in any order.
static ValueId original_of(const Graph *graph, ValueId id) {
    while (graph_producer(graph, id) && node_only_moves(graph_producer(graph, id)))
        id = graph_producer(graph, id)->inputs.items[0];
    return id;
}

bool recorder_add_next_states(Recorder *recorder) {
    Recording *recording = recorder->recording;
    Graph *graph = &recording->graph;
    // A state that no layer of its own frame uses has seemed to be an output.
    size_t shown = graph->outputs.count;
    FOR_EACH (const ValueId *, state, &recorder->next_states) {
        FOR_EACH (ValueId *, output, &graph->outputs) {
            if (shown > 1 && recording->output_runs.count == 0 &&
                *output == original_of(graph, *state)) {
                *output = NO_VALUE;
                shown--;
            }
        }
    }
    recording_drop_empty_outputs(recording);
    for (size_t i = 0; shown > 0 && i < recorder->next_states.count; i++) {
        ValueId state = recorder->next_states.items[i];
        size_t end = (size_t)region_of(graph, original_of(graph, state)) + 1;
        recording->model_regions = end > recording->model_regions ? end : recording->model_regions;
        recording->state_count++;
        if (!list_push(&graph->outputs, state))
            return false;
    }
    return true;
}
