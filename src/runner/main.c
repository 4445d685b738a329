#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <link.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "runner/runner.h"

void runner_fail(int status, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vfprintf(stderr, format, arguments);
    va_end(arguments);
    fputc('\n', stderr);
    _exit(status);
}

static char *map_memory(uint64_t size) {
    char *memory = mmap(NULL, size, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (memory == MAP_FAILED)
        runner_fail(RUNNER_BROKE, "cannot allocate %llu MB", (unsigned long long)size >> 20);
    return memory;
}

// Mapped rather than read, so that copies of the runner share it. `room` bytes follow it.
static char *map_file(const char *path, uint64_t room, uint64_t *size) {
    struct stat status;
    int fd = open(path, O_RDONLY);
    if (fd < 0 || fstat(fd, &status) != 0)
        runner_fail(RUNNER_BROKE, "cannot read %s: %s", path, strerror(errno));
    *size = (uint64_t)status.st_size;
    char *memory = map_memory(*size + room);
    if (*size > 0 && mmap(memory, *size, PROT_READ | PROT_WRITE,
                          MAP_PRIVATE | MAP_FIXED | MAP_NORESERVE, fd, 0) == MAP_FAILED)
        runner_fail(RUNNER_BROKE, "cannot map %s: %s", path, strerror(errno));
    close(fd);
    return memory;
}

static void load_plan(Runner *runner, const char *path) {
    uint64_t size;
    const PlanHeader *header = runner->header = (PlanHeader *)map_file(path, 0, &size);
    runner->tensors = (const PlanTensor *)(header + 1);
    runner->calls = (const PlanCall *)(runner->tensors + header->tensor_count);
    runner->arguments = (const uint64_t *)(runner->calls + header->call_count);
    runner->inputs = runner->arguments + header->argument_count;
    runner->outputs = runner->inputs + header->input_count;
}

static void map_areas(Runner *runner) {
    // Vector code may read a little past a tensor.
    enum { SLACK = 4096 };
    for (uint64_t i = 0; i < runner->header->area_count; i++) {
        PlanArea area = runner->header->areas[i];
        runner->areas[i] = area.kind == AREA_WEIGHTS
                               ? map_file(runner->header->weights,
                                          area.size ? SLACK : RESERVED_BYTES, &runner->weights_size)
                               : map_memory(area.size ? area.size + SLACK : RESERVED_BYTES);
    }
}

static void load_code(Runner *runner) {
    const char *path = runner->header->library;
    void *library = dlopen(path[0] ? path : NULL, RTLD_NOW);
    struct link_map *map;
    if (!library || dlinfo(library, RTLD_DI_LINKMAP, &map) != 0) {
        const char *cause = dlerror();
        size_t length = strlen(path);
        runner_fail(RUNNER_CANNOT_LOAD, "%s",
                    strncmp(cause, path, length) == 0 ? cause + length + strlen(": ") : cause);
    }
    runner->code_base = map->l_addr;
    runner_connect_tvm(library);
}

static void read_input(const char *path, char *data, uint64_t size) {
    int fd = open(path, O_RDONLY);
    for (ssize_t count; size > 0; data += count, size -= (uint64_t)count)
        if ((count = read(fd, data, size)) <= 0)
            runner_fail(RUNNER_BROKE, "cannot read %s", path);
    close(fd);
}

static void write_output(int fd, const char *data, uint64_t size) {
    for (ssize_t count; size > 0; data += count, size -= (uint64_t)count)
        if ((count = write(fd, data, size)) <= 0)
            runner_fail(RUNNER_BROKE, "cannot write the outputs: %s", strerror(errno));
}

int main(int argc, char **argv) {
    enum { PLAN = 1, OUT, FIRST_INPUT };
    if (argc < FIRST_INPUT)
        runner_fail(RUNNER_BROKE, "this is a part of bin2onnx");
    Runner runner = {0};
    load_plan(&runner, argv[PLAN]);
    map_areas(&runner);
    load_code(&runner);
    int out = open(argv[OUT], O_WRONLY | O_CREAT | O_TRUNC, 0600);
    if (argc == FIRST_INPUT) {
        write_output(out, (const char *)runner_survey(&runner), sizeof(Survey));
        _exit(0);
    }
    for (uint64_t i = 0; i < runner.header->input_count; i++)
        read_input(argv[FIRST_INPUT + i], runner_data(&runner, runner.inputs[i]),
                   runner.tensors[runner.inputs[i]].size);
    runner_make_calls(&runner);
    for (uint64_t i = 0; i < runner.header->output_count; i++)
        write_output(out, runner_data(&runner, runner.outputs[i]),
                     (runner.tensors[runner.outputs[i]].size + 3) / 4 * 4);
    _exit(0);
}
