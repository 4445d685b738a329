#include "discover/state.h"

#include <string.h>

#include "record/record.h"

// By value.
enum {
    FROM_FIRST = 1, // of the two inferences
    FROM_SECOND = 2,
    FROM_BOTH = 3,
    MIXES = 4, // arithmetic has combined the two, or a counter has changed it
    IS_WANTED = 8,
    IS_COUNTED = 16, // a counter has chosen its address
};

// Marks the values that the outputs need, or with `only_moves` those that they are copied from.
static void mark_wanted(const Graph *graph, bool only_moves, uint8_t *marks) {
    for (size_t i = 0; i < graph->outputs.count; i++)
        marks[graph->outputs.items[i]] |= IS_WANTED;
    for (size_t i = graph->nodes.count; i-- > 0;) {
        const Node *node = &graph->nodes.items[i];
        if ((marks[node->output] & IS_WANTED) && (!only_moves || node_only_moves(node)))
            mark_operands(node, marks, IS_WANTED);
    }
}

static bool has_run_before(const Graph *graph, Op op, int region) {
    for (size_t i = 0; i < graph->nodes.count && graph->nodes.items[i].region <= region; i++)
        if (graph->nodes.items[i].op == op)
            return true;
    return false;
}

// The region in which the first layer runs for the second time; or else past the last.
static int find_second_inference(const Recording *once, const Recording *twice) {
    const CodeAddress *code = &recording_first_layer(once)->code;
    int left = 0;
    for (size_t i = 0; i < once->regions.count; i++)
        left += code_address_equal(&once->regions.items[i].code, code);
    int region = 0;
    for (; region < (int)twice->regions.count; region++)
        if (code_address_equal(&twice->regions.items[region].code, code) && left-- == 0)
            break;
    return region;
}

// Where both inferences have one input, their layers tell them apart. What is computed between
// them belongs to the first, unless the input was prepared for the first in the same way.
static void mark_layers(const Recording *once, const Recording *twice, uint8_t *marks) {
    const Graph *graph = &twice->graph;
    int first = (int)(recording_first_layer(twice) - twice->regions.items);
    int second = find_second_inference(once, twice);
    FOR_EACH (const Node *, node, &graph->nodes) {
        if (is_contraction(twice, node))
            marks[node->output] |= node->region < second ? FROM_FIRST : FROM_SECOND;
        else if (node->region > first && node->region < second && !node_only_moves(node) &&
                 !has_run_before(graph, node->op, first))
            marks[node->output] |= FROM_FIRST;
    }
}

// Two frames' results side by side in one buffer are not mixed, and nor is the text of both.
static void mark_mixtures(const Recording *recording, uint8_t *marks) {
    const Graph *graph = &recording->graph;
    FOR_EACH (const Node *, node, &graph->nodes) {
        uint8_t *mark = &marks[node->output];
        if (recording->regions.items[node->region].code.is_system_library)
            continue;
        *mark |= marks_of_operands(node, marks) & (FROM_BOTH | MIXES);
        // A copy from a place that a counter has chosen is a placeholder.
        bool is_copy =
            node_only_moves(node) || (node->op == OP_PLACEHOLDER && (*mark & IS_COUNTED));
        if ((*mark & FROM_BOTH) == FROM_BOTH && !is_copy)
            *mark |= MIXES;
    }
}

// Adds the places where the model leaves its outputs.
static bool list_output_places(const Recording *recording, Map *places) {
    const Graph *graph = &recording->graph;
    AUTO_FREE uint8_t *marks = array_new(uint8_t, graph->values.count);
    if (!marks)
        return false;
    mark_wanted(graph, true, marks);
    for (size_t r = 0; r < recording->model_regions; r++) {
        const Region *region = &recording->regions.items[r];
        for (CellReader cell = cell_reader(&region->runs, &region->cells);
             cell_reader_next(&cell);) {
            ValueId id = graph_representative(graph, recording_value_of(recording, cell.tag));
            if (!cell.is_leftover && id != NO_VALUE && (marks[id] & IS_WANTED) &&
                !map_insert(places, cell.place))
                return false;
        }
    }
    return true;
}

// The first region that leaves a mixture among the results, or NO_REGION.
static int find_mixed_result(const Recording *twice, const uint8_t *marks, const Map *places) {
    for (size_t r = 0; r < twice->regions.count; r++) {
        const Region *region = &twice->regions.items[r];
        for (CellReader cell = cell_reader(&region->runs, &region->cells);
             cell_reader_next(&cell);) {
            uint8_t mark = marks[recording_value_of(twice, cell.tag)];
            if ((mark & MIXES) && !cell.is_leftover &&
                ((mark & IS_WANTED) || map_find(places, cell.place)))
                return (int)r;
        }
    }
    return NO_REGION;
}

// The subject with a second frame in each file that has frames.
typedef struct {
    Subject subject;
    DataFile files[MAX_INPUTS]; // by the number of their first input, with bytes of their own
    uint8_t marks[MAX_INPUTS];  // by input
    bool has_frames;
} Doubled;

