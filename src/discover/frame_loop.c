#include "discover/frame_loop.h"

// By value.
enum { FROM_FIRST_FRAME = 1, FROM_LATER_FRAMES = 2, FROM_BOTH = 3 };

// Sets `are_apart` if the outputs need later frames, and no arithmetic joins those to the first.
static bool trace_frames(const Attempt *attempt, bool *are_apart, Error *error) {
    const Graph *graph = &attempt->recording.graph;
    NodeList order = {0};
    uint8_t *sources = calloc(graph->values.count, 1);
    if (!sources)
        return error_no_memory(error);
    for (size_t i = 0; i < graph->inputs.count; i++)
        sources[graph->inputs.items[i]] =
            attempt->subject.inputs[i].is_spare ? FROM_LATER_FRAMES : FROM_FIRST_FRAME;
    bool ok = graph_order(graph, &order, error);
    bool needs_later = false;
    bool are_joined = false;
    for (size_t i = 0; ok && i < order.count; i++) {
        const Node *node = graph_node(graph, order.items[i]);
        uint8_t *own = &sources[node->output];
        for (size_t k = 0; k < node->inputs.count; k++)
            *own |= sources[node->inputs.items[k]];
        needs_later |= *own & FROM_LATER_FRAMES;
        are_joined |= *own == FROM_BOTH && op_info(node->op)->family != FAMILY_MOVE;
    }
    *are_apart = needs_later && !are_joined;
    list_free(&order);
    free(sources);
    return ok;
}

bool frame_loop_keep_first(Attempt *best, Networks *networks, Error *error) {
    bool are_apart = false;
    if (!subject_may_read_frames(&best->subject))
        return true;
    if (!trace_frames(best, &are_apart, error))
        return false;
    // What could not be lifted, such as the printing between two frames, hides whether they are.
    // The checks over many frames find any state.
    if (!are_apart && best->finding == FOUND_WHOLE)
        return true;
    Subject subject = best->subject;
    subject.loops_over_frames = true;
    RecordOptions options = best->options;
    options.cutting = CUT_AS_SEEMS_BEST;
    options.extra_cut = (Cut){0};
    Attempt first = {0};
    bool ok = attempt_record_as_divided(&subject, options, &first, error);
    if (ok && first.finding >= (are_apart ? best->finding : FOUND_WHOLE) &&
        first.recording.ending == ENDING_REPEAT && !first.recording.has_later_layers &&
        first.recording.networks.count == 1) {
        networks->count = 1;
        networks->items[0] = first.recording.networks.items[0];
        attempt_replace(best, &first);
    }
    recording_free(&first.recording);
    return ok;
}
