// Integer inputs that are compared or turned into floats, as an attention mask is.
#include "expr/ids.h"
#include "lift/region_nodes.h"
#include "lift/typed_inputs.h"

// One function of all the integers of one input.
typedef struct {
    Lifter *lifter;
    IdFunction function;
    Tag first_word;
    size_t words_each;
    ValueId ids;
} IntegerMap;

static bool find_ids(Lifter *lifter, Expr node, IntegerMap *map) {
    *map = (IntegerMap){lifter, ids_function_of_node(lifter->formula, node),
                        .first_word = tensor_of(lifter->tensors, node.a)->first};
    map->function.values = piecewise_straighten(map->function.values);
    size_t size = map->function.is_wide ? 8 : 0;
    Tag first = piecewise_is_total(&map->function.values)
                    ? typed_inputs_ids(lifter, map->first_word, &size)
                    : TAG_ZERO;
    if (first == TAG_ZERO)
        return false;
    map->words_each = size / 4;
    map->ids = tensor_of(lifter->tensors, first)->value;
    // The program may look at only the lower half of each.
    if (size == 8 && !map->function.is_wide)
        map->ids = lifter_add(lifter, OP_CAST, &(Attributes){.to = TYPE_INT32}, map->ids);
    return true;
}

static ValueId scalar(const IntegerMap *map, Wide number) {
    return graph_add_scalar(map->lifter->graph, map->lifter->type, (double)number);
}

static ValueId compare(const IntegerMap *map, Op op, int64_t bound) {
    return ids_with_number(map->lifter, op, map->ids, bound);
}

// Whether the function is one number for all integers but one.
static bool singles_one_out(const Piecewise *values) {
    const Piece *pieces = values->pieces;
    return values->count == 3 && pieces[2].first == pieces[1].first + 1 && pieces[0].slope == 0 &&
           pieces[2].slope == 0 && pieces[0].offset == pieces[2].offset;
}

static ValueId build_line(const IntegerMap *map, const Piece *piece) {
    Graph *graph = map->lifter->graph;
    ValueId offset = scalar(map, piece->offset);
    if (piece->slope == 0)
        return offset;
    ValueId line = lifter_node(map->lifter, OP_CAST, &map->ids, 1, NULL);
    if (piece->slope != 1)
        line = graph_add_binary(graph, OP_MUL, line, scalar(map, piece->slope));
    return piece->offset == 0 ? line : graph_add_binary(graph, OP_ADD, line, offset);
}

static ValueId build_number(const IntegerMap *map) {
    const Piecewise *values = &map->function.values;
    const Piece *pieces = values->pieces;
    if (singles_one_out(values))
        return lifter_add(map->lifter, OP_WHERE, NULL, compare(map, OP_EQUAL, pieces[1].first),
                          scalar(map, piece_value(pieces + 1, pieces[1].first)),
                          build_line(map, pieces));
    ValueId result = build_line(map, &pieces[values->count - 1]);
    for (int i = values->count - 1; i-- > 0;)
        result = lifter_add(map->lifter, OP_WHERE, NULL, compare(map, OP_LESS, pieces[i + 1].first),
                            build_line(map, &pieces[i]), result);
    return result;
}

// For a function that is 1 or 0. The result may be its opposite.
static ValueId build_test(const IntegerMap *map, bool *is_opposite) {
    const Piecewise *values = &map->function.values;
    if (singles_one_out(values) || (values->count == 2 && piecewise_is_steps(values))) {
        *is_opposite = (values->pieces[0].offset != 0) == (values->count == 3);
        return compare(map, values->count == 3 ? OP_EQUAL : OP_LESS, values->pieces[1].first);
    }
    *is_opposite = true;
    return lifter_add(map->lifter, OP_EQUAL, NULL, build_number(map), scalar(map, 0));
}

