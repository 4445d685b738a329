/* EXE IN [OUT]: one inference on raw tensors. */
#include "model.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { TYPE_INT = 0, TYPE_UINT = 1, TYPE_FLOAT = 2, TYPE_BOOL = 6 };

static const char *program_name;

void fail(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    fprintf(stderr, "%s: ", program_name);
    vfprintf(stderr, format, arguments);
    fputc('\n', stderr);
    va_end(arguments);
    exit(1);
}

static size_t element_count(const struct tensor *tensor) {
    size_t count = 1;
    for (int axis = 0; axis < tensor->rank; axis++)
        count *= (size_t)tensor->shape[axis];
    return count;
}

static size_t element_size(const struct tensor *tensor) {
    return (tensor->type_bits + 7U) / 8;
}

static char *elements(const struct tensor *tensor) {
    return (char *)tensor->data + tensor->byte_offset;
}

/* Read and drop up to `limit` bytes; return how many there were. Pipes cannot seek. */
static size_t skip(FILE *file, size_t limit) {
    size_t count = 0;
    while (count < limit && fgetc(file) != EOF)
        count++;
    return count;
}

static void read_inputs(const char *path) {
    static const size_t sizes[] = {MODEL_INPUT_SIZES};
    FILE *file = fopen(path, "rb");
    if (!file)
        fail("cannot read %s: %s", path, strerror(errno));
    size_t found = 0, needed = 0;
    for (int i = 0; i < MODEL_INPUTS; i++) {
        const struct tensor *input = model_input(i);
        if (input && element_count(input) * element_size(input) != sizes[i])
            fail("the compiler changed the size of input %d", i);
        found += input ? fread(elements(input), 1, sizes[i], file) : skip(file, sizes[i]);
        needed += sizes[i];
    }
    if (ferror(file))
        fail("cannot read %s: %s", path, strerror(errno));
    if (found < needed)
        fail("%s has %zu bytes, but the model takes %zu", path, found, needed);
    if (fgetc(file) != EOF)
        fail("%s has more than the %zu bytes that the model takes", path, needed);
    fclose(file);
}

static void write_outputs(const char *path) {
    FILE *file = fopen(path, "wb");
    if (!file)
        fail("cannot write %s: %s", path, strerror(errno));
    for (int i = 0; i < MODEL_OUTPUTS; i++) {
        const struct tensor *output = model_output(i);
        fwrite(elements(output), element_size(output), element_count(output), file);
    }
    if (ferror(file) || fclose(file) != 0)
        fail("cannot write %s: %s", path, strerror(errno));
}

#define RETURN_ARG_MAX(type)                                 \
    do {                                                     \
        const type *values = (const type *)elements(tensor); \
        size_t best = 0;                                     \
        for (size_t i = 1; i < count; i++)                   \
            if (values[i] > values[best])                    \
                best = i;                                    \
        return best;                                         \
    } while (0)

static size_t arg_max(const struct tensor *tensor) {
    size_t count = element_count(tensor), size = element_size(tensor);
    int code = tensor->type_code;
    if (code == TYPE_FLOAT && size == 4)
        RETURN_ARG_MAX(float);
    if (code == TYPE_FLOAT && size == 8)
        RETURN_ARG_MAX(double);
    if (code == TYPE_INT && size == 1)
        RETURN_ARG_MAX(int8_t);
    if (code == TYPE_INT && size == 4)
        RETURN_ARG_MAX(int32_t);
    if (code == TYPE_INT && size == 8)
        RETURN_ARG_MAX(int64_t);
    if ((code == TYPE_UINT || code == TYPE_BOOL) && size == 1)
        RETURN_ARG_MAX(uint8_t);
    fail("no arg-max for the first output's element type; give an output file");
}

int main(int argc, char **argv) {
    program_name = argv[0];
    if (argc != 2 && argc != 3) {
        fprintf(stderr, "usage: %s IN [OUT]\n", program_name);
        return 2;
    }
    model_load();
    read_inputs(argv[1]);
    model_run();
    if (argc == 3)
        write_outputs(argv[2]);
    else
        printf("%zu\n", arg_max(model_output(0)));
    return 0;
}
