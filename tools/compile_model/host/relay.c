/* Run system-lib kernels with Relay TVM's graph executor. */
#include "model.h"

#include <stdio.h>
#include <string.h>

/* The part of TVM's C interface that is used here. It is the same from 0.7 to 0.14. */
enum { INTEGER = 0, NOTHING = 4, MODULE = 9, STRING = 11, BYTES = 12 };
enum { DEVICE_CPU = 1 };
union value {
    int64_t integer;
    void *handle;
    const void *pointer;
};
struct bytes {
    const char *data;
    size_t size;
};
const char *TVMGetLastError(void);
int TVMFuncGetGlobal(const char *name, void **function);
int TVMModGetFunction(void *module, const char *name, int query_imports, void **function);
int TVMFuncCall(void *function, union value *arguments, int *types, int count, union value *result,
                int *result_type);

extern const char model_graph[], model_weights[], model_weights_end[];

static void *executor;

static void check(int status) {
    if (status != 0)
        fail("%s", TVMGetLastError());
}

static void *global_function(const char *name) {
    void *function = NULL;
    check(TVMFuncGetGlobal(name, &function));
    return function;
}

static void *method(const char *name) {
    void *function = NULL;
    check(TVMModGetFunction(executor, name, 0, &function));
    return function;
}

/* Results are never released: all of them are needed until the program ends. */
static void *call(void *function, union value *arguments, int *types, int count) {
    if (!function)
        fail("this TVM runtime was built without the graph executor");
    union value result;
    int type;
    check(TVMFuncCall(function, arguments, types, count, &result, &type));
    return type == NOTHING ? NULL : result.handle;
}

void model_load(void) {
    void *kernels = call(global_function("runtime.SystemLib"), NULL, NULL, 0);
    void *create = global_function("tvm.graph_executor.create");
    if (!create) /* Its name before 0.8. */
        create = global_function("tvm.graph_runtime.create");
    union value arguments[] = {
        {.pointer = model_graph}, {.handle = kernels}, {.integer = DEVICE_CPU}, {.integer = 0}};
    executor = call(create, arguments, (int[]){STRING, MODULE, INTEGER, INTEGER}, 4);

    /* One tensor at a time, after its size, since TVM makes two passing copies of what it loads. */
    void *load = method("load_params");
    for (const char *next = model_weights; next < model_weights_end;) {
        struct bytes weights = {next + sizeof weights.size, 0};
        memcpy(&weights.size, next, sizeof weights.size);
        call(load, &(union value){.pointer = &weights}, &(int){BYTES}, 1);
        next = weights.data + weights.size;
    }
}

const struct tensor *model_input(int index) {
    char name[32];
    snprintf(name, sizeof name, "input%d", index);
    return call(method("get_input"), &(union value){.pointer = name}, &(int){STRING}, 1);
}

void model_run(void) {
    call(method("run"), NULL, NULL, 0);
}

const struct tensor *model_output(int index) {
    return call(method("get_output"), &(union value){.integer = index}, &(int){INTEGER}, 1);
}
