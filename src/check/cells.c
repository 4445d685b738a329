#include "check/cells.h"

#include <string.h>

#include "record/patches.h"

// Long runs are copied in parts, which stay in the cache.
enum { MOST_CELLS = 1 << 16 };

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
static void take_leftovers(const Patch *patch, const float *numbers, const Observed *observed) {
    for (int64_t row = 0; row < patch->height; row++) {
        for (int64_t column = 0; column < patch->width; column++, numbers++) {
            int64_t index = patch->first + row * patch->row_step + column * patch->step;
            observed->numbers[index] =
                observed->is_seen[index] ? observed->numbers[index] : *numbers;
            observed->is_seen[index] = true;
        }
    }
}

static void exchange(const Tensors *tensors, const CellRun *run, TagReader cells,
                     const Observed *by_tensor, float *numbers, bool writes) {
    for (size_t done = 0; done < run->count;) {
        Patch patch = patch_next(&cells, tensors, run->count - done);
        const Observed *observed = &by_tensor[patch.tensor];
        if (observed->numbers && writes) {
            patch_gather(&patch, observed->numbers, numbers + done);
        } else if (observed->numbers && run->is_leftover) {
            take_leftovers(&patch, numbers + done, observed);
        } else if (observed->numbers) {
            patch_scatter(&patch, numbers + done, observed->numbers);
            patch_mark(&patch, observed->is_seen);
        }
        done += patch_size(&patch);
    }
}

static bool transfer(const Run *run, const Recording *recording, const Region *region,
                     const Observed *by_tensor, bool writes, Error *error) {
    float *numbers = malloc(MOST_CELLS * sizeof *numbers);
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
            if (wanted > 0 && (replaces_all || transfer_run(run, &part, numbers, false, error))) {
                exchange(&recording->tensors, &part, first, by_tensor, numbers, writes);
                if (writes)
                    transfer_run(run, &part, numbers, true, error);
            }
            part.place += sizeof *numbers * part.count;
        }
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
