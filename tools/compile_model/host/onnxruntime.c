/* Run the built-in ONNX file with ONNX Runtime's C API. Its wheel has the library but no header. */
#define _POSIX_C_SOURCE 200809L /* NOLINT(bugprone-reserved-identifier) */
#include "buffers.h"

#include <stdlib.h>
#include <string.h>

/* Places in OrtApi, a table of functions that only ever grows at its end. */
enum {
    GET_ERROR_MESSAGE = 2,
    CREATE_ENV = 3,
    CREATE_SESSION_FROM_ARRAY = 8,
    RUN = 9,
    CREATE_SESSION_OPTIONS = 10,
    CREATE_TENSOR_WITH_DATA = 49,
    GET_TENSOR_MUTABLE_DATA = 51,
    CREATE_CPU_MEMORY_INFO = 69,
};
enum { API_VERSION = 16, LOG_ERRORS = 3 };

/* Each returns a status, or NULL. */
typedef void *Function();

struct api_base {
    Function *const *(*get_api)(uint32_t version);
};

const struct api_base *OrtGetApiBase(void);
extern const char model_file[], model_file_end[];

static Function *const *api;
static void *session, *inputs[MODEL_INPUTS];

static void check(void *status) {
    if (status)
        fail("%s", (const char *)api[GET_ERROR_MESSAGE](status));
}

void model_load(void) {
    static const int types[TENSORS] = {MODEL_ONNX_TYPES};
    void *environment = NULL, *options = NULL, *memory = NULL;
    tensors_allocate();
    /* The function for this comes too late: by then the library has opened its files for it. */
    setenv("ORT_DISABLE_TELEMETRY", "1", 1);
    api = OrtGetApiBase()->get_api(API_VERSION);
    check(api[CREATE_ENV](LOG_ERRORS, "", &environment));
    check(api[CREATE_SESSION_OPTIONS](&options));
    check(api[CREATE_SESSION_FROM_ARRAY](environment, model_file,
                                         (size_t)(model_file_end - model_file), options, &session));
    check(api[CREATE_CPU_MEMORY_INFO](0, 0, &memory));
    for (int i = 0; i < MODEL_INPUTS; i++)
        check(api[CREATE_TENSOR_WITH_DATA](memory, tensors[i].data, tensor_bytes(&tensors[i]),
                                           tensors[i].shape, (size_t)tensors[i].rank, types[i],
                                           &inputs[i]));
}

void model_run(void) {
    static const char *const names[TENSORS] = {MODEL_TENSOR_NAMES};
    void *outputs[MODEL_OUTPUTS] = {0};
    check(api[RUN](session, NULL, names, inputs, (size_t)MODEL_INPUTS, names + MODEL_INPUTS,
                   (size_t)MODEL_OUTPUTS, outputs));
    for (int i = 0; i < MODEL_OUTPUTS; i++) {
        void *data = NULL;
        check(api[GET_TENSOR_MUTABLE_DATA](outputs[i], &data));
        memcpy(model_output(i)->data, data, tensor_bytes(model_output(i)));
    }
}
