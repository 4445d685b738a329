// The graph as text.
#include <inttypes.h>

#include "graph/graph.h"

static void print_name(const Graph *graph, ValueId id, FILE *out) {
    const Value *value = graph_value(graph, id);
    if (value->name[0])
        fputs(value->name, out);
    else
        fprintf(out, "%%%d", id);
}

static void print_name_and_shape(const Graph *graph, ValueId id, FILE *out) {
    print_name(graph, id, out);
    const Value *value = graph_value(graph, id);
    fprintf(out, ":%s", shape_text(&value->shape).text);
    if (value->type != TYPE_FLOAT32)
        fprintf(out, ":%s", type_name(value->type));
}

static void print_operand(const Graph *graph, ValueId id, FILE *out) {
    const Value *value = graph_value(graph, id);
    if (value->kind != VALUE_CONSTANT)
        print_name(graph, id, out);
    else if (type_is_float(value->type) && value->shape.rank == 0 && value->data)
        fprintf(out, "%.*g", value->type == TYPE_FLOAT64 ? 17 : 9,
                graph_constant_element(value, 0));
    else
        print_name_and_shape(graph, id, out);
}

static void print_attribute(const NamedAttribute *attribute, FILE *out) {
    fprintf(out, " %s=", attribute->name);
    if (attribute->type == ATTRIBUTE_FLOAT)
        fprintf(out, "%.9g", attribute->number);
    else if (attribute->type == ATTRIBUTE_TEXT)
        fprintf(out, "\"%s\"", attribute->text);
    else
        for (int i = 0; i < attribute->count; i++)
            fprintf(out, "%s%" PRId64, i ? "," : "", attribute->ints[i]);
}

static void print_node(const Graph *graph, const Node *node, FILE *out) {
    print_name_and_shape(graph, node->output, out);
    fprintf(out, " = %s(", op_info(node->op)->name);
    for (size_t slot = 0; slot < node->inputs.count; slot++) {
        fputs(slot ? ", " : "", out);
        print_operand(graph, node->inputs.items[slot], out);
    }
    fputc(')', out);
    NamedAttribute attributes[MAX_ATTRIBUTES];
    int count = graph_node_attributes(graph, node, attributes);
    for (int i = 0; i < count; i++)
        print_attribute(&attributes[i], out);
    if (node->first_region != node->region)
        fprintf(out, "  # regions %d-%d", node->first_region, node->region);
    else if (node->region != NO_REGION)
        fprintf(out, "  # region %d", node->region);
    fputc('\n', out);
}

static void print_ports(const Graph *graph, const char *label, const ValueList *ids, FILE *out) {
    for (size_t i = 0; i < ids->count; i++) {
        fprintf(out, "%s ", label);
        print_name_and_shape(graph, ids->items[i], out);
        fputc('\n', out);
    }
}

bool graph_print(const Graph *graph, FILE *out, Error *error) {
    AUTO_FREE NodeList order = {0};
    if (!graph_order(graph, &order, error))
        return false;
    print_ports(graph, "input", &graph->inputs, out);
    FOR_EACH_NODE (node, graph, &order)
        print_node(graph, node, out);
    print_ports(graph, "output", &graph->outputs, out);
    return true;
}
