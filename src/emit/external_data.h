// ONNX's way of keeping the large tensors of a model in a second file.
#pragma once

#include <stdbool.h>
#include <stdio.h>

#include "onnx.pb-c.h"

typedef struct {
    Onnx__TensorProto **items; // with raw data
    size_t count;
} Initializers;

typedef struct {
    Onnx__StringStringEntryProto entries[3], *pointers[3];
    char offset[24], length[24];
} ExternalReference;

// False with errno set.
bool external_data_write(Initializers tensors, FILE *out);
// Makes those tensors point into the file. `references` has room for one for each tensor.
void external_data_refer(Initializers tensors, const char *name, ExternalReference *references);
