// The safetensors format: the length of a JSON header, the header, and the tensors without gaps.
#include <jansson.h>
#include <string.h>

#include "emit/torch/script.h"
#include "support/bits.h"

enum { ALIGNMENT = 8, BAND = 16 };

static size_t byte_count(const Weights *weights) {
    return (size_t)shape_size(&weights->shape) * type_size(weights->type);
}

// With the wider elements first, each tensor is aligned.
static int by_width(const void *a, const void *b) {
    const Weights *left = a;
    const Weights *right = b;
    int order = ORDER_OF(type_size(right->type), type_size(left->type));
    return order ? order : strverscmp(left->name, right->name);
}

static json_t *entry_of(const Weights *weights, size_t offset) {
    json_t *shape = json_array();
    for (int axis = 0; axis < weights->shape.rank; axis++)
        if (json_array_append_new(shape, json_integer(weights->shape.dims[axis])) != 0) {
            json_decref(shape);
            return NULL;
        }
    return json_pack("{s:s, s:o, s:[I, I]}", "dtype", TYPE_INFO[weights->type].safetensors, "shape",
                     shape, "data_offsets", (json_int_t)offset,
                     (json_int_t)offset + (json_int_t)byte_count(weights));
}

static bool write_header(const Script *script, FILE *out) {
    json_t *header =
        json_pack("{s:{s:s, s:s}}", "__metadata__", "producer", "bin2onnx", "format", "pt");
    bool ok = header;
    for (size_t i = 0, offset = 0; ok && i < script->weights.count; i++) {
        const Weights *weights = &script->weights.items[i];
        ok = json_object_set_new(header, weights->name, entry_of(weights, offset)) == 0;
        offset += byte_count(weights);
    }
    char *text = ok ? json_dumps(header, JSON_COMPACT) : NULL;
    json_decref(header);
    if (!text)
        return false;
    uint64_t length = (strlen(text) + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
    fwrite(&length, sizeof length, 1, out);
    fprintf(out, "%-*s", (int)length, text);
    free(text);
    return true;
}

static void write_transposed(Script *script, const Weights *weights, FILE *out) {
    int64_t rows = weights->shape.dims[0];
    int64_t columns = weights->shape.dims[1];
    SCRATCH_SCOPE(&script->arena);
    size_t size = type_size(weights->type);
    char *band = arena_allocate(&script->arena, (size_t)(BAND * columns), size);
    for (int64_t first = 0; first < rows; first += BAND) {
        int64_t height = min_of(BAND, rows - first);
        for (int64_t column = 0; column < columns; column++)
            for (int64_t row = 0; row < height; row++)
                element_copy(band, row * columns + column, weights->data,
                             column * rows + first + row, size);
        fwrite(band, size, (size_t)(height * columns), out);
    }
}

void script_write_weights(Script *script, FILE *out) {
    list_sort(&script->weights, by_width);
    if (!write_header(script, out))
        arena_give_up(&script->arena);
    FOR_EACH (const Weights *, weights, &script->weights) {
        if (weights->is_transposed)
            write_transposed(script, weights, out);
        else
            fwrite(weights->data, 1, byte_count(weights), out);
    }
}
