#include "emit/onnx.h"

#include <errno.h>
#include <string.h>

#include "emit/external_data.h"
#include "emit/portable.h"
#include "support/phrase.h"

enum { IR_VERSION = 8, OPSET_VERSION = 17 };

#define OWN_DOMAIN "bin2onnx"

// The messages point into the graph and the arena. So the weights go from the graph to the file
// without a copy.
typedef struct {
    const Graph *graph;
    NodeList order;
    Arena arena;
    LIST(Onnx__NodeProto *) nodes;
    Initializers initializers;
    LIST(Onnx__ValueInfoProto *) inputs, outputs, intermediates;
    bool *is_declared; // by ValueId
    bool has_placeholder;
    const char *data_name;
} Writer;

typedef bool Write(Writer *writer, FILE *out, Error *error);

#define writer_push(writer, list, item) \
    (list_push(&(writer)->list, item) ? (void)0 : arena_give_up(&(writer)->arena))

static void *allocate(Writer *writer, size_t size) {
    return arena_allocate(&writer->arena, 1, size);
}

// The message keeps pointers into `value`.
static void add_initializer(Writer *writer, Value *value) {
    Onnx__TensorProto *tensor = allocate(writer, sizeof *tensor);
    onnx__tensor_proto__init(tensor);
    tensor->name = value->name;
    tensor->n_dims = value->shape.rank;
    tensor->dims = value->shape.dims;
    tensor->has_data_type = true;
    tensor->data_type = TYPE_INFO[value->type].onnx;
    tensor->has_raw_data = true;
    tensor->raw_data.data = value->data;
    tensor->raw_data.len = shape_size(&value->shape) * type_size(value->type);
    writer_push(writer, initializers, tensor);
}

static void declare_if_constant(Writer *writer, ValueId id) {
    Value *value = graph_value(writer->graph, id);
    if (value->kind != VALUE_CONSTANT || writer->is_declared[id])
        return;
    writer->is_declared[id] = true;
    add_initializer(writer, value);
}

static Onnx__ValueInfoProto *describe(Writer *writer, const Value *value, char *name) {
    struct {
        Onnx__ValueInfoProto info;
        Onnx__TypeProto type;
        Onnx__TypeProto__Tensor tensor;
        Onnx__TensorShapeProto shape;
        Onnx__TensorShapeProto__Dimension dims[MAX_RANK], *dim_pointers[MAX_RANK];
    } *parts = allocate(writer, sizeof *parts);
    for (int axis = 0; axis < value->shape.rank; axis++) {
        Onnx__TensorShapeProto__Dimension *dim = parts->dim_pointers[axis] = &parts->dims[axis];
        onnx__tensor_shape_proto__dimension__init(dim);
        dim->value_case = ONNX__TENSOR_SHAPE_PROTO__DIMENSION__VALUE_DIM_VALUE;
        dim->dim_value = value->shape.dims[axis];
    }
    onnx__tensor_shape_proto__init(&parts->shape);
    parts->shape.n_dim = value->shape.rank;
    parts->shape.dim = parts->dim_pointers;
    onnx__type_proto__tensor__init(&parts->tensor);
    parts->tensor.has_elem_type = true;
    parts->tensor.elem_type = TYPE_INFO[value->type].onnx;
    parts->tensor.shape = &parts->shape;
    onnx__type_proto__init(&parts->type);
    parts->type.value_case = ONNX__TYPE_PROTO__VALUE_TENSOR_TYPE;
    parts->type.tensor_type = &parts->tensor;
    onnx__value_info_proto__init(&parts->info);
    parts->info.name = name;
    parts->info.type = &parts->type;
    return &parts->info;
}

static void add_attribute(Writer *writer, Onnx__NodeProto *message, NamedAttribute *source) {
    Onnx__AttributeProto *attribute = allocate(writer, sizeof *attribute);
    onnx__attribute_proto__init(attribute);
    attribute->name = (char *)source->name;
    attribute->has_type = true;
    switch (source->type) {
    case ATTRIBUTE_INT:
        attribute->type = ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__INT;
        attribute->has_i = true;
        attribute->i = source->ints[0];
        break;
    case ATTRIBUTE_INTS:
        attribute->type = ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__INTS;
        attribute->n_ints = source->count;
        attribute->ints = source->ints;
        break;
    case ATTRIBUTE_FLOAT:
        attribute->type = ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__FLOAT;
        attribute->has_f = true;
        attribute->f = (float)source->number;
        break;
    case ATTRIBUTE_TEXT:
        attribute->type = source->is_list ? ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__STRINGS
                                          : ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__STRING;
        attribute->has_s = !source->is_list;
        attribute->s = (ProtobufCBinaryData){strlen(source->text), (uint8_t *)source->text};
        attribute->n_strings = source->is_list;
        attribute->strings = &attribute->s;
        break;
    }
    message->attribute[message->n_attribute++] = attribute;
}

