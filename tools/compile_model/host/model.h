/* What main.c needs from a compiler's runtime. The build defines MODEL_INPUTS and MODEL_OUTPUTS,
 * the numbers of tensors, and MODEL_INPUT_SIZES, the list of the inputs' sizes in bytes. */
#ifndef MODEL_H
#define MODEL_H

#include <stddef.h>
#include <stdint.h>

/* A dense tensor in host memory. The layout is DLPack's DLTensor, which every TVM uses; it is
 * spelled out because some installations of TVM have no headers. */
struct tensor {
    void *data;
    int32_t device_type, device_id;
    int32_t rank;
    uint8_t type_code, type_bits;
    uint16_t type_lanes;
    int64_t *shape, *strides;
    uint64_t byte_offset;
};

/* Each of these ends the program if it fails. */
void model_load(void);
/* The storage to fill before model_run, or NULL if the compiler dropped an unused input. */
const struct tensor *model_input(int index);
void model_run(void);
const struct tensor *model_output(int index);

/* Print one line and exit with status 1. */
_Noreturn void fail(const char *format, ...) __attribute__((format(printf, 1, 2)));

#endif
