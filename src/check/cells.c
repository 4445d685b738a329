#include "check/cells.h"

#include <string.h>

#include "recording/patches.h"

// Long runs are copied in parts, which stay in the cache.
enum { MOST_CELLS = 1 << 16 };

bool cells_run_to(Run *run, const Region *region, Error *error) {
    Stop stop;
    return region->end_address != 0 &&
           target_run_to(run->thread, region->end_address, region->end_hits, &stop, error) &&
           stop.kind == STOP_BREAKPOINT;
}

static void *register_bytes(Registers *registers, uint64_t place) {
    return place < PLACE_VECTOR ? (char *)registers->general + (place - PLACE_GENERAL)
                                : (char *)registers->vector + (place - PLACE_VECTOR);
}

bool cells_transfer_run(TargetThread *thread, const CellRun *cells, void *numbers, bool writes,
                        Error *error) {
    size_t width = cells->size, size = cells->count * width;
    if (cells->place >= PLACE_MEMORY) {
        // Scratch space may have been unmapped since it was written.
        return writes ? target_write(thread, cells->place, numbers, size)
                      : target_read(thread, cells->place, numbers, size);
    }
    Registers registers;
    if (!target_get_registers(thread, &registers, error))
        return false;
    for (size_t at = 0; at < size; at += width) {
        void *bytes = register_bytes(&registers, cells->place + at), *number = (char *)numbers + at;
        memcpy(writes ? bytes : number, writes ? number : bytes, width);
    }
    return !writes || target_set_registers(thread, &registers, error);
}

// Counts the next cells that belong to tensors with numbers, and passes them all.
static size_t count_wanted(const Tensors *tensors, TagReader *cells, size_t count,
                           const Observed *by_tensor) {
    size_t wanted = 0;
    for (size_t done = 0; done < count;) {
        Patch patch = patch_next(cells, tensors, count - done);
        wanted += by_tensor[patch.tensor].numbers ? patch_size(&patch) : 0;
        done += patch_size(&patch);
    }
    return wanted;
}

// A leftover counts only for an element that has no other place.
static void take_leftovers(const Patch *patch, const char *numbers, const Observed *observed) {
    for (int64_t row = 0; row < patch->height; row++) {
        for (int64_t column = 0; column < patch->width; column++) {
            int64_t index = patch->first + row * patch->row_step + column * patch->step;
            if (!observed->is_seen[index])
                observed_set(observed, (size_t)index, numbers,
                             (size_t)(row * patch->width + column));
            observed->is_seen[index] = true;
        }
    }
}

static void exchange(const Tensors *tensors, const CellRun *run, TagReader cells,
                     const Observed *by_tensor, char *numbers, bool writes) {
    size_t width = run->size;
    for (size_t done = 0; done < run->count;) {
        Patch patch = patch_next(&cells, tensors, run->count - done);
        const Observed *observed = &by_tensor[patch.tensor];
        if (observed->numbers && writes) {
            patch_gather(&patch, width, observed->numbers, numbers + done * width);
        } else if (observed->numbers && run->is_leftover) {
            take_leftovers(&patch, numbers + done * width, observed);
        } else if (observed->numbers) {
            patch_scatter(&patch, width, numbers + done * width, observed->numbers);
            patch_mark(&patch, observed->is_seen);
        }
        done += patch_size(&patch);
    }
}

bool cells_transfer(const Run *run, const Recording *recording, const Region *region,
                    const Observed *by_tensor, bool writes, Error *error) {
    void *numbers = malloc(MOST_CELLS * sizeof(double));
    if (!numbers)
        return error_no_memory(error);
    TagReader cells = tag_list_read(&region->cells);
    for (size_t i = 0; i < region->runs.count; i++) {
        CellRun part = region->runs.items[i];
        for (uint32_t left = part.count; left > 0; left -= part.count) {
            TagReader first = cells;
            part.count = left < MOST_CELLS ? left : MOST_CELLS;
            size_t wanted = count_wanted(&recording->tensors, &cells, part.count, by_tensor);
            bool replaces_all = writes && wanted == part.count;
            if (wanted > 0 &&
                (replaces_all || cells_transfer_run(run->thread, &part, numbers, false, error))) {
                exchange(&recording->tensors, &part, first, by_tensor, numbers, writes);
                if (writes)
                    cells_transfer_run(run->thread, &part, numbers, true, error);
            }
            part.place += (uint64_t)part.size * part.count;
        }
    }
    free(numbers);
    return error->kind == ERROR_NONE;
}

// Between the outputs that are buffers and their tensors, which get numbers of their own at first.
static bool exchange_buffers(const Recording *recording, const Observed *outputs,
                             Observed *by_tensor, bool *is_own, bool to_tensors, Error *error) {
    FOR_EACH (const OutputBuffer *, buffer, &recording->output_buffers) {
        for (size_t k = 0; buffer->output != SIZE_MAX && k < outputs[buffer->output].size; k++) {
            const Observed *output = &outputs[buffer->output];
            Tag tag = recording->buffer_tags.items[buffer->first + k];
            const Tensor *tensor = tensor_of(&recording->tensors, tag);
            uint32_t number = tensor_number(&recording->tensors, tag);
            Observed *observed = &by_tensor[number];
            if (!is_own[number] && !observed->numbers) {
                is_own[number] = true;
                if (!observed_allocate(observed, NULL, &recording->graph, tensor->value, error))
                    return false;
            }
            if (to_tensors) {
                observed_set(observed, tag - tensor->first, output->numbers, k);
            } else {
                observed_set(output, k, observed->numbers, tag - tensor->first);
                output->is_seen[k] = observed->is_seen[tag - tensor->first];
            }
        }
    }
    return true;
}

bool cells_transfer_outputs(Run *run, const Recording *recording, const Observed *outputs,
                            bool writes, Error *error) {
    size_t count = recording->tensors.all.count;
    AUTO_FREE Observed *by_tensor = array_new(Observed, count);
    AUTO_FREE bool *is_own = array_new(bool, count);
    if (!by_tensor || !is_own)
        return error_no_memory(error);
    for (size_t t = 0; t < count; t++)
        for (size_t i = 0; i < recording->graph.outputs.count; i++)
            if (graph_representative(&recording->graph, recording->tensors.all.items[t].value) ==
                outputs[i].value)
                by_tensor[t] = outputs[i];
    bool ok = exchange_buffers(recording, outputs, by_tensor, is_own, writes, error);
    for (size_t i = 0; ok && i < recording->model_regions; i++)
        ok = cells_run_to(run, &recording->regions.items[i], error) &&
             cells_transfer(run, recording, &recording->regions.items[i], by_tensor, writes, error);
    ok = ok && (writes || exchange_buffers(recording, outputs, by_tensor, is_own, false, error));
    for (size_t t = 0; t < count; t++)
        if (is_own[t])
            observed_free(&by_tensor[t], NULL);
    return ok;
}

bool cells_put_scores(Run *run, const Recording *recording, double *scores, Error *error) {
    const Graph *graph = &recording->graph;
    Observed *outputs = observed_outputs(graph, error);
    for (size_t i = 0; outputs && i < graph->outputs.count; scores += outputs[i++].size) {
        const Observed *output = &outputs[i];
        for (size_t k = 0; k < output->size; k++) {
            element_set(output->type, output->numbers, (int64_t)k, scores[k]);
            scores[k] = observed_number(output, k);
        }
    }
    bool ok = outputs && cells_transfer_outputs(run, recording, outputs, true, error);
    observed_outputs_free(outputs, graph);
    return ok;
}