static void add_attribute_as_input(Writer *writer, Onnx__NodeProto *message,
                                   NamedAttribute *source) {
    Value *value = allocate(writer, sizeof *value);
    *value = (Value){.type = TYPE_INT64, .shape = SHAPE(source->count), .data = source->ints};
    if (source->type == ATTRIBUTE_FLOAT) {
        *value = (Value){.type = source->number_type, .data = source->ints};
        graph_set_constant_element(value, 0, source->number);
    }
    snprintf(value->name, sizeof value->name, "%s.%s", message->name, source->name);
    message->input[message->n_input++] = value->name;
    add_initializer(writer, value);
}

// The message has room for the inputs and for the attributes, but has none of them yet.
static Onnx__NodeProto *add_message(Writer *writer, const char *op_type, char *name, char *output,
                                    size_t input_count) {
    struct {
        Onnx__NodeProto node;
        Onnx__AttributeProto *attributes[MAX_ATTRIBUTES];
        char *output, *inputs[];
    } *parts = allocate(writer, sizeof *parts + (input_count + MAX_ATTRIBUTES) * sizeof(char *));
    onnx__node_proto__init(&parts->node);
    parts->output = output;
    parts->node.op_type = (char *)op_type;
    parts->node.name = name;
    parts->node.input = parts->inputs;
    parts->node.n_output = 1;
    parts->node.output = &parts->output;
    parts->node.attribute = parts->attributes;
    writer_push(writer, nodes, &parts->node);
    return &parts->node;
}

// The message that another part of the same Split has made, if any.
static Onnx__NodeProto *find_split(const Writer *writer, const Node *node) {
    for (size_t i = writer->nodes.count; node->op == OP_SPLIT && i-- > 0;)
        if (strcmp(writer->nodes.items[i]->name, node->name) == 0)
            return writer->nodes.items[i];
    return NULL;
}

// Makes room for every part. Those that no node claims keep the names given here.
static void add_split_outputs(Writer *writer, Onnx__NodeProto *message, const SplitPart *split) {
    char **outputs = arena_array(&writer->arena, char *, split->count);
    for (int part = 0; part < split->count; part++)
        outputs[part] = part == split->part
                            ? message->output[0]
                            : phrase(&writer->arena, "%s.unused%d", message->name, part + 1);
    message->output = outputs;
    message->n_output = split->count;
}

enum { LSTM_OUTPUTS = 3, LSTM_CELL_STATE = 2, SLOT_OF_LENGTHS = 4 };

// The message that has been made for the other result of the same LSTM, if any.
static Onnx__NodeProto *find_lstm(const Writer *writer, const Node *node) {
    for (size_t i = writer->nodes.count; node->op == OP_LSTM && i-- > 0;) {
        Onnx__NodeProto *message = writer->nodes.items[i];
        bool is_same =
            strcmp(message->op_type, "LSTM") == 0 &&
            message->n_input == node->inputs.count + (node->inputs.count > SLOT_OF_LENGTHS) &&
            !*message->output[node->attributes.gives_cell_state * LSTM_CELL_STATE];
        for (size_t slot = 0; is_same && slot < node->inputs.count; slot++)
            is_same = message->input[slot + (slot >= SLOT_OF_LENGTHS)] ==
                      graph_value(writer->graph, node->inputs.items[slot])->name;
        if (is_same)
            return message;
    }
    return NULL;
}

static void add_lstm_output(Onnx__NodeProto *message, const Node *node, char *name) {
    message->output[node->attributes.gives_cell_state * LSTM_CELL_STATE] = name;
    message->n_output = *message->output[LSTM_CELL_STATE] ? LSTM_OUTPUTS : 1;
}

