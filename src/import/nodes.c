// Goes through the nodes that the outputs need, and into branches, loops and functions.
#include <string.h>

#include "import/call.h"
#include "import/loops.h"
#include "import/scope.h"

enum { MAX_DEPTH = 64 };
// Fields that are newer than some of the onnx.proto that we build with.
enum { DEFAULTS_FIELD = 11, FUNCTION_OVERLOAD_FIELD = 13, NODE_OVERLOAD_FIELD = 8 };

static void run_body(Scope *scope, const Body *body);

static bool is_standard(const char *domain) {
    return !*source_text(domain) || strcmp(domain, "ai.onnx") == 0;
}

static int64_t find_opset(Onnx__OperatorSetIdProto *const *opsets, size_t count,
                          int64_t otherwise) {
    for (size_t i = 0; i < count; i++)
        if (is_standard(opsets[i]->domain))
            return opsets[i]->version;
    return otherwise;
}

static _Noreturn void refuse(Importer *importer, const Onnx__NodeProto *node) {
    importer->node = node;
    if (!is_standard(node->domain))
        importer_fail(importer, "the operators of '%.64s' are not supported", node->domain);
    if (call_find_operator(source_text(node->op_type)))
        importer_fail(importer, "only its first output is supported");
    importer_fail(importer, "this operator is not supported");
}

static Scope *inner_scope(Scope *scope) {
    if (scope->depth == MAX_DEPTH)
        importer_fail(scope->importer, "functions and branches are nested too deeply");
    Scope *inner = arena_array(&scope->importer->arena, Scope, 1);
    *inner = *scope;
    inner->outer = scope;
    inner->depth++;
    return inner;
}

// A body whose results will be the outputs of `call`. They are still to be named.
static Body inner_body(const Call *call, Onnx__NodeProto *const *nodes, size_t node_count,
                       size_t result_count) {
    if (result_count < call->output_count)
        call_fail(call, "it has more outputs than its body");
    return (Body){nodes, node_count,
                  arena_array(&call->importer->arena, const char *, call->output_count),
                  call->output_count};
}

static void run_inner_body(Scope *inner, const Body *body, Call *call) {
    const Onnx__NodeProto *node = call->importer->node;
    run_body(inner, body);
    call->importer->node = node;
    for (size_t i = 0; i < body->result_count; i++)
        if (body->results[i])
            call->outputs[i] = scope_get(inner, body->results[i]);
}

static const Onnx__GraphProto *subgraph(const Call *call, const char *name) {
    return call_required(call, name, ATTRIBUTE_OF(GRAPH))->g;
}

static void run_if(Scope *scope, Call *call) {
    bool is_true = tensor_real(call_scalar(call, 0), 0) != 0;
    const Onnx__GraphProto *branch = subgraph(call, is_true ? "then_branch" : "else_branch");
    Body body = inner_body(call, branch->node, branch->n_node, branch->n_output);
    for (size_t i = 0; i < body.result_count; i++)
        body.results[i] = call_wants(call, i) ? source_text(branch->output[i]->name) : NULL;
    Scope *inner = inner_scope(scope);
    scope_find_uses(inner, &body);
    scope_add_initializers(inner, branch);
    run_inner_body(inner, &body, call);
}

typedef struct {
    Scope *scope;
    int region; // of the loop's node
} Turns;

// One turn of a loop's body.
static void run_turn(void *context, const Onnx__GraphProto *graph, Call *turn) {
    const Turns *turns = context;
    Body body = inner_body(turn, graph->node, graph->n_node, graph->n_output);
    for (size_t i = 0; i < body.result_count; i++)
        body.results[i] = source_text(graph->output[i]->name);
    Scope *inner = inner_scope(turns->scope);
    inner->is_repeated = true;
    scope_find_uses(inner, &body);
    scope_add_initializers(inner, graph);
    for (size_t slot = 0; slot < graph->n_input; slot++)
        scope_define(inner, source_text(graph->input[slot]->name), turn->inputs[slot]);
    turn->importer->graph->region = turns->region;
    run_inner_body(inner, &body, turn);
    for (size_t i = 0; i < body.result_count; i++)
        if (turn->outputs[i]->unsupported)
            refuse(turn->importer, turn->outputs[i]->unsupported);
}

