#include "graph/graph.h"

#include <string.h>

#include "graph/infer.h"

void graph_free(Graph *graph) {
    FOR_EACH (Value *, value, &graph->values)
        free(value->data);
    FOR_EACH (Node *, node, &graph->nodes)
        list_free(&node->inputs);
    list_free(&graph->values);
    list_free(&graph->nodes);
    list_free(&graph->inputs);
    list_free(&graph->outputs);
    list_free(&graph->first_states);
    list_free(&graph->input_names);
    list_free(&graph->output_names);
    *graph = (Graph){0};
}

int64_t graph_total_size(const Graph *graph, const ValueList *values) {
    int64_t total = 0;
    FOR_EACH (const ValueId *, id, values)
        total += graph_size(graph, *id);
    return total;
}

ValueId graph_representative(const Graph *graph, ValueId id) {
    while (graph_value(graph, id)->same_as != NO_VALUE)
        id = graph_value(graph, id)->same_as;
    return id;
}

bool graph_same_split(const Node *a, const Node *b) {
    const SplitPart *left = &a->attributes.split, *right = &b->attributes.split;
    return a->op == OP_SPLIT && b->op == OP_SPLIT && a->inputs.items[0] == b->inputs.items[0] &&
           a->attributes.axis == b->attributes.axis && left->count == right->count &&
           memcmp(left->lengths, right->lengths, left->count * sizeof *left->lengths) == 0;
}

static ValueId out_of_memory(Graph *graph) {
    (void)error_no_memory(&graph->error);
    return NO_VALUE;
}

static ValueId add_value(Graph *graph, ValueKind kind, ElementType type, Shape shape) {
    if (!shape_is_sane(&shape)) {
        error_record(&graph->error, ERROR_MISFIT, "a tensor is empty or too large");
        return NO_VALUE;
    }
    Value value = {
        .kind = kind, .type = type, .shape = shape, .producer = NO_NODE, .same_as = NO_VALUE};
    if (!list_push(&graph->values, value))
        return out_of_memory(graph);
    return (ValueId)graph->values.count - 1;
}

ValueId graph_add_input(Graph *graph, Shape shape) {
    return graph_add_typed_input(graph, TYPE_FLOAT32, shape);
}

ValueId graph_add_typed_input(Graph *graph, ElementType type, Shape shape) {
    ValueId id = add_value(graph, VALUE_INPUT, type, shape);
    if (id != NO_VALUE && !list_push(&graph->inputs, id))
        return out_of_memory(graph);
    return id;
}

ValueId graph_add_constant(Graph *graph, ElementType type, Shape shape) {
    ValueId id = add_value(graph, VALUE_CONSTANT, type, shape);
    if (id == NO_VALUE)
        return NO_VALUE;
    Value *value = graph_value(graph, id);
    value->data = calloc(shape_size(&shape), type_size(type));
    return value->data ? id : out_of_memory(graph);
}

ValueId graph_add_scalar(Graph *graph, ElementType type, double number) {
    ValueId id = graph_add_constant(graph, type, (Shape){0});
    if (id != NO_VALUE)
        graph_set_constant_element(graph_value(graph, id), 0, number);
    return id;
}

ValueId graph_add_integer(Graph *graph, ElementType type, int64_t number) {
    ValueId id = graph_add_constant(graph, type, (Shape){0});
    if (id != NO_VALUE)
        element_set_integer(type, graph_value(graph, id)->data, 0, number);
    return id;
}

// Gives the node its output. On success the graph owns the node's list of inputs.
static ValueId append_node(Graph *graph, Node *node) {
    ElementType type;
    Shape shape;
    if (!infer_result(graph, node, &type, &shape, &graph->error))
        return NO_VALUE;
    Attributes *own = &node->attributes;
    if (type == TYPE_FLOAT32) {
        own->alpha = (float)own->alpha;
        own->beta = (float)own->beta;
        own->bias = (float)own->bias;
    }
    if (!list_reserve(&graph->nodes, graph->nodes.count + 1))
        return out_of_memory(graph);
    node->output = add_value(graph, VALUE_COMPUTED, type, shape);
    if (node->output != NO_VALUE) {
        graph_value(graph, node->output)->producer = (NodeId)graph->nodes.count;
        graph->nodes.items[graph->nodes.count++] = *node;
    }
    return node->output;
}

ValueId graph_add_node(Graph *graph, Op op, const ValueId *inputs, size_t input_count,
                       const Attributes *attributes) {
    for (size_t slot = 0; slot < input_count; slot++) {
        if (inputs[slot] == NO_VALUE) {
            error_record(&graph->error, ERROR_MISFIT, "%s lacks an input", op_info(op)->name);
            return NO_VALUE;
        }
    }
    Node node = {.op = op, .first_region = graph->region, .region = graph->region};
    if (attributes)
        node.attributes = *attributes;
    if (input_count) {
        if (!list_reserve(&node.inputs, input_count))
            return out_of_memory(graph);
        memcpy(node.inputs.items, inputs, input_count * sizeof *inputs);
        node.inputs.count = input_count;
    }
    ValueId output = append_node(graph, &node);
    if (output == NO_VALUE)
        list_free(&node.inputs);
    return output;
}

ValueId graph_add_unary(Graph *graph, Op op, ValueId input) {
    return graph_add_node(graph, op, &input, 1, NULL);
}

ValueId graph_add_binary(Graph *graph, Op op, ValueId left, ValueId right) {
    return graph_add_node(graph, op, (ValueId[]){left, right}, 2, NULL);
}

ValueId graph_add_with_number(Graph *graph, Op op, ValueId left, double right) {
    return graph_add_binary(graph, op, left,
                            graph_add_scalar(graph, graph_type(graph, left), right));
}

ValueId graph_add_where(Graph *graph, ValueId condition, ValueId then, ValueId otherwise) {
    return graph_add_node(graph, OP_WHERE, (ValueId[]){condition, then, otherwise}, 3, NULL);
}

ValueId graph_add_cast(Graph *graph, ValueId input, ElementType type) {
    if (graph_type(graph, input) == type)
        return input;
    return graph_add_node(graph, OP_CAST, &input, 1, &(Attributes){.to = type});
}

ValueId graph_add_reshape(Graph *graph, ValueId input, Shape shape) {
    if (input != NO_VALUE && shape_equal(graph_shape(graph, input), &shape))
        return input;
    return graph_add_node(graph, OP_RESHAPE, &input, 1, &(Attributes){.shape = shape});
}