static void add_node(Writer *writer, Node *node) {
    const Graph *graph = writer->graph;
    char *output = graph_value(graph, node->output)->name;
    Onnx__NodeProto *split = find_split(writer, node);
    if (split) {
        split->output[node->attributes.split.part] = output;
        return;
    }
    Onnx__NodeProto *message = find_lstm(writer, node);
    if (message) {
        add_lstm_output(message, node, output);
        return;
    }
    message = add_message(writer, op_info(node->op)->name, node->name, output, node->inputs.count);
    if (node->op == OP_LSTM) {
        message->output = memcpy(arena_array(&writer->arena, char *, LSTM_OUTPUTS),
                                 (char *[LSTM_OUTPUTS]){"", "", ""}, sizeof(char *[LSTM_OUTPUTS]));
        add_lstm_output(message, node, output);
    }
    if (node->op == OP_PLACEHOLDER) {
        message->domain = OWN_DOMAIN;
        writer->has_placeholder = true;
    }
    if (node->op == OP_SPLIT)
        add_split_outputs(writer, message, &node->attributes.split);
    if (node->op == OP_TOP_K)
        add_split_outputs(writer, message,
                          &(SplitPart){.count = 2, .part = node->attributes.gives_indices});
    FOR_EACH (const ValueId *, input, &node->inputs) {
        if (op_gate_count(node->op) && message->n_input == SLOT_OF_LENGTHS)
            message->input[message->n_input++] = "";
        message->input[message->n_input++] = graph_value(graph, *input)->name;
        declare_if_constant(writer, *input);
    }
    // Resize takes its sizes after two inputs that it does without.
    while (node->op == OP_RESIZE && message->n_input < 3)
        message->input[message->n_input++] = "";
    NamedAttribute *attributes = arena_array(&writer->arena, NamedAttribute, MAX_ATTRIBUTES);
    int count = graph_node_attributes(graph, node, attributes);
    for (int i = 0; i < count; i++)
        (attributes[i].is_input ? add_attribute_as_input : add_attribute)(writer, message,
                                                                          &attributes[i]);
}

static void add_output(Writer *writer, size_t index) {
    ValueId id = writer->graph->outputs.items[index];
    Value *value = graph_value(writer->graph, id);
    char *name = value->name;
    if (value->kind == VALUE_COMPUTED && !writer->is_declared[id]) {
        writer->is_declared[id] = true;
    } else {
        // The value's own name is taken, by an input, a constant or an earlier output.
        name = allocate(writer, MAX_NAME);
        declare_if_constant(writer, id);
        graph_output_name(writer->graph, index, name, MAX_NAME);
        Onnx__NodeProto *identity = add_message(writer, "Identity", name, name, 1);
        identity->input[identity->n_input++] = value->name;
    }
    writer_push(writer, outputs, describe(writer, value, name));
}

static void build_messages(Writer *writer) {
    const Graph *graph = writer->graph;
    writer->is_declared = arena_array(&writer->arena, bool, graph->values.count);
    FOR_EACH (const ValueId *, input, &graph->inputs) {
        Value *value = graph_value(graph, *input);
        writer_push(writer, inputs, describe(writer, value, value->name));
    }
    FOR_EACH (const NodeId *, id, &writer->order)
        add_node(writer, graph_node(graph, *id));
    for (size_t i = 0; i < graph->outputs.count; i++)
        add_output(writer, i);
    FOR_EACH_NODE (node, graph, &writer->order) {
        Value *value = graph_value(graph, node->output);
        if (!writer->is_declared[node->output])
            writer_push(writer, intermediates, describe(writer, value, value->name));
    }
}

typedef struct {
    ProtobufCBuffer base;
    FILE *file;
    int failure; // the errno of the first write that failed
} FileBuffer;

static void append_to_file(ProtobufCBuffer *base, size_t size, const uint8_t *bytes) {
    FileBuffer *buffer = (FileBuffer *)base;
    if (size && !buffer->failure && fwrite(bytes, 1, size, buffer->file) != size)
        buffer->failure = errno ? errno : EIO;
}

static bool pack(const Onnx__ModelProto *model, FILE *out, Error *error) {
    size_t size = onnx__model_proto__get_packed_size(model);
    if (size > INT32_MAX)
        return error_set(error, ERROR_INPUT,
                         "the model takes %zu MB, but one ONNX file holds at most 2 GB",
                         size >> 20);
    FileBuffer buffer = {{append_to_file}, out, 0};
    errno = 0;
    onnx__model_proto__pack_to_buffer(model, &buffer.base);
    if (!buffer.failure && fflush(out) != 0)
        buffer.failure = errno ? errno : EIO;
    if (buffer.failure)
        return error_set(error, ERROR_INPUT, "cannot write the model: %s",
                         strerror(buffer.failure));
    return true;
}

