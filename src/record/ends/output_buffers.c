// A last Transpose or Concat only copies, and so leaves no tensor of its own. If the program writes
// no file, the buffer that it has filled last shows the order in which it prints or picks.
#include "record/recorder.h"
#include "support/bits.h"

// A word that holds an element of an output.
typedef struct {
    uint64_t place;
    Tag tag;
    int region;
    bool is_copy; // that a later region has made
    uint8_t size; // in bytes
} Cell;

typedef LIST(Cell) Cells;

// Neighbouring cells that hold each element of some tensors once.
typedef struct {
    const Cell *cells;
    size_t count;
    size_t steps; // from one printed number to the next that go to the next cell
    int region;
    bool is_plain; // one tensor in its own order
} Buffer;

static bool is_output(const Recording *recording, Tag tag) {
    FOR_EACH (const ValueId *, output, &recording->graph.outputs)
        if (*output == recording_value_of(recording, tag))
            return true;
    return false;
}

static bool add_cells(const Recording *recording, int region, const CellRuns *runs,
                      const TagList *tags, Cells *cells) {
    for (CellReader cell = cell_reader(runs, tags); cell_reader_next(&cell);) {
        Tag tag = tensors_resolve(&recording->tensors, cell.tag);
        if (cell.is_leftover || !tag_is_element(tag) || !is_output(recording, tag))
            continue;
        bool is_copy = region_of_element(recording, tag) < region;
        if (!list_push(cells, (Cell){cell.place, tag, region, is_copy, cell.run->size}))
            return false;
    }
    return true;
}

static int by_place_and_region(const void *first, const void *second) {
    const Cell *a = first;
    const Cell *b = second;
    return a->place != b->place ? ORDER_OF(a->place, b->place) : ORDER_OF(b->region, a->region);
}

// Copies count up to the first branch on the outputs, after which they may have been sorted.
static bool list_cells(const Recording *recording, Cells *cells) {
    int first = (int)recording->model_regions - 1;
    int end = (int)recording->regions.count;
    FOR_EACH (const ValueId *, output, &recording->graph.outputs)
        first = (int)min_of(first, region_of(&recording->graph, *output));
    for (size_t i = recording->branches.count; i-- > 0;) {
        const Branch *branch = &recording->branches.items[i];
        if (branch->region >= (int)recording->model_regions)
            end = branch->region + branch->is_formatting;
    }
    for (int r = (int)max_of(first, 0); r < end; r++) {
        const Region *region = &recording->regions.items[r];
        if (!add_cells(recording, r, &region->runs, &region->cells, cells) ||
            !add_cells(recording, r, &region->copy_runs, &region->copies, cells))
            return false;
    }
    list_sort(cells, by_place_and_region);
    size_t kept = 0;
    for (size_t i = 0; i < cells->count; i++)
        if (kept == 0 || cells->items[i].place != cells->items[kept - 1].place)
            cells->items[kept++] = cells->items[i];
    cells->count = kept;
    return true;
}

// 0 unless most of the printed numbers follow each other. Without `positions`, in their tensors.
static size_t count_steps(const Recorder *recorder, const Map *positions) {
    size_t steps = 0;
    size_t printed = 0;
    uint64_t next = UINT64_MAX;
    FOR_EACH (const Argument *, argument, &recorder->arguments) {
        const MapValue *position = positions ? map_find(positions, argument->element) : NULL;
        if (!argument->is_outermost || !argument->element || (positions && !position))
            continue;
        uint64_t own = position ? position->number : argument->element;
        steps += own == next;
        next = own + 1;
        printed++;
    }
    return 2 * steps > printed ? steps : 0;
}

// Takes as many cells as it can. Tensors that merely lie side by side are not joined.
static bool find_buffer(const Recorder *recorder, const Cell *cells, size_t count, Buffer *buffer) {
    const Tensors *tensors = &recorder->recording->tensors;
    Map positions = {0};
    Map begun = {0};
    size_t wanted = 0;
    bool ok = true;
    *buffer = (Buffer){.cells = cells, .is_plain = true};
    for (size_t i = 0; ok && i < count && cells[i].place == cells->place + cells->size * i; i++) {
        if (map_find(&positions, cells[i].tag) ||
            (i > 0 && i == wanted && !(cells[i].is_copy && cells[i - 1].is_copy)))
            break;
        const Tensor *tensor = tensor_of(tensors, cells[i].tag);
        wanted += map_find(&begun, tensor->first) ? 0 : tensor->size;
        MapValue *position = map_insert(&positions, cells[i].tag);
        if ((ok = position && map_insert(&begun, tensor->first)))
            position->number = i;
        buffer->count = i + 1 == wanted ? wanted : buffer->count;
    }
    for (size_t i = 0; i < buffer->count; i++) {
        buffer->region = (int)max_of(buffer->region, cells[i].region);
        buffer->is_plain &= cells[i].tag == tensor_of(tensors, cells->tag)->first + i;
    }
    buffer->steps = buffer->count > 0 ? count_steps(recorder, &positions) : 0;
    // The cells that it has passed can begin no buffer either.
    buffer->cells = buffer->count > 0 ? cells : NULL;
    buffer->count = buffer->count > 0 ? buffer->count : positions.count;
    map_free(&positions);
    map_free(&begun);
    return ok;
}

