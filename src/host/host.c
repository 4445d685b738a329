#include "host/host.h"

#include "host/drivers.h"
#include "host/scratch.h"
#include "support/map.h"

static bool make_plan(Host *host, Error *error) {
    const char *entry = host->request->entry;
    bool is_tvm = files_first_named(&host->files, FILE_GRAPH);
    for (size_t i = 0; i < host->code.count; i++)
        is_tvm |= code_is_tvm(&host->code.items[i]->image);
    if (is_tvm && (!entry || tvm_has_bytecode(host)))
        return tvm_plan(host, error);
    if (!is_tvm && glow_is_bundle(host))
        return glow_plan(host, error);
    if (entry && (host->request->input_shape_count > 0 || host->request->source_ends))
        return entry_plan(host, error);
    host->needs_own_host = !entry;
    if (entry)
        return error_set(error, ERROR_INPUT, "--entry needs an --input-shape for each input");
    return error_set(
        error, ERROR_INPUT,
        "%s is neither from TVM nor a Glow bundle; if its function takes plain "
        "pointers, give --entry %.80s and --input-shape, and otherwise supply a program "
        "that runs it",
        code_label(host), code_only_function(host) ? code_only_function(host) : "SYMBOL");
}

// False unless it is a shape of ours.
static bool shape_of(const PlanTensor *tensor, Shape *shape) {
    *shape = (Shape){.rank = tensor->rank < MAX_RANK ? tensor->rank : MAX_RANK};
    memcpy(shape->dims, tensor->dims, (size_t)shape->rank * sizeof *shape->dims);
    return shape->rank == tensor->rank && shape_is_sane(shape);
}

// The user's shapes win over the metadata's.
static bool apply_shapes(Host *host, Ports *ports, const Shape *shapes, size_t count,
                         const char *option, Error *error) {
    if (count > 0 && count != ports->count)
        return error_set(error, ERROR_INPUT, "%s is given %zu times, but %s needs it %zu times",
                         option, count, code_label(host), ports->count);
    for (size_t i = 0; i < count; i++) {
        PlanTensor *tensor = &host->plan.tensors.items[ports->items[i].tensor];
        PlanTensor given = *tensor;
        given.rank = shapes[i].rank;
        memcpy(given.dims, shapes[i].dims, sizeof shapes[i].dims);
        if (!tensor_set_size(&given) || given.size != tensor->size)
            return error_set(error, ERROR_INPUT, "%s %s does not fit: in %s that tensor is %s",
                             option, shape_text(&shapes[i]).text, code_label(host),
                             tensor_text(tensor).text);
        *tensor = given;
        ports->items[i].has_shape = true;
    }
    return true;
}

static bool is_supported(DataType type) {
    bool is_wide = type.bits == 32 || type.bits == 64,
         is_narrow = type.bits == 8 || type.bits == 16;
    return type.lanes == 1 && ((is_wide && (type.code == DATA_FLOAT || type.code == DATA_INT)) ||
                               (is_narrow && (type.code == DATA_INT || type.code == DATA_UINT)));
}

static bool check_input(Host *host, const Port *port, Error *error) {
    const PlanTensor *tensor = &host->plan.tensors.items[port->tensor];
    Shape shape;
    if (!is_supported(tensor->type) || !shape_of(tensor, &shape))
        return error_set(
            error, ERROR_INPUT,
            "the input %.80s of %s is %s; supply a build for float32, float64 or integers",
            port->name, code_label(host), tensor_text(tensor).text);
    return !port->has_shape || list_push(&host->input_shapes, shape) || error_no_memory(error);
}

static bool check_ports(Host *host, Error *error) {
    const HostRequest *request = host->request;
    RunPlan *plan = &host->plan;
    if (plan->inputs.count == 0 || plan->outputs.count == 0)
        return error_set(error, ERROR_INPUT, "%s has no %s", code_label(host),
                         plan->inputs.count ? "outputs" : "inputs");
    if (plan->inputs.count > MOST_HOST_INPUTS)
        return error_set(error, ERROR_INPUT,
                         "%s takes %zu inputs, and at most %d are supported; if they are its "
                         "weights, supply a build that has the parameters",
                         code_label(host), plan->inputs.count, MOST_HOST_INPUTS);
    bool ok = apply_shapes(host, &plan->inputs, request->input_shapes, request->input_shape_count,
                           "--input-shape", error) &&
              apply_shapes(host, &plan->outputs, request->output_shapes,
                           request->output_shape_count, "--output-shape", error);
    for (size_t i = 0; ok && i < plan->inputs.count; i++)
        ok = check_input(host, &plan->inputs.items[i], error);
    return ok;
}