static void run_loop(Scope *scope, Call *call, bool is_scan) {
    Turns turns = {scope, call->importer->graph->region};
    (is_scan ? loops_unroll_scan
             : loops_unroll_loop)(call, &(LoopBody){subgraph(call, "body"), run_turn, &turns});
}

// Its bytes start with their length.
static ProtobufCBinaryData payload_of(const ProtobufCMessageUnknownField *field) {
    size_t prefix = 1;
    while (prefix < field->len && field->data[prefix - 1] & 0x80)
        prefix++;
    return (ProtobufCBinaryData){field->len - prefix, field->data + prefix};
}

static ProtobufCBinaryData newer_text(const ProtobufCMessage *message, unsigned number) {
    const ProtobufCFieldDescriptor *known =
        protobuf_c_message_descriptor_get_field(message->descriptor, number);
    const char *text =
        known ? source_text(*(char *const *)((const char *)message + known->offset)) : "";
    for (unsigned i = 0; i < message->n_unknown_fields; i++)
        if (message->unknown_fields[i].tag == number &&
            message->unknown_fields[i].wire_type == PROTOBUF_C_WIRE_TYPE_LENGTH_PREFIXED)
            return payload_of(&message->unknown_fields[i]);
    return (ProtobufCBinaryData){strlen(text), (uint8_t *)text};
}

static bool is_called_by(const Onnx__FunctionProto *function, const Onnx__NodeProto *node) {
    if (strcmp(source_text(function->name), source_text(node->op_type)) != 0 ||
        strcmp(source_text(function->domain), source_text(node->domain)) != 0)
        return false;
    ProtobufCBinaryData offered = newer_text(&function->base, FUNCTION_OVERLOAD_FIELD);
    ProtobufCBinaryData wanted = newer_text(&node->base, NODE_OVERLOAD_FIELD);
    return offered.len == wanted.len && memcmp(offered.data, wanted.data, wanted.len) == 0;
}

static const Onnx__FunctionProto *find_function(Importer *importer, const Onnx__NodeProto *node) {
    const Onnx__ModelProto *model = importer->model->file->model;
    const Onnx__FunctionProto *found = NULL;
    for (size_t i = 0; i < model->n_functions; i++) {
        const Onnx__FunctionProto *function = model->functions[i];
        if (!is_called_by(function, node))
            continue;
        if (found)
            importer_fail(importer, "its function is defined twice");
        found = function;
    }
    return found;
}

static void run_function(Scope *scope, const Onnx__FunctionProto *function, Call *call) {
    if (call->input_count > function->n_input)
        call_fail(call, "it has too many inputs");
    Body body = inner_body(call, function->node, function->n_node, function->n_output);
    for (size_t i = 0; i < body.result_count; i++)
        body.results[i] = call_wants(call, i) ? function->output[i] : NULL;
    Scope *inner = inner_scope(scope);
    inner->outer = NULL;
    inner->opset = find_opset(function->opset_import, function->n_opset_import, scope->opset);
    inner->function = function;
    inner->caller = call;
    inner->is_repeated = true;
    scope_find_uses(inner, &body);
    for (size_t slot = 0; slot < call->input_count; slot++)
        if (call->inputs[slot])
            scope_define(inner, function->input[slot], call->inputs[slot]);
    run_inner_body(inner, &body, call);
}

static void *allocate_in_arena(void *arena, size_t size) {
    return arena_allocate(arena, 1, size);
}

static void leave_in_arena(void *arena, void *block) {
    (void)arena, (void)block;
}

