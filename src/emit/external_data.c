#include "emit/external_data.h"

// Shape inference reads only the tensors within the model. Whole pages let a runtime map the rest.
enum { SMALLEST_BYTES = 1024, ALIGNMENT = 4096 };

static bool is_external(const Onnx__TensorProto *tensor) {
    return tensor->raw_data.len >= SMALLEST_BYTES;
}

static size_t padding_after(const Onnx__TensorProto *tensor) {
    return -tensor->raw_data.len % ALIGNMENT;
}

bool external_data_write(Initializers tensors, FILE *out) {
    static const char ZEROS[ALIGNMENT];
    bool ok = true;
    for (size_t i = 0; ok && i < tensors.count; i++) {
        const Onnx__TensorProto *tensor = tensors.items[i];
        ok = !is_external(tensor) ||
             (fwrite(tensor->raw_data.data, tensor->raw_data.len, 1, out) == 1 &&
              fwrite(ZEROS, 1, padding_after(tensor), out) == padding_after(tensor));
    }
    return ok;
}

void external_data_refer(Initializers tensors, const char *name, ExternalReference *references) {
    static char *const KEYS[] = {"location", "offset", "length"};
    size_t offset = 0;
    for (size_t i = 0; i < tensors.count; i++) {
        Onnx__TensorProto *tensor = tensors.items[i];
        ExternalReference *reference = &references[i];
        if (!is_external(tensor))
            continue;
        snprintf(reference->offset, sizeof reference->offset, "%zu", offset);
        snprintf(reference->length, sizeof reference->length, "%zu", tensor->raw_data.len);
        offset += tensor->raw_data.len + padding_after(tensor);
        char *values[] = {(char *)name, reference->offset, reference->length};
        for (int k = 0; k < 3; k++) {
            Onnx__StringStringEntryProto *entry = reference->pointers[k] = &reference->entries[k];
            onnx__string_string_entry_proto__init(entry);
            entry->key = KEYS[k];
            entry->value = values[k];
        }
        tensor->n_external_data = 3;
        tensor->external_data = reference->pointers;
        tensor->has_raw_data = false;
        tensor->has_data_location = true;
        tensor->data_location = ONNX__TENSOR_PROTO__DATA_LOCATION__EXTERNAL;
    }
}
