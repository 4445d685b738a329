// TVM's formats. The first byte says which follows: the embedded modules of a current library, with
// its bytecode; those of an old one, with its graph and parameters; or a parameter file.
#include "host/drivers.h"
#include "host/scratch.h"
#include "target.h"

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    if (size == 0)
        return 0;
    Error error = {0};
    if (bytes[0] == 'p') {
        Parameters parameters = {0};
        ModelFile file = {.label = "parameters", .bytes = bytes + 1, .size = size - 1};
        require_reason(tvm_parameters_of_file(&file, &parameters, &error), &error);
        list_free(&parameters);
        return 0;
    }
    ModelFile library;
    library_open(&library, bytes + 1, size - 1,
                 bytes[0] == 'o' ? "__tvm_dev_mblob" : "__tvm_ffi__library_bin");
    Host host = {.request = &(HostRequest){0}, .linked = &library, .files.has_looked_beside = true};
    if (!list_push(&host.code, &library))
        abort();
    require_reason(tvm_plan(&host, &error), &error);
    host_free(&host);
    library_close(&library);
    return 0;
}
