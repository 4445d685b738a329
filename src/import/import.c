#include "import/import.h"

#include <limits.h>
#include <malloc.h>
#include <string.h>

#include "import/importer.h"

enum { MAX_STEPS = 1 << 22 };
// Beyond an allowance for each byte that the file itself holds.
#define MAX_FOLDED_BYTES (INT64_C(2) << 30)

static const Onnx__TypeProto__Tensor *tensor_type(const Onnx__ValueInfoProto *info) {
    bool is_tensor = info->type && info->type->value_case == ONNX__TYPE_PROTO__VALUE_TENSOR_TYPE;
    return is_tensor ? info->type->tensor_type : NULL;
}

static bool read_port(const Onnx__ValueInfoProto *info, bool is_input, SourcePort *port,
                      Error *error) {
    const char *role = is_input ? "input" : "output", *name = source_text(info->name);
    const Onnx__TypeProto__Tensor *type = tensor_type(info);
    if (!*name)
        return error_set(error, ERROR_INPUT, "an %s has no name", role);
    port->name = strdup(name);
    if (!port->name)
        return error_no_memory(error);
    // An output's type follows from its node, so it may be left out.
    if (!type && !is_input && (!info->type || !info->type->value_case))
        return true;
    if (!type)
        return error_set(error, ERROR_INPUT, "%s '%.160s' is not a tensor", role, name);
    if ((type->elem_type || is_input) && !type_from_onnx(type->elem_type, &port->type))
        return error_set(error, ERROR_INPUT, "%s '%.160s' has the unsupported type %d", role, name,
                         (int)type->elem_type);
    size_t rank = type->shape ? type->shape->n_dim : 0;
    if (rank > MAX_RANK)
        return error_set(error, ERROR_INPUT, "%s '%.160s' has more than %d axes", role, name,
                         MAX_RANK);
    port->shape.rank = (int)rank;
    for (size_t axis = 0; axis < rank; axis++) {
        const Onnx__TensorShapeProto__Dimension *dim = type->shape->dim[axis];
        // Some exporters write -1 for a symbolic dimension.
        if (dim->value_case == ONNX__TENSOR_SHAPE_PROTO__DIMENSION__VALUE_DIM_VALUE &&
            dim->dim_value > 0)
            port->shape.dims[axis] = dim->dim_value;
    }
    return true;
}

static int compare_names(const void *left, const void *right) {
    return strcmp(*(const char *const *)left, *(const char *const *)right);
}

// Drops the inputs that have an initializer from the file's list too, so that both lists match.
static bool read_inputs(SourceModel *model, Onnx__GraphProto *graph, Error *error) {
    AUTO_FREE const char **names =
        array_new(const char *, graph->n_initializer + graph->n_sparse_initializer);
    if (!names)
        return error_no_memory(error);
    size_t count = 0;
    for (size_t i = 0; i < graph->n_initializer; i++)
        names[count++] = source_text(graph->initializer[i]->name);
    for (size_t i = 0; i < graph->n_sparse_initializer; i++)
        if (graph->sparse_initializer[i]->values)
            names[count++] = source_text(graph->sparse_initializer[i]->values->name);
    qsort(names, count, sizeof *names, compare_names);
    size_t kept = 0;
    for (size_t i = 0; i < graph->n_input; i++) {
        const char *name = source_text(graph->input[i]->name);
        if (bsearch(&name, names, count, sizeof *names, compare_names))
            protobuf_c_message_free_unpacked(&graph->input[i]->base, NULL);
        else
            graph->input[kept++] = graph->input[i];
    }
    graph->n_input = kept;
    bool ok = true;
    for (size_t i = 0; ok && i < kept; i++)
        ok = (list_push(&model->inputs, (SourcePort){0}) || error_no_memory(error)) &&
             read_port(graph->input[i], true, list_last(&model->inputs), error);
    return ok;
}

static bool read_outputs(SourceModel *model, const Onnx__GraphProto *graph, Error *error) {
    bool ok = graph->n_output || error_set(error, ERROR_INPUT, "the model has no outputs");
    for (size_t i = 0; ok && i < graph->n_output; i++)
        ok = (list_push(&model->outputs, (SourcePort){0}) || error_no_memory(error)) &&
             read_port(graph->output[i], false, list_last(&model->outputs), error);
    return ok;
}

