// Where the model ends. Its outputs are the tensors that the program writes to a file as they are,
// or else the last ones that it computes before it only prints.
#include "record/recorder.h"

// Marks the values that depend on the model's insides other than through an output.
static void mark_inner_values(const Recording *recording, uint8_t *uses) {
    const Graph *graph = &recording->graph;
    FOR_EACH (const ValueId *, output, &graph->outputs)
        uses[*output] |= IS_OUTPUT;
    for (size_t i = graph->nodes.count; i-- > 0;) {
        const Node *node = &graph->nodes.items[i];
        if (uses[node->output] & (IS_OUTPUT | IS_NEEDED))
            mark_operands(node, uses, IS_NEEDED);
        if ((uses[node->output] & IS_OUTPUT) && node_only_moves(node))
            for (size_t k = 0; k < (node->op == OP_CONCAT ? node->inputs.count : 1); k++)
                uses[node->inputs.items[k]] |= IS_OUTPUT;
    }
    for (ValueId id = 0; (size_t)id < graph->values.count; id++) {
        const Value *value = graph_value(graph, id);
        if ((uses[id] & IS_OUTPUT) || value->kind == VALUE_CONSTANT)
            continue;
        if (region_of(graph, id) < (int)recording->model_regions) {
            uses[id] |= IS_INNER | (value->kind == VALUE_INPUT ? IS_RAW_INPUT : 0);
            continue;
        }
        const Node *node = graph_node(graph, value->producer);
        // The stack on which printf works is full of the model's stale values.
        int counts =
            recording->regions.items[node->region].code.is_system_library ? IS_RAW_INPUT : IS_INNER;
        FOR_EACH (const ValueId *, input, &node->inputs)
            if (uses[*input] & counts)
                uses[id] |= uses[*input] & (IS_INNER | IS_RAW_INPUT);
    }
}

// A script cannot see into its engine, and its interpreter comes across old numbers in all the
// memory that it uses again. So only what rests on the input alone counts there.
static void mark_inner_values_of_script(const Recording *recording, uint8_t *uses) {
    const Graph *graph = &recording->graph;
    FOR_EACH (const Node *, node, &graph->nodes) {
        bool is_of_input = !is_contraction(recording, node);
        FOR_EACH (const ValueId *, input, &node->inputs)
            is_of_input &= is_constant(graph, *input) || (uses[*input] & IS_RAW_INPUT);
        uses[node->output] &= ~(IS_INNER | IS_RAW_INPUT);
        uses[node->output] |= is_of_input ? IS_INNER | IS_RAW_INPUT : 0;
    }
}

// The side that we did not see could still change the outputs, unless they have all been written
// or the branch is the system's own, as in printf.
static void judge_branches(const Recorder *recorder, const uint8_t *uses, const bool *follows,
                           int last_write) {
    Recording *recording = recorder->recording;
    bool is_script = recorder->session.subject->is_interpreter;
    FOR_EACH (Branch *, branch, &recording->branches) {
        const ValueList *sources = &recording->regions.items[branch->region].taint_sources;
        branch->is_outside_model = (size_t)branch->region >= recording->model_regions &&
                                   (branch->region >= last_write || branch->code.is_system_library);
        bool is_printing = branch->code.is_system_library && branch->region >= last_write;
        for (size_t k = 0; is_script && k < sources->count; k++)
            is_printing |= !(uses[sources->items[k]] & IS_INNER);
        for (size_t k = 0; k < sources->count && !is_printing; k++)
            branch->is_outside_model &= !(uses[sources->items[k]] & IS_INNER);
        // Before this network, a branch is another's only if it looks at the results of layers.
        bool is_anothers = !is_in_network(recording, branch->region);
        for (size_t k = 0; k < sources->count && (size_t)branch->region < recording->model_regions;
             k++)
            is_anothers &= follows[sources->items[k]] || branch->code.is_system_library;
        branch->is_outside_model |= is_anothers;
    }
}

static bool judge_rest(Recorder *recorder, const bool *follows, int last_write, Error *error) {
    Recording *recording = recorder->recording;
    AUTO_FREE uint8_t *uses = array_new(uint8_t, recording->graph.values.count);
    if (!uses)
        return error_no_memory(error);
    mark_inner_values(recording, uses);
    if (recorder->session.subject->is_interpreter)
        mark_inner_values_of_script(recording, uses);
    judge_branches(recorder, uses, follows, last_write);
    // The checks try the other sides of a script's branches instead: see check/script.c.
    bool is_script = recorder->session.subject->is_interpreter;
    bool ok = recording->graph.outputs.count == 0 ||
              ((is_script || recorder_judge_other_sides(recorder)) &&
               recorder_sum_up_printing(recorder) &&
               recorder_note_merged_tests(recorder, uses, last_write) &&
               recorder_judge_score_tests(recorder, uses) &&
               (is_script || lost_layers_report(recording)));
    return ok || error_no_memory(error);
}

static bool find_outputs(Recorder *recorder, const bool *follows, Error *error) {
    Recording *recording = recorder->recording;
    int last_write = 0;
    // The compiler may have folded the outputs, as for x - x, and left earlier layers to run.
    recording->ignores_input = recorder_has_written_only_constants(recorder);
    return (recorder->shown_regions > 0
                ? recorder_add_formatted_outputs(recorder, error)
                : recorder_add_written_outputs(recorder, &last_write, error)) &&
           (recording->graph.outputs.count > 0 || !recorder->session.subject->is_interpreter ||
            recorder_add_script_outputs(recorder, follows, error)) &&
           (recording->graph.outputs.count > 0 || recording->ignores_input ||
            recorder_add_final_tensors(recorder, follows, error)) &&
           (recorder_add_next_states(recorder) || error_no_memory(error)) &&
           judge_rest(recorder, follows, last_write, error);
}

// The program has been killed, so the branches after the last layer cannot be judged.
static bool find_last_tensors(Recorder *recorder, const bool *follows, Error *error) {
    Recording *recording = recorder->recording;
    bool ok = recorder_add_final_tensors(recorder, follows, error);
    FOR_EACH (Branch *, branch, &recording->branches)
        branch->is_outside_model = (size_t)branch->region >= recording->model_regions;
    return ok;
}

bool recorder_find_outputs(Recorder *recorder, Error *error) {
    bool is_early = recorder->recording->ending == ENDING_TIME_LIMIT;
    AUTO_FREE bool *follows = array_new(bool, recorder->recording->graph.values.count);
    return (follows || error_no_memory(error)) &&
           recorder_find_networks(recorder, follows, error) &&
           (is_early ? find_last_tensors : find_outputs)(recorder, follows, error);
}

bool recorder_judge_tail(Recorder *recorder, Error *error) {
    // There is one network, so nothing asks which values follow a layer.
    AUTO_FREE bool *follows = array_new(bool, recorder->recording->graph.values.count);
    return (follows || error_no_memory(error)) && judge_rest(recorder, follows, 0, error);
}
