#include "check/cells.h"

#include <string.h>

bool cells_run_to(Run *run, const Region *region, Error *error) {
    Stop stop;
    return region->end_address != 0 &&
           tracee_run_to(run->tracee, run->thread, region->end_address, region->end_hits, &stop,
                         error) &&
           stop.kind == STOP_BREAKPOINT;
}

static void *register_bytes(Registers *registers, uint64_t place) {
    return place < PLACE_VECTOR ? (char *)registers->general + (place - PLACE_GENERAL)
                                : (char *)registers->vector + (place - PLACE_VECTOR);
}

static bool transfer_run(const Run *run, const CellRun *cells, float *numbers, bool writes,
                         Error *error) {
    size_t size = cells->count * sizeof *numbers;
    if (cells->place >= PLACE_MEMORY) {
        // Scratch space may have been unmapped since it was written.
        return writes ? tracee_write(run->thread, cells->place, numbers, size)
                      : tracee_read(run->thread, cells->place, numbers, size);
    }
    Registers registers;
    if (!tracee_get_registers(run->thread, &registers, error))
        return false;
    for (uint32_t i = 0; i < cells->count; i++) {
        void *bytes = register_bytes(&registers, cells->place + 4 * (uint64_t)i);
        memcpy(writes ? bytes : &numbers[i], writes ? &numbers[i] : bytes, sizeof *numbers);
    }
    return !writes || tracee_set_registers(run->thread, &registers, error);
}

// A leftover counts only for an element that has no other place.
static bool exchange(const Recording *recording, const CellRun *run, TagReader cells,
                     const Observed *by_tensor, float *numbers, bool writes) {
    bool is_wanted = false;
    for (uint32_t k = 0; k < run->count; k++) {
        Tag cell = tag_reader_next(&cells);
        const Observed *observed = &by_tensor[tensor_number(&recording->tensors, cell)];
        uint32_t index = cell - tensor_of(&recording->tensors, cell)->first;
        is_wanted |= observed->numbers != NULL;
        if (observed->numbers && writes) {
            numbers[k] = observed->numbers[index];
        } else if (observed->numbers && (!run->is_leftover || !observed->is_seen[index])) {
            observed->numbers[index] = numbers[k];
            observed->is_seen[index] = true;
        }
    }
    return is_wanted;
}

static bool transfer(const Run *run, const Recording *recording, const Region *region,
                     const Observed *by_tensor, bool writes, Error *error) {
    float *numbers = malloc((region->cells.count + 1) * sizeof *numbers);
    if (!numbers)
        return error_no_memory(error);
    TagReader cells = tag_list_read(&region->cells);
    for (size_t i = 0; i < region->runs.count; i++) {
        const CellRun *cell_run = &region->runs.items[i];
        if (transfer_run(run, cell_run, numbers, false, error) &&
            exchange(recording, cell_run, cells, by_tensor, numbers, writes) && writes)
            transfer_run(run, cell_run, numbers, true, error);
        for (uint32_t k = 0; k < cell_run->count; k++)
            (void)tag_reader_next(&cells);
    }
    free(numbers);
    return error->kind == ERROR_NONE;
}

bool cells_read(const Run *run, const Recording *recording, const Region *region,
                Observed *by_tensor, Error *error) {
    return transfer(run, recording, region, by_tensor, false, error);
}

bool cells_write(const Run *run, const Recording *recording, const Region *region,
                 const Observed *by_tensor, Error *error) {
    return transfer(run, recording, region, by_tensor, true, error);
}

bool observed_allocate(Observed *observed, ValueId value, size_t size, Error *error) {
    *observed = (Observed){value, calloc(size, sizeof(float)), calloc(size, sizeof(bool))};
    return (observed->numbers && observed->is_seen) || error_no_memory(error);
}

void observed_free(Observed *observed) {
    free(observed->numbers);
    free(observed->is_seen);
    *observed = (Observed){0};
}