static bool double_file(DataFile *copy, const DataFile *file, MemoryRange frame) {
    uint64_t end = frame.address + frame.size;
    *copy = *file;
    copy->size = copy->bytes.count = end + frame.size;
    if (!(copy->bytes.items = malloc(copy->size)))
        return false;
    memcpy(mempcpy(copy->bytes.items, file->bytes.items, end), file->bytes.items + frame.address,
           frame.size);
    return true;
}

static void add_input(Doubled *doubled, Input input, uint8_t mark) {
    doubled->marks[doubled->subject.input_count] = mark;
    doubled->subject.inputs[doubled->subject.input_count++] = input;
}

// With no room for the second frame's inputs, it is followed as constants, which mix with nothing.
static bool double_frames(Doubled *doubled, const Subject *subject, const MemoryRange *frames) {
    doubled->subject = *subject;
    doubled->subject.input_count = 0;
    for (size_t begin = 0, end; begin < subject->input_count; begin = end) {
        const DataFile *file = subject->inputs[begin].file;
        MemoryRange frame = frames[begin];
        const DataFile *copy = frame.size > 0 ? &doubled->files[begin] : file;
        if (frame.size > 0 && !double_file(&doubled->files[begin], file, frame))
            return false;
        for (end = begin; end < subject->input_count && subject->inputs[end].file == file; end++) {
            Input input = subject->inputs[end];
            input.file = copy;
            add_input(doubled, input,
                      frame.size > 0 && input.offset >= frame.address ? FROM_FIRST : 0);
        }
        for (size_t i = begin; frame.size > 0 && i < end; i++) {
            Input input = subject->inputs[i];
            if (input.offset >= frame.address &&
                doubled->subject.input_count + subject->input_count - end < MAX_INPUTS)
                add_input(doubled, (Input){copy, input.offset + frame.size, input.size, true},
                          FROM_SECOND);
        }
        doubled->has_frames |= frame.size > 0;
        if (subject->standard_input == file)
            doubled->subject.standard_input = copy;
    }
    return true;
}

static bool record_twice(const Subject *subject, RecordOptions options, Recording *twice,
                         Error *error) {
    if (!record(subject, &options, twice, error))
        return false;
    if (!twice->was_cut_wrongly)
        return true;
    options.cutting = cutting_other_than(twice->cuts);
    recording_free(twice);
    return record(subject, &options, twice, error);
}

// Sets `region` to that of the first result that depends on state, or to NO_REGION.
static bool judge(const Recording *once, const Recording *twice, const Doubled *doubled,
                  int *region) {
    const Graph *graph = &twice->graph;
    AUTO_FREE uint8_t *marks = array_new(uint8_t, graph->values.count);
    Map places = {0};
    bool ok = marks && list_output_places(once, &places);
    for (size_t i = 0; ok && i < doubled->subject.input_count; i++)
        marks[graph->inputs.items[i]] = doubled->marks[i];
    for (size_t i = 0; ok && i < twice->counted_values.count; i++)
        marks[twice->counted_values.items[i].value] |=
            twice->counted_values.items[i].is_changed ? MIXES : IS_COUNTED;
    if (ok) {
        // What another network writes may depend on its own state.
        if (twice->output_runs.count > 0 && once->networks.count == 1)
            mark_wanted(graph, false, marks);
        if (!doubled->has_frames)
            mark_layers(once, twice, marks);
        mark_mixtures(twice, marks);
        *region = find_mixed_result(twice, marks, &places);
    }
    map_free(&places);
    return ok;
}

bool state_find(const Subject *subject, const Recording *recording, const Succession *succession,
                int jobs, bool *is_found, CodeAddress *code, Error *error) {
    Doubled doubled = {0};
    bool ok = double_frames(&doubled, subject, succession->frames) || error_no_memory(error);
    doubled.subject.is_followed_to_exit = true;
    doubled.subject.loops_over_frames |= doubled.has_frames;
    // Two inferences, and a quarter of one for what lies between and after them.
    if (!doubled.has_frames || subject->may_not_exit)
        doubled.subject.work_limit = 2 * recording->work + recording->work / 4;
    RecordOptions options = {.probe.jobs = jobs,
                             .repeats_cuts = true,
                             .carried = succession->carried,
                             .carried_at = recording->milestone};
    Recording twice = {0};
    int region = NO_REGION;
    ok = ok && record_twice(&doubled.subject, options, &twice, error) &&
         (twice.regions.count == 0 || judge(recording, &twice, &doubled, &region) ||
          error_no_memory(error));
    if ((*is_found = region != NO_REGION))
        *code = twice.regions.items[region].code;
    for (size_t i = 0; !*is_found && i < twice.branches.count; i++)
        if ((*is_found = twice.branches.items[i].hides_change))
            *code = twice.branches.items[i].code;
    recording_free(&twice);
    for (size_t i = 0; i < MAX_INPUTS; i++)
        free(doubled.files[i].bytes.items);
    return ok;
}