static const Onnx__AttributeProto *unpack_default(Importer *importer,
                                                  const ProtobufCMessageUnknownField *field) {
    const uint8_t *bytes = payload_of(field).data;
    size_t size = payload_of(field).len;
    importer_count_steps(importer, size);
    ProtobufCAllocator allocator = {allocate_in_arena, leave_in_arena, &importer->arena};
    const Onnx__AttributeProto *attribute = NULL;
    if (!source_wire_problem(&onnx__attribute_proto__descriptor, bytes, size))
        attribute = onnx__attribute_proto__unpack(&allocator, size, bytes);
    if (!attribute)
        importer_fail(importer, "a default of the function is damaged");
    return attribute;
}

static const Onnx__AttributeProto *find_default(const Scope *scope, const char *name) {
    const ProtobufCMessage *function = &scope->function->base;
    const ProtobufCFieldDescriptor *known =
        protobuf_c_message_descriptor_get_field(function->descriptor, DEFAULTS_FIELD);
    const char *bytes = (const char *)function;
    size_t count =
        known ? *(const size_t *)(bytes + known->quantifier_offset) : function->n_unknown_fields;
    for (size_t i = 0; i < count; i++) {
        const Onnx__AttributeProto *attribute = NULL;
        if (known)
            attribute = (*(Onnx__AttributeProto * *const *)(bytes + known->offset))[i];
        else if (function->unknown_fields[i].tag == DEFAULTS_FIELD &&
                 function->unknown_fields[i].wire_type == PROTOBUF_C_WIRE_TYPE_LENGTH_PREFIXED)
            attribute = unpack_default(scope->importer, &function->unknown_fields[i]);
        if (attribute && strcmp(source_text(attribute->name), name) == 0)
            return attribute;
    }
    return NULL;
}

// NULL if it refers to an attribute that neither the caller nor the function gives.
static const Onnx__AttributeProto *resolve(const Scope *scope, const Onnx__AttributeProto *given) {
    const char *name = source_text(given->ref_attr_name);
    if (!*name)
        return given;
    if (!scope->function)
        importer_fail(scope->importer, "an attribute is a reference outside a function");
    for (size_t i = 0; i < scope->caller->attribute_count; i++)
        if (strcmp(source_text(scope->caller->attributes[i].name), name) == 0)
            return &scope->caller->attributes[i];
    return find_default(scope, name);
}

static bool is_left_out(const Scope *scope, const char *name) {
    for (size_t slot = 0; scope->function && slot < scope->function->n_input; slot++)
        if (strcmp(scope->function->input[slot], name) == 0)
            return slot >= scope->caller->input_count || !scope->caller->inputs[slot];
    return !*name;
}

static Call make_call(Scope *scope, const Onnx__NodeProto *node, bool *is_wanted) {
    Arena *arena = &scope->importer->arena;
    Call call = {.importer = scope->importer,
                 .opset = scope->opset,
                 .is_last_use = !scope->is_repeated,
                 .input_count = node->n_input,
                 .output_count = node->n_output,
                 .inputs = arena_array(arena, Tensor *, node->n_input),
                 .outputs = arena_array(arena, Tensor *, node->n_output),
                 .is_wanted = is_wanted,
                 .attributes = arena_array(arena, Onnx__AttributeProto, node->n_attribute)};
    for (size_t slot = 0; slot < node->n_input; slot++)
        if (!is_left_out(scope, node->input[slot]))
            call.inputs[slot] = scope_get(scope, node->input[slot]);
    for (size_t i = 0; i < node->n_attribute; i++) {
        const Onnx__AttributeProto *attribute = resolve(scope, node->attribute[i]);
        if (attribute) {
            call.attributes[call.attribute_count] = *attribute;
            call.attributes[call.attribute_count++].name = node->attribute[i]->name;
        }
    }
    return call;
}

