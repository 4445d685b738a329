/* Run the built-in .tflite file with LiteRT's C API, whose CPU accelerator is XNNPACK. Its wheel
 * has the library but no header. */
#include "buffers.h"

#include <string.h>

enum { ACCELERATOR_CPU = 1, LOCK_READ = 0, LOCK_WRITE = 1, LOG_ERRORS = 3 };
enum { OPTION_ACCELERATORS = 24, OPTION_LOG_LEVEL = 25, VALUE_INT = 2 };

struct option {
    int64_t tag, type, value;
};

/* Room for a LiteRtRankedTensorType, which is only passed on. */
struct tensor_type {
    int32_t words[32];
};

/* Each returns a status, which is 0 for success. */
int LiteRtCreateEnvironment(int count, const struct option *options, void **environment);
int LiteRtCreateModelFromBuffer(void *environment, const void *data, size_t size, void **model);
int LiteRtCreateOptions(void **options);
int LiteRtSetOptionsHardwareAccelerators(void *options, int accelerators);
int LiteRtCreateCompiledModel(void *environment, void *model, void *options, void **compiled);
int LiteRtGetModelSignature(void *model, size_t index, void **signature);
int LiteRtGetNumSignatureInputs(void *signature, size_t *count);
int LiteRtGetNumSignatureOutputs(void *signature, size_t *count);
int LiteRtGetSignatureInputName(void *signature, size_t index, const char **name);
int LiteRtGetSignatureOutputName(void *signature, size_t index, const char **name);
int LiteRtGetSignatureInputTensorByIndex(void *signature, size_t index, void **tensor);
int LiteRtGetSignatureOutputTensorByIndex(void *signature, size_t index, void **tensor);
int LiteRtGetRankedTensorType(void *tensor, struct tensor_type *type);
int LiteRtGetCompiledModelInputBufferRequirements(void *compiled, size_t signature, size_t index,
                                                  void **needs);
int LiteRtGetCompiledModelOutputBufferRequirements(void *compiled, size_t signature, size_t index,
                                                   void **needs);
int LiteRtCreateManagedTensorBufferFromRequirements(void *environment,
                                                    const struct tensor_type *type, void *needs,
                                                    void **buffer);
int LiteRtGetTensorBufferPackedSize(void *buffer, size_t *size);
int LiteRtLockTensorBuffer(void *buffer, void **data, int mode);
int LiteRtUnlockTensorBuffer(void *buffer);
int LiteRtRunCompiledModel(void *compiled, size_t signature, size_t input_count, void **inputs,
                           size_t output_count, void **outputs);

extern const char model_file[], model_file_end[];

/* The inputs or the outputs, in the order of the file's signature. */
struct ports {
    size_t count;
    void *buffers[TENSORS];
    const struct tensor *tensors[TENSORS];
};

static void *environment, *compiled;
static struct ports inputs, outputs;

static void check(int status) {
    if (status)
        fail("LiteRT fails with status %d", status);
}

static const struct tensor *tensor_named(const char *name) {
    static const char *const names[TENSORS] = {MODEL_TENSOR_NAMES};
    for (int i = 0; i < TENSORS; i++)
        if (strcmp(names[i], name) == 0)
            return &tensors[i];
    fail("the converter made up the tensor '%s'", name);
}

static void add_port(struct ports *ports, const char *name, void *tensor, void *needs) {
    struct tensor_type type;
    void *buffer = NULL;
    size_t size = 0;
    check(LiteRtGetRankedTensorType(tensor, &type));
    check(LiteRtCreateManagedTensorBufferFromRequirements(environment, &type, needs, &buffer));
    check(LiteRtGetTensorBufferPackedSize(buffer, &size));
    if (size != tensor_bytes(tensor_named(name)))
        fail("the converter changed the size of '%s'", name);
    ports->tensors[ports->count] = tensor_named(name);
    ports->buffers[ports->count++] = buffer;
}

static void add_ports(void *signature) {
    size_t input_count = 0, output_count = 0;
    const char *name = NULL;
    void *tensor = NULL, *needs = NULL;
    check(LiteRtGetNumSignatureInputs(signature, &input_count));
    check(LiteRtGetNumSignatureOutputs(signature, &output_count));
    if (input_count > MODEL_INPUTS || output_count != MODEL_OUTPUTS)
        fail("the converter changed the number of inputs or outputs");
    for (size_t i = 0; i < input_count; i++) {
        check(LiteRtGetSignatureInputName(signature, i, &name));
        check(LiteRtGetSignatureInputTensorByIndex(signature, i, &tensor));
        check(LiteRtGetCompiledModelInputBufferRequirements(compiled, 0, i, &needs));
        add_port(&inputs, name, tensor, needs);
    }
    for (size_t i = 0; i < output_count; i++) {
        check(LiteRtGetSignatureOutputName(signature, i, &name));
        check(LiteRtGetSignatureOutputTensorByIndex(signature, i, &tensor));
        check(LiteRtGetCompiledModelOutputBufferRequirements(compiled, 0, i, &needs));
        add_port(&outputs, name, tensor, needs);
    }
}

void model_load(void) {
    static const struct option settings[] = {{OPTION_ACCELERATORS, VALUE_INT, ACCELERATOR_CPU},
                                             {OPTION_LOG_LEVEL, VALUE_INT, LOG_ERRORS}};
    void *model = NULL, *options = NULL, *signature = NULL;
    tensors_allocate();
    check(LiteRtCreateEnvironment(2, settings, &environment));
    check(LiteRtCreateModelFromBuffer(environment, model_file,
                                      (size_t)(model_file_end - model_file), &model));
    check(LiteRtCreateOptions(&options));
    check(LiteRtSetOptionsHardwareAccelerators(options, ACCELERATOR_CPU));
    check(LiteRtCreateCompiledModel(environment, model, options, &compiled));
    check(LiteRtGetModelSignature(model, 0, &signature));
    add_ports(signature);
}

static void transfer(const struct ports *ports, int mode) {
    for (size_t i = 0; i < ports->count; i++) {
        void *ours = ports->tensors[i]->data, *theirs = NULL;
        check(LiteRtLockTensorBuffer(ports->buffers[i], &theirs, mode));
        if (mode == LOCK_WRITE)
            memcpy(theirs, ours, tensor_bytes(ports->tensors[i]));
        else
            memcpy(ours, theirs, tensor_bytes(ports->tensors[i]));
        check(LiteRtUnlockTensorBuffer(ports->buffers[i]));
    }
}

void model_run(void) {
    transfer(&inputs, LOCK_WRITE);
    check(LiteRtRunCompiledModel(compiled, 0, inputs.count, inputs.buffers, outputs.count,
                                 outputs.buffers));
    transfer(&outputs, LOCK_READ);
}
