#include "graph/rules/match.h"

#include <math.h>
#include <string.h>

static const Node *producer(const Graph *graph, ValueId id) {
    if (id == NO_VALUE || graph_value(graph, id)->kind != VALUE_COMPUTED)
        return NULL;
    return graph_node(graph, graph_value(graph, id)->producer);
}

const Node *match_op(const Graph *graph, ValueId id, Op op) {
    const Node *node = producer(graph, id);
    return node && node->op == op ? node : NULL;
}

ValueId match_root(const Graph *graph, ValueId id) {
    for (const Node *node; (node = producer(graph, id)) && op_is_view(node->op);)
        id = match_input(node, 0);
    return id;
}

const Node *match_root_op(const Graph *graph, ValueId id, Op op) {
    return match_op(graph, match_root(graph, id), op);
}

const float *match_floats(const Graph *graph, ValueId id) {
    if (id == NO_VALUE)
        return NULL;
    const Value *value = graph_value(graph, match_root(graph, id));
    return value->type == TYPE_FLOAT32 ? value->data : NULL;
}

bool match_number(const Graph *graph, ValueId id, float *number) {
    const float *numbers = match_floats(graph, id);
    if (!numbers)
        return false;
    for (int64_t i = 0, size = match_size(graph, id); i < size; i++)
        if (numbers[i] != numbers[0] && !(isnan(numbers[i]) && isnan(numbers[0])))
            return false;
    *number = numbers[0];
    return true;
}

bool match_is(const Graph *graph, ValueId id, float number) {
    float found;
    return match_number(graph, id, &found) && found == number;
}

bool match_identical(const Graph *graph, ValueId a, ValueId b) {
    if (a == NO_VALUE || b == NO_VALUE)
        return false;
    const Value *left = graph_value(graph, a), *right = graph_value(graph, b);
    int64_t size = shape_size(&left->shape);
    return a == b || (left->data && right->data && size <= SMALL_CONSTANT &&
                      left->type == right->type && shape_equal(&left->shape, &right->shape) &&
                      memcmp(left->data, right->data, size * type_size(left->type)) == 0);
}

bool match_equal(const Graph *graph, ValueId a, ValueId b) {
    float number;
    return match_identical(graph, a, b) ||
           (match_number(graph, a, &number) && match_is(graph, b, number));
}

ValueId match_beside_number(const Graph *graph, const Node *node, float number) {
    if (match_is(graph, match_input(node, 1), number))
        return match_input(node, 0);
    return match_is(graph, match_input(node, 0), number) ? match_input(node, 1) : NO_VALUE;
}

ValueId match_negated(const Graph *graph, ValueId id) {
    const Node *node = producer(graph, id);
    if (!node)
        return NO_VALUE;
    if (node->op == OP_NEG)
        return match_input(node, 0);
    if (node->op == OP_SUB && match_is(graph, match_input(node, 0), 0))
        return match_input(node, 1);
    return node->op == OP_MUL ? match_beside_number(graph, node, -1) : NO_VALUE;
}

ValueId match_inverted(const Graph *graph, ValueId id) {
    const Node *division = match_op(graph, id, OP_DIV);
    return match_is(graph, match_input(division, 0), 1) ? match_input(division, 1) : NO_VALUE;
}

bool match_span(const Shape *shape, unsigned axes, Span *span) {
    *span = (Span){1, 1, 1};
    for (int axis = 0; axis < shape->rank; axis++) {
        int64_t length = shape->dims[axis];
        if (!(axes >> axis & 1))
            *(span->length == 1 ? &span->outer : &span->inner) *= length;
        else if (span->inner == 1 || length == 1)
            span->length *= length;
        else
            return false;
    }
    return span->length > 1;
}

bool match_same_span(const Span *a, const Span *b) {
    return a->outer == b->outer && a->length == b->length && a->inner == b->inner;
}

unsigned match_repeated_axes(const Shape *operand, const Shape *result) {
    Shape aligned = shape_with_rank(operand, result->rank);
    unsigned axes = 0;
    for (int axis = 0; axis < result->rank; axis++)
        if (aligned.dims[axis] != result->dims[axis])
            axes |= 1u << axis;
    return axes;
}

ValueId match_add_filled(Graph *graph, Shape shape, float number) {
    ValueId id = graph_add_constant(graph, TYPE_FLOAT32, shape);
    for (int64_t i = 0, size = shape_size(&shape); id != NO_VALUE && i < size; i++)
        ((float *)graph_value(graph, id)->data)[i] = number;
    return id;
}

ValueId match_as_vector(Graph *graph, ValueId constant, int64_t length) {
    if (match_size(graph, constant) == length)
        return graph_add_reshape(graph, match_root(graph, constant), SHAPE(length));
    const float *number = match_floats(graph, constant);
    return number ? match_add_filled(graph, SHAPE(length), *number) : NO_VALUE;
}

bool match_same_attributes(const Graph *graph, const Node *a, const Node *b) {
    NamedAttribute left[MAX_ATTRIBUTES], right[MAX_ATTRIBUTES];
    int count = graph_node_attributes(graph, a, left);
    if (graph_node_attributes(graph, b, right) != count)
        return false;
    for (int i = 0; i < count; i++)
        if (left[i].count != right[i].count || left[i].number != right[i].number ||
            left[i].text != right[i].text ||
            memcmp(left[i].ints, right[i].ints, left[i].count * sizeof(int64_t)) != 0)
            return false;
    return a->op != OP_SPLIT || a->attributes.split.part == b->attributes.split.part;
}

int match_sliced_axis(const Graph *graph, const Node *slice) {
    const SliceRange *range = &slice->attributes.slice;
    const Shape *source = match_shape(graph, match_input(slice, 0));
    int found = NO_AXIS;
    for (int axis = 0; axis < source->rank; axis++) {
        if (range->count[axis] == source->dims[axis] && range->step[axis] == 1)
            continue;
        if (found != NO_AXIS)
            return NO_AXIS;
        found = axis;
    }
    return found;
}

bool match_repeats(const Graph *graph, const Node *node, size_t slot, Span *span) {
    const Shape *result = match_shape(graph, node->output);
    return match_span(
        result, match_repeated_axes(match_shape(graph, match_input(node, slot)), result), span);
}

ValueId match_reduction(const Graph *graph, ValueId id, Op op, const Span *span) {
    const Node *node = match_root_op(graph, id, op);
    Span own;
    if (!node ||
        !match_span(match_shape(graph, match_input(node, 0)), node->attributes.axes, &own) ||
        !match_same_span(&own, span))
        return NO_VALUE;
    return match_root(graph, match_input(node, 0));
}
