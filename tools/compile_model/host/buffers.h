/* For a host that keeps the tensors itself. The build defines, for the inputs and then the outputs,
 * MODEL_TENSOR_TYPES (DLPack's code, then bits), MODEL_TENSOR_RANKS and MODEL_TENSOR_DIMS. */
#ifndef BUFFERS_H
#define BUFFERS_H

#include "model.h"

enum { TENSORS = MODEL_INPUTS + MODEL_OUTPUTS };

/* The inputs, then the outputs. */
extern struct tensor tensors[TENSORS];

void tensors_allocate(void);
size_t tensor_bytes(const struct tensor *tensor);

#endif
