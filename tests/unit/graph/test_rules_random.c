// Random graphs in which every node takes a random view of its operands. Whatever the rules make of
// them, no value may change its contents.
#include "fixture.h"

enum { GRAPHS = 1500, STEPS = 12, LARGEST = 200 };

typedef struct {
    Graph *graph;
    uint32_t seed;
    ValueList values;
} Maker;

static int below(Maker *maker, int64_t limit) {
    return (int)(random_fraction(&maker->seed) * (float)limit);
}

static Shape shape_of(const Maker *maker, ValueId id) {
    return graph_value(maker->graph, id)->shape;
}

static int64_t size_of(const Maker *maker, ValueId id) {
    return shape_size(&graph_value(maker->graph, id)->shape);
}

static ValueId random_view(Maker *maker, ValueId x, int rank) {
    if (shape_of(maker, x).rank == rank && below(maker, 2))
        return x;
    Shape shape = shape_with_rank(&SHAPE(1), rank);
    int first = rank > 1 && below(maker, 4);
    for (int64_t rest = size_of(maker, x), factor = 2; rest > 1; factor++)
        for (; rest % factor == 0; rest /= factor)
            shape.dims[first + below(maker, rank - first)] *= factor;
    return graph_add_reshape(maker->graph, x, shape);
}

// An earlier value of that size if there is one and chance allows, or else a constant.
static ValueId partner(Maker *maker, Shape shape) {
    for (size_t i = 0; i < maker->values.count; i++)
        if (size_of(maker, maker->values.items[i]) == shape_size(&shape) && below(maker, 2))
            return graph_add_reshape(maker->graph, maker->values.items[i], shape);
    return weights(maker->graph, shape);
}

static ValueId random_binary(Maker *maker, ValueId x) {
    static const Op OPS[] = {OP_ADD, OP_SUB, OP_MUL, OP_MAX, OP_MIN};
    static const float NUMBERS[] = {0, 1, -1, 0.25f};
    Shape shape = shape_of(maker, x);
    for (int axis = 0; axis < shape.rank; axis++)
        if (below(maker, 2))
            shape.dims[axis] = 1;
    ValueId y = below(maker, 3)
                    ? partner(maker, shape)
                    : graph_add_scalar(maker->graph, TYPE_FLOAT32, NUMBERS[below(maker, 4)]);
    bool swaps = below(maker, 2);
    return graph_add_binary(maker->graph, OPS[below(maker, 5)], swaps ? y : x, swaps ? x : y);
}

static ValueId random_slice(Maker *maker, ValueId x, int axis) {
    Shape shape = shape_of(maker, x);
    SliceRange range = {0};
    for (int i = 0; i < shape.rank; i++) {
        range.step[i] = 1;
        range.count[i] = shape.dims[i];
    }
    range.start[axis] = below(maker, shape.dims[axis]);
    range.step[axis] = below(maker, 3) ? 1 : below(maker, 2) ? 2 : -1;
    range.count[axis] = range.step[axis] < 0
                            ? range.start[axis] + 1
                            : (shape.dims[axis] - 1 - range.start[axis]) / range.step[axis] + 1;
    return apply(maker->graph, OP_SLICE, x, (Attributes){.slice = range});
}

static ValueId random_move(Maker *maker, ValueId x, int axis) {
    Shape shape = shape_of(maker, x);
    Attributes attributes = {.axis = axis, .perm = {0, 1, 2, 3}};
    switch (below(maker, 4)) {
    case 0: return random_slice(maker, x, axis);
    case 1: return concat(maker->graph, axis, x, partner(maker, shape));
    case 2:
        attributes.perm[axis] = shape.rank - 1;
        attributes.perm[shape.rank - 1] = axis;
        return apply(maker->graph, OP_TRANSPOSE, x, attributes);
    default: break;
    }
    ValueId indices = graph_add_constant(maker->graph, TYPE_INT64, SHAPE(2));
    *(int64_t *)graph_value(maker->graph, indices)->data = below(maker, shape.dims[axis]);
    return graph_add_node(maker->graph, OP_GATHER, (ValueId[]){x, indices}, 2, &attributes);
}

static ValueId random_layer(Maker *maker, ValueId x) {
    x = random_view(maker, x, 4);
    Attributes pool = {.window = square_window(3, 1, 1)};
    switch (below(maker, 5)) {
    case 0: return gemm(maker->graph, x, 1 + below(maker, 4));
    case 1: return with_number(maker->graph, OP_DIV, apply(maker->graph, OP_SUM_POOL, x, pool), 9);
    default:
        return conv(maker->graph, x, shape_of(maker, x), 1 + below(maker, 4),
                    below(maker, 3) ? 1 : 3);
    }
}

static ValueId random_step(Maker *maker, ValueId x) {
    Graph *graph = maker->graph;
    int rank = 1 + below(maker, 4), axis = below(maker, rank);
    unsigned axes = 1 + below(maker, (1 << rank) - 1);
    x = random_view(maker, x, rank);
    switch (below(maker, 12)) {
    case 0: return reduce(graph, (Op)(OP_REDUCE_SUM + below(maker, 4)), x, axes);
    case 1:
        x = graph_add_unary(graph, OP_EXP, graph_add_unary(graph, OP_TANH, x));
        return graph_add_binary(graph, OP_DIV, x, reduce(graph, OP_REDUCE_SUM, x, axes));
    case 2:
    case 3: return random_move(maker, x, axis);
    case 4:
    case 5:
    case 6: return random_layer(maker, x);
    default: return random_binary(maker, x);
    }
}

static void contents_never_change(void **state) {
    Maker maker = {.graph = *state, .seed = 1};
    for (int i = 0; i < GRAPHS; i++) {
        ValueId y = graph_add_input(maker.graph, below(&maker, 2) ? SHAPE(36) : SHAPE(1, 3, 2, 6));
        graph_value(maker.graph, y)->shape_is_fixed = below(&maker, 4) == 0;
        maker.values.count = 0;
        for (int step = 0; step < STEPS && size_of(&maker, y) < LARGEST; step++) {
            assert_true(list_push(&maker.values, y));
            if (below(&maker, 5) == 0)
                y = maker.values.items[below(&maker, step + 1)];
            y = random_step(&maker, y);
            assert_int_not_equal(y, NO_VALUE);
        }
        expect_rewrite(maker.graph, y, NULL);
    }
    list_free(&maker.values);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        GRAPH_TEST(contents_never_change),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
