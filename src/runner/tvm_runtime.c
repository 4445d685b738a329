// Kernels reach these functions by name, or through pointers that a runtime has to fill in.
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "runner/runner.h"

enum { ALIGNMENT = 128, MAX_WORKSPACES = 256 };

typedef struct {
    void *barrier;
    int32_t task_count;
} TaskGroup;

typedef int Task(int number, TaskGroup *group, void *closure);

static char last_error[400];
static struct {
    void *memory;
    uint64_t size;
    bool is_taken;
} workspaces[MAX_WORKSPACES];

const char *runner_last_tvm_error(void) {
    for (char *c = last_error; (c = strchr(c, '\n'));)
        *c = ' ';
    return last_error[0] ? last_error : "it has failed";
}

void TVMAPISetLastError(const char *message) {
    snprintf(last_error, sizeof last_error, "%s", message);
}

void TVMFFIErrorSetRaisedFromCStr(const char *kind, const char *message) {
    (void)kind;
    TVMAPISetLastError(message);
}

void TVMFFIErrorSetRaisedFromCStrParts(const char *kind, const char **parts, int32_t count) {
    (void)kind;
    for (int32_t i = 0; i < count; i++) {
        size_t length = strlen(last_error);
        snprintf(last_error + length, sizeof last_error - length, "%s", parts[i] ? parts[i] : "");
    }
}

// The first free slot serves, and grows to the largest size that is asked of it.
void *TVMBackendAllocWorkspace(int device_type, int device_id, uint64_t size, int code, int bits) {
    (void)device_type, (void)device_id, (void)code, (void)bits;
    for (int i = 0; i < MAX_WORKSPACES; i++) {
        if (workspaces[i].is_taken)
            continue;
        if (!workspaces[i].memory || workspaces[i].size < size) {
            free(workspaces[i].memory);
            workspaces[i].memory = aligned_alloc(ALIGNMENT, (size / ALIGNMENT + 1) * ALIGNMENT);
            workspaces[i].size = size;
        }
        workspaces[i].is_taken = true;
        return workspaces[i].memory;
    }
    return NULL;
}

int TVMBackendFreeWorkspace(int device_type, int device_id, void *memory) {
    (void)device_type, (void)device_id;
    for (int i = 0; i < MAX_WORKSPACES; i++) {
        if (workspaces[i].is_taken && workspaces[i].memory == memory) {
            workspaces[i].is_taken = false;
            return 0;
        }
    }
    return -1;
}

int TVMBackendParallelLaunch(Task *task, void *closure, int task_count) {
    (void)task_count;
    return task(0, &(TaskGroup){.task_count = 1}, closure);
}

int TVMBackendParallelBarrier(int number, TaskGroup *group) {
    (void)number, (void)group;
    return 0;
}

int TVMBackendGetFuncFromEnv(void *module, const char *name, void **function) {
    (void)module, (void)function;
    runner_fail(RUNNER_CANNOT_LOAD, "it calls %s, which only TVM's runtime has", name);
}

// Each call follows a lookup, and those all fail.
int TVMFuncCall(void) {
    return -1;
}

int TVMFFIFunctionCall(void) {
    return -1;
}

// A system library announces its functions, which the plan already knows.
int TVMBackendRegisterSystemLibSymbol(void) {
    return 0;
}

int TVMFFIEnvModRegisterSystemLibSymbol(void) {
    return 0;
}

void runner_connect_tvm(void *library) {
    typedef void Function(void);
#define SLOT(function) \
    { "__" #function, (Function *)(function) }
    static const struct {
        const char *name;
        Function *function;
    } SLOTS[] = {SLOT(TVMAPISetLastError),       SLOT(TVMFFIErrorSetRaisedFromCStr),
                 SLOT(TVMBackendAllocWorkspace), SLOT(TVMBackendFreeWorkspace),
                 SLOT(TVMBackendParallelLaunch), SLOT(TVMBackendParallelBarrier),
                 SLOT(TVMBackendGetFuncFromEnv), SLOT(TVMFuncCall),
                 SLOT(TVMFFIFunctionCall)};
    for (size_t i = 0; i < sizeof SLOTS / sizeof *SLOTS; i++) {
        Function **slot = dlsym(library, SLOTS[i].name);
        if (slot)
            *slot = SLOTS[i].function;
    }
}