static bool write_model(Writer *writer, FILE *out, Error *error) {
    if (writer->data_name)
        external_data_refer(&writer->arena, &writer->initializers, writer->data_name);
    Onnx__GraphProto graph = ONNX__GRAPH_PROTO__INIT;
    graph.name = "model";
    graph.n_node = writer->nodes.count;
    graph.node = writer->nodes.items;
    graph.n_initializer = writer->initializers.count;
    graph.initializer = writer->initializers.items;
    graph.n_input = writer->inputs.count;
    graph.input = writer->inputs.items;
    graph.n_output = writer->outputs.count;
    graph.output = writer->outputs.items;
    graph.n_value_info = writer->intermediates.count;
    graph.value_info = writer->intermediates.items;

    Onnx__OperatorSetIdProto standard = ONNX__OPERATOR_SET_ID_PROTO__INIT, own = standard;
    standard.has_version = own.has_version = true;
    standard.domain = "";
    standard.version = OPSET_VERSION;
    own.domain = OWN_DOMAIN;
    own.version = 1;
    Onnx__OperatorSetIdProto *opsets[] = {&standard, &own};

    Onnx__ModelProto model = ONNX__MODEL_PROTO__INIT;
    model.has_ir_version = true;
    model.ir_version = IR_VERSION;
    model.producer_name = "bin2onnx";
    model.producer_version = BIN2ONNX_VERSION;
    model.n_opset_import = writer->has_placeholder ? 2 : 1;
    model.opset_import = opsets;
    model.graph = &graph;
    return pack(&model, out, error);
}

static bool write_data(Writer *writer, FILE *out, Error *error) {
    return external_data_write(&writer->initializers, out) ||
           error_set(error, ERROR_INPUT, "cannot write the weights: %s", strerror(errno));
}

static bool has_names(const Graph *graph, const NodeList *order, Error *error) {
    return order->count == 0 || graph_node(graph, order->items[0])->name[0] ||
           error_set(error, ERROR_INTERNAL, "the graph's nodes have no names");
}

static bool build_and_write(Writer *writer, Write *write, FILE *out, Error *error) {
    if (setjmp(writer->arena.exhausted))
        return error_no_memory(error);
    build_messages(writer);
    return write(writer, out, error);
}

static bool run(const Graph *original, const char *data_name, Write *write, FILE *out,
                Error *error) {
    PortableGraph portable;
    const Graph *graph = &portable.graph;
    Writer writer = {.graph = graph, .data_name = data_name};
    bool ok = portable_make(original, RUNTIME_ONNX, &portable, error) &&
              graph_order(graph, &writer.order, error) && has_names(graph, &writer.order, error) &&
              build_and_write(&writer, write, out, error);
    arena_release(&writer.arena, NULL);
    list_free(&writer.nodes);
    list_free(&writer.initializers);
    list_free(&writer.inputs);
    list_free(&writer.outputs);
    list_free(&writer.intermediates);
    list_free(&writer.order);
    portable_free(&portable);
    return ok;
}

bool onnx_write(const Graph *graph, const char *data_name, FILE *out, Error *error) {
    return run(graph, data_name, write_model, out, error);
}

bool onnx_write_data(const Graph *graph, FILE *out, Error *error) {
    return run(graph, NULL, write_data, out, error);
}

bool onnx_needs_data_file(const Graph *graph) {
    enum { MOST_FOR_A_NODE = 4096 };
    AUTO_FREE NodeList order = {0};
    AUTO_FREE bool *is_counted = array_new(bool, graph->values.count);
    if (!is_counted || !graph_order(graph, &order, &(Error){0}))
        return false;
    uint64_t bytes = 0;
    FOR_EACH_NODE (node, graph, &order) {
        bytes += MOST_FOR_A_NODE;
        FOR_EACH (const ValueId *, input, &node->inputs) {
            const Value *value = graph_value(graph, *input);
            if (value->kind == VALUE_CONSTANT && !is_counted[*input])
                bytes += (uint64_t)shape_size(&value->shape) * type_size(value->type);
            is_counted[*input] = true;
        }
    }
    return bytes > INT32_MAX;
}
