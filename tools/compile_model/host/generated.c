/* Run the function "network" that emx-onnx-cgen has written. */
#define _POSIX_C_SOURCE 200809L /* NOLINT(bugprone-reserved-identifier) */
#include "buffers.h"

#include <stdbool.h>
#include <stdio.h>

bool network_load(const char *path);
void network(MODEL_PARAMETERS);

extern const char model_weights[], model_weights_end[];

/* The generated code has this in place of fopen. */
FILE *open_weights(const char *path, const char *mode) {
    (void)path;
    return fmemopen((void *)model_weights, (size_t)(model_weights_end - model_weights), mode);
}

void model_load(void) {
    tensors_allocate();
    if (!network_load(""))
        fail("cannot load the weights");
}

void model_run(void) {
    network(MODEL_ARGUMENTS);
}
