#include <math.h>

#include "report/inspection.h"
#include "report/json_parts.h"
#include "report/report.h"

enum { FORMAT_VERSION = 1 };

static json_t *tensor(const Graph *graph, ValueId id) {
    const Value *value = graph_value(graph, id);
    return json_pack("{s:s, s:o, s:b, s:s*}", "name", value->name, "shape",
                     json_integers(value->shape.dims, value->shape.rank), "constant",
                     value->kind == VALUE_CONSTANT, "layout",
                     value->layout[0] ? value->layout : NULL);
}

static json_t *attributes(const Graph *graph, const Node *node) {
    NamedAttribute list[MAX_ATTRIBUTES];
    json_t *object = json_object();
    for (int i = 0, count = graph_node_attributes(graph, node, list); i < count; i++)
        json_object_set_new(object, list[i].name, json_attribute(&list[i]));
    return object;
}

static json_t *operator_of(const Graph *graph, const Node *node) {
    json_t *inputs = json_array();
    for (size_t i = 0; i < node->inputs.count; i++)
        inputs = json_append(inputs, tensor(graph, node->inputs.items[i]));
    return json_pack("{s:s, s:s, s:o, s:o, s:o, s:o}", "name", node->name, "op",
                     op_info(node->op)->name, "attributes", attributes(graph, node), "inputs",
                     inputs, "output", tensor(graph, node->output), "approximated_within",
                     node->attributes.deviation > 0 ? json_figure(node->attributes.deviation)
                                                    : json_null());
}

static json_t *prediction(const CallLabel *label) {
    return !label->predicted
               ? json_null()
               : json_pack("{s:o, s:o, s:o, s:o}", "kernel", json_address(label->kernel),
                           "operators", json_labels(label->predicted), "confidence",
                           json_confidence(label->confidence), "checked",
                           label->is_checked ? json_labels(label->checked) : json_null());
}

static json_t *call(const Report *report, const NodeList *order, int index) {
    const Graph *graph = &report->recording->graph;
    const Region *region = &report->recording->regions.items[index];
    json_t *operators = json_array();
    const char *merged_into = NULL;
    const Comparison *check = &report->checks->calls[index];
    for (size_t i = 0; i < order->count; i++) {
        const Node *node = graph_node(graph, order->items[i]);
        if (report_call_of(node) == index)
            operators = json_append(operators, operator_of(graph, node));
        if (report_call_of(node) > index || index > node->region || region->kind != REGION_COMPUTES)
            continue;
        merged_into = node->name;
        if (!check->was_made)
            check = &report->checks->calls[node->region];
    }
    return json_with_address(
        json_pack("{s:i, s:s, s:s, s:s?, s:s?, s:b, s:o, s:s?, s:o, s:o}", "index", index, "kind",
                  region_kind_name(region->kind), "method",
                  region->is_probed ? "probed" : "interpreted", "fallback", region->fallback,
                  "formula", region->formula[0] ? region->formula : NULL, "spelled_out",
                  region->is_spelled_out, "operators", operators, "merged_into",
                  json_array_size(operators) ? NULL : merged_into, "check", json_comparison(check),
                  "prediction", prediction(&report->labels->calls.items[index])),
        &region->code);
}

static json_t *problems(const Report *report) {
    json_t *array = json_array();
    FOR_EACH (const Problem *, problem, report->problems) {
        bool has_place = problem->region != NO_REGION;
        json_t *object = json_pack("{s:s, s:o, s:o}", "kind", problem_kind_name(problem->kind),
                                   "call", has_place ? json_integer(problem->region) : json_null(),
                                   "message", json_text(problem->message));
        array = json_append(array, json_with_address(object, has_place ? &problem->code : NULL));
    }
    return array;
}

static json_t *path_of(const Report *report, const DataFile *file) {
    return file->address || report->host ? json_null() : json_text(file->path);
}

static json_t *files(const Host *host) {
    json_t *array = json_array();
    for (size_t i = 0; host && i < host->files.all.count; i++) {
        const ModelFile *file = host->files.all.items[i];
        if (file->role)
            array = json_append(
                array, json_pack("{s:o, s:s}", "path", json_text(file->label), "role", file->role));
    }
    return array;
}

static json_t *networks(const Report *report) {
    const Recording *recording = report->recording;
    json_t *array = json_array();
    for (size_t i = 0; i < recording->networks.count; i++) {
        const Network *network = &recording->networks.items[i];
        json_t *object =
            json_pack("{s:i, s:o, s:b}", "layers", (int)network->contractions, "file",
                      path_of(report, network->input), "chosen", i == recording->network);
        array = json_append(array, json_with_address(object, &network->code));
    }
    return array;
}

static json_t *start(const Subject *subject) {
    return subject->start.address ? json_with_address(json_object(), &subject->start.code)
                                  : json_null();
}

