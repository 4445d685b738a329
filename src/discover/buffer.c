#include "discover/buffer.h"

#include <math.h>

#include "record/ending.h"
#include "support/bits.h"

enum { MAX_KEPT_PRODUCTS = 1 << 24 };

// The first and the last element that were multiplied by a constant.
typedef struct {
    int64_t first, last;
    size_t next_node;
    bool has_second_layer;
    bool is_exact; // rather than by samples of each sum's products
} Usage;

static void note_factors(Usage *usage, const Formula *formula, Tag first_element) {
    for (; usage->next_node < formula->nodes.count; usage->next_node++) {
        ExprOp op = formula->node_ops.items[usage->next_node] & NODE_OP_MASK;
        Expr node = formula->nodes.items[usage->next_node];
        if (op != EXPR_TERM && op != EXPR_SAMPLE)
            continue;
        usage->has_second_layer |= tag_is_node(node.a) || tag_is_node(node.b);
        if (tag_is_node(node.a) || tag_is_dynamic(node.b))
            continue;
        usage->first = min_of(usage->first, node.a - first_element);
        usage->last = max_of(usage->last, node.a - first_element);
    }
}

static bool find_usage(const Subject *subject, Usage *usage, Error *error) {
    Graph graph = {0};
    Tensors tensors = {0};
    AUTO_FREE Modules modules = {0};
    Session session = {0};
    EndWatch watch;
    ValueId input = graph_add_input(&graph, SHAPE((int64_t)subject->inputs[0].size / 4));
    Tag first = input == NO_VALUE ? TAG_ZERO : tensors_add(&tensors, &graph, input, false);
    bool has_started = first != TAG_ZERO || error_no_memory(error);
    bool ok = has_started && session_start(&session, subject, &first, &modules, error);
    end_watch_start(&watch, &session, &graph, &tensors);
    if (ok && usage->is_exact)
        session.formula->keeps_all_until = MAX_KEPT_PRODUCTS;
    // A long pause after the first layer is as good as the second.
    enum { MAX_IDLE_TICKS = 256 };
    for (int idle_ticks = 0; ok && !usage->has_second_layer && watch.ending == ENDING_NONE &&
                             idle_ticks < MAX_IDLE_TICKS;) {
        end_watch_release_weights(&watch);
        ok = session_next(&session, error) && end_watch_update(&watch, error) &&
             session_follow(&session, error);
        note_factors(usage, session.formula, first);
        bool is_idle = usage->last >= 0 && session.activity.dynamic + session.activity.moves == 0;
        idle_ticks = is_idle ? idle_ticks + !!(session.pause.happened & HAPPENED_TICK) : 0;
    }
    // This makes nodes of the first and the last product of every sum.
    ok = ok && machine_end_region(session.machine, error);
    if (ok)
        note_factors(usage, session.formula, first);
    end_watch_free(&watch);
    if (has_started)
        session_end(&session);
    tensors_free(&tensors);
    graph_free(&graph);
    return ok;
}

static void narrow(DataFile *buffer, uint64_t begin, uint64_t end) {
    begin = (uint64_t)max_of((int64_t)begin, (int64_t)buffer->address);
    end = (uint64_t)max_of((int64_t)begin,
                           min_of((int64_t)end, (int64_t)(buffer->address + buffer->size)));
    memmove(buffer->bytes.items, buffer->bytes.items + (begin - buffer->address), end - begin);
    buffer->address = begin;
    buffer->size = buffer->bytes.count = end - begin;
}

static bool is_number(const DataFile *buffer, uint64_t address) {
    float number;
    if (address - buffer->address >= buffer->size)
        return false;
    memcpy(&number, buffer->bytes.items + (address - buffer->address), sizeof number);
    return number == 0 || isnormal(number);
}

// Floats that were made long ago may have given way to pointers and sizes.
static void keep_numbers(DataFile *buffer, uint64_t seed) {
    uint64_t begin = seed;
    uint64_t end = seed;
    while (is_number(buffer, begin - 4))
        begin -= 4;
    while (is_number(buffer, end))
        end += 4;
    narrow(buffer, begin, end);
}

static bool is_one_part(const DataFile *buffer, const MemoryRanges *parts) {
    for (size_t i = 0; i < parts->count; i++)
        if (parts->items[i].address - buffer->address - 1 < buffer->size - 1)
            return false;
    return true;
}

