#include "graph/rules/elements.h"

#include "graph/rules/match.h"

const Node *elements_move(const Graph *graph, ValueId id) {
    const Node *node = graph_producer(graph, id);
    if (!node)
        return NULL;
    bool is_fixed = node->op == OP_GATHER ? graph_value(graph, match_input(node, 1))->data != NULL
                                          : op_is_view(node->op) || node->op == OP_SLICE ||
                                                node->op == OP_CONCAT || node->op == OP_TRANSPOSE;
    return is_fixed ? node : NULL;
}

size_t elements_input_count(const Node *move) {
    return move->op == OP_GATHER ? 1 : move->inputs.count;
}

static int64_t behind_slice(const Shape *shape, const SliceRange *range, int64_t index) {
    int64_t place = 0;
    for (int64_t axis = shape->rank - 1, unit = 1; axis >= 0; unit *= shape->dims[axis--]) {
        place += (range->start[axis] + index % range->count[axis] * range->step[axis]) * unit;
        index /= range->count[axis];
    }
    return place;
}

static int64_t behind_transpose(const Shape *shape, const int *perm, int64_t index) {
    int64_t place = 0;
    for (int axis = shape->rank - 1; axis >= 0; index /= shape->dims[perm[axis--]])
        place += index % shape->dims[perm[axis]] * shape_stride(shape, perm[axis]);
    return place;
}

static int64_t behind_gather(const Shape *shape, int axis, const Value *indices, int64_t index) {
    int64_t inner = shape_stride(shape, axis), count = shape_size(&indices->shape);
    int64_t length = shape->dims[axis];
    int64_t row = (int64_t)graph_constant_element(indices, index / inner % count);
    return (index / inner / count * length + (row < 0 ? row + length : row)) * inner +
           index % inner;
}

static Element behind_concat(const Graph *graph, const Node *concat, int64_t index) {
    const Shape *shape = graph_shape(graph, concat->output);
    int64_t blocks = shape_span(shape, 0, concat->attributes.axis),
            size = shape_size(shape) / blocks;
    int64_t rest = index % size;
    for (size_t slot = 0;; slot++) {
        int64_t part = graph_size(graph, match_input(concat, slot)) / blocks;
        if (rest < part)
            return (Element){index / size * part + rest, match_input(concat, slot)};
        rest -= part;
    }
}

Element elements_behind(const Graph *graph, const Node *move, int64_t index) {
    const Attributes *own = &move->attributes;
    ValueId x = match_input(move, 0);
    const Shape *shape = graph_shape(graph, x);
    switch (move->op) {
    case OP_CONCAT: return behind_concat(graph, move, index);
    case OP_SLICE: return (Element){behind_slice(shape, &own->slice, index), x};
    case OP_TRANSPOSE: return (Element){behind_transpose(shape, own->perm, index), x};
    case OP_EXPAND: return (Element){shape_broadcast_index(shape, &own->shape, index), x};
    case OP_GATHER:
        return (Element){
            behind_gather(shape, own->axis, graph_value(graph, match_input(move, 1)), index), x};
    default: return (Element){index, x};
    }
}

Element elements_origin(const Graph *graph, Element element) {
    for (;;) {
        const Node *move = elements_move(graph, element.value);
        move = move ? move : match_op(graph, element.value, OP_EXPAND);
        if (!move)
            return element;
        element = elements_behind(graph, move, element.index);
    }
}

Element elements_operand(const Graph *graph, Element result, size_t slot) {
    ValueId operand = match_input(graph_producer(graph, result.value), slot);
    int64_t index = shape_broadcast_index(graph_shape(graph, operand),
                                          graph_shape(graph, result.value), result.index);
    return elements_origin(graph, (Element){index, operand});
}

// Concats of Concats can have very many paths, so the search has a budget.
enum { MAX_VISITS = 1024 };

static ValueId source_within(const Graph *graph, ValueId id, int *budget) {
    const Node *move = elements_move(graph, id);
    if (!move || --*budget < 0)
        return id;
    ValueId source = source_within(graph, match_input(move, 0), budget);
    for (size_t slot = 1; slot < elements_input_count(move); slot++)
        if (source_within(graph, match_input(move, slot), budget) != source)
            return id;
    return source;
}

ValueId elements_source(const Graph *graph, ValueId id) {
    int budget = MAX_VISITS;
    ValueId source = source_within(graph, id, &budget);
    return budget < 0 ? match_root(graph, id) : source;
}