// Floats between -1 and 1, any narrow integers, or ids that any table has.
static bool write_sample(const PlanTensor *tensor, char path[PATH_MAX], Error *error) {
    AUTO_FREE uint8_t *numbers = array_new(uint8_t, tensor->size);
    if (!numbers)
        return error_no_memory(error);
    unsigned bits = tensor->type.bits;
    for (uint64_t i = 0; tensor->type.code == DATA_FLOAT && i < tensor->size * 8 / bits; i++)
        element_set(bits == 64 ? TYPE_FLOAT64 : TYPE_FLOAT32, numbers, i,
                    (int32_t)hash_mix(tensor->offset, i) * 0x1p-31);
    for (uint64_t i = 0; bits < 32 && i < tensor->size; i++)
        numbers[i] = (uint8_t)hash_mix(tensor->offset, i);
    return scratch_write("input", numbers, tensor->size, path, error);
}

static bool make_program(Host *host, Error *error) {
    RunPlan *plan = &host->plan;
    snprintf(host->words[0], PATH_MAX, "runner");
    bool ok = plan_write(plan, host->words[1], error) &&
              scratch_write("outputs", "", 0, host->words[2], error);
    for (size_t i = 0; ok && i < plan->inputs.count; i++)
        ok = write_sample(&plan->tensors.items[plan->inputs.items[i].tensor],
                          host->words[FIRST_INPUT_ARGUMENT + i], error);
    for (size_t i = 0; i < FIRST_INPUT_ARGUMENT + plan->inputs.count; i++)
        host->arguments[i] = host->words[i];
    host->program =
        (Program){host->runner, host->arguments, host->request->conditions, plan->header.weights};
    host->input_files = host->arguments + FIRST_INPUT_ARGUMENT;
    return ok;
}

bool host_prepare(Host *host, const HostRequest *request, Error *error) {
    host->request = request;
    for (char *const *path = request->paths; *path; path++)
        if (!files_add(&host->files, *path, error))
            return false;
    return code_choose(host, error) && code_link(host, error) && make_plan(host, error) &&
           files_check_all_used(&host->files, error) && check_ports(host, error) &&
           make_program(host, error);
}

bool host_explain_failure(const Host *host, int status, const char *complaint, Error *error) {
    if (status == RUNNER_CALL_FAILED && host->plan.header.convention == CALL_PACKED)
        return error_set(
            error, ERROR_INPUT,
            "%s and its graph are from different models, or it is a GPU build: its "
            "kernel refuses the graph's tensors (%s); supply the files of one CPU build",
            code_label(host), complaint);
    if (status == RUNNER_CANNOT_LOAD)
        return error_set(error, ERROR_INPUT,
                         "cannot run %s by itself: %s; supply what it needs with --env "
                         "LD_LIBRARY_PATH=FOLDER, or a program that runs it",
                         code_label(host), complaint);
    return error_set(error, ERROR_PROGRAM, "%s has failed with status %d%s%s", code_label(host),
                     status, complaint[0] ? ": " : "", complaint);
}

Shape host_output_shape(const Host *host, size_t index) {
    const Port *port = &host->plan.outputs.items[index];
    const PlanTensor *tensor = &host->plan.tensors.items[port->tensor];
    Shape shape;
    int64_t size = tensor->type.code == DATA_FLOAT && tensor->type.bits == 64 ? 8 : 4;
    if (port->has_shape && tensor->type.bits == 8 * size && tensor->type.lanes == 1 &&
        shape_of(tensor, &shape))
        return shape;
    return SHAPE(((int64_t)tensor->size + size - 1) / size);
}

static bool add_names(const Ports *ports, PortNames *names) {
    for (size_t i = 0; i < ports->count; i++) {
        if (!list_push(names, (PortName){0}))
            return false;
        memcpy(list_last(names)->text, ports->items[i].name, MAX_NAME);
    }
    return true;
}

bool host_describe_ends(const Host *host, Graph *graph, Error *error) {
    const RunPlan *plan = &host->plan;
    for (size_t i = 0; i < graph->outputs.count; i++) {
        ValueId id = graph->outputs.items[i];
        const Value *value = graph_value(graph, id);
        const Node *node = graph_producer(graph, id);
        Shape shape = host_output_shape(host, i);
        if (!plan->outputs.items[i].has_shape || shape_equal(&shape, &value->shape))
            continue;
        graph->region = node ? node->region : 0;
        graph->outputs.items[i] = graph_add_reshape(
            graph, node && op_is_view(node->op) ? node->inputs.items[0] : id, shape);
        if (graph->outputs.items[i] == NO_VALUE)
            return error_set(error, graph->error.kind, "%s", graph->error.message);
    }
    return (add_names(&plan->inputs, &graph->input_names) &&
            add_names(&plan->outputs, &graph->output_names)) ||
           error_no_memory(error);
}

void host_free(Host *host) {
    list_free(&host->input_shapes);
    list_free(&host->objects);
    list_free(&host->code);
    plan_release(&host->plan);
    files_free(&host->files);
    scratch_remove();
}
