// The outputs of a program that only prints: the tensors in memory that no layer goes on with.
#include "record/recorder.h"
#include "recording/patches.h"

// By value.
enum {
    USED_IN_REGION = 1,
    USED_BY_LAYER = 2,
    USED_AFTERWARDS = 4,
    IS_FINAL = 8,
    IS_IN_BUFFER = 16,
    IS_HIDDEN = 32, // a layer of weights in its own region goes on from it
};

// The next inference or network may have prepared its input by the time that it was noticed.
static size_t count_model_regions(const Recording *recording, const bool *follows) {
    const Graph *graph = &recording->graph;
    bool goes_on = recording->ending == ENDING_REPEAT || recording->networks.count > 1;
    size_t count = 0;
    for (size_t i = 0; goes_on && i < graph->nodes.count; i++) {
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
    FOR_EACH (const Node *, node, &graph->nodes) {
        bool is_layer = (size_t)node->region < recording->model_regions;
        if (!is_in_network(recording, node->region) &&
            recording->regions.items[node->region].is_layer)
            continue;
        FOR_EACH (const ValueId *, input, &node->inputs)
            uses[*input] |= node->region == region_of(graph, *input) ? USED_IN_REGION
                            : is_layer                               ? USED_BY_LAYER
                                                                     : USED_AFTERWARDS;
    }
}

static void mark_hidden(const Graph *graph, uint8_t *uses) {
    for (size_t i = graph->nodes.count; i-- > 0;) {
        const Node *node = &graph->nodes.items[i];
        bool hides = op_is_contraction(node->op) || (uses[node->output] & IS_HIDDEN);
        for (size_t k = 0; hides && k < node->inputs.count; k++)
            if (region_of(graph, node->inputs.items[k]) == node->region)
                uses[node->inputs.items[k]] |= IS_HIDDEN;
    }
}

// By tensor, how many of its elements the model left in memory. The caller frees the array.
static uint32_t *count_stored(const Recording *recording) {
    uint32_t *counts = array_new(uint32_t, recording->tensors.all.count);
    for (size_t r = 0; counts && r < recording->model_regions; r++) {
        if (!is_in_network(recording, (int)r))
            continue;
        const Region *region = &recording->regions.items[r];
        TagReader cells = tag_list_read(&region->cells);
        FOR_EACH (const CellRun *, run, &region->runs) {
            for (size_t left = run->count; left > 0;) {
                Patch patch = patch_next(&cells, &recording->tensors, left);
                counts[patch.tensor] += run->is_leftover ? 0 : (uint32_t)patch_size(&patch);
                left -= patch_size(&patch);
            }
        }
    }
    return counts;
}

static bool is_only_printed(uint8_t use) {
    return (use & (USED_BY_LAYER | USED_AFTERWARDS)) == USED_AFTERWARDS;
}

// A hidden layer is often larger than the result that is fused with it.
static bool outranks(const Tensor *tensor, const Tensor *other, const uint8_t *uses) {
    if (other && ((uses[tensor->value] ^ uses[other->value]) & IS_HIDDEN))
        return uses[other->value] & IS_HIDDEN;
    return !other || tensor->size >= other->size;
}

// By region, the largest tensor that it left in memory, if no later layer uses any of its results.
static const Tensor **find_dead_ends(const Recording *recording, const uint8_t *uses,
                                     const uint32_t *stored) {
    const Tensor **largest = array_new(const Tensor *, recording->model_regions);
    for (int pass = 0; largest && pass < 2; pass++) {
        for (size_t i = 0; i < recording->tensors.all.count; i++) {
            const Tensor *tensor = &recording->tensors.all.items[i];
            int region = region_of(&recording->graph, tensor->value);
            if (region == NO_REGION || (size_t)region >= recording->model_regions)
                continue;
            if (pass == 0 && stored[i] >= tensor->size &&
                recording->regions.items[region].is_layer &&
                outranks(tensor, largest[region], uses))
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

// What an earlier inference left has been replaced by now.
static bool is_overwritten(const Recording *recording, size_t region, ValueId value) {
    const Region *own = &recording->regions.items[region];
    uint64_t place = 0;
    for (CellReader cell = cell_reader(&own->runs, &own->cells); cell_reader_next(&cell);)
        if (!cell.is_leftover && recording_value_of(recording, cell.tag) == value)
            place = cell.place;
    for (size_t r = region + 1; r < recording->model_regions; r++)
        FOR_EACH (const CellRun *, run, &recording->regions.items[r].runs)
            if (place - run->place < run->size * (uint64_t)run->count)
                return true;
    return false;
}

// Marks the tensors in memory that only the printing uses, and those that nothing uses.
static bool mark_final(const Recording *recording, const bool *follows, const uint32_t *stored,
                       uint8_t *uses) {
    AUTO_FREE const Tensor **dead_ends = find_dead_ends(recording, uses, stored);
    if (!dead_ends)
        return false;
    for (size_t i = 0; i < recording->tensors.all.count; i++) {
        const Tensor *tensor = &recording->tensors.all.items[i];
        if (stored[i] < tensor->size)
            continue;
        size_t region = (size_t)region_of(&recording->graph, tensor->value);
        if (is_only_printed(uses[tensor->value]) ||
            (dead_ends[region] == tensor &&
             (region + 1 == recording->model_regions || recording->ending != ENDING_EXIT ||
              (follows[tensor->value] && !is_overwritten(recording, region, tensor->value)))))
            uses[tensor->value] |= IS_FINAL;
    }
    return true;
}

// A kernel that ends in a Concat fills one buffer from several tensors. Scratch may lie next to a
// result too, but it is stored whole and then used, or else is a register spilled to the stack.
static bool is_joined_output(const Recorder *recorder, CellRun run, const Tag *cells,
                             const uint32_t *stored, const uint8_t *uses) {
    const Recording *recording = recorder->recording;
    bool is_on_stack = recorder_is_on_stack(recorder, run.place);
    bool has_final = false;
    bool has_several = false;
    for (size_t i = 0; i < run.count; i++) {
        const Tensor *tensor = tensor_of(&recording->tensors, cells[i]);
        uint8_t use = uses[tensor->value];
        bool is_whole = stored[tensor_number(&recording->tensors, cells[i])] >= tensor->size;
        if ((use & USED_BY_LAYER) || (is_on_stack && (use & ~IS_HIDDEN) == USED_IN_REGION) ||
            (is_whole && (use & (USED_IN_REGION | IS_FINAL)) == USED_IN_REGION))
            return false;
        has_final |= use & (IS_FINAL | USED_AFTERWARDS);
        has_several |= tensor != tensor_of(&recording->tensors, cells[0]);
    }
    return has_final && has_several;
}

static bool add_buffer(Recorder *recorder, CellRun run, const Tag *cells, uint8_t *uses,
                       Error *error) {
    ValueList *outputs = &recorder->recording->graph.outputs;
    for (uint32_t i = 0; i < run.count; i++)
        uses[recording_value_of(recorder->recording, cells[i])] |= IS_IN_BUFFER;
    return list_push(outputs, NO_VALUE) &&
           recorder_view_buffer(recorder, cells, run.count, outputs->count - 1, error);
}

static bool add_buffers(Recorder *recorder, size_t number, const uint32_t *stored, uint8_t *uses,
                        Error *error) {
    const Region *region = &recorder->recording->regions.items[number];
    AUTO_FREE Tag *cells = array_new(Tag, region->cells.count);
    if (!cells)
        return false;
    TagReader reader = tag_list_read(&region->cells);
    FOR_EACH (const CellRun *, run, &region->runs) {
        for (uint32_t k = 0; k < run->count; k++)
            cells[k] = tag_reader_next(&reader);
        if (!run->is_leftover && is_joined_output(recorder, *run, cells, stored, uses) &&
            !add_buffer(recorder, *run, cells, uses, error))
            return false;
    }
    return true;
}

static bool add_stored_tensors(Recorder *recorder, const bool *follows, Error *error) {
    Recording *recording = recorder->recording;
    Graph *graph = &recording->graph;
    size_t tensor_count = recording->tensors.all.count;
    AUTO_FREE uint8_t *uses = array_new(uint8_t, graph->values.count);
    AUTO_FREE uint32_t *stored = count_stored(recording);
    if (!uses || !stored)
        return error_no_memory(error);
    mark_uses(recording, uses);
    mark_hidden(graph, uses);
    bool ok = mark_final(recording, follows, stored, uses);
    for (size_t i = 0, next_region = 0; ok && i < tensor_count; i++) {
        ValueId value = recording->tensors.all.items[i].value;
        if (stored[i] == 0 || !((uses[value] & IS_FINAL) || is_only_printed(uses[value])))
            continue;
        size_t region = (size_t)region_of(graph, value);
        ok = region < next_region || add_buffers(recorder, region, stored, uses, error);
        next_region = region + 1;
        if (ok && (uses[value] & (IS_FINAL | IS_IN_BUFFER)) == IS_FINAL)
            ok = list_push(&graph->outputs, value);
    }
    return ok || error_no_memory(error);
}

// Arithmetic that seemed to be the last layer may have left no tensor, as in picking a class with a
// margin. The model then ends with the layer of weights before it, and is incomplete.
static bool end_before_last_layer(Recorder *recorder, const bool *follows, Error *error) {
    Recording *recording = recorder->recording;
    size_t last = recording->model_regions - 1;
    const Network *network = &recording->networks.items[recording->network];
    if (network->contractions == 0 || network->last_region >= last)
        return true;
    recording->model_regions = last;
    while (recording->model_regions > network->last_region + 1 &&
           !recording->regions.items[recording->model_regions - 1].is_layer)
        recording->model_regions--;
    return add_stored_tensors(recorder, follows, error) &&
           (recording_add_branch(recording, recording->regions.items[last].code,
                                 recording->model_regions - 1,
                                 "arithmetic after the model's end that leaves no tensor") ||
            error_no_memory(error));
}

bool recorder_add_final_tensors(Recorder *recorder, const bool *follows, Error *error) {
    Recording *recording = recorder->recording;
    recording->model_regions = count_model_regions(recording, follows);
    return recording->model_regions == 0 ||
           (add_stored_tensors(recorder, follows, error) &&
            (class_index_replace_by_scores(recording) || error_no_memory(error)) &&
            (recording->graph.outputs.count > 0 ||
             end_before_last_layer(recorder, follows, error)) &&
            recorder_order_outputs(recorder, error));
}