// null unless the input is state.
static json_t *first_value(const Graph *graph, size_t input) {
    size_t from_end = graph->inputs.count - input;
    if (from_end > graph->first_states.count)
        return json_null();
    ValueId id = graph->first_states.items[graph->first_states.count - from_end];
    json_t *numbers = json_array();
    for (int64_t i = 0; i < graph_size(graph, id); i++) {
        double number = graph_constant_element(graph_value(graph, id), i);
        numbers = json_append(numbers, isfinite(number) ? json_real(number) : json_null());
    }
    return numbers;
}

static json_t *inputs(const Report *report) {
    const Graph *graph = &report->recording->graph;
    json_t *array = json_array();
    for (size_t i = 0; i < graph->inputs.count; i++) {
        const Value *value = graph_value(graph, graph->inputs.items[i]);
        const Input *input = &report->subject->inputs[i];
        json_t *limit = value->id_limit > 0
                            ? json_pack("{s:I, s:b}", "limit", (json_int_t)value->id_limit,
                                        "inferred", value->id_limit_is_inferred)
                            : json_null();
        array = json_append(
            array,
            json_pack("{s:s, s:o, s:s, s:o, s:o, s:I, s:o, s:o}", "name", value->name, "shape",
                      json_integers(value->shape.dims, value->shape.rank), "type",
                      type_name(value->type), "ids", limit, "file", path_of(report, input->file),
                      "offset", (json_int_t)input->offset, "first_value", first_value(graph, i),
                      "decoded_from",
                      input->file->source ? json_text(input->file->source->path) : json_null()));
    }
    return array;
}

static json_t *outputs(const Recording *recording) {
    json_t *array = json_array();
    for (size_t i = 0; i < recording->graph.outputs.count; i++) {
        const Value *value = graph_value(&recording->graph, recording->graph.outputs.items[i]);
        const Shape *shape = &value->shape;
        char name[MAX_NAME];
        graph_output_name(&recording->graph, i, name, sizeof name);
        array = json_append(
            array, json_pack("{s:s, s:o, s:s, s:s}", "name", name, "shape",
                             json_integers(shape->dims, shape->rank), "type",
                             type_name(value->type), "found_in",
                             i + recording->state_count >= recording->graph.outputs.count ? "state"
                             : recording->output_runs.count                               ? "file"
                                                            : "memory"));
    }
    return array;
}

static json_t *steps(const Recording *recording, const NodeList *nodes) {
    json_t *array = json_array();
    FOR_EACH (const NodeId *, id, nodes) {
        const Node *node = graph_node(&recording->graph, *id);
        array = json_append(
            array, json_with_address(json_pack("{s:s}", "op", op_info(node->op)->name),
                                     node->region == NO_REGION
                                         ? NULL
                                         : &recording->regions.items[report_call_of(node)].code));
    }
    return array;
}

static json_t *constant_files(const Report *report) {
    json_t *array = json_array();
    FOR_EACH (const DataFile *, file, &report->observation->files)
        if (report_is_constant_file(report, file))
            array = json_append(array, json_text(file->path));
    return array;
}

bool report_write_json(const Report *report, FILE *out, Error *error) {
    static const char *const ENDINGS[] = {[ENDING_EXIT] = "exit",
                                          [ENDING_REPEAT] = "repeat",
                                          [ENDING_OTHER] = "other",
                                          [ENDING_IDLE] = "idle",
                                          [ENDING_TIME_LIMIT] = "time_limit"};
    const Recording *recording = report->recording;
    AUTO_FREE NodeList order = {0};
    if (!graph_order(&recording->graph, &order, error))
        return false;
    json_t *calls = json_array();
    for (size_t i = 0; i < recording->model_regions; i++)
        calls = json_append(calls, call(report, &order, (int)i));
    json_t *root = json_pack(
        "{s:i, s:s, s:o, s:o, s:s, s:o, s:o, s:o, s:o, s:o, s:o, s:s, s:o, s:o, s:o, s:{s:o, s:o}}",
        "format_version", FORMAT_VERSION, "version", BIN2ONNX_VERSION, "program",
        json_text(report_program_name(report)), "files", files(report->host), "verdict",
        report->problems->count ? "partial" : "verified", "problems", problems(report), "inputs",
        inputs(report), "constant_files", constant_files(report), "outputs", outputs(recording),
        "networks", networks(report), "start", start(report->subject), "ending",
        ENDINGS[recording->ending], "model_check", json_comparison(&report->checks->model),
        "provenance", json_provenance(&report->labels->provenance), "calls", calls, "left_out",
        "before", steps(recording, &recording->left_out.before), "after",
        steps(recording, &recording->left_out.after));
    return json_write(root, out, error);
}
