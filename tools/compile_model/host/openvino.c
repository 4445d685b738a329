/* Run the built-in ONNX file with OpenVINO's C API. */
#include "buffers.h"

#include <openvino/c/openvino.h>
#include <string.h>

extern const char model_file[], model_file_end[];

static ov_infer_request_t *request;

static void check(ov_status_e status) {
    if (status != OK)
        fail("%s", ov_get_last_err_msg());
}

static void *data_of(const ov_tensor_t *tensor) {
    void *data = NULL;
    check(ov_tensor_data(tensor, &data));
    return data;
}

void model_load(void) {
    ov_core_t *core = NULL;
    ov_model_t *model = NULL;
    ov_compiled_model_t *compiled = NULL;
    tensors_allocate();
    check(ov_core_create(&core));
    check(ov_core_read_model_from_memory_buffer(
        core, model_file, (size_t)(model_file_end - model_file), NULL, &model));
    /* It would choose bfloat16 where the processor has that. */
    check(ov_core_compile_model(core, model, "CPU", 2, &compiled,
                                ov_property_key_hint_inference_precision, "f32"));
    check(ov_compiled_model_create_infer_request(compiled, &request));
}

void model_run(void) {
    ov_tensor_t *tensor = NULL;
    for (int i = 0; i < MODEL_INPUTS; i++) {
        check(ov_infer_request_get_input_tensor_by_index(request, (size_t)i, &tensor));
        memcpy(data_of(tensor), model_input(i)->data, tensor_bytes(model_input(i)));
    }
    check(ov_infer_request_infer(request));
    for (int i = 0; i < MODEL_OUTPUTS; i++) {
        check(ov_infer_request_get_output_tensor_by_index(request, (size_t)i, &tensor));
        memcpy(model_output(i)->data, data_of(tensor), tensor_bytes(model_output(i)));
    }
}
