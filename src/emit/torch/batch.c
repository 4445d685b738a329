// Whether the code, which was made for one batch size, is right for any.
#include "emit/torch/script.h"

static bool is_computed(const Script *script, const Node *node, size_t slot) {
    return script_input(script, node, slot)->kind != VALUE_CONSTANT;
}

static bool works_across_first_axis(const Script *script, const Node *node) {
    const Attributes *own = &node->attributes;
    switch (node->op) {
    case OP_LSTM:
    case OP_GRU:
    case OP_RNN: return true;
    case OP_TRANSPOSE: return own->perm[0] != 0;
    case OP_SLICE: return own->slice.step[0] != 1;
    case OP_PAD: return own->padding.begin[0] || own->padding.end[0];
    case OP_GATHER:
        return own->axis == 0 ? is_computed(script, node, 0) : is_computed(script, node, 1);
    case OP_SOFTMAX:
    case OP_LOG_SOFTMAX:
    case OP_LAYER_NORM:
    case OP_ARG_MAX:
    case OP_TOP_K:
    case OP_SPLIT:
    case OP_CONCAT: return own->axis == 0;
    case OP_MATMUL:
        return script_input(script, node, 1)->shape.rank == 2 && is_computed(script, node, 1);
    case OP_CONV:
    case OP_CONV_TRANSPOSE:
    case OP_GEMM: return is_computed(script, node, 1);
    default: return op_info(node->op)->family == FAMILY_REDUCE && (own->axes & 1);
    }
}

static bool keeps_batch_first(const Script *script, const Node *node, int64_t batch) {
    const Shape *shape = script_output_shape(script, node);
    bool broadcasts = op_is_elementwise(node->op) || node->op == OP_MATMUL || node->op == OP_EXPAND;
    for (size_t slot = 0; broadcasts && slot < node->inputs.count; slot++) {
        const Shape *own = &script_input(script, node, slot)->shape;
        if (is_computed(script, node, slot) ? own->rank != shape->rank
                                            : own->rank == shape->rank && own->dims[0] != 1 &&
                                                  (node->op != OP_MATMUL || own->rank > 2))
            return false;
    }
    return shape->rank > 0 && shape->dims[0] == batch && !works_across_first_axis(script, node);
}

// 0 unless all inputs and outputs have the same first axis.
static int64_t batch_of_ports(const Graph *graph) {
    int64_t batch = 0;
    for (size_t i = 0; i < graph->inputs.count + graph->outputs.count; i++) {
        const Value *value = graph_value(
            graph, i < graph->inputs.count ? graph->inputs.items[i]
                                           : graph->outputs.items[i - graph->inputs.count]);
        if (value->kind == VALUE_CONSTANT || value->shape.rank < 2 ||
            (i > 0 && value->shape.dims[0] != batch))
            return 0;
        batch = value->shape.dims[0];
    }
    return batch;
}

void script_judge_batches(Script *script) {
    script->batch = batch_of_ports(script->graph);
    script->takes_any_batch = script->batch > 0;
    FOR_EACH_NODE (node, script->graph, &script->order)
        script->takes_any_batch =
            script->takes_any_batch && keeps_batch_first(script, node, script->batch);
}

void script_guard_batch(Script *script) {
    const Graph *graph = script->graph;
    if (script->takes_any_batch || script->batch == 0)
        return;
    const char *first = script->names[graph->inputs.items[0]];
    const char *parts = "";
    FOR_EACH (const ValueId *, input, &graph->inputs)
        parts = phrase_append(
            &script->arena, parts,
            say(script, "%s.split(%lld)", script->names[*input], (long long)script->batch));
    script_push(script, statements, "# The layers below are for the program's batch size alone.");
    script_push(script, statements,
                say(script, "if len(%s) > %lld:", first, (long long)script->batch));
    script_push(script, statements, say(script, "    parts = list(map(self, %s))", parts));
    script_push(script, statements,
                graph->outputs.count == 1 ? "    return torch.cat(parts)"
                                          : "    return tuple(map(torch.cat, zip(*parts)))");
}
