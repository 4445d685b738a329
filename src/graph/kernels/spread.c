#include "graph/kernels/spread.h"

#include "support/bits.h"

// The spread plane is a map of `lengths` for each combination of the axes' phases. Along an axis,
// tap k has phase k % phases, and element i of a phase is at i * stride + remainder.
typedef struct {
    const Window *window;
    const int64_t *input_dims;
    int64_t phases[MAX_SPATIAL_RANK], lengths[MAX_SPATIAL_RANK];
    int64_t phase_count, map_size;
} Maps;

static Maps plan_maps(const Window *window, const Shape *input, const Shape *output) {
    Maps maps = {.window = window, .input_dims = input->dims + 2, .phase_count = 1, .map_size = 1};
    for (int axis = 0; axis < window->rank; axis++) {
        int64_t stride = window->stride[axis], dilation = window->dilation[axis];
        maps.phases[axis] = min_of(window->kernel[axis], stride / gcd_of(stride, dilation));
        maps.lengths[axis] =
            output->dims[axis + 2] + (window->kernel[axis] - 1) * dilation / stride;
        maps.phase_count *= maps.phases[axis];
        maps.map_size *= maps.lengths[axis];
    }
    return maps;
}

static int64_t join_index(const int64_t *coordinates, const int64_t *dims, int rank) {
    int64_t index = 0;
    for (int axis = 0; axis < rank; axis++)
        index = index * dims[axis] + coordinates[axis];
    return index;
}

static int64_t tap_start(const Maps *maps, int64_t index) {
    const Window *window = maps->window;
    int64_t tap[MAX_SPATIAL_RANK] = {0}, phase[MAX_SPATIAL_RANK], shift[MAX_SPATIAL_RANK];
    split_index(index, window->kernel, window->rank, tap);
    for (int axis = 0; axis < window->rank; axis++) {
        phase[axis] = tap[axis] % maps->phases[axis];
        shift[axis] = tap[axis] * window->dilation[axis] / window->stride[axis];
    }
    return join_index(phase, maps->phases, window->rank) * maps->map_size +
           join_index(shift, maps->lengths, window->rank);
}

static bool add_element(Spread *spread, int64_t source) {
    SpreadRun *run = list_last_or_null(&spread->runs);
    if (!run || source != run->source + (run->source < 0 ? 0 : run->count * spread->step))
        return list_push(&spread->runs, (SpreadRun){1, source});
    run->count++;
    return true;
}

static bool add_map(Spread *spread, const Maps *maps, int64_t index) {
    Window window = *maps->window;
    int64_t phase[MAX_SPATIAL_RANK] = {0}, position[MAX_SPATIAL_RANK] = {0};
    split_index(index, maps->phases, window.rank, phase);
    for (int axis = 0; axis < window.rank; axis++) {
        phase[axis] = phase[axis] * window.dilation[axis] % window.stride[axis];
        window.dilation[axis] = 1;
    }
    for (int64_t i = 0; i < maps->map_size; i++) {
        if (!add_element(spread, window_offset(&window, maps->input_dims, phase, position)))
            return false;
        for (int axis = window.rank - 1; axis >= 0 && ++position[axis] == maps->lengths[axis];)
            position[axis--] = 0;
    }
    return true;
}

bool spread_plan(Spread *spread, const Window *window, const Shape *input, const Shape *output) {
    Maps maps = plan_maps(window, input, output);
    int last = window->rank - 1;
    *spread = (Spread){.size = maps.phase_count * maps.map_size,
                       .step = window->stride[last],
                       .taps = window_tap_count(window),
                       .width = output->dims[last + 2],
                       .rows = shape_span(output, 2, last + 2)};
    spread->starts = malloc(spread->taps * sizeof *spread->starts);
    spread->row_starts = malloc(spread->rows * sizeof *spread->row_starts);
    if (!spread->starts || !spread->row_starts)
        return false;
    for (int64_t tap = 0; tap < spread->taps; tap++)
        spread->starts[tap] = tap_start(&maps, tap);
    for (int64_t row = 0; row < spread->rows; row++) {
        int64_t position[MAX_SPATIAL_RANK] = {0};
        split_index(row, output->dims + 2, last, position);
        spread->row_starts[row] = join_index(position, maps.lengths, window->rank);
        spread->span = spread->row_starts[row] + spread->width;
    }
    for (int64_t phase = 0; phase < maps.phase_count; phase++)
        if (!add_map(spread, &maps, phase))
            return false;
    return true;
}

void spread_free(Spread *spread) {
    list_free(&spread->runs);
    free(spread->starts);
    free(spread->row_starts);
}
