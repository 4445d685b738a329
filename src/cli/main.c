#include <malloc.h>

#include "cli/decompile.h"

enum { EXIT_VERIFIED, EXIT_PARTIAL, EXIT_BAD_INPUT, EXIT_PROGRAM_FAILED };

static bool run(const Options *options, bool *is_verified, Error *error) {
    switch (options->command) {
    case COMMAND_HELP: options_print_help(stdout); return true;
    case COMMAND_VERSION: puts("bin2onnx " BIN2ONNX_VERSION); return true;
    default: return decompile(options, is_verified, error);
    }
}

// Every layer takes and frees tables of megabytes. By default each would be mapped anew, and its
// page faults would take longer than the work on it.
static void keep_freed_memory(void) {
    mallopt(M_MMAP_THRESHOLD, 16 << 20);
    mallopt(M_TRIM_THRESHOLD, 64 << 20);
}

int main(int argc, char **argv) {
    keep_freed_memory();
    Options options;
    Error error = {0};
    bool is_verified = true;
    bool ok = options_parse(argc, argv, &options, &error) && run(&options, &is_verified, &error);
    options_free(&options);
    if (ok)
        return is_verified ? EXIT_VERIFIED : EXIT_PARTIAL;
    fprintf(stderr, "bin2onnx: %s%s\n", error.kind == ERROR_INTERNAL ? "internal error: " : "",
            error.message);
    return error.kind == ERROR_INPUT ? EXIT_BAD_INPUT : EXIT_PROGRAM_FAILED;
}
