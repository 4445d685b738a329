// Named tensors, as TVM saves them in a parameter file or in a library.
#pragma once

#include "host/files.h"
#include "host/reader.h"
#include "runner/plan.h"

typedef struct {
    Text name;
    PlanTensor tensor; // with no place yet
    const ModelFile *file;
    const uint8_t *data;
} Parameter;

typedef LIST(Parameter) Parameters;

bool tvm_parameters_are(const uint8_t *bytes, size_t size);
// These add to the list.
bool tvm_parameters_of_file(const ModelFile *file, Parameters *parameters, Error *error);
// A vector of names, then the tensors. In a parameter file, their number stands between the two.
bool tvm_parameters_read(Reader *reader, const ModelFile *file, bool has_count,
                         Parameters *parameters, Error *error);
bool tvm_read_tensor(Reader *reader, const ModelFile *file, Parameter *parameter, Error *error);
