#include "host/tvm_graph.h"

#include <fnmatch.h>

typedef struct {
    TvmGraph *graph;
    const char *label;
    Error *error;
} Parser;

static bool is_damaged(const Parser *parser, const char *part) {
    return error_set(parser->error, ERROR_INPUT, "%s is damaged: the graph's %s cannot be read",
                     parser->label, part);
}

static bool index_at(const json_t *array, size_t at, size_t limit, size_t *index) {
    const json_t *item = json_array_get(array, at);
    *index = (size_t)json_integer_value(item);
    return json_is_integer(item) && *index < limit;
}

// Each is a pair of its type and its list.
static const json_t *attribute(const TvmGraph *graph, const char *name) {
    return json_array_get(json_object_get(json_object_get(graph->root, "attrs"), name), 1);
}

static bool parse_tensor(const json_t *shape, const char *type, PlanTensor *tensor) {
    if (!json_is_array(shape) || json_array_size(shape) > PLAN_MAX_RANK || !type)
        return false;
    tensor->rank = (int32_t)json_array_size(shape);
    for (int axis = 0; axis < tensor->rank; axis++)
        if (!index_at(shape, (size_t)axis, INT64_MAX, (size_t *)&tensor->dims[axis]))
            return false;
    return tensor_parse_type(type, &tensor->type) && tensor_set_size(tensor);
}

static bool parse_entries(Parser *parser) {
    enum { DEVICE_CPU = 1 };
    TvmGraph *graph = parser->graph;
    const json_t *storages = attribute(graph, "storage_id");
    if (!storages)
        return error_set(parser->error, ERROR_INPUT,
                         "%s is not a compiled graph: it has no storage_id; supply the JSON that "
                         "TVM's build wrote",
                         parser->label);
    for (size_t i = 0, count = json_array_size(storages); i < count; i++) {
        TvmEntry entry = {0};
        if (!index_at(storages, i, 4 * count + 4096, &entry.storage) ||
            !parse_tensor(json_array_get(attribute(graph, "shape"), i),
                          json_string_value(json_array_get(attribute(graph, "dltype"), i)),
                          &entry.tensor))
            return is_damaged(parser, "shapes and types");
        if (json_integer_value(json_array_get(attribute(graph, "device_index"), i)) > DEVICE_CPU)
            return error_set(parser->error, ERROR_INPUT,
                             "%s is from a GPU build; supply a build for an x86-64 CPU",
                             parser->label);
        if (!list_push(&graph->entries, entry))
            return error_no_memory(parser->error);
        graph->storage_count =
            entry.storage < graph->storage_count ? graph->storage_count : entry.storage + 1;
    }
    return true;
}

// A reference is a node that has been parsed, and the number of one of its outputs.
static bool parse_reference(const TvmGraph *graph, const json_t *reference, size_t *node,
                            size_t *entry) {
    if (!index_at(reference, 0, graph->nodes.count, node) ||
        !index_at(reference, 1, graph->nodes.items[*node].output_count, entry))
        return false;
    *entry += graph->nodes.items[*node].first_output;
    return true;
}

static bool parse_node(Parser *parser, const json_t *json, size_t index) {
    TvmGraph *graph = parser->graph;
    const json_t *rows = json_object_get(graph->root, "node_row_ptr");
    const json_t *attributes = json_object_get(json, "attrs");
    attributes = attributes ? attributes : json_object_get(json, "attr");
    const char *op = json_string_value(json_object_get(json, "op"));
    const char *flattens = json_string_value(json_object_get(attributes, "flatten_data"));
    TvmNode node = {.name = json_string_value(json_object_get(json, "name")),
                    .function = json_string_value(json_object_get(attributes, "func_name")),
                    .flattens = flattens && strcmp(flattens, "0") != 0,
                    .first_operand = graph->operands.count};
    size_t end;
    if (!op || !node.name || strcmp(op, node.function ? "tvm_op" : "null") != 0 ||
        !index_at(rows, index + 1, graph->entries.count + 1, &end) ||
        !index_at(rows, index, end, &node.first_output))
        return is_damaged(parser, "nodes");
    node.output_count = end - node.first_output;
    const json_t *inputs = json_object_get(json, "inputs");
    for (size_t source, entry; node.operand_count < json_array_size(inputs); node.operand_count++) {
        if (!parse_reference(graph, json_array_get(inputs, node.operand_count), &source, &entry))
            return is_damaged(parser, "edges");
        if (!list_push(&graph->operands, entry))
            return error_no_memory(parser->error);
    }
    return list_push(&graph->nodes, node) || error_no_memory(parser->error);
}

bool tvm_graph_parse(TvmGraph *graph, Text json, const char *label, Error *error) {
    static const char BYTE_ORDER_MARK[] = "\xef\xbb\xbf";
    size_t skipped = json.length >= 3 && memcmp(json.text, BYTE_ORDER_MARK, 3) == 0 ? 3 : 0;
    json_error_t cause;
    *graph = (TvmGraph){.root = json_loadb(json.text + skipped, json.length - skipped, 0, &cause)};
    if (!graph->root && json_error_code(&cause) == json_error_stack_overflow)
        return error_set(error, ERROR_INPUT, "%s is nested deeper than the limit of %d levels",
                         label, JSON_PARSER_MAX_DEPTH);
    if (!graph->root)
        return error_set(error, ERROR_INPUT,
                         "%s is truncated or damaged: line %d: %s; supply the whole file", label,
                         cause.line, cause.text);
    Parser parser = {graph, label, error};
    const json_t *nodes = json_object_get(graph->root, "nodes");
    const json_t *heads = json_object_get(graph->root, "heads");
    bool ok = parse_entries(&parser);
    for (size_t i = 0; ok && i < json_array_size(nodes); i++)
        ok = parse_node(&parser, json_array_get(nodes, i), i);
    for (size_t i = 0, node, entry; ok && i < json_array_size(heads); i++)
        ok = parse_reference(graph, json_array_get(heads, i), &node, &entry)
                 ? (list_push(&graph->heads, entry) && list_push(&graph->head_nodes, node)) ||
                       error_no_memory(error)
                 : is_damaged(&parser, "heads");
    return ok && (graph->heads.count > 0 || is_damaged(&parser, "heads"));
}

void tvm_graph_free(TvmGraph *graph) {
    json_decref(graph->root);
    list_free(&graph->nodes);
    list_free(&graph->entries);
    list_free(&graph->operands);
    list_free(&graph->heads);
    list_free(&graph->head_nodes);
}

bool tvm_node_is_idle(const TvmNode *node) {
    return !node->function || strcmp(node->function, "__nop") == 0;
}

// Relay names a node after its kernel.
const char *tvm_output_name(const TvmNode *node) {
    bool is_own = node->function && !strstr(node->name, "fused_") && !strstr(node->name, "_nop") &&
                  node->output_count == 1;
    return is_own ? node->name : "";
}

bool tvm_is_bound_name(const char *name) {
    return fnmatch("p+([0-9])", name, FNM_EXTMATCH) == 0;
}

bool tvm_is_weight_name(const char *name) {
    return tvm_is_bound_name(name) ||
           fnmatch("*[._/:]@(weight|weights|kernel|bias|gamma|beta|running_mean|running_var|"
                   "moving_mean|moving_var)",
                   name, FNM_EXTMATCH) == 0;
}
