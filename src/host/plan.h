// Builds a plan for the runner, together with what is known of the model's inputs and outputs.
#pragma once

#include <limits.h>

#include "graph/graph.h"
#include "host/files.h"
#include "runner/plan.h"

typedef struct {
    uint64_t tensor;
    char name[MAX_NAME]; // may be empty
    bool has_shape;      // otherwise the tensor only has a size
} Port;

typedef LIST(Port) Ports;

// A zeroed RunPlan is empty.
typedef struct {
    PlanHeader header;
    LIST(PlanTensor) tensors;
    LIST(PlanCall) calls;
    LIST(uint64_t) arguments;
    Ports inputs, outputs;
    int weights_fd; // while weights are added; 0 before
} RunPlan;

// The areas of a plan whose tensors we lay out ourselves.
enum { OWN_TENSORS, OWN_WEIGHTS };

// Sets the size from the type and the dimensions. False if they make no sense.
bool tensor_set_size(PlanTensor *tensor);
bool tensor_has_form_of(const PlanTensor *a, const PlanTensor *b);

typedef struct {
    char text[PLAN_MAX_RANK * 21 + 32];
} TensorText;

// "float32 1x3x224x224"
TensorText tensor_text(const PlanTensor *tensor);
// From a name such as "float32" or "int64". False for an unknown one.
bool tensor_parse_type(const char *name, DataType *type);

// These give `tensor` its area and offset.
void plan_allocate(RunPlan *plan, PlanTensor *tensor);
bool plan_add_weights(RunPlan *plan, PlanTensor *tensor, const ModelFile *file, const uint8_t *data,
                      Error *error);

bool plan_add_call(RunPlan *plan, const Symbol *function, Error *error);
// To the last call.
bool plan_add_argument(RunPlan *plan, const PlanTensor *tensor, Error *error);
bool plan_add_port(RunPlan *plan, Ports *ports, const PlanTensor *tensor, const char *name,
                   bool has_shape, Error *error);

// To a new file in the scratch folder.
bool plan_write(RunPlan *plan, char path[PATH_MAX], Error *error);
void plan_release(RunPlan *plan);
