// Upsampling only copies, and so leaves no trace in tags. A window over the result would seem to
// stand still at every other step, so the copies become a tensor of their own.
#include "lift/resample.h"

static bool is_map(const Lifter *lifter, const Tensor *tensor) {
    Shape shape = lifter_shape(lifter, tensor->value);
    return tensor->shape_is_known && shape.rank > 2 && shape_span(&shape, 2, shape.rank) > 1;
}

static bool is_resized(const Lifter *lifter, Tag element) {
    const Value *value = graph_value(lifter->graph, tensor_of(lifter->tensors, element)->value);
    return graph_node(lifter->graph, value->producer)->op == OP_RESIZE;
}

// Other tensors may lie between the copies, as after a Concat.
static bool adopt_copies(Lifter *lifter, Tensor tensor, size_t copies, Tag *tags, size_t count) {
    Tag *table = scratch(lifter, Tag, copies);
    Tag *results = scratch(lifter, Tag, copies);
    for (size_t i = 0, found = 0; i < count; i++)
        if (tags[i] - tensor.first < tensor.size)
            table[found++] = tags[i];
    if (!resample_copies(lifter, table, copies, results) || !is_resized(lifter, results[0]))
        return false;
    for (size_t i = 0; i < count; i++)
        if (tags[i] - tensor.first < tensor.size)
            tags[i] = *results++;
    return true;
}

static void adopt_buffer(Lifter *lifter, MemoryRange buffer) {
    size_t count = buffer.size / 4;
    Tag first;
    machine_copy_tags(lifter->machine, (MemoryRange){buffer.address, 4}, &first, false);
    // Most buffers hold just one tensor.
    if (tensor_of(lifter->tensors, first)->size == count)
        return;
    size_t tensor_count = lifter->tensors->all.count;
    Tag *tags = scratch(lifter, Tag, count);
    size_t *copies = scratch(lifter, size_t, tensor_count);
    machine_copy_tags(lifter->machine, buffer, tags, false);
    for (size_t i = 0; i < count; i++)
        copies[tensor_number(lifter->tensors, tags[i])]++;
    bool has_changed = false;
    for (size_t i = 0; i < tensor_count; i++) {
        Tensor tensor = lifter->tensors->all.items[i];
        if (copies[i] > tensor.size && !tensor.is_buffer && is_map(lifter, &tensor))
            has_changed |= adopt_copies(lifter, tensor, copies[i], tags, count);
    }
    if (has_changed)
        machine_copy_tags(lifter->machine, buffer, tags, true);
}

void upsampled_maps_adopt(Lifter *lifter, const BufferList *stored) {
    enum { SMALLEST_BYTES = 64 };
    for (size_t i = 0; i < stored->count; i++) {
        ArenaMark mark = arena_mark(&lifter->arena);
        if (stored->items[i].size >= SMALLEST_BYTES)
            adopt_buffer(lifter, stored->items[i]);
        arena_release(&lifter->arena, mark);
    }
}
