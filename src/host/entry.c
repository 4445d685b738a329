// Plans a call of a function whose arguments are all pointers to inputs, outputs or scratch memory.
// A survey shows which is which.
#include "host/drivers.h"

typedef struct {
    uint64_t area, size;
} Buffer;

typedef struct {
    Buffer items[PLAN_MAX_AREAS];
    size_t count;
} Buffers;

static Buffers find_buffers(const Survey *survey, bool are_written) {
    Buffers buffers = {0};
    for (uint64_t area = 0; area < PLAN_MAX_AREAS; area++) {
        uint64_t ends[2] = {0};
        for (uint64_t i = 0; i < survey->access_count; i++) {
            const Access *access = &survey->accesses[i];
            if (access->area == area)
                ends[access->is_written] = access->offset + access->size;
        }
        if (are_written ? ends[true] > 0 : ends[false] > 0 && ends[true] == 0)
            buffers.items[buffers.count++] = (Buffer){area, ends[are_written]};
    }
    return buffers;
}

static PlanTensor tensor_of(uint64_t area, const Shape *shape, DataType type) {
    PlanTensor tensor = {.area = area, .type = type, .rank = shape->rank};
    memcpy(tensor.dims, shape->dims, sizeof shape->dims);
    tensor_set_size(&tensor);
    return tensor;
}

static const DataType FLOATS = {DATA_FLOAT, 32, 1};

static bool add_inputs(Host *host, const Survey *survey, const Buffers *written, Error *error) {
    const HostRequest *request = host->request;
    Buffers read = find_buffers(survey, false);
    // A function may work in place.
    if (read.count == 0 && request->input_shape_count == 1 && written->count == 1)
        read.items[read.count++] = (Buffer){written->items[0].area, 0};
    host->needs_own_host = read.count > request->input_shape_count;
    if (read.count != request->input_shape_count)
        return error_set(error, ERROR_INPUT,
                         "%s reads through %zu of its arguments, and %zu --input-shape %s given; "
                         "give one for each input%s",
                         request->entry, read.count, request->input_shape_count,
                         request->input_shape_count == 1 ? "is" : "are",
                         host->needs_own_host ? ", or supply a program if it also takes weights"
                                              : "");
    for (size_t i = 0; i < read.count; i++) {
        const Shape *shape = &request->input_shapes[i];
        uint64_t count = (uint64_t)shape_size(shape);
        uint8_t bits = survey->takes_integers && read.items[i].size > 4 * count ? 64 : 32;
        PlanTensor tensor =
            tensor_of(read.items[i].area, shape,
                      survey->takes_integers ? (DataType){DATA_INT, bits, 1} : FLOATS);
        if (read.items[i].size > tensor.size ||
            (read.items[i].size > 0 && 2 * read.items[i].size <= tensor.size))
            return error_set(error, ERROR_INPUT,
                             "--input-shape %s is %llu numbers, but %s reads %llu through its "
                             "argument %llu",
                             shape_text(shape).text, (unsigned long long)count, request->entry,
                             (unsigned long long)read.items[i].size / 4,
                             (unsigned long long)tensor.area + 1);
        PlanArea *area = &host->plan.header.areas[tensor.area];
        area->size = area->size > tensor.size ? area->size : tensor.size;
        if (!plan_add_port(&host->plan, &host->plan.inputs, &tensor, "", true, error))
            return false;
    }
    return true;
}

// With shapes given, written buffers of other sizes are scratch memory.
static bool add_outputs(Host *host, const Buffers *written, Error *error) {
    const HostRequest *request = host->request;
    RunPlan *plan = &host->plan;
    bool has_shapes = request->output_shape_count > 0;
    for (size_t i = 0; i < written->count; i++) {
        Buffer buffer = written->items[i];
        if (has_shapes && plan->outputs.count == request->output_shape_count)
            break;
        Shape shape = has_shapes ? request->output_shapes[plan->outputs.count]
                                 : SHAPE((int64_t)buffer.size / 4);
        PlanTensor tensor = tensor_of(buffer.area, &shape, FLOATS);
        if (tensor.size == buffer.size &&
            !plan_add_port(plan, &plan->outputs, &tensor, "", has_shapes, error))
            return false;
    }
    return plan->outputs.count >= request->output_shape_count ||
           error_set(error, ERROR_INPUT,
                     "--output-shape %s fits nothing that %s writes, such as the %llu numbers of "
                     "its argument %llu",
                     shape_text(&request->output_shapes[plan->outputs.count]).text, request->entry,
                     (unsigned long long)written->items[written->count - 1].size / 4,
                     (unsigned long long)written->items[written->count - 1].area + 1);
}

bool entry_plan(Host *host, Error *error) {
    const HostRequest *request = host->request;
    const Symbol *function = elf_image_symbol(&host->linked->image, request->entry);
    if (!function || !function->is_function)
        return error_set(error, ERROR_INPUT, "--entry: %s has no function %s", code_label(host),
                         request->entry);
    PlanHeader *header = &host->plan.header;
    header->area_count = PLAN_MAX_AREAS;
    for (size_t i = 0; i < request->input_shape_count && i < PLAN_MAX_HINTS; i++)
        header->hints[header->hint_count++] = 4 * (uint64_t)shape_size(&request->input_shapes[i]);
    Survey survey;
    if (!host_survey(host, function, &survey, error))
        return false;
    Buffers written = find_buffers(&survey, true);
    host->needs_own_host = survey.has_crashed || survey.has_more_accesses || written.count == 0;
    if (host->needs_own_host)
        return error_set(error, ERROR_INPUT,
                         "%s %s when it is given plain pointers; supply a program that calls it",
                         request->entry,
                         survey.has_crashed         ? "crashes"
                         : survey.has_more_accesses ? "writes scattered words"
                                                    : "writes no result");
    return add_inputs(host, &survey, &written, error) && add_outputs(host, &written, error);
}