static void keep_used_parts(DataFile *buffer, const MemoryRanges *parts, const Usage *usage) {
    uint64_t begin = 0;
    uint64_t end = 0;
    for (size_t i = 0; i < parts->count && usage->first <= usage->last; i++) {
        MemoryRange part = parts->items[i];
        if (part.address <= buffer->address + 4 * (uint64_t)usage->first)
            begin = part.address;
        if (part.address <= buffer->address + 4 * (uint64_t)usage->last)
            end = part.address + part.size;
    }
    narrow(buffer, begin, end);
}

bool buffer_take_sample(const Subject *subject, DataFile *buffer, Error *error) {
    if (!list_reserve(&buffer->bytes, buffer->size))
        return error_no_memory(error);
    buffer->bytes.count = buffer->size;
    Run run;
    bool ok = run_start_and_keep(&run, subject, error) &&
              run_transfer_buffer(&run, buffer, buffer->bytes.items, buffer->size, false, error);
    run_end(&run);
    return ok;
}

DataFile *buffer_new(Observation *observation, MemoryRange range, Start start, Error *error) {
    DataFile *buffer = calloc(1, sizeof *buffer);
    if (!buffer || !list_push(&observation->buffers, buffer)) {
        free(buffer);
        (void)error_no_memory(error);
        return NULL;
    }
    buffer->address = range.address;
    buffer->size = range.size;
    buffer->start = start;
    buffer->order = observation->buffers.count;
    snprintf(buffer->path, sizeof buffer->path, "a generated input");
    return buffer;
}

Subject buffer_subject(const Subject *base, const DataFile *buffer) {
    Subject subject = *base;
    subject.start = buffer->start;
    subject.input_count = 1;
    subject.inputs[0] = (Input){.file = buffer, .size = buffer->size / 4 * 4};
    return subject;
}

// An interpreter's heap is full of words that pass for floats. They come a few at a time.
static MemoryRange range_of(const Factor *operand) {
    enum { MANY_PARTS = 64, SMALL_PART = 64 };
    const MemoryRanges *parts = &operand->parts;
    const MemoryRange *first = parts->items, *last = list_last(parts);
    MemoryRange known = list_last(&operand->precursors)->range;
    for (const MemoryRange *part = first; parts->count > MANY_PARTS && part <= last; part++) {
        if (part->size < SMALL_PART && part->address + part->size <= known.address)
            first = part + 1;
        if (part->size < SMALL_PART && part->address >= known.address + known.size)
            last = part - 1;
    }
    return (MemoryRange){first->address, last->address + last->size - first->address};
}

bool buffer_make_input(Observation *observation, const Subject *base, const Factor *operand,
                       DataFile **result, Error *error) {
    *result = NULL;
    const MemoryRanges *parts = &operand->parts;
    MemoryRange range = range_of(operand);
    DataFile *buffer = buffer_new(observation, range, operand->start, error);
    if (!buffer)
        return false;
    Subject subject = buffer_subject(base, buffer);
    if (!buffer_take_sample(&subject, buffer, error))
        return false;
    keep_numbers(buffer, operand->seed);
    subject.inputs[0].size = buffer->size;
    if (buffer->size > 0 && !is_one_part(buffer, parts)) {
        Usage usage = {.first = INT64_MAX, .last = -1};
        if (!find_usage(&subject, &usage, error))
            return false;
        keep_used_parts(buffer, parts, &usage);
    }
    *result = buffer->size > 0 ? buffer : NULL;
    return true;
}

bool buffer_make_array(Observation *observation, const Subject *base, const Factor *array,
                       DataFile **result, Error *error) {
    *result = NULL;
    DataFile *buffer = buffer_new(observation, array->parts.items[0], array->start, error);
    if (!buffer)
        return false;
    snprintf(buffer->path, sizeof buffer->path, "a built-in input");
    Subject subject = buffer_subject(base, buffer);
    if (!buffer_take_sample(&subject, buffer, error))
        return false;
    keep_numbers(buffer, array->seed);
    subject.inputs[0].size = buffer->size;
    Usage usage = {.first = INT64_MAX, .last = -1, .is_exact = true};
    if (buffer->size > 0 && !find_usage(&subject, &usage, error))
        return false;
    narrow(buffer, buffer->address + 4 * (uint64_t)min_of(usage.first, usage.last + 1),
           buffer->address + 4 * (uint64_t)(usage.last + 1));
    *result = buffer->size > 0 ? buffer : NULL;
    return true;
}