// Within one call, the other order is as a rule that of scratch.
static int by_preference(const void *first, const void *second) {
    const Buffer *a = first;
    const Buffer *b = second;
    return a->steps != b->steps     ? ORDER_OF(b->steps, a->steps)
           : a->region != b->region ? ORDER_OF(b->region, a->region)
                                    : ORDER_OF(b->is_plain, a->is_plain);
}

bool recorder_view_buffer(Recorder *recorder, const Tag *tags, size_t count, size_t output,
                          Error *error) {
    Recording *recording = recorder->recording;
    bool ok =
        list_push(&recording->output_buffers, (OutputBuffer){output, recording->buffer_tags.count});
    for (size_t i = 0; ok && i < count; i++)
        ok = list_push(&recording->buffer_tags, tensors_resolve(&recording->tensors, tags[i]));
    recording->graph.region = (int)recording->model_regions - 1;
    return (ok || error_no_memory(error)) &&
           lift_view(&recorder->target, tags, count, &recording->graph.outputs.items[output],
                     error);
}

// The buffer takes the place of the first of its tensors among the outputs. The others become
// NO_VALUE.
static bool replace_tensors(Recorder *recorder, const Buffer *buffer, Error *error) {
    Recording *recording = recorder->recording;
    ValueList *outputs = &recording->graph.outputs;
    AUTO_FREE Tag *tags = array_new(Tag, buffer->count);
    if (!tags)
        return error_no_memory(error);
    size_t first = outputs->count;
    for (size_t i = 0; i < buffer->count; i++) {
        tags[i] = buffer->cells[i].tag;
        for (size_t k = 0; k < outputs->count; k++) {
            if (outputs->items[k] != recording_value_of(recording, tags[i]))
                continue;
            outputs->items[k] = NO_VALUE;
            first = k < first ? k : first;
        }
    }
    return recorder_view_buffer(recorder, tags, buffer->count, first, error);
}

static bool choose_buffers(Recorder *recorder, const Buffer *buffers, size_t count, Error *error) {
    const Tensors *tensors = &recorder->recording->tensors;
    AUTO_FREE bool *is_placed = array_new(bool, tensors->all.count);
    size_t plain_steps = count_steps(recorder, NULL);
    bool ok = is_placed || error_no_memory(error);
    for (const Buffer *buffer = buffers; ok && buffer < buffers + count; buffer++) {
        bool is_free = buffer->steps > 0 || plain_steps == 0;
        for (size_t i = 0; i < buffer->count; i++)
            is_free &= !is_placed[tensor_number(tensors, buffer->cells[i].tag)];
        for (size_t i = 0; is_free && i < buffer->count; i++)
            is_placed[tensor_number(tensors, buffer->cells[i].tag)] = true;
        ok = !is_free || buffer->is_plain || replace_tensors(recorder, buffer, error);
    }
    return ok;
}

bool recorder_order_outputs(Recorder *recorder, Error *error) {
    enum { MIN_CELLS = 3 }; // two numbers lie side by side by chance, as in a spilled pair
    AUTO_FREE Cells cells = {0};
    AUTO_FREE LIST(Buffer) buffers = {0};
    bool ok = list_cells(recorder->recording, &cells);
    Buffer buffer;
    for (size_t i = 0; ok && i < cells.count; i += buffer.count)
        ok = find_buffer(recorder, &cells.items[i], cells.count - i, &buffer) &&
             (!buffer.cells || buffer.count < MIN_CELLS || list_push(&buffers, buffer));
    list_sort(&buffers, by_preference);
    ok = (ok || error_no_memory(error)) &&
         choose_buffers(recorder, buffers.items, buffers.count, error);
    recording_drop_empty_outputs(recorder->recording);
    return ok;
}
