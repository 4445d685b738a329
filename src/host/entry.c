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

typedef struct {
    const Shape *items;
    size_t count;
    bool are_the_users;
} Shapes;

static Shapes input_shapes(const HostRequest *request) {
    if (request->input_shape_count > 0)
        return (Shapes){request->input_shapes, request->input_shape_count, true};
    return (Shapes){request->source_ends->inputs.items, request->source_ends->inputs.count, false};
}

// The first symbolic dimension takes up as many of the buffer's numbers as it can, and any other
// is 1.
static Shape concrete(Shape shape, uint64_t numbers) {
    int open = -1;
    for (int axis = shape.rank; axis-- > 0;) {
        open = shape.dims[axis] ? open : axis;
        shape.dims[axis] += shape.dims[axis] == 0;
    }
    if (open >= 0 && shape_is_sane(&shape) && numbers > (uint64_t)shape_size(&shape))
        shape.dims[open] = (int64_t)numbers / shape_size(&shape);
    return shape;
}

static bool add_inputs(Host *host, const Survey *survey, const Buffers *written, Error *error) {
    const HostRequest *request = host->request;
    Shapes shapes = input_shapes(request);
    Buffers read = find_buffers(survey, false);
    // A function may work in place.
    if (read.count == 0 && shapes.count == 1 && written->count == 1)
        read.items[read.count++] = (Buffer){written->items[0].area, 0};
    host->needs_own_host = read.count > shapes.count;
    const char *advice =
        host->needs_own_host ? ", or supply a program if it also takes weights" : "";
    if (read.count != shapes.count && !shapes.are_the_users)
        return error_set(
            error, ERROR_INPUT,
            "%s reads through %zu of its arguments, and the model has %zu input%s; give an "
            "--input-shape for each%s",
            request->entry, read.count, shapes.count, shapes.count == 1 ? "" : "s", advice);
    if (read.count != shapes.count)
        return error_set(error, ERROR_INPUT,
                         "%s reads through %zu of its arguments, and %zu --input-shape %s given; "
                         "give one for each input%s",
                         request->entry, read.count, shapes.count, shapes.count == 1 ? "is" : "are",
                         advice);
    for (size_t i = 0; i < read.count; i++) {
        Shape shape =
            concrete(shapes.items[i], survey->takes_integers ? 0 : read.items[i].size / 4);
        uint64_t count = (uint64_t)shape_size(&shape);
        uint8_t bits = survey->takes_integers && read.items[i].size > 4 * count ? 64 : 32;
        PlanTensor tensor =
            tensor_of(read.items[i].area, &shape,
                      survey->takes_integers ? (DataType){DATA_INT, bits, 1} : FLOATS);
        if (read.items[i].size > tensor.size ||
            (read.items[i].size > 0 && 2 * read.items[i].size <= tensor.size))
            return error_set(error, ERROR_INPUT,
                             "%s %s is %llu numbers, but %s reads %llu through its argument %llu",
                             shapes.are_the_users ? "--input-shape" : "the model's input of",
                             shape_text(&shape).text, (unsigned long long)count, request->entry,
                             (unsigned long long)read.items[i].size / 4,
                             (unsigned long long)tensor.area + 1);
        PlanArea *area = &host->plan.header.areas[tensor.area];
        area->size = area->size > tensor.size ? area->size : tensor.size;
        if (!plan_add_port(&host->plan, &host->plan.inputs, &tensor, "", true, error))
            return false;
    }
    return true;
}

static bool fits(const Shape *shape, const Buffer *buffer) {
    Shape whole = concrete(*shape, buffer->size / 4);
    return 4 * (uint64_t)shape_size(&whole) == buffer->size;
}

// The source's only count if they all fit, since a difference in them is for `verify` to report.
static Shapes output_shapes(const HostRequest *request, const Buffers *written) {
    if (request->output_shape_count > 0 || !request->source_ends)
        return (Shapes){request->output_shapes, request->output_shape_count, true};
    const DeclaredShapes *declared = &request->source_ends->outputs;
    size_t found = 0;
    for (size_t i = 0; i < written->count && found < declared->count; i++)
        found += fits(&declared->items[found], &written->items[i]);
    return (Shapes){declared->items, found == declared->count ? found : 0, false};
}

// With shapes given, written buffers of other sizes are scratch memory.
static bool add_outputs(Host *host, const Buffers *written, Error *error) {
    const HostRequest *request = host->request;
    RunPlan *plan = &host->plan;
    Shapes shapes = output_shapes(request, written);
    bool has_shapes = shapes.count > 0;
    for (size_t i = 0; i < written->count; i++) {
        Buffer buffer = written->items[i];
        if (has_shapes && plan->outputs.count == shapes.count)
            break;
        Shape shape =
            concrete(has_shapes ? shapes.items[plan->outputs.count] : SHAPE(0), buffer.size / 4);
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
    Shapes inputs = input_shapes(request);
    for (size_t i = 0; i < inputs.count && i < PLAN_MAX_HINTS; i++) {
        Shape least = concrete(inputs.items[i], 0);
        header->hints[header->hint_count++] = 4 * (uint64_t)shape_size(&least);
    }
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
