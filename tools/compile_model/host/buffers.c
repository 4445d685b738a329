#include "buffers.h"

#include <stdlib.h>

struct tensor tensors[TENSORS];

size_t tensor_bytes(const struct tensor *tensor) {
    size_t bytes = tensor->type_bits / 8;
    for (int axis = 0; axis < tensor->rank; axis++)
        bytes *= (size_t)tensor->shape[axis];
    return bytes;
}

void tensors_allocate(void) {
    static const uint8_t types[2 * TENSORS] = {MODEL_TENSOR_TYPES};
    static const int32_t ranks[TENSORS] = {MODEL_TENSOR_RANKS};
    static int64_t dims[] = {MODEL_TENSOR_DIMS};
    int64_t *shape = dims;
    for (size_t i = 0; i < TENSORS; shape += ranks[i++]) {
        tensors[i] = (struct tensor){.rank = ranks[i],
                                     .type_code = types[2 * i],
                                     .type_bits = types[2 * i + 1],
                                     .shape = shape};
        if (!(tensors[i].data = calloc(tensor_bytes(&tensors[i]), 1)))
            fail("out of memory");
    }
}

const struct tensor *model_input(int index) {
    return &tensors[index];
}

const struct tensor *model_output(int index) {
    return &tensors[MODEL_INPUTS + index];
}
