#include "emit/external_data.h"

#include "support/phrase.h"

// Shape inference reads only the tensors within the model. Whole pages let a runtime map the rest.
enum { SMALLEST_BYTES = 1024, ALIGNMENT = 4096 };

static bool is_external(const Onnx__TensorProto *tensor) {
    return tensor->raw_data.len >= SMALLEST_BYTES;
}

static size_t padding_after(const Onnx__TensorProto *tensor) {
    return -tensor->raw_data.len % ALIGNMENT;
}

bool external_data_write(const Initializers *tensors, FILE *out) {
    static const char ZEROS[ALIGNMENT];
    bool ok = true;
    for (size_t i = 0; ok && i < tensors->count; i++) {
        const Onnx__TensorProto *tensor = tensors->items[i];
        ok = !is_external(tensor) ||
             (fwrite(tensor->raw_data.data, tensor->raw_data.len, 1, out) == 1 &&
              fwrite(ZEROS, 1, padding_after(tensor), out) == padding_after(tensor));
    }
    return ok;
}

void external_data_refer(Arena *arena, const Initializers *tensors, const char *name) {
    static char *const KEYS[] = {"location", "offset", "length"};
    size_t offset = 0;
    for (size_t i = 0; i < tensors->count; i++) {
        Onnx__TensorProto *tensor = tensors->items[i];
        if (!is_external(tensor))
            continue;
        char *values[] = {(char *)name, phrase(arena, "%zu", offset),
                          phrase(arena, "%zu", tensor->raw_data.len)};
        offset += tensor->raw_data.len + padding_after(tensor);
        tensor->n_external_data = COUNT_OF(KEYS);
        tensor->external_data = arena_array(arena, Onnx__StringStringEntryProto *, COUNT_OF(KEYS));
        for (size_t k = 0; k < COUNT_OF(KEYS); k++) {
            Onnx__StringStringEntryProto *entry =
                arena_array(arena, Onnx__StringStringEntryProto, 1);
            onnx__string_string_entry_proto__init(entry);
            entry->key = KEYS[k];
            entry->value = values[k];
            tensor->external_data[k] = entry;
        }
        tensor->has_raw_data = false;
        tensor->has_data_location = true;
        tensor->data_location = ONNX__TENSOR_PROTO__DATA_LOCATION__EXTERNAL;
    }
}
