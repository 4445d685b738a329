// Where the model ends. Its outputs are the tensors that the program writes to a file as they are,
// or else the last ones that it computes before it only prints.
#include <string.h>

#include "process/sinks.h"
#include "record/recorder.h"
#include "support/bits.h"

bool recorder_note_write(Recorder *recorder, Error *error) {
    Session *session = &recorder->session;
    const Transfer *transfer = &session->transfer;
    int sink = sinks_find_file(tracee_sinks(session->run.tracee), transfer->file);
    uint64_t offset = transfer->offset;
    for (int i = 0; sink != NO_SINK && i < transfer->piece_count;
         offset += transfer->pieces[i++].size) {
        MemoryRange piece = transfer->pieces[i];
        size_t count = piece.address % 4 == 0 ? piece.size / 4 : 0;
        Tag *tags = malloc((count + 1) * sizeof *tags);
        bool ok = (tags || error_no_memory(error)) &&
                  machine_read_tags(session->machine, (MemoryRange){piece.address, 4 * count}, tags,
                                    error);
        tensors_resolve_all(&recorder->recording->tensors, tags, ok ? count : 0);
        for (size_t k = 0; ok && k < count; k++)
            ok = list_push(&recorder->written,
                           (WrittenWord){offset + 4 * k, tags[k], sink,
                                         (int)recorder->recording->regions.count}) ||
                 error_no_memory(error);
        free(tags);
        if (!ok)
            return false;
    }
    return true;
}

static int by_file_and_offset(const void *first, const void *second) {
    const WrittenWord *a = first;
    const WrittenWord *b = second;
    return a->sink != b->sink ? ORDER_OF(a->sink, b->sink) : ORDER_OF(a->offset, b->offset);
}

// The regions from the chosen network's first contraction up to that of the next.
static bool is_in_network(const Recording *recording, int region) {
    const Network *network = &recording->networks.items[recording->network];
    return (recording->network == 0 || region >= (int)network->first_region) &&
           (network == list_last(&recording->networks) || region < (int)network[1].first_region);
}

static bool is_computed_number(const Recording *recording, Tag tag) {
    if (!tag_is_dynamic(tag))
        return false;
    ValueId value = tensor_of(&recording->tensors, tag)->value;
    int region = region_of(&recording->graph, value);
    return region != NO_REGION && is_in_network(recording, region) &&
           (!is_placeholder(&recording->graph, value) || recording->regions.items[region].is_layer);
}

// The size of the tensor that the first words are, whole and in any order; else 0.
static size_t whole_tensor_size(const Tensors *tensors, const WrittenWord *words, size_t count) {
    const Tensor *tensor = tag_is_dynamic(words[0].tag) ? tensor_of(tensors, words[0].tag) : NULL;
    if (!tensor || tensor->size > count)
        return 0;
    uint64_t total = 0;
    for (size_t i = 0; i < tensor->size; i++) {
        if (words[i].tag - tensor->first >= tensor->size)
            return 0;
        total += words[i].tag - tensor->first;
    }
    return total == (uint64_t)tensor->size * (tensor->size - 1) / 2 ? tensor->size : 0;
}

static bool add_output(Recorder *recorder, const WrittenWord *words, size_t count, Error *error) {
    Recording *recording = recorder->recording;
    Tag *table = malloc(count * sizeof *table);
    bool ok = table;
    for (size_t i = 0; ok && i < count; i++) {
        table[i] = words[i].tag;
        OutputRun *run = list_last_or_null(&recording->output_runs);
        if (run && run->sink == words[i].sink && run->offset + 4 * run->count == words[i].offset)
            run->count++;
        else
            ok = list_push(&recording->output_runs, (OutputRun){words[i].sink, words[i].offset, 1});
        if (tag_is_dynamic(table[i]))
            recording->model_regions = (size_t)max_of(
                (int64_t)recording->model_regions,
                region_of(&recording->graph, tensor_of(&recording->tensors, table[i])->value) + 1);
    }
    recording->graph.region = (int)recording->model_regions - 1;
    ValueId value;
    ok = ok && lift_view(&recorder->target, table, count, &value, error) &&
         list_push(&recording->graph.outputs, value);
    free(table);
    return ok || error_no_memory(error);
}

static bool are_whole_tensors(const Tensors *tensors, const WrittenWord *words, size_t count) {
    bool is_whole = true;
    for (size_t i = 0, size; i < count && is_whole; i += size) {
        size = tag_is_dynamic(words[i].tag) ? whole_tensor_size(tensors, words + i, count - i) : 1;
        is_whole = size > 0;
    }
    return is_whole;
}

