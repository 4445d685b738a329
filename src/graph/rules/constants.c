// Rules that turn nodes on constants into constants.
#include <string.h>

#include "graph/evaluate.h"
#include "graph/rules/rules.h"

// Reshape(constant) -> the constant in that shape, with its layout. Exact.
ValueId rule_reshape_constant(Rewriter *rewriter, const Node *node) {
    Graph *graph = rewriter->graph;
    ValueId id = match_input(node, 0);
    Value *constant = graph_value(graph, id);
    const Shape *shape = graph_shape(graph, node->output);
    if (constant->kind != VALUE_CONSTANT)
        return NO_VALUE;
    if (rewriter_uses(rewriter, id) == 1 || shape_equal(&constant->shape, shape)) {
        constant->shape = *shape;
        return id;
    }
    id = graph_add_constant(graph, constant->type, *shape);
    if (id != NO_VALUE) {
        Value *copy = graph_value(graph, id);
        memcpy(copy->data, constant->data, shape_size(shape) * type_size(copy->type));
        memcpy(copy->layout, constant->layout, sizeof copy->layout);
    }
    return id;
}

// op(constants) -> constant. Computed in its own type, as the program does; exact for + - * / and
// Sqrt.
ValueId rule_fold_constants(Rewriter *rewriter, const Node *node) {
    Graph *graph = rewriter->graph;
    const Value *output = graph_value(graph, node->output);
    if (node->op == OP_PLACEHOLDER)
        return NO_VALUE;
    for (size_t slot = 0; slot < node->inputs.count; slot++)
        if (graph_value(graph, match_input(node, slot))->kind != VALUE_CONSTANT)
            return NO_VALUE;
    void *numbers = evaluate_on_constants(graph, node, &graph->error);
    ValueId id = numbers ? graph_add_constant(graph, output->type, output->shape) : NO_VALUE;
    if (id != NO_VALUE)
        memcpy(graph_value(graph, id)->data, numbers,
               shape_size(&output->shape) * type_size(output->type));
    free(numbers);
    return id;
}
