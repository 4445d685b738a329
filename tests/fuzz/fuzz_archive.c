// Archives, and the recognition of files by their contents.
#include "host/scratch.h"
#include "target.h"

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    Error error = {0};
    ModelFiles files = {0};
    require_reason(files_add(&files, file_with(bytes, size), &error), &error);
    files_free(&files);
    scratch_remove();
    return 0;
}
