// The parts of the runner. It is a program of its own, so they exit when they fail.
#pragma once

#include "runner/plan.h"

// What an area of unknown size may grow to.
enum { RESERVED_BYTES = 1 << 30 };

typedef struct {
    const PlanHeader *header;
    const PlanTensor *tensors;
    const PlanCall *calls;
    const uint64_t *arguments, *inputs, *outputs;
    char *areas[PLAN_MAX_AREAS];
    uint64_t weights_size;
    uintptr_t code_base;
} Runner;

__attribute__((format(printf, 2, 3))) _Noreturn void runner_fail(int status, const char *format,
                                                                 ...);

static inline char *runner_data(const Runner *runner, uint64_t tensor) {
    return runner->areas[runner->tensors[tensor].area] + runner->tensors[tensor].offset;
}

// calls.c
void runner_make_calls(const Runner *runner);

// survey.c
const Survey *runner_survey(const Runner *runner);

// tvm_runtime.c: the little of TVM's runtime that kernels call
void runner_connect_tvm(void *library);
const char *runner_last_tvm_error(void);
