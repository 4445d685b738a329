#include "lift/tensors.h"

Tag tensors_add(Tensors *tensors, const Graph *graph, ValueId value, bool shape_is_known) {
    int64_t size = shape_size(&graph_value(graph, value)->shape);
    size_t used = tensors->by_block.count;
    size_t needed = used + (size_t)(size + TAG_BLOCK - 1) / TAG_BLOCK;
    Tensor tensor = {value, FIRST_ELEMENT + (Tag)used * TAG_BLOCK, (uint32_t)size, shape_is_known};
    if (needed > (FIRST_NODE - FIRST_ELEMENT) / TAG_BLOCK ||
        !list_reserve(&tensors->by_block, needed) || !list_push(&tensors->all, tensor))
        return TAG_ZERO;
    while (tensors->by_block.count < needed)
        tensors->by_block.items[tensors->by_block.count++] = (uint32_t)tensors->all.count - 1;
    return tensor.first;
}

void tensors_free(Tensors *tensors) {
    list_free(&tensors->all);
    list_free(&tensors->by_block);
    for (size_t i = 0; i < tensors->shuffles.count; i++)
        free(tensors->shuffles.items[i]);
    list_free(&tensors->shuffles);
    list_free(&tensors->constant_starts);
    list_free(&tensors->tables);
    list_free(&tensors->id_inputs);
}