static bool read_nodes(SourceModel *model, const Onnx__GraphProto *graph, Error *error) {
    for (size_t i = 0; i < graph->n_node; i++)
        if (!import_list_node(model, graph->node[i], NULL))
            return error_no_memory(error);
    return true;
}

static void free_nodes(SourceModel *model) {
    FOR_EACH (SourceNode *, node, &model->nodes) {
        free(node->name);
        free(node->op_type);
    }
    list_free(&model->nodes);
}

bool import_open(const char *path, SourceModel *model, Error *error) {
    *model = (SourceModel){.file = source_file_read(path, error)};
    if (!model->file)
        return false;
    Onnx__GraphProto *graph = model->file->model->graph;
    if (read_inputs(model, graph, error) && read_outputs(model, graph, error) &&
        read_nodes(model, graph, error))
        return true;
    source_file_free(model->file);
    model->file = NULL;
    return false;
}

static bool suits(const Shape *declared, const Shape *given) {
    for (int axis = 0; axis < declared->rank && axis < given->rank; axis++)
        if (declared->dims[axis] && declared->dims[axis] != given->dims[axis])
            return false;
    return declared->rank == given->rank;
}

static void add_inputs(Importer *importer, const Shape *shapes) {
    const SourceModel *model = importer->model;
    for (size_t i = 0; i < model->inputs.count; i++) {
        const SourcePort *port = &model->inputs.items[i];
        bool is_declared = tensor_type(model->file->model->graph->input[i])->shape != NULL;
        if (!shape_is_sane(&shapes[i]))
            importer_fail(importer, "input '%.160s' is empty or too large", port->name);
        if (is_declared && !suits(&port->shape, &shapes[i]))
            importer_fail(importer, "input '%.160s' is declared as %s, and cannot be %s",
                          port->name, shape_text(&port->shape).text, shape_text(&shapes[i]).text);
        if (graph_add_typed_input(importer->graph, port->type, shapes[i]) == NO_VALUE)
            importer_fail_with(importer, &importer->graph->error);
    }
}

static bool build(Importer *importer, const Shape *input_shapes) {
    if (setjmp(importer->arena.exhausted))
        return error_no_memory(importer->error); // unless a reason has been recorded
    add_inputs(importer, input_shapes);
    free_nodes(importer->model); // they are listed again as they are run
    import_nodes(importer);
    return true;
}

bool import_build(SourceModel *model, const Shape *input_shapes, Error *error) {
    if (!model->file)
        return error_set(error, ERROR_INTERNAL, "the model is not open, or is built already");
    Importer importer = {.model = model,
                         .graph = &model->graph,
                         .error = error,
                         .bytes_left = MAX_FOLDED_BYTES,
                         .steps_left = MAX_STEPS};
    bool ok = build(&importer, input_shapes);
    importer_release(&importer, INT_MAX);
    map_free(&importer.bindings);
    arena_release(&importer.arena, NULL);
    source_file_free(model->file);
    model->file = NULL;
    // The file's bytes and the weights' earlier layouts are holes between the weights that stay.
    malloc_trim(0);
    for (size_t i = 0; ok && i < model->outputs.count; i++)
        model->outputs.items[i].type = graph_type(&model->graph, model->graph.outputs.items[i]);
    return ok;
}

const char *import_value_name(const SourceModel *model, ValueId value) {
    bool is_known = value >= 0 && (size_t)value < model->value_names.count;
    return is_known ? model->value_names.items[value] : NULL;
}

void import_free(SourceModel *model) {
    for (size_t i = 0; i < model->inputs.count; i++)
        free(model->inputs.items[i].name);
    for (size_t i = 0; i < model->outputs.count; i++)
        free(model->outputs.items[i].name);
    for (size_t i = 0; i < model->value_names.count; i++)
        free(model->value_names.items[i]);
    list_free(&model->inputs);
    list_free(&model->outputs);
    free_nodes(model);
    list_free(&model->value_names);
    graph_free(&model->graph);
    source_file_free(model->file);
    model->file = NULL;
}
