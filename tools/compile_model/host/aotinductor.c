/* Run the model that AOTInductor has compiled, through its C interface and libtorch's. */
#include "buffers.h"

#include <stdlib.h>

enum { DEVICE_CPU = 0 };

/* Each returns 0 for success. */
int AOTInductorModelContainerCreateWithDevice(void **container, size_t models, const char *device,
                                              const char *cubin_folder);
int AOTInductorModelContainerRun(void *container, void **inputs, size_t input_count, void **outputs,
                                 size_t output_count, void *stream, void *proxy_executor);
int aoti_torch_create_tensor_from_blob(void *data, int64_t rank, const int64_t *shape,
                                       const int64_t *strides, int64_t offset, int32_t type,
                                       int32_t device_type, int32_t device_index, void **tensor);
int aoti_torch_copy_(void *target, void *source, int32_t non_blocking);

static void *container, *handles[TENSORS];

static void check(int status) {
    if (status)
        fail("PyTorch fails with status %d", status);
}

static void *wrap(const struct tensor *tensor, int onnx_type) {
    /* c10::ScalarType, by ONNX's number for the type. */
    static const int32_t types[] = {[1] = 6, [2] = 0,  [3] = 1,  [4] = 27, [5] = 2,   [6] = 3,
                                    [7] = 4, [9] = 11, [10] = 5, [11] = 7, [12] = 28, [13] = 29};
    int64_t *strides = calloc((size_t)tensor->rank + 1, sizeof *strides), stride = 1;
    if (!strides)
        fail("out of memory");
    for (int axis = tensor->rank - 1; axis >= 0; stride *= tensor->shape[axis--])
        strides[axis] = stride;
    void *handle = NULL;
    check(aoti_torch_create_tensor_from_blob(tensor->data, tensor->rank, tensor->shape, strides, 0,
                                             types[onnx_type], DEVICE_CPU, 0, &handle));
    free(strides);
    return handle;
}

void model_load(void) {
    static const int types[TENSORS] = {MODEL_ONNX_TYPES};
    tensors_allocate();
    check(AOTInductorModelContainerCreateWithDevice(&container, 1, "cpu", NULL));
    for (int i = 0; i < TENSORS; i++)
        handles[i] = wrap(&tensors[i], types[i]);
}

void model_run(void) {
    void *results[MODEL_OUTPUTS] = {0};
    check(AOTInductorModelContainerRun(container, handles, MODEL_INPUTS, results, MODEL_OUTPUTS,
                                       NULL, NULL));
    /* A result may have any strides. */
    for (int i = 0; i < MODEL_OUTPUTS; i++)
        check(aoti_torch_copy_(handles[MODEL_INPUTS + i], results[i], 0));
}
