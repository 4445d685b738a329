#include "host/tvm_parameters.h"

#include "host/plan.h"

static const uint64_t LIST_MAGIC = 0xf7e58d4f05049cb7;
static const uint64_t TENSOR_MAGIC = 0xdd5e40f096b4a13f;

bool tvm_parameters_are(const uint8_t *bytes, size_t size) {
    return reader_number(&(Reader){.at = bytes, .left = size}, 8) == LIST_MAGIC;
}

static bool refuse(const Reader *reader, const ModelFile *file, Error *error) {
    return error_set(error, ERROR_INPUT,
                     reader->is_short
                         ? "%s is truncated: it ends within the parameters; supply the whole file"
                         : "%s is damaged: its parameters cannot be read",
                     file->label);
}

bool tvm_read_tensor(Reader *reader, const ModelFile *file, Parameter *parameter, Error *error) {
    PlanTensor *tensor = &parameter->tensor;
    bool has_magic = reader_number(reader, 8) == TENSOR_MAGIC;
    reader_skip(reader, 2, 8); // a reserved word, and the device
    uint64_t rank = reader_number(reader, 4);
    if (!has_magic || rank > PLAN_MAX_RANK)
        return refuse(reader, file, error);
    *tensor = (PlanTensor){.rank = (int32_t)rank};
    tensor->type.code = (uint8_t)reader_number(reader, 1);
    tensor->type.bits = (uint8_t)reader_number(reader, 1);
    tensor->type.lanes = (uint16_t)reader_number(reader, 2);
    for (int axis = 0; axis < tensor->rank; axis++)
        tensor->dims[axis] = (int64_t)reader_number(reader, 8);
    uint64_t size = reader_number(reader, 8);
    parameter->file = file;
    parameter->data = reader_skip(reader, size, 1);
    return (!reader->is_short && tensor_set_size(tensor) && tensor->size == size) ||
           refuse(reader, file, error);
}

bool tvm_parameters_read(Reader *reader, const ModelFile *file, bool has_count,
                         Parameters *parameters, Error *error) {
    size_t first = parameters->count;
    uint64_t count = reader_count(reader, 8);
    for (uint64_t i = 0; i < count; i++)
        if (!list_push(parameters, (Parameter){.name = reader_text(reader)}))
            return error_no_memory(error);
    if ((has_count && reader_number(reader, 8) != count) || reader->is_short)
        return refuse(reader, file, error);
    for (size_t i = first; i < parameters->count; i++)
        if (!tvm_read_tensor(reader, file, &parameters->items[i], error))
            return false;
    return true;
}

bool tvm_parameters_of_file(const ModelFile *file, Parameters *parameters, Error *error) {
    Reader reader = {.at = file->bytes, .left = file->size};
    reader_skip(&reader, 2, 8);
    return tvm_parameters_read(&reader, file, true, parameters, error);
}
