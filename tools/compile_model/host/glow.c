/* Run a Glow bundle named "bundle", through its dynamic interface. */
#include "model.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* As in the header that Glow writes beside a bundle. */
struct symbol {
    const char *name;
    uint64_t offset, element_count;
    char kind;
};
struct config {
    uint64_t constants_size, tensors_size, activations_size, alignment, symbol_count;
    const struct symbol *symbols;
};
extern const struct config bundle_config;
int bundle(const char *constants, char *tensors, char *activations);

extern const char model_weights[];

/* The inputs, then the outputs. One that the bundle lacks has no data. */
static struct tensor tensors[MODEL_INPUTS + MODEL_OUTPUTS];
static int64_t element_counts[MODEL_INPUTS + MODEL_OUTPUTS];
static char *tensor_area, *activation_area;

static char *allocate(size_t size) {
    size_t alignment = bundle_config.alignment;
    char *area = aligned_alloc(alignment, (size / alignment + 1) * alignment);
    if (!area)
        fail("out of memory");
    return area;
}

static void locate(size_t slot, const char *stem, int index) {
    /* For each tensor: DLPack's type code, then bits. */
    static const uint8_t types[2 * (MODEL_INPUTS + MODEL_OUTPUTS)] = {MODEL_TENSOR_TYPES};
    char name[32];
    snprintf(name, sizeof name, "%s%d", stem, index);
    for (uint64_t i = 0; i < bundle_config.symbol_count; i++) {
        const struct symbol *symbol = &bundle_config.symbols[i];
        if (strcmp(symbol->name, name) != 0)
            continue;
        element_counts[slot] = (int64_t)symbol->element_count;
        tensors[slot] = (struct tensor){.data = tensor_area + symbol->offset,
                                        .rank = 1,
                                        .type_code = types[2 * slot],
                                        .type_bits = types[2 * slot + 1],
                                        .shape = &element_counts[slot]};
    }
}

void model_load(void) {
    tensor_area = allocate(bundle_config.tensors_size);
    activation_area = allocate(bundle_config.activations_size);
    for (int i = 0; i < MODEL_INPUTS; i++)
        locate(i, "input", i);
    for (int i = 0; i < MODEL_OUTPUTS; i++)
        locate(MODEL_INPUTS + i, "output", i);
}

const struct tensor *model_input(int index) {
    return tensors[index].data ? &tensors[index] : NULL;
}

void model_run(void) {
    int status = bundle(model_weights, tensor_area, activation_area);
    if (status != 0)
        fail("the bundle failed with status %d", status);
}

const struct tensor *model_output(int index) {
    if (!tensors[MODEL_INPUTS + index].data)
        fail("the bundle has no output %d", index);
    return &tensors[MODEL_INPUTS + index];
}
