// Tells the interpreter which tensors can hold a NaN or an infinity, so that it keeps what later
// calls do with those. The graph is still in primitives here, and interval analysis alone would
// take each Softmax for such a tensor.
#include "expr/carry.h"
#include "lift/lifter.h"

static bool is_maximum(const Node *node, const Special *all) {
    if (op_info(node->op)->family == FAMILY_MOVE)
        return all[node->inputs.items[0]].is_maximum;
    return node->op == OP_MAX || node->op == OP_REDUCE_MAX || node->op == OP_MAX_POOL ||
           node->op == OP_WHERE;
}

// The steps from x - max(x) up to the next layer.
static bool is_in_softmax(const Node *node, const Special *all) {
    if (node->op == OP_SUB && all[node->inputs.items[1]].is_maximum)
        return true;
    for (size_t slot = 0; !op_is_contraction(node->op) && slot < node->inputs.count; slot++)
        if (all[node->inputs.items[slot]].is_in_softmax)
            return true;
    return false;
}

static void examine(const Graph *graph, Tensors *tensors, ValueId id) {
    const Node *node = graph_producer(graph, id);
    ValueRange *range = &tensors->ranges.items[id];
    Special *all = tensors->specials.items;
    *range = ranges_of(graph, id, tensors->ranges.items);
    all[id] = (Special){0};
    if (!node || node->op == OP_PLACEHOLDER)
        return;
    all[id] = (Special){is_maximum(node, all), is_in_softmax(node, all)};
    if (all[id].is_in_softmax)
        range->may_be_nan = range->may_be_infinite = false;
}

void specials_note(Lifter *lifter, ValueId value, Tag first) {
    Tensors *tensors = lifter->tensors;
    size_t count = (size_t)value + 1;
    lifter_require(lifter, list_reserve(&tensors->ranges, count));
    lifter_require(lifter, list_reserve(&tensors->specials, count));
    // A node's operands are older than its result.
    for (; tensors->ranges.count < count; tensors->specials.count = ++tensors->ranges.count)
        examine(lifter->graph, tensors, (ValueId)tensors->ranges.count);
    ValueRange range = tensors->ranges.items[value];
    carry_note_tensor(lifter->formula, first, tensor_of(tensors, first)->size,
                      graph_value(lifter->graph, value)->type << TRAITS_TYPE_SHIFT |
                          (range.may_be_nan ? MAY_HOLD_NAN : 0) |
                          (range.may_be_infinite ? MAY_HOLD_INFINITY : 0) |
                          (tensors->specials.items[value].is_maximum ? HOLDS_MAXIMA : 0));
}
