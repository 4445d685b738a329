/* EXE IN [OUT], by way of IREE's own iree-run-module. That program and the module are built in. */
#define _GNU_SOURCE /* NOLINT(bugprone-reserved-identifier) */
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

extern const char model_module[], model_module_end[], model_runtime[], model_runtime_end[];

static int file_in_memory(const char *begin, const char *end) {
    int fd = memfd_create("iree", 0);
    for (ssize_t count; begin < end; begin += count)
        if ((count = write(fd, begin, (size_t)(end - begin))) <= 0)
            err(1, "cannot unpack the model");
    return fd;
}

static void check_input(const char *path) {
    static const off_t sizes[] = {MODEL_INPUT_SIZES};
    off_t needed = 0;
    for (int i = 0; i < MODEL_INPUTS; i++)
        needed += sizes[i];
    struct stat status;
    if (stat(path, &status) != 0)
        err(1, "cannot read %s", path);
    if (S_ISREG(status.st_mode) && status.st_size != needed)
        errx(1, "%s has %lld bytes, but the model takes %lld", path, (long long)status.st_size,
             (long long)needed);
}

/* With "+" for "@", a tensor follows the last one in the same file. */
static _Noreturn void become_runtime(const char *input, const char *output, int outputs) {
    static const char *const forms[] = {MODEL_INPUT_FORMS};
    char *words[4 + MODEL_INPUTS + MODEL_OUTPUTS] = {"iree-run-module", "--device=local-sync"};
    char **word = words + 2;
    int module = file_in_memory(model_module, model_module_end);
    int length = asprintf(word++, "--module=/proc/self/fd/%d", module);
    for (int i = 0; length > 0 && i < MODEL_INPUTS; i++)
        length = asprintf(word++, "--input=%s=%c%s", forms[i], i ? '+' : '@', input);
    for (int i = 0; length > 0 && i < MODEL_OUTPUTS; i++)
        length = i < outputs ? asprintf(word++, "--output=%c%s", i ? '+' : '@', output)
                             : asprintf(word++, "--output=");
    /* It prints the name of the function that it runs. */
    dup2(open("/dev/null", O_RDWR), STDOUT_FILENO);
    if (length > 0)
        fexecve(file_in_memory(model_runtime, model_runtime_end), words, environ);
    err(1, "cannot start IREE's runtime");
}

static int print_arg_max(const char *input) {
    int results = memfd_create("results", 0);
    char path[32];
    snprintf(path, sizeof path, "/proc/self/fd/%d", results);
    int status = 1;
    if (fork() == 0)
        become_runtime(input, path, 1);
    if (wait(&status) < 0 || status != 0)
        return 1;
    FILE *file = fdopen(results, "rb");
    size_t best = 0;
    float value = 0, largest = 0;
    for (size_t i = 0; file && fread(&value, sizeof value, 1, file) == 1; i++) {
        if (i == 0 || value > largest) {
            best = i;
            largest = value;
        }
    }
    return printf("%zu\n", best) < 0;
}

int main(int argc, char **argv) {
    if (argc != 2 && argc != 3) {
        fprintf(stderr, "usage: %s IN [OUT]\n", argv[0]);
        return 2;
    }
    check_input(argv[1]);
    if (argc == 2)
        return print_arg_max(argv[1]);
    become_runtime(argv[1], argv[2], MODEL_OUTPUTS);
}
