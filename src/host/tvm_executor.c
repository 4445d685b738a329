// Plans what TVM's graph executor would do with a graph and its parameters.
#include "host/drivers.h"
#include "host/tvm_graph.h"

typedef struct {
    Host *host;
    const ModelFile *owner;
    TvmGraph graph;
    Parameters *parameters;
} Executor;

static bool has_functions(const TvmGraph *graph, const ModelFile *owner, const ElfImage *image,
                          const char *code_label, Error *error) {
    FOR_EACH (const TvmNode *, node, &graph->nodes) {
        if (tvm_node_is_idle(node) || elf_image_symbol(image, node->function))
            continue;
        if (strcmp(node->function, "__copy") == 0)
            return error_set(error, ERROR_INPUT,
                             "%s is from a GPU build; supply a build for an x86-64 CPU",
                             owner->label);
        return error_set(error, ERROR_INPUT,
                         "%s and %s are from different models: the library lacks the graph's "
                         "kernel %.80s; supply the files of one build",
                         code_label, owner->label, node->function);
    }
    return true;
}

bool tvm_graph_fits(const ModelFile *owner, Text json, const ElfImage *image,
                    const char *code_label, Error *error) {
    TvmGraph graph;
    bool ok = tvm_graph_parse(&graph, json, owner->label, error) &&
              has_functions(&graph, owner, image, code_label, error);
    tvm_graph_free(&graph);
    return ok;
}

static const Parameter *find_parameter(const Parameters *parameters, const char *name) {
    for (size_t i = parameters->count; i-- > 0;)
        if (text_is(parameters->items[i].name, name))
            return &parameters->items[i];
    return NULL;
}

static const TvmNode *find_argument(const TvmGraph *graph, Text name) {
    FOR_EACH (const TvmNode *, node, &graph->nodes)
        if (!node->function && text_is(name, node->name))
            return node;
    return NULL;
}

// Parameters that the graph does not name are ignored, as TVM does, unless they have a number.
static bool parameters_suit(const Executor *executor, const Parameters *parameters,
                            const ModelFile *file, Error *error) {
    size_t used = 0;
    for (size_t i = 0; i < parameters->count; i++) {
        const Parameter *parameter = &parameters->items[i];
        const TvmNode *node = find_argument(&executor->graph, parameter->name);
        const PlanTensor *wanted =
            node ? &executor->graph.entries.items[node->first_output].tensor : NULL;
        char name[81];
        snprintf(name, sizeof name, "%.*s", TEXT_SHOWN(parameter->name));
        used += wanted != NULL;
        if (wanted ? tensor_has_form_of(wanted, &parameter->tensor)
                   : !tvm_is_bound_name(name) && (used > 0 || i + 1 < parameters->count))
            continue;
        return error_set(error, ERROR_INPUT,
                         "%s and %s are from different models: %s is %s in the parameters and %s "
                         "in the graph; supply the files of one build",
                         file->label, executor->owner->label, name,
                         tensor_text(&parameter->tensor).text,
                         wanted ? tensor_text(wanted).text : "absent");
    }
    return true;
}

static bool file_suits(const ModelFile *file, void *context, Error *error) {
    AUTO_FREE Parameters parameters = {0};
    return tvm_parameters_of_file(file, &parameters, error) &&
           parameters_suit(context, &parameters, file, error);
}

// With --link-params, they are data of the library.
static bool add_linked_parameters(Executor *executor, Error *error) {
    const ModelFile *linked = executor->host->linked;
    FOR_EACH (const TvmNode *, node, &executor->graph.nodes) {
        char name[MAX_NAME];
        snprintf(name, sizeof name, "__tvm_param__%s", node->name);
        const Symbol *symbol = node->function ? NULL : elf_image_symbol(&linked->image, name);
        size_t available = 0;
        Parameter parameter = {{node->name, strlen(node->name)},
                               executor->graph.entries.items[node->first_output].tensor,
                               linked,
                               symbol ? elf_image_at(&linked->image, symbol->address, &available)
                                      : NULL};
        if (parameter.data && available >= parameter.tensor.size &&
            !list_push(executor->parameters, parameter))
            return error_no_memory(error);
    }
    return true;
}

// How many of the graph's arguments have no parameter, and one of them that is named like one.
static size_t count_open_arguments(const Executor *executor, const char **weights) {
    size_t count = 0;
    *weights = NULL;
    for (size_t i = executor->graph.nodes.count; i-- > 0;) {
        const TvmNode *node = &executor->graph.nodes.items[i];
        if (node->function || find_parameter(executor->parameters, node->name))
            continue;
        count++;
        *weights = tvm_is_weight_name(node->name) ? node->name : *weights;
    }
    return count;
}

