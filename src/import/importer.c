#include "import/importer.h"

#include <stdarg.h>
#include <string.h>

void importer_fail(Importer *importer, const char *format, ...) {
    char reason[sizeof importer->error->message];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(reason, sizeof reason, format, arguments);
    va_end(arguments);
    const Onnx__NodeProto *node = importer->node;
    if (node)
        error_record(importer->error, ERROR_INPUT, "%.64s node '%.160s': %s",
                     source_text(node->op_type), source_node_name(node), reason);
    else
        error_record(importer->error, ERROR_INPUT, "%s", reason);
    arena_give_up(&importer->arena);
}

void importer_fail_with(Importer *importer, const Error *cause) {
    if (cause->kind == ERROR_RESOURCE)
        arena_give_up(&importer->arena);
    importer_fail(importer, "%s", cause->message);
}

void importer_count_steps(Importer *importer, size_t count) {
    importer->steps_left -= (int64_t)count;
    if (importer->steps_left < 0)
        importer_fail(importer, "the model unrolls to too many operations");
}

bool import_list_node(SourceModel *model, const Onnx__NodeProto *node, const char *outer_name) {
    char path[MAX_NAME];
    if (outer_name)
        snprintf(path, sizeof path, "%.120s/%.120s", outer_name, source_node_name(node));
    if (!list_push(&model->nodes, (SourceNode){0}))
        return false;
    SourceNode *listed = list_last(&model->nodes);
    listed->name = strdup(outer_name ? path : source_node_name(node));
    listed->op_type = strndup(source_text(node->op_type), MAX_NAME);
    return listed->name && listed->op_type;
}

void importer_begin_region(Importer *importer, const Onnx__NodeProto *node, int outer) {
    SourceModel *model = importer->model;
    importer->graph->region = (int)model->nodes.count;
    if (!import_list_node(model, node, outer == NO_REGION ? NULL : model->nodes.items[outer].name))
        arena_give_up(&importer->arena);
}

void importer_name_value(Importer *importer, ValueId value, const char *name) {
    SourceModel *model = importer->model;
    if (!name || import_value_name(model, value))
        return;
    while (model->value_names.count <= (size_t)value)
        if (!list_push(&model->value_names, NULL))
            arena_give_up(&importer->arena);
    model->value_names.items[value] = strdup(name);
    if (!model->value_names.items[value])
        arena_give_up(&importer->arena);
}

Storage *importer_store(Importer *importer, void *data) {
    // Not from the arena, whose jump would lose `data`.
    Storage *storage = data ? malloc(sizeof *storage) : NULL;
    if (!storage) {
        free(data);
        arena_give_up(&importer->arena);
    }
    *storage = (Storage){.data = data, .next = importer->storages};
    return importer->storages = storage;
}

void importer_release(Importer *importer, int node) {
    for (Storage **link = &importer->storages; *link;) {
        Storage *storage = *link;
        if (storage->last_use > node) {
            link = &storage->next;
            continue;
        }
        *link = storage->next;
        if (!storage->is_adopted)
            free(storage->data);
        free(storage);
    }
}