// Constants around whole tensors are a file's header. Among broken ones they are part of the
// output.
static bool add_outputs_of_file(Recorder *recorder, const WrittenWord *words, size_t count,
                                Error *error) {
    const Tensors *tensors = &recorder->recording->tensors;
    bool is_whole = are_whole_tensors(tensors, words, count);
    for (size_t i = 0, size; i < count; i += size) {
        size = whole_tensor_size(tensors, words + i, count - i);
        if (size == 0 && is_whole) {
            size = 1;
            continue;
        }
        size = is_whole ? size : count;
        if (!add_output(recorder, words + i, size, error))
            return false;
    }
    return true;
}

// Sets `last_write` to the number of regions that had ended when the last output was written.
static bool add_written_outputs(Recorder *recorder, int *last_write, Error *error) {
    WrittenWord *words = recorder->written.items;
    size_t count = 0;
    for (size_t i = 0; i < recorder->written.count; i++)
        if (recorder->recording->networks.count == 1 ||
            is_computed_number(recorder->recording, words[i].tag))
            words[count++] = words[i];
    if (count > 1)
        qsort(words, count, sizeof *words, by_file_and_offset);
    for (size_t begin = 0, end; begin < count; begin = end) {
        bool has_numbers = false;
        bool is_text =
            sinks_hold_text(tracee_sinks(recorder->session.run.tracee), words[begin].sink);
        for (end = begin; end < count && words[end].sink == words[begin].sink; end++) {
            if (!is_text && is_computed_number(recorder->recording, words[end].tag)) {
                has_numbers = true;
                *last_write = (int)max_of(*last_write, words[end].region);
            }
        }
        // A program that goes on may still have the rest in a buffer.
        has_numbers &= recorder->recording->ending == ENDING_EXIT ||
                       are_whole_tensors(&recorder->recording->tensors, words + begin, end - begin);
        if (has_numbers && !add_outputs_of_file(recorder, words + begin, end - begin, error))
            return false;
    }
    return true;
}

enum { USED_BY_LAYER = 1, USED_AFTERWARDS = 2, IS_OUTPUT = 4, IS_INNER = 8, IS_RAW_INPUT = 16 };

// The next inference or network may have prepared its input by the time that it was noticed.
static size_t count_model_regions(const Recording *recording, const bool *follows) {
    const Graph *graph = &recording->graph;
    bool has_sequel = recording->ending == ENDING_REPEAT || recording->networks.count > 1;
    size_t count = 0;
    for (size_t i = 0; has_sequel && i < graph->nodes.count; i++) {
        const Node *node = &graph->nodes.items[i];
        if (follows[node->output] && recording->regions.items[node->region].is_layer &&
            is_in_network(recording, node->region))
            count = (size_t)node->region + 1;
    }
    for (size_t i = recording->regions.count; count == 0 && i > 0; i--)
        count = recording->regions.items[i - 1].is_layer ? i : 0;
    return count;
}

static void mark_uses(const Recording *recording, uint8_t *uses) {
    const Graph *graph = &recording->graph;
    for (size_t i = 0; i < graph->nodes.count; i++) {
        const Node *node = &graph->nodes.items[i];
        bool is_layer = (size_t)node->region < recording->model_regions;
        if (!is_in_network(recording, node->region) &&
            recording->regions.items[node->region].is_layer)
            continue;
        for (size_t k = 0; k < node->inputs.count; k++)
            if (node->region != region_of(graph, node->inputs.items[k]))
                uses[node->inputs.items[k]] |= is_layer ? USED_BY_LAYER : USED_AFTERWARDS;
    }
}

// By tensor, how many of its elements the model left in memory. The caller frees the array.
static uint32_t *count_stored(const Recording *recording) {
    uint32_t *counts = calloc(recording->tensors.all.count, sizeof *counts);
    for (size_t r = 0; counts && r < recording->model_regions; r++) {
        if (!is_in_network(recording, (int)r))
            continue;
        const Region *region = &recording->regions.items[r];
        TagReader cells = tag_list_read(&region->cells);
        for (size_t i = 0; i < region->runs.count; i++)
            for (uint32_t k = 0; k < region->runs.items[i].count; k++)
                counts[tensor_number(&recording->tensors, tag_reader_next(&cells))] +=
                    !region->runs.items[i].is_leftover;
    }
    return counts;
}

static bool is_only_printed(uint8_t use) {
    return (use & (USED_BY_LAYER | USED_AFTERWARDS)) == USED_AFTERWARDS;
}

