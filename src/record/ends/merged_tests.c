// A test on tensor data whose two sides are short leaves a select, and no branch. One that is no
// part of the model may still steer what the program shows, on inputs that no check would draw.
#include "record/recorder.h"
#include "recording/patches.h"

// Of memory in which a replaced output is looked for. Scores that are picked from are one or a few.
enum { MAX_OUTPUT_RANGES = 256 };

static bool has_operand(const Graph *graph, const Node *node, ValueKind kind) {
    FOR_EACH (const ValueId *, input, &node->inputs)
        if (graph_value(graph, *input)->kind == kind)
            return true;
    return false;
}

// A test of a word's bits has no formula. Library code, which this program may have linked in, also
// comes across the input by chance, in a buffer that it uses again.
static bool tests_bits_of_input(const Recording *recording, const Node *node) {
    if (node->op != OP_PLACEHOLDER || !has_operand(&recording->graph, node, VALUE_INPUT))
        return false;
    bool has_shared_library = false;
    FOR_EACH (const Branch *, branch, &recording->branches) {
        if (branch->code.is_system_library && branch->region == node->region)
            return false;
        has_shared_library |= branch->code.is_system_library;
    }
    return has_shared_library && recording->ending == ENDING_EXIT;
}

// Those that look at the input or inside the model, as in `if (x[3] == 7) best = 0`.
static bool note_late_tests(Recorder *recorder, const uint8_t *uses, int last_write) {
    Recording *recording = recorder->recording;
    bool minds_bits = !recorder->session.subject->is_interpreter;
    FOR_EACH (const Node *, node, &recording->graph.nodes) {
        const Region *region = &recording->regions.items[node->region];
        if ((size_t)node->region < recording->model_regions || region->code.is_system_library ||
            !(uses[node->output] & IS_INNER) ||
            (op_info(node->op)->family != FAMILY_COMPARE &&
             !(minds_bits && tests_bits_of_input(recording, node))) ||
            (last_write > 0 && node->region >= last_write) ||
            (region->is_layer && recording->ending != ENDING_EXIT))
            continue;
        return recording_add_branch(recording, region->code, node->region,
                                    "test of the input or of a hidden layer after the model's end");
    }
    return true;
}

// A word that holds a comparison's choice, where a constant is compared or may be chosen.
static bool is_override(const Graph *graph, ValueId id) {
    if (region_of(graph, id) == NO_REGION)
        return false;
    const Node *node = graph_producer(graph, id);
    if (node->op == OP_WHERE && region_of(graph, node->inputs.items[0]) != NO_REGION &&
        has_operand(graph, graph_producer(graph, node->inputs.items[0]), VALUE_CONSTANT))
        return true;
    return has_operand(graph, node, VALUE_CONSTANT) &&
           (node->op == OP_WHERE || node->op == OP_MAX || node->op == OP_MIN);
}

static bool has_spare_test(const Graph *graph, const uint8_t *uses, int region) {
    FOR_EACH (const Node *, node, &graph->nodes)
        if (node->region == region && op_info(node->op)->family == FAMILY_COMPARE &&
            !(uses[node->output] & IS_NEEDED))
            return true;
    return false;
}

// What a merged test has left in memory, and the model does not have: a score that is overwritten
// before the best is picked, or a flag for the next inference. NULL if the word is neither.
static const char *describe_stray_result(const Recording *recording, const uint8_t *uses,
                                         int region, const Tensor *tensor, bool replaces_output) {
    const Graph *graph = &recording->graph;
    const Region *own = &recording->regions.items[region];
    if (uses[tensor->value] & IS_NEEDED)
        return NULL;
    // After a benchmark, even a layer is no part of the model.
    if (recording->tail_start > 0 && region >= (int)recording->tail_start)
        return (replaces_output || (own->is_layer && tensor->size > 1)) &&
                       is_override(graph, tensor->value)
                   ? "test that changes an output after the last inference"
                   : NULL;
    if (region >= (int)recording->model_regions)
        return replaces_output && !own->is_layer && recording->output_runs.count == 0 &&
                       is_override(graph, tensor->value)
                   ? "test that changes an output after the model's end"
                   : NULL;
    return recording->ending == ENDING_REPEAT && tensor->size == 1 && !own->has_sums &&
                   has_spare_test(graph, uses, region)
               ? "test whose result is kept for the next inference"
               : NULL;
}

static bool note_kept_tests(Recorder *recorder, const uint8_t *uses) {
    Recording *recording = recorder->recording;
    AUTO_FREE MemoryRanges outputs = {0};
    for (int r = 0; r < (int)recording->regions.count; r++) {
        const Region *region = &recording->regions.items[r];
        if (region->code.is_system_library)
            continue;
        TagReader cells = tag_list_read(&region->cells);
        const char *what = NULL;
        FOR_EACH (const CellRun *, run, &region->runs) {
            for (size_t done = 0, size; done < run->count; done += size) {
                Patch patch = patch_next(&cells, &recording->tensors, run->count - done);
                size = patch_size(&patch);
                if (run->is_leftover)
                    continue;
                const Tensor *tensor = &recording->tensors.all.items[patch.tensor];
                MemoryRange words = {run->place + run->size * done, run->size * size};
                bool replaces_output = ranges_hold(&outputs, words.address);
                if (uses[tensor->value] & IS_OUTPUT) {
                    if (outputs.count < MAX_OUTPUT_RANGES && !list_push(&outputs, words))
                        return false;
                } else if (!what &&
                           (replaces_output || !recorder_is_on_stack(recorder, words.address))) {
                    what = describe_stray_result(recording, uses, r, tensor, replaces_output);
                }
            }
        }
        if (what && !recording_add_branch(recording, region->code, (size_t)r, what))
            return false;
    }
    return true;
}

bool recorder_note_merged_tests(Recorder *recorder, const uint8_t *uses, int last_write) {
    return recorder->recording->networks.count != 1 ||
           (note_late_tests(recorder, uses, last_write) && note_kept_tests(recorder, uses));
}
