#include "graph/rules/match.h"

#include <math.h>
#include <string.h>

const Node *match_op(const Graph *graph, ValueId id, Op op) {
    const Node *node = graph_producer(graph, id);
    return node && node->op == op ? node : NULL;
}

ValueId match_root(const Graph *graph, ValueId id) {
    for (const Node *node; (node = graph_producer(graph, id)) && op_is_view(node->op);)
        id = match_input(node, 0);
    return id;
}

const Node *match_root_op(const Graph *graph, ValueId id, Op op) {
    return match_op(graph, match_root(graph, id), op);
}

const Value *match_floats(const Graph *graph, ValueId id) {
    if (id == NO_VALUE)
        return NULL;
    const Value *value = graph_value(graph, match_root(graph, id));
    return value->data && type_is_float(value->type) ? value : NULL;
}

bool match_number(const Graph *graph, ValueId id, double *number) {
    const Value *constant = match_floats(graph, id);
    if (!constant)
        return false;
    double first = graph_constant_element(constant, 0);
    for (int64_t i = 1, size = graph_size(graph, id); i < size; i++) {
        double other = graph_constant_element(constant, i);
        if (other != first && !(isnan(other) && isnan(first)))
            return false;
    }
    *number = first;
    return true;
}

bool match_few_numbers(const Graph *graph, ValueId id) {
    enum { MOST_FORMULAS = 4 };
    const Value *constant = match_floats(graph, id);
    if (!constant)
        return false;
    const float *numbers = constant->data;
    int64_t size = graph_size(graph, id), runs = 1;
    for (int64_t i = 1; i < size && runs <= MOST_FORMULAS; i++)
        runs += numbers[i] != numbers[i - 1];
    return runs <= MOST_FORMULAS;
}

bool match_is(const Graph *graph, ValueId id, double number) {
    double found;
    return match_number(graph, id, &found) && found == element_round(graph_type(graph, id), number);
}

bool match_same_bits(const Value *a, const Value *b) {
    return a->data && b->data && a->type == b->type && shape_equal(&a->shape, &b->shape) &&
           memcmp(a->data, b->data, shape_size(&a->shape) * type_size(a->type)) == 0;
}

bool match_identical(const Graph *graph, ValueId a, ValueId b) {
    return a != NO_VALUE && b != NO_VALUE &&
           (a == b || (graph_size(graph, a) <= SMALL_CONSTANT &&
                       match_same_bits(graph_value(graph, a), graph_value(graph, b))));
}

bool match_equal(const Graph *graph, ValueId a, ValueId b) {
    double number;
    return match_identical(graph, a, b) ||
           (match_number(graph, a, &number) && match_is(graph, b, number));
}

ValueId match_data_input(const Graph *graph, const Node *node) {
    return match_input(node, node->inputs.count > 1 && match_floats(graph, match_input(node, 0)));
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

ValueId match_add_filled(Graph *graph, ElementType type, Shape shape, double number) {
    ValueId id = graph_add_constant(graph, type, shape);
    for (int64_t i = 0, size = shape_size(&shape); id != NO_VALUE && i < size; i++)
        graph_set_constant_element(graph_value(graph, id), i, number);
    return id;
}

ValueId match_as_vector(Graph *graph, ValueId constant, int64_t length) {
    if (graph_size(graph, constant) == length)
        return graph_add_reshape(graph, match_root(graph, constant), SHAPE(length));
    const Value *number = match_floats(graph, constant);
    return number ? match_add_filled(graph, number->type, SHAPE(length),
                                     graph_constant_element(number, 0))
                  : NO_VALUE;
}

bool match_same_attributes(const Graph *graph, const Node *a, const Node *b) {
    NamedAttribute left[MAX_ATTRIBUTES], right[MAX_ATTRIBUTES];
    int count = graph_node_attributes(graph, a, left);
    if (graph_node_attributes(graph, b, right) != count ||
        !exp_limits_equal(a->attributes.limits, b->attributes.limits))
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
    const Shape *source = match_input_shape(graph, slice, 0);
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

bool match_varies_along(const Shape *operand, const Shape *result, Span *span) {
    return match_span(result, ~match_repeated_axes(operand, result), span);
}

bool match_reduces(const Graph *graph, const Node *reduction, const Span *span) {
    Span own;
    return match_span(match_input_shape(graph, reduction, 0), reduction->attributes.axes, &own) &&
           match_same_span(&own, span);
}

Shape match_span_shape(const Span *span) {
    return (Shape){span->inner > 1 ? 3 : 2, {span->outer, span->length, span->inner}};
}