// By region, the largest tensor that it left in memory, if no later layer uses any of its results.
static const Tensor **find_dead_ends(const Recording *recording, const uint8_t *uses,
                                     const uint32_t *stored) {
    const Tensor **largest = calloc(recording->model_regions, sizeof(const Tensor *));
    for (int pass = 0; largest && pass < 2; pass++) {
        for (size_t i = 0; i < recording->tensors.all.count; i++) {
            const Tensor *tensor = &recording->tensors.all.items[i];
            int region = region_of(&recording->graph, tensor->value);
            if (region == NO_REGION || (size_t)region >= recording->model_regions)
                continue;
            if (pass == 0 && stored[i] >= tensor->size &&
                recording->regions.items[region].is_layer &&
                (!largest[region] || tensor->size >= largest[region]->size))
                largest[region] = tensor;
            if (pass == 1 && (uses[tensor->value] & USED_BY_LAYER))
                largest[region] = NULL;
        }
    }
    // Beside a tensor that the printing uses, the others of its region are scratch.
    for (size_t i = 0; largest && i < recording->tensors.all.count; i++) {
        const Tensor *tensor = &recording->tensors.all.items[i];
        if (stored[i] >= tensor->size && is_only_printed(uses[tensor->value]))
            largest[region_of(&recording->graph, tensor->value)] = NULL;
    }
    return largest;
}

// The tensors in memory that only the printing uses, and those that nothing uses. Of the latter, a
// program that ran to its end wanted at most the last: the others may be from earlier inferences.
static bool add_final_tensors(Recording *recording, uint8_t *uses) {
    Graph *graph = &recording->graph;
    mark_uses(recording, uses);
    uint32_t *stored = count_stored(recording);
    const Tensor **dead_ends = stored ? find_dead_ends(recording, uses, stored) : NULL;
    bool ok = dead_ends;
    for (size_t i = 0; ok && i < recording->tensors.all.count; i++) {
        const Tensor *tensor = &recording->tensors.all.items[i];
        if (stored[i] < tensor->size)
            continue;
        int region = region_of(graph, tensor->value);
        bool is_last = region + 1 == (int)recording->model_regions;
        if (is_only_printed(uses[tensor->value]) ||
            (dead_ends[region] == tensor && (is_last || recording->ending != ENDING_EXIT)))
            ok = list_push(&graph->outputs, tensor->value);
    }
    free(dead_ends);
    free(stored);
    return ok;
}

// Marks the values that depend on the model's insides other than through an output.
static void mark_inner_values(const Recording *recording, uint8_t *uses) {
    const Graph *graph = &recording->graph;
    for (size_t i = 0; i < graph->outputs.count; i++) {
        ValueId id = graph->outputs.items[i];
        for (uses[id] |= IS_OUTPUT; graph_value(graph, id)->kind == VALUE_COMPUTED;
             uses[id] |= IS_OUTPUT) {
            const Node *node = graph_node(graph, graph_value(graph, id)->producer);
            if (op_info(node->op)->family != FAMILY_MOVE)
                break;
            id = node->inputs.items[0];
        }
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
        for (size_t k = 0; k < node->inputs.count; k++)
            if (uses[node->inputs.items[k]] & counts)
                uses[id] |= uses[node->inputs.items[k]] & (IS_INNER | IS_RAW_INPUT);
    }
}

// The side that we did not see could still change the outputs, unless they have all been written
// or the branch is the system's own, as in printf.
static void judge_branches(Recording *recording, const uint8_t *uses, const bool *follows,
                           int last_write) {
    for (size_t i = 0; i < recording->branches.count; i++) {
        Branch *branch = &recording->branches.items[i];
        const ValueList *sources = &recording->regions.items[branch->region].hazard_sources;
        branch->is_outside_model = (size_t)branch->region >= recording->model_regions &&
                                   (branch->region >= last_write || branch->code.is_system_library);
        bool is_printing = branch->code.is_system_library && branch->region >= last_write;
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

static bool find_outputs(Recorder *recorder, const bool *follows, Error *error) {
    Recording *recording = recorder->recording;
    int last_write = 0;
    if (!add_written_outputs(recorder, &last_write, error))
        return false;
    bool is_written = recording->graph.outputs.count > 0;
    uint8_t *uses = calloc(recording->graph.values.count, 1);
    if (uses && !is_written)
        recording->model_regions = count_model_regions(recording, follows);
    bool ok =
        uses && (is_written || recording->model_regions == 0 || add_final_tensors(recording, uses));
    if (ok) {
        mark_inner_values(recording, uses);
        judge_branches(recording, uses, follows, last_write);
    }
    free(uses);
    return ok || error_no_memory(error);
}

bool recorder_find_outputs(Recorder *recorder, Error *error) {
    bool *follows = calloc(recorder->recording->graph.values.count, sizeof *follows);
    bool ok = (follows || error_no_memory(error)) &&
              recorder_find_networks(recorder, follows, error) &&
              find_outputs(recorder, follows, error);
    free(follows);
    return ok;
}