// Replaces each node by its element. `opposites` is given for tests.
static void lift_nodes(Lifter *lifter, Tag *tags, Keyed *order, size_t count, bool *opposites) {
    FOR_EACH_GROUP (lifter, group, order, count) {
        IntegerMap map;
        bool is_opposite = false;
        Tag first = TAG_ZERO;
        if (find_ids(lifter, formula_expr(lifter->formula, tags[group.items[0].item]), &map)) {
            ValueId value = opposites ? build_test(&map, &is_opposite) : build_number(&map);
            Attributes whole = {.shape = lifter_shape(lifter, map.ids)};
            if (value == NO_VALUE || graph_value(lifter->graph, value)->kind == VALUE_CONSTANT)
                value = lifter_node(lifter, OP_EXPAND, &value, 1, &whole);
            first = lifter_elements(lifter, value, false);
        }
        for (size_t i = 0; i < group.count; i++) {
            Tag *tag = &tags[group.items[i].item];
            size_t word = formula_expr(lifter->formula, *tag).a - map.first_word;
            *tag = first && word % map.words_each == 0 ? first + (Tag)(word / map.words_each)
                                                       : unlifted(UNLIFTED_ELEMENTWISE);
            if (opposites)
                opposites[group.items[i].item] = is_opposite;
        }
    }
}

static Keyed by_function(const Lifter *lifter, Tag node, size_t item) {
    Expr expression = formula_expr(lifter->formula, node);
    return (Keyed){(uint64_t)tensor_number(lifter->tensors, expression.a) << 32 | expression.b,
                   (uint32_t)item};
}

void integers_lift_numbers(RegionNodes *nodes, const Keyed *members, size_t count) {
    Lifter *lifter = nodes->lifter;
    Tag *tags = scratch(lifter, Tag, count);
    Keyed *order = scratch(lifter, Keyed, count);
    for (size_t i = 0; i < count; i++)
        order[i] = by_function(lifter, tags[i] = FIRST_NODE + members[i].item, i);
    lift_nodes(lifter, tags, order, count, NULL);
    for (size_t i = 0; i < count; i++)
        nodes->states[members[i].item] = tags[i];
}

// A test of a word's sign looks like a float's, until a lookup has shown that the word is an id.
static Tag as_integer_test(Lifter *lifter, Tag test) {
    Formula *formula = lifter->formula;
    if (!tag_is_node(test) || formula_op(formula, test) != EXPR_LESS)
        return test;
    Expr less = formula_expr(formula, test);
    if (less.b != TAG_ZERO || !ids_is_small(formula, less.a))
        return test;
    const Tensors *tensors = lifter->tensors;
    FOR_EACH (const TypedInput *, input, &tensors->typed_inputs) {
        if (input->type != TYPE_INT32 || input->words != tensor_of(tensors, less.a)->value)
            continue;
        IdFunction sign = {less.a, false,
                           piecewise_less(piecewise_line(1, 0), piecewise_constant(0))};
        return ids_integer(formula, &sign, 0);
    }
    return test;
}

void integers_lift_tests(Lifter *lifter, const Keyed *members, size_t count, Tag *const tables[3]) {
    Keyed *order = NULL;
    size_t found = 0;
    for (size_t i = 0; ids_exist(lifter->formula) && i < count; i++) {
        Tag test = as_integer_test(lifter, lifter->formula->nodes.items[members[i].item].a);
        if (formula_op(lifter->formula, test) != EXPR_INTEGER)
            continue;
        order = order ? order : scratch(lifter, Keyed, count);
        order[found++] = by_function(lifter, tables[0][i] = test, i);
    }
    if (found == 0)
        return;
    bool *opposites = scratch(lifter, bool, count);
    lift_nodes(lifter, tables[0], order, found, opposites);
    for (size_t i = 0; i < count; i++) {
        Tag yes = tables[1 + opposites[i]][i];
        tables[2][i] = tables[2 - opposites[i]][i];
        tables[1][i] = yes;
    }
}
