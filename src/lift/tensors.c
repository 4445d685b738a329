#include "lift/tensors.h"

#include <string.h>

static Tag add(Tensors *tensors, Tensor tensor) {
    size_t used = tensors->by_block.count;
    size_t needed = used + ((size_t)tensor.size + TAG_BLOCK - 1) / TAG_BLOCK;
    tensor.first = tensors_next_element(tensors);
    if (needed > (FIRST_NODE - FIRST_ELEMENT) / TAG_BLOCK ||
        !list_reserve(&tensors->by_block, needed) || !list_push(&tensors->all, tensor))
        return TAG_ZERO;
    while (tensors->by_block.count < needed)
        tensors->by_block.items[tensors->by_block.count++] = (uint32_t)tensors->all.count - 1;
    return tensor.first;
}

Tag tensors_add(Tensors *tensors, const Graph *graph, ValueId value, bool shape_is_known) {
    uint32_t size = (uint32_t)shape_size(&graph_value(graph, value)->shape);
    return add(tensors, (Tensor){.value = value, .size = size, .shape_is_known = shape_is_known});
}

Tag tensors_add_buffer(Tensors *tensors, const Tag *originals, size_t count) {
    // The last tag of its last block may stand for results that are forgotten.
    size_t room = (count + TAG_BLOCK - 1) / TAG_BLOCK * TAG_BLOCK;
    Tensor tensor = {.value = tensor_of(tensors, originals[0])->value,
                     .size = (uint32_t)count,
                     .is_buffer = true,
                     .originals = malloc(room * sizeof *originals)};
    Tag first = tensor.originals ? add(tensors, tensor) : TAG_ZERO;
    if (first == TAG_ZERO)
        free(tensor.originals);
    for (size_t i = 0; first != TAG_ZERO && i < room; i++)
        tensor.originals[i] = originals[i < count ? i : count - 1];
    tensors->has_buffers = true;
    return first;
}

void tensors_resolve_all(const Tensors *tensors, Tag *tags, size_t count) {
    for (size_t i = 0; tensors->has_buffers && i < count; i++)
        tags[i] = tensors_resolve(tensors, tags[i]);
}

void tensors_truncate(Tensors *tensors, const Tensors *earlier) {
    for (; tensors->all.count > earlier->all.count; tensors->all.count--)
        free(list_last(&tensors->all)->originals);
    for (; tensors->shuffles.count > earlier->shuffles.count; tensors->shuffles.count--)
        free(*list_last(&tensors->shuffles));
    for (size_t i = earlier->by_block.count; i < tensors->by_block.count; i++)
        tensors->by_block.items[i] = 0;
    tensors->has_buffers = earlier->has_buffers;
    tensors->constant_starts.count = earlier->constant_starts.count;
    tensors->tables.count = earlier->tables.count;
    tensors->typed_inputs.count = earlier->typed_inputs.count;
    tensors->ranges.count = earlier->ranges.count;
    tensors->specials.count = earlier->specials.count;
}

void tensors_free(Tensors *tensors) {
    tensors_truncate(tensors, &(Tensors){0});
    list_free(&tensors->all);
    list_free(&tensors->by_block);
    list_free(&tensors->shuffles);
    list_free(&tensors->constant_starts);
    list_free(&tensors->tables);
    list_free(&tensors->typed_inputs);
    list_free(&tensors->ranges);
    list_free(&tensors->specials);
}