static bool gather_parameters(Executor *executor, Error *error) {
    Host *host = executor->host;
    const char *weights;
    if (!parameters_suit(executor, executor->parameters, host->linked, error) ||
        !add_linked_parameters(executor, error))
        return false;
    bool has_own = executor->parameters->count > 0 || executor->owner == host->linked;
    size_t open = count_open_arguments(executor, &weights);
    if (!weights && (open < 2 || executor->parameters->count > 0) &&
        !files_first_named(&host->files, FILE_PARAMETERS))
        return true;
    ModelFile *file;
    if (!files_find(&host->files, FILE_PARAMETERS, "parameters", file_suits, executor, &file,
                    error) ||
        (file && !tvm_parameters_of_file(file, executor->parameters, error)))
        return false;
    count_open_arguments(executor, &weights);
    if (file && weights)
        return error_set(error, ERROR_INPUT,
                         "%s lacks the parameter %.80s of %s; supply the parameter file of the "
                         "same build",
                         file->label, weights, executor->owner->label);
    return file || (has_own && !weights) ||
           error_set(error, ERROR_INPUT,
                     "the parameter file of %s is missing: its weights are not in it or beside it; "
                     "supply the .params file of the same build",
                     code_label(host));
}

static bool place_parameters(Executor *executor, PlanTensor *storages, Error *error) {
    FOR_EACH (const TvmNode *, node, &executor->graph.nodes) {
        const Parameter *parameter =
            node->function ? NULL : find_parameter(executor->parameters, node->name);
        PlanTensor *storage = &storages[executor->graph.entries.items[node->first_output].storage];
        if (!parameter)
            continue;
        if (storage->size != parameter->tensor.size)
            return error_set(error, ERROR_INPUT, "%s is damaged: %.80s shares its storage",
                             executor->owner->label, node->name);
        if (!plan_add_weights(&executor->host->plan, storage, parameter->file, parameter->data,
                              error))
            return false;
    }
    return true;
}

static bool place_entries(Executor *executor, Error *error) {
    TvmGraph *graph = &executor->graph;
    AUTO_FREE PlanTensor *storages = array_new(PlanTensor, graph->storage_count);
    if (!storages)
        return error_no_memory(error);
    FOR_EACH (const TvmEntry *, entry, &graph->entries)
        if (entry->tensor.size > storages[entry->storage].size)
            storages[entry->storage].size = entry->tensor.size;
    bool ok = place_parameters(executor, storages, error);
    for (size_t i = 0; i < graph->storage_count; i++)
        if (storages[i].area == OWN_TENSORS)
            plan_allocate(&executor->host->plan, &storages[i]);
    FOR_EACH (TvmEntry *, entry, &graph->entries) {
        entry->tensor.area = storages[entry->storage].area;
        entry->tensor.offset = storages[entry->storage].offset;
    }
    return ok;
}

static bool add_call(Executor *executor, const TvmNode *node, Error *error) {
    const TvmGraph *graph = &executor->graph;
    RunPlan *plan = &executor->host->plan;
    bool ok = plan_add_call(plan, elf_image_symbol(&executor->host->linked->image, node->function),
                            error);
    for (size_t i = 0; ok && i < node->operand_count + node->output_count; i++) {
        size_t entry = i < node->operand_count ? graph->operands.items[node->first_operand + i]
                                               : node->first_output + i - node->operand_count;
        PlanTensor tensor = graph->entries.items[entry].tensor;
        if (node->flattens) {
            int64_t count = 1;
            while (tensor.rank > 0)
                count = (int64_t)((uint64_t)count * (uint64_t)tensor.dims[--tensor.rank]);
            tensor.dims[tensor.rank++] = count;
        }
        ok = plan_add_argument(plan, &tensor, error);
    }
    return ok;
}

static bool add_nodes(Executor *executor, Error *error) {
    const TvmGraph *graph = &executor->graph;
    RunPlan *plan = &executor->host->plan;
    bool ok = true;
    for (size_t i = 0; ok && i < graph->nodes.count; i++) {
        const TvmNode *node = &graph->nodes.items[i];
        const PlanTensor *tensor = &graph->entries.items[node->first_output].tensor;
        if (!tvm_node_is_idle(node))
            ok = add_call(executor, node, error);
        else if (!node->function && tensor->area == OWN_TENSORS)
            ok = plan_add_port(plan, &plan->inputs, tensor, node->name, true, error);
    }
    for (size_t i = 0; ok && i < graph->heads.count; i++)
        ok = plan_add_port(
            plan, &plan->outputs, &graph->entries.items[graph->heads.items[i]].tensor,
            tvm_output_name(&graph->nodes.items[graph->head_nodes.items[i]]), true, error);
    return ok;
}

bool tvm_graph_plan(Host *host, const ModelFile *owner, Text json, Parameters *embedded,
                    Error *error) {
    Executor executor = {.host = host, .owner = owner, .parameters = embedded};
    host->plan.header.convention = CALL_PACKED;
    bool ok =
        tvm_graph_parse(&executor.graph, json, owner->label, error) &&
        has_functions(&executor.graph, owner, &host->linked->image, code_label(host), error) &&
        gather_parameters(&executor, error) && place_entries(&executor, error) &&
        add_nodes(&executor, error);
    tvm_graph_free(&executor.graph);
    return ok;
}
