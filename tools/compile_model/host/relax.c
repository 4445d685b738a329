/* Run a system-lib Relax executable with TVM's virtual machine. The C interface compiles many
 * times faster than the C++ one. */
#include "model.h"

#include <string.h>
#include <tvm/ffi/c_api.h>

enum { POOLED_ALLOCATOR = 2 };

static TVMFFIAny entry, inputs[MODEL_INPUTS], result;

/* An object's contents follow its header. */
static void *contents(TVMFFIObjectHandle object) {
    return (TVMFFIObject *)object + 1;
}

static void check(int status) {
    if (status == 0)
        return;
    TVMFFIObjectHandle error;
    TVMFFIErrorMoveFromRaised(&error);
    const TVMFFIErrorCell *cell = contents(error);
    fail("%.*s", (int)cell->message.size, cell->message.data);
}

static TVMFFIAny integer(int64_t value) {
    return (TVMFFIAny){.type_index = kTVMFFIInt, .v_int64 = value};
}

/* Results are never released: all of them are needed until the program ends. */
static TVMFFIAny call(TVMFFIObjectHandle function, TVMFFIAny *arguments, int count) {
    TVMFFIAny value = {.type_index = kTVMFFINone};
    check(TVMFFIFunctionCall(function, arguments, count, &value));
    return value;
}

static TVMFFIAny call_global(const char *name, TVMFFIAny *arguments, int count) {
    TVMFFIObjectHandle function = NULL;
    check(TVMFFIFunctionGetGlobal(&(TVMFFIByteArray){name, strlen(name)}, &function));
    if (!function)
        fail("the TVM runtime has no function %s", name);
    return call(function, arguments, count);
}

static TVMFFIAny method(TVMFFIAny module, const char *name) {
    TVMFFIAny arguments[] = {module,
                             {.type_index = kTVMFFIRawStr, .v_c_str = name},
                             {.type_index = kTVMFFIBool, .v_int64 = 1}};
    TVMFFIAny function = call_global("ffi.ModuleGetFunction", arguments, 3);
    if (function.type_index != kTVMFFIFunction)
        fail("the compiled module has no function %s", name);
    return function;
}

static TVMFFIAny allocate_input(int index) {
    /* For each input: DLPack's type code, bits, rank, then the dimensions. */
    static const int64_t types[] = {MODEL_INPUT_TYPES};
    const int64_t *type = types;
    for (int i = 0; i < index; i++)
        type += 3 + type[2];
    TVMFFIAny dimensions[type[2] + 1];
    for (int axis = 0; axis < type[2]; axis++)
        dimensions[axis] = integer(type[3 + axis]);
    TVMFFIAny arguments[] = {
        call_global("ffi.Shape", dimensions, (int)type[2]),
        {.type_index = kTVMFFIDataType, .v_int64 = 0},
        {.type_index = kTVMFFIDevice, .v_device = {kDLCPU, 0}},
        {.type_index = kTVMFFINone}, /* the default memory scope */
    };
    arguments[1].v_dtype = (DLDataType){(uint8_t)type[0], (uint8_t)type[1], 1};
    return call_global("runtime.TVMTensorAllocWithScope", arguments, 4);
}

void model_load(void) {
    TVMFFIAny library = call_global("ffi.SystemLib", NULL, 0);
    TVMFFIAny machine = call(method(library, "vm_load_executable").v_obj, NULL, 0);
    TVMFFIAny device[] = {integer(kDLCPU), integer(0), integer(POOLED_ALLOCATOR)};
    call(method(machine, "vm_initialization").v_obj, device, 3);
    entry = method(machine, "main");
    for (int i = 0; i < MODEL_INPUTS; i++)
        inputs[i] = allocate_input(i);
}

const struct tensor *model_input(int index) {
    return contents(inputs[index].v_obj);
}

void model_run(void) {
    result = call(entry.v_obj, inputs, MODEL_INPUTS);
}

const struct tensor *model_output(int index) {
    TVMFFIAny output = result;
    if (result.type_index == kTVMFFIArray)
        output = call_global("ffi.ArrayGetItem", (TVMFFIAny[]){result, integer(index)}, 2);
    if (output.type_index != kTVMFFITensor)
        fail("output %d is not a tensor", index);
    return contents(output.v_obj);
}
