// Upsampling by whole factors only repeats elements, so the lifter takes it for broadcasting.
#include "graph/rules/rules.h"

// Whether broadcasting `view` to `result` gives the map `small` at the size of `large`.
static bool repeats_neighbours(const Shape *view, const Shape *result, const Shape *small,
                               const Shape *large) {
    for (int axis = 0; axis < large->rank; axis++)
        if (axis < 2 ? small->dims[axis] != large->dims[axis]
                     : large->dims[axis] % small->dims[axis] != 0)
            return false;
    for (int64_t i = 0, count = shape_size(large); i < count; i++) {
        int64_t index = 0;
        int64_t unit = 1;
        for (int64_t axis = large->rank - 1, rest = i; axis >= 0; rest /= large->dims[axis--]) {
            index += rest % large->dims[axis] * small->dims[axis] / large->dims[axis] * unit;
            unit *= small->dims[axis];
        }
        if (index != shape_broadcast_index(view, result, i))
            return false;
    }
    return true;
}

// f(large, small), where views of two maps let each element of one meet a block of the other
// -> f(large, Resize(small)). Exact.
ValueId rule_upsampling(Rewriter *rewriter, const Node *node) {
    Graph *graph = rewriter->graph;
    const Shape *result = graph_shape(graph, node->output);
    for (size_t side = 0; op_info(node->op)->family == FAMILY_BINARY && side < 2; side++) {
        ValueId inputs[2] = {match_root(graph, match_input(node, 0)),
                             match_root(graph, match_input(node, 1))};
        const Shape *small = graph_shape(graph, inputs[side]);
        const Shape *large = graph_shape(graph, inputs[!side]);
        if (small->rank < 3 || small->rank != large->rank || result->rank <= large->rank ||
            rewriter_is_constant(rewriter, inputs[side]) || shape_area(small) == 1 ||
            shape_size(large) != shape_size(result) || shape_size(small) >= shape_size(large) ||
            !repeats_neighbours(match_input_shape(graph, node, side), result, small, large))
            continue;
        inputs[side] = graph_add_node(
            graph, OP_RESIZE, &inputs[side], 1,
            &(Attributes){.shape = *large, .resampling = {GRID_ASYMMETRIC, SAMPLE_FLOOR}});
        return graph_add_node(graph, node->op, inputs, 2, &node->attributes);
    }
    return NO_VALUE;
}
