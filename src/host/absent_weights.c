// No file says that weights are missing when a model takes them as inputs, or loads them in a
// function that we have not called. The recovered graph shows it.
#include "host/drivers.h"

// The input that a value is, apart from moves; SIZE_MAX if it is none.
static size_t input_behind(const Graph *graph, ValueId id) {
    for (const Node *node; (node = graph_producer(graph, id));) {
        if (op_info(node->op)->family != FAMILY_MOVE)
            return SIZE_MAX;
        id = node->inputs.items[0];
    }
    for (size_t i = 0; i < graph->inputs.count; i++)
        if (graph->inputs.items[i] == id)
            return i;
    return SIZE_MAX;
}

static bool is_all_zeros(const Value *value) {
    if (value->kind != VALUE_CONSTANT)
        return false;
    for (int64_t i = 0, count = shape_size(&value->shape); i < count; i++)
        if (graph_constant_element(value, i) != 0)
            return false;
    return true;
}

bool host_check_weights(const Host *host, const Graph *graph, Error *error) {
    AUTO_FREE NodeList order = {0};
    bool ok = graph_order(graph, &order, error);
    size_t layers = 0;
    size_t empty_layers = 0;
    size_t weights_input = SIZE_MAX;
    for (size_t i = 0; ok && i < order.count; i++) {
        const Node *node = graph_node(graph, order.items[i]);
        if (!op_is_contraction(node->op))
            continue;
        const Value *weights = graph_value(graph, node->inputs.items[1]);
        layers += weights->kind == VALUE_CONSTANT;
        empty_layers += is_all_zeros(weights);
        if (weights_input == SIZE_MAX && graph->inputs.count > 1)
            weights_input = input_behind(graph, node->inputs.items[1]);
    }
    // Beside layers that have their weights, a product of two inputs is a part of the model.
    if (ok && weights_input != SIZE_MAX && layers == 0)
        return error_set(error, ERROR_INPUT,
                         "the weights of %s are missing: it takes them as its input %s; supply a "
                         "build that has the parameters, or a program that loads them",
                         code_label(host),
                         graph_value(graph, graph->inputs.items[weights_input])->name);
    return ok && (layers == 0 || empty_layers < layers ||
                  error_set(error, ERROR_INPUT,
                            "the weights of %s are missing: they are all zero; supply a program "
                            "that loads them",
                            code_label(host)));
}
