#include <malloc.h>

#include "cli/commands.h"
#include "support/colour.h"

enum { EXIT_VERIFIED, EXIT_PARTIAL, EXIT_BAD_INPUT, EXIT_PROGRAM_FAILED };

static const int VERDICT_STATUSES[] = {
    [VERDICT_SAME] = 0, [VERDICT_DIFFERENT] = 1, [VERDICT_INCONCLUSIVE] = 4};

static bool run(const Options *options, int *status, Error *error) {
    bool is_verified = false;
    Verdict verdict = VERDICT_INCONCLUSIVE;
    bool ok = true;
    switch (options->command) {
    case COMMAND_HELP: options_print_help(stdout); break;
    case COMMAND_VERSION: puts("bin2onnx " BIN2ONNX_VERSION); break;
    case COMMAND_DECOMPILE:
        ok = decompile(options, &is_verified, error);
        *status = is_verified ? EXIT_VERIFIED : EXIT_PARTIAL;
        break;
    case COMMAND_INSPECT: ok = inspect(options, error); break;
    case COMMAND_VERIFY:
        ok = verify(options, &verdict, error);
        *status = VERDICT_STATUSES[verdict];
        break;
    }
    return ok;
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
    int status = 0;
    bool ok = options_parse(argc, argv, &options, &error) && run(&options, &status, &error) &&
              ((fflush(stdout) == 0 && !ferror(stdout)) ||
               error_set(&error, ERROR_INPUT, "cannot write to standard output: %m"));
    options_free(&options);
    if (ok)
        return status;
    if (error.kind != ERROR_INTERNAL) { // which error_record has printed
        bool is_bug = error.kind == ERROR_MISFIT || error.kind == ERROR_DIVERGED;
        colour_put("bin2onnx:", COLOUR_BAD, stderr);
        fprintf(stderr, " %s%s\n", is_bug ? "internal error: " : "", error.message);
    }
    return error.kind == ERROR_INPUT ? EXIT_BAD_INPUT : EXIT_PROGRAM_FAILED;
}
