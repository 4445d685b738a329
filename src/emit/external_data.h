// ONNX's way of keeping the large tensors of a model in a second file.
#pragma once

#include <stdio.h>

#include "onnx.pb-c.h"
#include "support/arena.h"
#include "support/list.h"

typedef LIST(Onnx__TensorProto *) Initializers; // with raw data

// False with errno set.
bool external_data_write(const Initializers *tensors, FILE *out);
// Makes those tensors point into the file.
void external_data_refer(Arena *arena, const Initializers *tensors, const char *name);