// Returns the node that is to blame for any output that it leaves unset.
static const Onnx__NodeProto *run_call(Scope *scope, const Onnx__NodeProto *node, Call *call) {
    const char *op_type = source_text(node->op_type);
    const Operator *entry = is_standard(node->domain) ? call_find_operator(op_type) : NULL;
    const Onnx__FunctionProto *function = entry ? NULL : find_function(call->importer, node);
    if (function) {
        run_function(scope, function, call);
        return node;
    }
    for (size_t slot = 0; slot < call->input_count; slot++)
        if (call->inputs[slot] && call->inputs[slot]->unsupported)
            return call->inputs[slot]->unsupported;
    if (entry && scope->opset < 1)
        call_fail(call, "the model names no version of the standard operators");
    if (entry)
        call_run(call, entry);
    else if (is_standard(node->domain) && strcmp(op_type, "If") == 0)
        run_if(scope, call);
    else if (is_standard(node->domain) &&
             (strcmp(op_type, "Loop") == 0 || strcmp(op_type, "Scan") == 0))
        run_loop(scope, call, strcmp(op_type, "Scan") == 0);
    return node;
}

static void run_node(Scope *scope, const Onnx__NodeProto *node) {
    Importer *importer = scope->importer;
    bool *is_wanted = arena_array(&importer->arena, bool, node->n_output), is_needed = false;
    for (size_t i = 0; i < node->n_output; i++) {
        is_wanted[i] = scope_is_needed(scope, node->output[i]);
        is_needed |= is_wanted[i];
    }
    if (!is_needed)
        return;
    importer->node = node;
    importer->result_name = NULL;
    Call call = make_call(scope, node, is_wanted);
    for (size_t i = node->n_output; i-- > 0;)
        importer->result_name = *node->output[i] ? node->output[i] : importer->result_name;
    const Onnx__NodeProto *culprit = run_call(scope, node, &call);
    for (size_t i = 0; i < node->n_output; i++) {
        if (is_wanted[i] && !call.outputs[i]) {
            // It may yet turn out that only a branch that is not taken needs it.
            call.outputs[i] = tensor_of_storage(importer, TYPE_FLOAT32, (Shape){0}, NULL);
            call.outputs[i]->unsupported = culprit;
        }
        if (is_wanted[i])
            scope_define(scope, node->output[i], call.outputs[i]);
    }
}

static void run_body(Scope *scope, const Body *body) {
    int outer = scope->depth == 0 ? NO_REGION : scope->importer->graph->region;
    for (size_t i = 0; i < body->node_count; i++) {
        importer_begin_region(scope->importer, body->nodes[i], outer);
        run_node(scope, body->nodes[i]);
        if (scope->depth == 0)
            importer_release(scope->importer, (int)i);
    }
}

static void add_output(Scope *scope, const char *name) {
    Importer *importer = scope->importer;
    Tensor *tensor = scope_get(scope, name);
    if (tensor->unsupported)
        refuse(importer, tensor->unsupported);
    if (tensor->items || tensor_size(tensor) == 0)
        importer_fail(importer, "output '%.160s' is empty or of an unsupported type", name);
    ValueId value = tensor_value(tensor);
    if (!list_push(&importer->graph->outputs, value))
        arena_give_up(&importer->arena);
}

void import_nodes(Importer *importer) {
    const SourceModel *model = importer->model;
    const Onnx__ModelProto *file = model->file->model;
    Scope scope = {.importer = importer,
                   .opset = find_opset(file->opset_import, file->n_opset_import, 0)};
    Body body = {file->graph->node, file->graph->n_node,
                 arena_array(&importer->arena, const char *, model->outputs.count),
                 model->outputs.count};
    for (size_t i = 0; i < body.result_count; i++)
        body.results[i] = model->outputs.items[i].name;
    scope_find_uses(&scope, &body);
    scope_add_initializers(&scope, file->graph);
    for (size_t i = 0; i < model->inputs.count; i++)
        scope_define(&scope, model->inputs.items[i].name,
                     tensor_of_value(importer, importer->graph->inputs.items[i]));
    run_body(&scope, &body);
    importer->node = NULL;
    importer->result_name = NULL;
    for (size_t i = 0; i < body.result_count; i++)
        add_output(&scope, body.results[i]);
}
