#include "driver/state.h"

#include <string.h>

#include "discover/state_memory.h"

// The outputs are then alike, and come from the same code.
static bool has_output_for_each_frame(const Recording *recording) {
    const Graph *graph = &recording->graph;
    const ValueList *outputs = &graph->outputs;
    bool has = outputs->count > 1 && recording->ending == ENDING_EXIT;
    for (size_t i = 1; has && i < outputs->count; i++) {
        int region = region_of(graph, outputs->items[i]),
            first = region_of(graph, outputs->items[0]);
        has = graph_size(graph, outputs->items[i]) == graph_size(graph, outputs->items[0]) &&
              first != NO_REGION && region > first &&
              code_address_equal(&recording->regions.items[region].code,
                                 &recording->regions.items[first].code);
    }
    return has;
}

// In bytes; 0 if the graph does not cut its input into as many pieces as it has outputs.
static uint64_t frame_size(const Attempt *attempt) {
    const Graph *graph = &attempt->recording.graph;
    int64_t frames = (int64_t)graph->outputs.count, all = graph_size(graph, graph->inputs.items[0]);
    FOR_EACH (const Node *, node, &graph->nodes)
        if (node->op == OP_SLICE && graph_size(graph, node->inputs.items[0]) == all &&
            all / graph_size(graph, node->output) == frames)
            return (uint64_t)graph_size(graph, node->output) *
                   type_size(graph_type(graph, graph->inputs.items[0]));
    return 0;
}

bool state_may_hide_frames(const Attempt *attempt) {
    const Subject *subject = &attempt->subject;
    return subject->input_count == 1 && !subject->start.address && !attempt->options.interface &&
           attempt->options.shape_count == 0 && has_output_for_each_frame(&attempt->recording) &&
           frame_size(attempt) > 0 && frame_size(attempt) % 4 == 0;
}

void state_divide_frames(Attempt *next, const Attempt *before) {
    Input *inputs = next->subject.inputs;
    uint64_t size = frame_size(before);
    inputs[1] = (Input){inputs[0].file, inputs[0].offset + size, inputs[0].size - size, true};
    inputs[0].size = size;
    next->subject.input_count = 2;
}

bool state_has_same_outputs(const Attempt *next, const Attempt *before) {
    const Graph *graph = &next->recording.graph, *whole = &before->recording.graph;
    return next->finding >= before->finding && graph->outputs.count > 0 &&
           graph_size(graph, graph->outputs.items[0]) == graph_size(whole, whole->outputs.items[0]);
}

bool state_joins_frames(const Attempt *attempt) {
    return subject_may_read_frames(&attempt->final_subject) &&
           has_output_for_each_frame(&attempt->recording);
}

bool state_find_for(Attempt *attempt, Observation *observation, Error *error) {
    Subject subject = attempt->subject;
    Error problem = {0};
    if (subject.inputs[subject.input_count - 1].is_spare &&
        state_memory_add(observation, &subject, &problem))
        attempt->subject = subject;
    return problem.kind == ERROR_NONE || problem.kind == ERROR_PROGRAM ||
           error_set(error, problem.kind, "%s", problem.message);
}

static bool add_names(PortNames *names, size_t count, size_t states, const char *plain,
                      const char *state) {
    for (size_t i = 0; i < count; i++) {
        bool is_state = i + states >= count;
        size_t kind_count = is_state ? states : count - states;
        PortName name;
        snprintf(name.text, sizeof name.text, kind_count > 1 ? "%s%zu" : "%s",
                 is_state ? state : plain, 1 + (is_state ? i + states - count : i));
        if (!list_push(names, name))
            return false;
    }
    return true;
}

bool state_ports_describe(Recording *recording, const Subject *subject, Error *error) {
    Graph *graph = &recording->graph;
    size_t states = recording->state_count;
    for (size_t i = 0; i < states; i++) {
        size_t number = graph->inputs.count - states + i;
        ValueId input = graph->inputs.items[number];
        ValueId *output = &graph->outputs.items[graph->outputs.count - states + i];
        graph->region = region_of(graph, *output);
        if (graph_size(graph, *output) == graph_size(graph, input))
            *output = graph_add_reshape(graph, *output, *graph_shape(graph, input));
        ValueId first =
            graph_add_constant(graph, graph_type(graph, input), *graph_shape(graph, input));
        if (*output == NO_VALUE || first == NO_VALUE || !list_push(&graph->first_states, first))
            return error_no_memory(error);
        memcpy(graph_value(graph, first)->data, subject->inputs[number].file->bytes.items,
               subject->inputs[number].size);
    }
    return states == 0 ||
           (add_names(&graph->input_names, graph->inputs.count, states, "input", "state") &&
            add_names(&graph->output_names, graph->outputs.count, states, "output",
                      "next_state")) ||
           error_no_memory(error);
}
