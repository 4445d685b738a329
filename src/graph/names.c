// Readable names for nodes and values.
#include <ctype.h>
#include <string.h>

#include "graph/graph.h"

static const char *given_name(const PortNames *names, size_t index) {
    return index < names->count ? names->items[index].text : "";
}

// Whether the name is given to an input, or to one of the first outputs.
static bool is_given(const Graph *graph, size_t inputs, size_t outputs, const char *name) {
    for (size_t i = 0; i < inputs + outputs; i++)
        if (strcmp(name, i < inputs ? given_name(&graph->input_names, i)
                                    : given_name(&graph->output_names, i - inputs)) == 0)
            return true;
    return false;
}

static void avoid_given_names(const Graph *graph, char *name, size_t size) {
    for (size_t length = strlen(name);
         length + 1 < size &&
         is_given(graph, graph->input_names.count, graph->output_names.count, name);)
        memcpy(name + length++, "_", 2);
}

static void name_port(const Graph *graph, const char *stem, size_t index, size_t count, char *name,
                      size_t size) {
    if (count == 1)
        snprintf(name, size, "%s", stem);
    else
        snprintf(name, size, "%s%zu", stem, index + 1);
    avoid_given_names(graph, name, size);
}

void graph_output_name(const Graph *graph, size_t index, char *name, size_t size) {
    snprintf(name, size, "%s", given_name(&graph->output_names, index));
    if (!name[0] || is_given(graph, graph->input_names.count, index, name))
        name_port(graph, "output", index, graph->outputs.count, name, size);
}

static void name_node(Node *node, int number) {
    const char *stem = node->op == OP_BATCH_NORM   ? "bn"
                       : node->op == OP_LAYER_NORM ? "layernorm"
                                                   : op_info(node->op)->name;
    snprintf(node->name, sizeof node->name, "%s%d", stem, number);
    for (char *letter = node->name; *letter; letter++)
        *letter = (char)tolower((unsigned char)*letter);
}

// NULL if the operator has no word for that input.
static const char *parameter_role(Op op, size_t slot) {
    static const char *const LAYER_ROLES[] = {NULL, "weight", "bias", "running_mean",
                                              "running_var"};
    static const char *const CELL_ROLES[] = {NULL, "weight", "recurrence", "bias"};
    switch (op) {
    case OP_CONV:
    case OP_CONV_TRANSPOSE:
    case OP_GEMM:
    case OP_MATMUL:
    case OP_LAYER_NORM:
    case OP_BATCH_NORM: return slot < COUNT_OF(LAYER_ROLES) ? LAYER_ROLES[slot] : NULL;
    case OP_LSTM:
    case OP_GRU:
    case OP_RNN: return slot < COUNT_OF(CELL_ROLES) ? CELL_ROLES[slot] : NULL;
    case OP_PRELU: return slot == 1 ? "slope" : NULL;
    case OP_GATHER: return slot == 1 ? "indices" : "table";
    default: return NULL;
    }
}

static void name_values_of(Graph *graph, const Node *node) {
    Value *output = graph_value(graph, node->output);
    if (!output->name[0]) {
        if (node->op == OP_SPLIT)
            snprintf(output->name, sizeof output->name, "%.32s.out%d", node->name,
                     node->attributes.split.part + 1);
        else
            snprintf(output->name, sizeof output->name, "%.32s.out", node->name);
        avoid_given_names(graph, output->name, sizeof output->name);
    }
    for (size_t slot = 0; slot < node->inputs.count; slot++) {
        Value *value = graph_value(graph, node->inputs.items[slot]);
        if (value->name[0])
            continue;
        const char *role = parameter_role(node->op, slot);
        if (role)
            snprintf(value->name, sizeof value->name, "%.32s.%s", node->name, role);
        else
            snprintf(value->name, sizeof value->name, "%.32s.constant%zu", node->name, slot);
        avoid_given_names(graph, value->name, sizeof value->name);
    }
}

static void name_ports(Graph *graph) {
    for (size_t i = 0; i < graph->inputs.count; i++) {
        Value *value = graph_value(graph, graph->inputs.items[i]);
        snprintf(value->name, sizeof value->name, "%s", given_name(&graph->input_names, i));
        if (!value->name[0] || is_given(graph, i, 0, value->name))
            name_port(graph, "input", i, graph->inputs.count, value->name, sizeof value->name);
    }
    for (size_t i = 0; i < graph->outputs.count; i++) {
        Value *value = graph_value(graph, graph->outputs.items[i]);
        if (value->name[0])
            continue;
        if (value->kind == VALUE_COMPUTED)
            graph_output_name(graph, i, value->name, sizeof value->name);
        else
            name_port(graph, "constant", i, graph->outputs.count, value->name, sizeof value->name);
    }
}

// The parts of a Split share its name. Any other node is its own first part.
static const Node *first_part(const Graph *graph, const NodeList *order, const Node *node) {
    if (node->op == OP_SPLIT)
        FOR_EACH_NODE (other, graph, order)
            if (graph_same_split(other, node))
                return other;
    return node;
}

bool graph_assign_names(Graph *graph, Error *error) {
    AUTO_FREE NodeList order = {0};
    if (!graph_order(graph, &order, error))
        return false;
    FOR_EACH (Value *, value, &graph->values)
        value->name[0] = '\0';
    name_ports(graph);
    int counts[OP_COUNT] = {0};
    for (size_t i = 0; i < order.count; i++) {
        Node *node = graph_node(graph, order.items[i]);
        const Node *sibling = first_part(graph, &order, node);
        if (sibling != node)
            memcpy(node->name, sibling->name, sizeof node->name);
        else
            name_node(node, ++counts[node->op]);
        name_values_of(graph, node);
    }
    return true;
}
