#include "record/state.h"

#include <string.h>

#include "record/recorder.h"

// By value.
enum { FROM_FIRST = 1, FROM_SECOND = 2, FROM_BOTH = 3, MIXES = 4, IS_WANTED = 8 };

// Marks the values that the outputs need, or with `only_moves` those that they are copied from.
static void mark_wanted(const Graph *graph, bool only_moves, uint8_t *marks) {
    for (size_t i = 0; i < graph->outputs.count; i++)
        marks[graph->outputs.items[i]] |= IS_WANTED;
    for (size_t i = graph->nodes.count; i-- > 0;) {
        const Node *node = &graph->nodes.items[i];
        if ((marks[node->output] & IS_WANTED) &&
            (!only_moves || op_info(node->op)->family == FAMILY_MOVE))
            for (size_t k = 0; k < node->inputs.count; k++)
                marks[node->inputs.items[k]] |= IS_WANTED;
    }
}

// Two frames' results side by side in one buffer are not mixed, and nor is the text of both.
static void mark_mixtures(const Recording *recording, size_t first_inputs, uint8_t *marks) {
    const Graph *graph = &recording->graph;
    for (size_t i = 0; i < graph->inputs.count; i++)
        marks[graph->inputs.items[i]] |= i < first_inputs ? FROM_FIRST : FROM_SECOND;
    for (size_t i = 0; i < graph->nodes.count; i++) {
        const Node *node = &graph->nodes.items[i];
        uint8_t *mark = &marks[node->output];
        bool is_mixed = false;
        if (recording->regions.items[node->region].code.is_system_library)
            continue;
        for (size_t k = 0; k < node->inputs.count; k++) {
            *mark |= marks[node->inputs.items[k]] & FROM_BOTH;
            is_mixed |= marks[node->inputs.items[k]] & MIXES;
        }
        if (is_mixed ||
            ((*mark & FROM_BOTH) == FROM_BOTH && op_info(node->op)->family != FAMILY_MOVE))
            *mark |= MIXES;
    }
}

// Adds the places where the model leaves its outputs.
static bool list_output_places(const Recording *recording, Map *places) {
    const Graph *graph = &recording->graph;
    uint8_t *marks = calloc(graph->values.count, 1);
    bool ok = marks;
    if (ok)
        mark_wanted(graph, true, marks);
    for (size_t r = 0; ok && r < recording->model_regions; r++) {
        const Region *region = &recording->regions.items[r];
        TagReader cells = tag_list_read(&region->cells);
        for (const CellRun *run = region->runs.items;
             ok && run < region->runs.items + region->runs.count; run++)
            for (uint64_t k = 0; ok && k < run->count; k++) {
                ValueId id = graph_representative(
                    graph, tensor_of(&recording->tensors, tag_reader_next(&cells))->value);
                ok = run->is_leftover || id == NO_VALUE || !(marks[id] & IS_WANTED) ||
                     map_insert(places, run->place + 4 * k);
            }
    }
    free(marks);
    return ok;
}

// The first region that leaves a mixture among the results, or NO_REGION.
static int find_mixed_result(const Recording *twice, const uint8_t *marks, const Map *places) {
    for (size_t r = 0; r < twice->regions.count; r++) {
        const Region *region = &twice->regions.items[r];
        TagReader cells = tag_list_read(&region->cells);
        for (const CellRun *run = region->runs.items; run < region->runs.items + region->runs.count;
             run++)
            for (uint64_t k = 0; k < run->count; k++) {
                uint8_t mark = marks[tensor_of(&twice->tensors, tag_reader_next(&cells))->value];
                if ((mark & MIXES) && !run->is_leftover &&
                    (((mark & IS_WANTED) && twice->output_runs.count > 0) ||
                     map_find(places, run->place + 4 * k)))
                    return (int)r;
            }
    }
    return NO_REGION;
}

// `copy` gets bytes of its own.
static bool double_frame(Subject *subject, DataFile *copy, MemoryRange frame) {
    const DataFile *file = subject->inputs[0].file;
    uint64_t end = frame.address + frame.size;
    *copy = *file;
    copy->size = copy->bytes.count = end + frame.size;
    if (!(copy->bytes.items = malloc(copy->size)))
        return false;
    memcpy(mempcpy(copy->bytes.items, file->bytes.items, end), file->bytes.items + frame.address,
           frame.size);
    for (size_t i = 0, count = subject->input_count; i < count; i++) {
        Input input = subject->inputs[i];
        subject->inputs[i].file = copy;
        if (input.offset >= frame.address)
            subject->inputs[subject->input_count++] =
                (Input){copy, input.offset + frame.size, input.size, false};
    }
    subject->standard_input = subject->standard_input == file ? copy : subject->standard_input;
    subject->is_followed_to_exit = true;
    return true;
}

bool state_find(const Subject *subject, const Recording *recording, MemoryRange frame, int jobs,
                bool *is_found, CodeAddress *code, Error *error) {
    *is_found = false;
    if (2 * subject->input_count > MAX_INPUTS)
        return true;
    Subject doubled = *subject;
    DataFile file = {0};
    Recording twice = {0};
    Map places = {0};
    Error problem = {0};
    bool ok = (double_frame(&doubled, &file, frame) && list_output_places(recording, &places)) ||
              error_no_memory(&problem);
    RecordOptions options = {.probe.jobs = jobs};
    ok = ok && record(&doubled, &options, &twice, &problem);
    if (ok && twice.was_cut_wrongly) {
        options.cutting = twice.other_cutting;
        recording_free(&twice);
        ok = record(&doubled, &options, &twice, &problem);
    }
    uint8_t *marks = ok ? calloc(twice.graph.values.count, 1) : NULL;
    if (marks) {
        mark_wanted(&twice.graph, false, marks);
        mark_mixtures(&twice, subject->input_count, marks);
        int region = find_mixed_result(&twice, marks, &places);
        if ((*is_found = region != NO_REGION))
            *code = twice.regions.items[region].code;
    }
    ok = ok && (marks || error_no_memory(&problem));
    free(marks);
    map_free(&places);
    recording_free(&twice);
    free(file.bytes.items);
    return ok || error_set(error, problem.kind, "%s", problem.message);
}
