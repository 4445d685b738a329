// Makes the plan's calls, in the convention of the compiler.
#include <stdlib.h>

#include "runner/runner.h"

// DLPack's DLTensor.
typedef struct {
    void *data;
    int32_t device_type, device_id, rank;
    DataType type;
    const int64_t *dims, *strides;
    uint64_t byte_offset;
} Tensor;

typedef struct {
    int32_t type, padding;
    void *value;
} FfiValue;

enum { DEVICE_CPU = 1, TYPE_TENSOR = 7 };

// Kernels from before 2020 take only the first three, or five.
typedef int PackedFunction(void **values, int *types, int count, void *result, int *result_type,
                           void *resource);
typedef int FfiFunction(void *handle, FfiValue *values, int32_t count, FfiValue *result);

#define EIGHT_POINTERS void *, void *, void *, void *, void *, void *, void *, void *
#define EIGHT_FROM(p) (p)[0], (p)[1], (p)[2], (p)[3], (p)[4], (p)[5], (p)[6], (p)[7]
typedef void PlainFunction(EIGHT_POINTERS, EIGHT_POINTERS, EIGHT_POINTERS);

_Static_assert(PLAN_MAX_AREAS == 24, "a plain function gets a pointer for each area");

// NOLINTBEGIN(performance-no-int-to-ptr): functions are known by their addresses
static void call_plain(const Runner *runner, const PlanCall *call) {
    void *pointers[PLAN_MAX_AREAS] = {0};
    for (uint64_t i = 0; i < call->argument_count; i++)
        pointers[i] = runner_data(runner, runner->arguments[call->first_argument + i]);
    ((PlainFunction *)(runner->code_base + call->address))(
        EIGHT_FROM(pointers), EIGHT_FROM(pointers + 8), EIGHT_FROM(pointers + 16));
}

void runner_make_calls(const Runner *runner) {
    const PlanHeader *header = runner->header;
    if (header->convention == CALL_POINTERS) {
        call_plain(runner, runner->calls);
        return;
    }
    size_t room = header->argument_count + 1;
    Tensor *tensors = calloc(room, sizeof *tensors);
    void **values = calloc(room, sizeof *values);
    int *types = calloc(room, sizeof *types);
    FfiValue *ffi_values = calloc(room, sizeof *ffi_values);
    if (!tensors || !values || !types || !ffi_values)
        runner_fail(RUNNER_BROKE, "out of memory");
    for (const PlanCall *call = runner->calls; call < runner->calls + header->call_count; call++) {
        for (uint64_t i = 0; i < call->argument_count; i++) {
            uint64_t number = runner->arguments[call->first_argument + i];
            const PlanTensor *tensor = &runner->tensors[number];
            tensors[i] = (Tensor){.data = runner_data(runner, number),
                                  .device_type = DEVICE_CPU,
                                  .rank = tensor->rank,
                                  .type = tensor->type,
                                  .dims = tensor->dims};
            values[i] = &tensors[i];
            types[i] = TYPE_TENSOR;
            ffi_values[i] = (FfiValue){.type = TYPE_TENSOR, .value = &tensors[i]};
        }
        uintptr_t address = runner->code_base + call->address;
        int count = (int)call->argument_count;
        FfiValue result = {0};
        if (header->convention == CALL_FFI
                ? ((FfiFunction *)address)(NULL, ffi_values, count, &result)
                : ((PackedFunction *)address)(values, types, count, &result.value, &result.type,
                                              NULL))
            runner_fail(RUNNER_CALL_FAILED, "%s: %s", call->name, runner_last_tvm_error());
    }
    free(tensors);
    free(values);
    free(types);
    free(ffi_values);
}
// NOLINTEND(performance-no-int-to-ptr)
