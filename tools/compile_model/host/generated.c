/* Run the function "network" that emx-onnx-cgen has written. */
#define _POSIX_C_SOURCE 200809L /* NOLINT(bugprone-reserved-identifier) */
#include "model.h"

#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>

enum { TENSORS = MODEL_INPUTS + MODEL_OUTPUTS };

bool network_load(const char *path);
void network(MODEL_PARAMETERS);

extern const char model_weights[], model_weights_end[];

/* The inputs, then the outputs. */
static struct tensor tensors[TENSORS];

/* The generated code has this in place of fopen. */
FILE *open_weights(const char *path, const char *mode) {
    (void)path;
    return fmemopen((void *)model_weights, (size_t)(model_weights_end - model_weights), mode);
}

void model_load(void) {
    /* For each tensor: DLPack's type code, then bits. */
    static const uint8_t types[2 * TENSORS] = {MODEL_TENSOR_TYPES};
    static int64_t counts[TENSORS] = {MODEL_TENSOR_COUNTS};
    for (size_t i = 0; i < TENSORS; i++) {
        tensors[i] = (struct tensor){.data = calloc((size_t)counts[i], types[2 * i + 1] / 8),
                                     .rank = 1,
                                     .type_code = types[2 * i],
                                     .type_bits = types[2 * i + 1],
                                     .shape = &counts[i]};
        if (!tensors[i].data)
            fail("out of memory");
    }
    if (!network_load(""))
        fail("cannot load the weights");
}

const struct tensor *model_input(int index) {
    return &tensors[index];
}

void model_run(void) {
    network(MODEL_ARGUMENTS);
}

const struct tensor *model_output(int index) {
    return &tensors[MODEL_INPUTS + index];
}
