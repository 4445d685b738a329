#include "host/plan.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "host/scratch.h"
#include "support/file.h"
#include "support/text.h"

// What TVM's kernels may assume of a tensor's address.
enum { ALIGNMENT = 128 };
static const uint64_t MAX_TENSOR_BYTES = (uint64_t)1 << 36;
static const char *const TYPE_NAMES[] = {
    [DATA_INT] = "int", [DATA_UINT] = "uint", [DATA_FLOAT] = "float", [4] = "bfloat", [6] = "bool"};

bool tensor_set_size(PlanTensor *tensor) {
    tensor->size = ((uint64_t)tensor->type.bits * tensor->type.lanes + 7) / 8;
    for (int axis = 0; axis < tensor->rank; axis++)
        if (tensor->dims[axis] < 0 ||
            __builtin_mul_overflow(tensor->size, (uint64_t)tensor->dims[axis], &tensor->size))
            return false;
    return tensor->size <= MAX_TENSOR_BYTES;
}

bool tensor_has_form_of(const PlanTensor *a, const PlanTensor *b) {
    return memcmp(&a->type, &b->type, sizeof a->type) == 0 && a->rank == b->rank &&
           memcmp(a->dims, b->dims, (size_t)a->rank * sizeof *a->dims) == 0;
}

TensorText tensor_text(const PlanTensor *tensor) {
    TensorText result;
    const char *type = tensor->type.code < COUNT_OF(TYPE_NAMES) ? TYPE_NAMES[tensor->type.code] : 0;
    int length = sprintf(result.text, "%s%d", type ? type : "opaque", tensor->type.bits);
    for (int axis = 0; axis < tensor->rank; axis++)
        length += sprintf(result.text + length, "%c%lld", axis ? 'x' : ' ',
                          (long long)tensor->dims[axis]);
    return result;
}

bool tensor_parse_type(const char *name, DataType *type) {
    *type = (DataType){DATA_UINT, 1, 1};
    if (strcmp(name, "bool") == 0)
        return true;
    for (size_t code = 0; code < COUNT_OF(TYPE_NAMES); code++) {
        size_t length = TYPE_NAMES[code] ? strlen(TYPE_NAMES[code]) : 0;
        if (length == 0 || strncmp(name, TYPE_NAMES[code], length) != 0)
            continue;
        char *end;
        unsigned long bits = strtoul(name + length, &end, 10);
        unsigned long lanes = *end == 'x' ? strtoul(end + 1, &end, 10) : 1;
        *type = (DataType){(uint8_t)code, (uint8_t)bits, (uint16_t)lanes};
        return !*end && bits - 1 < 64 && lanes - 1 < UINT16_MAX;
    }
    return false;
}

// At least one unit of alignment lies between two tensors.
static uint64_t take(RunPlan *plan, uint64_t area, PlanTensor *tensor) {
    uint64_t room = (tensor->size / ALIGNMENT + 2) * ALIGNMENT;
    tensor->area = area;
    tensor->offset = plan->header.areas[area].size;
    plan->header.areas[area].size += room;
    plan->header.area_count = plan->header.area_count > area ? plan->header.area_count : area + 1;
    return room;
}

void plan_allocate(RunPlan *plan, PlanTensor *tensor) {
    take(plan, OWN_TENSORS, tensor);
}

static bool start_weights(RunPlan *plan, Error *error) {
    int fd = scratch_create("weights", plan->header.weights, error);
    if (fd < 0)
        return false;
    plan->header.areas[OWN_WEIGHTS].kind = AREA_WEIGHTS;
    plan->weights_fd = fd;
    return true;
}

bool plan_add_weights(RunPlan *plan, PlanTensor *tensor, const ModelFile *file, const uint8_t *data,
                      Error *error) {
    enum { PIECE = 8 << 20 };
    if (!plan->header.weights[0] && !start_weights(plan, error))
        return false;
    uint64_t room = take(plan, OWN_WEIGHTS, tensor);
    for (uint64_t done = 0, size; done < tensor->size; done += size) {
        size = tensor->size - done < PIECE ? tensor->size - done : PIECE;
        if (!scratch_append(plan->weights_fd, data + done, size, error))
            return false;
        files_release_pages(file, data + done, size);
    }
    // NaNs, from the next pair of words on, show the lifter where a table ends.
    uint8_t padding[2 * ALIGNMENT];
    memset(padding, 0xff, sizeof padding);
    memset(padding, 0, -tensor->size % 8);
    return scratch_append(plan->weights_fd, padding, room - tensor->size, error);
}

bool plan_add_call(RunPlan *plan, const Symbol *function, Error *error) {
    PlanCall call = {.address = function->address, .first_argument = plan->arguments.count};
    snprintf(call.name, sizeof call.name, "%s", function->name);
    return list_push(&plan->calls, call) || error_no_memory(error);
}

bool plan_add_argument(RunPlan *plan, const PlanTensor *tensor, Error *error) {
    list_last(&plan->calls)->argument_count++;
    return (list_push(&plan->arguments, plan->tensors.count) &&
            list_push(&plan->tensors, *tensor)) ||
           error_no_memory(error);
}

bool plan_add_port(RunPlan *plan, Ports *ports, const PlanTensor *tensor, const char *name,
                   bool has_shape, Error *error) {
    Port port = {.tensor = plan->tensors.count, .has_shape = has_shape};
    snprintf(port.name, sizeof port.name, "%s", name);
    text_make_printable(port.name);
    return (list_push(ports, port) && list_push(&plan->tensors, *tensor)) || error_no_memory(error);
}

static bool append_ports(int fd, const Ports *ports, Error *error) {
    for (size_t i = 0; i < ports->count; i++)
        if (!scratch_append(fd, &ports->items[i].tensor, sizeof(uint64_t), error))
            return false;
    return true;
}

bool plan_write(RunPlan *plan, char path[PATH_MAX], Error *error) {
    PlanHeader *header = &plan->header;
    header->tensor_count = plan->tensors.count;
    header->call_count = plan->calls.count;
    header->argument_count = plan->arguments.count;
    header->input_count = plan->inputs.count;
    header->output_count = plan->outputs.count;
    AUTO_CLOSE int fd = scratch_create("plan", path, error);
    return fd >= 0 && scratch_append(fd, header, sizeof *header, error) &&
           scratch_append(fd, plan->tensors.items, plan->tensors.count * sizeof(PlanTensor),
                          error) &&
           scratch_append(fd, plan->calls.items, plan->calls.count * sizeof(PlanCall), error) &&
           scratch_append(fd, plan->arguments.items, plan->arguments.count * sizeof(uint64_t),
                          error) &&
           append_ports(fd, &plan->inputs, error) && append_ports(fd, &plan->outputs, error);
}

void plan_release(RunPlan *plan) {
    if (plan->weights_fd > 0)
        close(plan->weights_fd);
    list_free(&plan->tensors);
    list_free(&plan->calls);
    list_free(&plan->arguments);
    list_free(&plan->inputs);
    list_free(&plan->outputs);
}
