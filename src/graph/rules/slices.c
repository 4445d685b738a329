// The lifter makes one node of a step that several formulas of a call have in common, such as the
// gates of an LSTM, and cuts it up afterwards. These rules part the formulas again. Both are exact.
#include "graph/rules/elements.h"
#include "graph/rules/rules.h"

// Each sweep moves a Slice up by one step, and the number of sweeps is limited.
enum { MAX_SUNK_DEPTH = 20 };

// Whether all the elements that the Slice takes of a step have met one number of that operand.
static bool meets_one_number(const Graph *graph, const Node *slice, const Node *step, size_t slot,
                             double *number) {
    ValueId operand = match_input(step, slot);
    if (match_number(graph, operand, number))
        return true;
    if (!match_few_numbers(graph, operand))
        return false;
    for (int64_t i = 0; i < graph_size(graph, slice->output); i++) {
        Element element = {elements_behind(graph, slice, i).index, step->output};
        element = elements_operand(graph, element, slot);
        double own = graph_constant_element(graph_value(graph, element.value), element.index);
        if (i > 0 && own != *number)
            return false;
        *number = own;
    }
    return true;
}

// Slice(f(x)) -> f(Slice(x)), where f is a step of a formula of one tensor, and the call that
// computed it only cuts it up.
ValueId rule_sink_slice(Rewriter *rewriter, const Node *node) {
    Graph *graph = rewriter->graph;
    ValueId whole = match_root(graph, match_input(node, 0));
    const Facts *facts = &rewriter->facts.items[whole];
    if (facts->is_used_whole || facts->depth == 0 || facts->depth > MAX_SUNK_DEPTH)
        return NO_VALUE;
    const Node *step = graph_producer(graph, whole);
    const Refinement *refinement = &step->attributes.refinement;
    if (!op_is_elementwise(step->op) || step->region != node->region ||
        (refinement_may_fail(refinement) && !match_is(graph, refinement->results, 1)))
        return NO_VALUE;
    ValueId inputs[3];
    for (size_t slot = 0; slot < step->inputs.count; slot++) {
        double number = 0;
        inputs[slot] = match_input(step, slot);
        if (meets_one_number(graph, node, step, slot, &number)) {
            inputs[slot] = graph_add_scalar(graph, graph_type(graph, inputs[slot]), number);
            continue;
        }
        if (graph_size(graph, inputs[slot]) != graph_size(graph, whole))
            return NO_VALUE;
        ValueId view = graph_add_reshape(graph, inputs[slot], *match_input_shape(graph, node, 0));
        inputs[slot] = graph_add_node(graph, OP_SLICE, &view, 1, &node->attributes);
    }
    return graph_add_node(graph, step->op, inputs, step->inputs.count, &step->attributes);
}

// Follows an element of a Slice through the Slice or Concat before it.
static Element two_moves_back(const Graph *graph, const Node *slice, const Node *move,
                              int64_t index) {
    Element element = elements_behind(graph, move, elements_behind(graph, slice, index).index);
    return (Element){element.index, match_root(graph, element.value)};
}

// One Slice of the first element's tensor, seen in this shape, if that gives the same elements.
static ValueId slice_directly(Graph *graph, const Node *slice, const Node *move, Shape shape) {
    int64_t size = graph_size(graph, slice->output), volume = 1;
    Element first = two_moves_back(graph, slice, move, 0),
            last = two_moves_back(graph, slice, move, size - 1);
    Attributes attributes = {0};
    SliceRange *range = &attributes.slice;
    for (int axis = shape.rank - 1; axis >= 0; axis--) {
        range->start[axis] = first.index % shape.dims[axis];
        range->count[axis] = last.index % shape.dims[axis] - range->start[axis] + 1;
        range->step[axis] = 1;
        volume *= range->count[axis] > 0 ? range->count[axis] : 0;
        first.index /= shape.dims[axis];
        last.index /= shape.dims[axis];
    }
    if (volume != size || shape.rank == 0)
        return NO_VALUE;
    ValueId source = graph_add_reshape(graph, first.value, shape);
    ValueId direct = graph_add_node(graph, OP_SLICE, &source, 1, &attributes);
    const Node *node = match_op(graph, direct, OP_SLICE);
    for (int64_t i = 0; node && i < size; i++) {
        Element element = two_moves_back(graph, slice, move, i);
        if (element.value != first.value || element.index != elements_behind(graph, node, i).index)
            return NO_VALUE;
    }
    return direct;
}

// A Slice of a Slice, or of one part of a Concat -> one Slice.
ValueId rule_merge_slices(Rewriter *rewriter, const Node *node) {
    Graph *graph = rewriter->graph;
    const Node *move = match_root_op(graph, match_input(node, 0), OP_SLICE);
    move = move ? move : match_root_op(graph, match_input(node, 0), OP_CONCAT);
    if (!move)
        return NO_VALUE;
    ValueId source = two_moves_back(graph, node, move, 0).value;
    ValueId direct = slice_directly(graph, node, move, *graph_shape(graph, source));
    return direct != NO_VALUE
               ? direct
               : slice_directly(graph, node, move, SHAPE(1, graph_size(graph, source)));
}

// The channels of a later value of this height whose rows of pixels have this length; else 0.
static int64_t channels_of_rows(const Rewriter *rewriter, int64_t height, int64_t length) {
    FOR_EACH_NODE (user, rewriter->graph, &rewriter->order) {
        const Shape *shape = match_input_shape(rewriter->graph, user, 0);
        const int64_t *last = shape->dims + shape->rank - 3;
        if (user->op == OP_TRANSPOSE && shape->rank >= 3 && shape_size(shape) == height * length &&
            last[0] == height && last[1] * last[2] == length)
            return last[2];
    }
    return 0;
}

// Slice(input as HxN) -> Slice(input as 1xHxWxC). Cropping shows where a picture's rows begin, and
// only a later Transpose shows its pixels. Exact.
ValueId rule_crop_pixels(Rewriter *rewriter, const Node *node) {
    Graph *graph = rewriter->graph;
    ValueId picture = match_root(graph, match_input(node, 0));
    const Shape *rows = match_input_shape(graph, node, 0);
    const SliceRange *range = &node->attributes.slice;
    if (graph_value(graph, picture)->kind != VALUE_INPUT || rows->rank != 2 || range->step[1] != 1)
        return NO_VALUE;
    int64_t channels = channels_of_rows(rewriter, range->count[0], range->count[1]);
    if (channels < 2 || rows->dims[1] % channels != 0 || range->start[1] % channels != 0)
        return NO_VALUE;
    Attributes crop = {
        .slice = {.start = {0, range->start[0], range->start[1] / channels, 0},
                  .step = {1, range->step[0], 1, 1},
                  .count = {1, range->count[0], range->count[1] / channels, channels}}};
    ValueId pixels = graph_add_reshape(graph, picture,
                                       SHAPE(1, rows->dims[0], rows->dims[1] / channels, channels));
    return graph_add_node(graph, OP_SLICE, &pixels, 1, &crop);
}
