// Operators that take one element from each operand. The result has the coordinates of its main
// operand, the one with the most different elements.
#include "lift/spelling.h"

enum { MAX_ARITY = 3, MAX_LAYERS = 8, MAX_CHOICES = 24, FEW_USES = 4 };

// Computations whose operands are of the same tensors.
typedef struct {
    Lifter *lifter;
    Op op;
    int arity, main;
    const Tag *const *operands;
    Tag *results;
    Keyed *members; // by the main operand's element
    size_t count;
    // An element of the main operand may be used several times, with different other operands.
    uint32_t *element_of, *use_of; // for each member
    size_t element_count;
    uint32_t fewest_uses, most_uses;
} Group;

static size_t sort_by_operand(Group *group, int operand) {
    for (size_t i = 0; i < group->count; i++)
        group->members[i].key = group->operands[operand][group->members[i].item];
    sort_keyed(group->lifter, group->members, group->count);
    size_t distinct = 0;
    for (size_t i = 0; i < group->count; i = keyed_run_end(group->members, i, group->count))
        distinct++;
    return distinct;
}

static void choose_main(Group *group) {
    int sorted_by = 0;
    for (int k = 0; k < group->arity && group->element_count < group->count; k++) {
        if (!tag_is_dynamic(group->operands[k][group->members[0].item]))
            continue;
        size_t distinct = sort_by_operand(group, sorted_by = k);
        if (distinct > group->element_count) {
            group->element_count = distinct;
            group->main = k;
        }
    }
    if (sorted_by != group->main)
        sort_by_operand(group, group->main);
}

static bool computes_the_same(const Group *group, uint32_t a, uint32_t b) {
    const Formula *formula = group->lifter->formula;
    for (int k = 0; k < group->arity; k++) {
        Tag first = group->operands[k][a];
        Tag second = group->operands[k][b];
        if (first != second && (tag_is_dynamic(first) || formula_exact_bits(formula, first) !=
                                                             formula_exact_bits(formula, second)))
            return false;
    }
    return true;
}

static uint64_t use_key(const Group *group, uint32_t item) {
    const Formula *formula = group->lifter->formula;
    // A loop's tail has its own copies of a polynomial's coefficients, in another order.
    if (group->op == OP_WHERE &&
        !tag_is_dynamic(group->operands[1][item] | group->operands[2][item]))
        return (uint64_t)formula_bits(formula, group->operands[1][item]) << 32 |
               formula_bits(formula, group->operands[2][item]);
    uint64_t key = 0;
    for (int k = 0; k < group->arity; k++) {
        Tag tag = group->operands[k][item];
        if (k != group->main)
            key = key * 0x100000001U + (tag_is_dynamic(tag) ? tag : constant_rank(formula, tag));
    }
    return key;
}

static void number_uses(Group *group) {
    Keyed *members = group->members;
    bool is_used_once = true;
    for (size_t i = 1; i < group->count && is_used_once; i++)
        is_used_once = members[i].key != members[i - 1].key ||
                       computes_the_same(group, members[i].item, members[i - 1].item);
    group->fewest_uses = UINT32_MAX;
    uint32_t element = 0;
    for (size_t begin = 0, end; begin < group->count; begin = end, element++) {
        end = keyed_run_end(members, begin, group->count);
        for (size_t i = begin; !is_used_once && i < end; i++)
            members[i].key = use_key(group, members[i].item);
        if (!is_used_once)
            sort_keyed(group->lifter, members + begin, end - begin);
        uint32_t use = 0;
        for (size_t i = begin; i < end; i++) {
            use += i > begin && members[i].key != members[i - 1].key;
            group->element_of[i] = element;
            group->use_of[i] = use;
        }
        group->fewest_uses = (uint32_t)min_of(group->fewest_uses, use + 1);
        group->most_uses = (uint32_t)max_of(group->most_uses, use + 1);
    }
}

#define LEFT_OUT UINT32_MAX

// `places` says where each member goes in the result.
static void emit(const Group *group, const uint32_t *places, Shape shape) {
    Lifter *lifter = group->lifter;
    size_t size = (size_t)shape_size(&shape);
    Tag *tables = scratch(lifter, Tag, (size_t)group->arity * size);
    for (int k = 0; k < group->arity; k++)
        for (size_t i = 0; i < group->count; i++)
            if (places[i] != LEFT_OUT)
                tables[(size_t)k * size + places[i]] = group->operands[k][group->members[i].item];
    Shape unrefined = shape;
    for (int k = 0; k < group->arity; k++)
        if (k != group->main)
            broadcast_refine(lifter, tables + (size_t)k * size, &shape);
    ValueId inputs[MAX_ARITY];
    for (int k = 0; k < group->arity; k++)
        inputs[k] = broadcast_build(lifter, tables + (size_t)k * size, shape);
    ValueId value = lifter_node(lifter, group->op, inputs, (size_t)group->arity, NULL);
    // Equal constants can leave an axis with nothing to span it.
    if (shape_size(&graph_value(lifter->graph, value)->shape) != (int64_t)size)
        value = lifter_node(lifter, OP_EXPAND, &value, 1, &(Attributes){.shape = shape});
    bool shape_is_known =
        tensor_of(lifter->tensors, tables[(size_t)group->main * size])->shape_is_known;
    Tag first = lifter_elements(lifter, value, shape_is_known && shape.rank == unrefined.rank);
    for (size_t i = 0; i < group->count; i++)
        if (places[i] != LEFT_OUT)
            group->results[group->members[i].item] = first + places[i];
}

// Numbers the members that are their element's use number `use`, and returns their shape.
static Shape place_layer(const Group *group, uint32_t use, uint32_t *places) {
    Tag *elements = scratch(group->lifter, Tag, group->element_count);
    size_t count = 0;
    for (size_t i = 0; i < group->count; i++) {
        places[i] = LEFT_OUT;
        if (group->use_of[i] != use)
            continue;
        Tag element = group->operands[group->main][group->members[i].item];
        if (count == 0 || elements[count - 1] != element)
            elements[count++] = element;
        places[i] = (uint32_t)count - 1;
    }
    return view_natural_shape(group->lifter, elements, count);
}

// Whether this region has just computed the main operand, element by element. A few uses of that
// are the terms of a polynomial, and no channels.
static bool is_step_of_formula(const Group *group) {
    const Graph *graph = group->lifter->graph;
    Tag element = group->operands[group->main][group->members[0].item];
    const Value *value = graph_value(graph, tensor_of(group->lifter->tensors, element)->value);
    const Node *node = value->kind == VALUE_COMPUTED ? graph_node(graph, value->producer) : NULL;
    return node && node->region == graph->region && op_is_elementwise(node->op);
}

// Each element meets every value of another operand: the uses are a new axis.
static bool emit_outer(const Group *group, uint32_t *places) {
    Shape shape = place_layer(group, 0, places);
    int axis = shape.rank > 2 && shape.dims[1] == 1 ? 1 : shape.rank;
    if (group->fewest_uses != group->most_uses || axis == MAX_RANK ||
        (group->most_uses <= FEW_USES && (axis != 1 || is_step_of_formula(group))))
        return false;
    int64_t units[MAX_RANK];
    shape_strides(&shape, units);
    uint32_t inner = axis == shape.rank ? 1 : (uint32_t)units[axis];
    shape.rank += axis == shape.rank;
    shape.dims[axis] = group->most_uses;
    for (size_t i = 0; i < group->count; i++)
        places[i] = (group->element_of[i] / inner * group->most_uses + group->use_of[i]) * inner +
                    group->element_of[i] % inner;
    emit(group, places, shape);
    return true;
}

static const Tensor *operand_tensor(const Group *group, int operand) {
    Tag tag = group->operands[operand][group->members[0].item];
    return tag_is_dynamic(tag) ? tensor_of(group->lifter->tensors, tag) : NULL;
}

// The one place in `shape` at which broadcasting has all of the member's elements meet.
static uint32_t broadcast_place(const Group *group, uint32_t item, const Shape *shape) {
    int64_t at[MAX_RANK] = {0};
    unsigned placed = 0;
    for (int k = 0; k < group->arity; k++) {
        const Tensor *tensor = operand_tensor(group, k);
        Shape own = lifter_shape(group->lifter, tensor->value);
        own = shape_with_rank(&own, shape->rank);
        int64_t index = group->operands[k][item] - tensor->first;
        for (int axis = own.rank - 1; axis >= 0; index /= own.dims[axis--]) {
            if (own.dims[axis] == 1)
                continue;
            if (placed >> axis & 1 && at[axis] != index % own.dims[axis])
                return LEFT_OUT;
            at[axis] = index % own.dims[axis];
            placed |= 1U << axis;
        }
    }
    int64_t place = 0;
    for (int axis = 0; axis < shape->rank; axis++)
        place = place * shape->dims[axis] + at[axis];
    return (uint32_t)place;
}

// Each operand repeats along some axis, just as their own shapes would have it.
static bool emit_broadcast(const Group *group, uint32_t *places) {
    Shape shape = {0};
    for (int k = 0; k < group->arity; k++) {
        if (!operand_tensor(group, k))
            return false;
        Shape own = lifter_shape(group->lifter, operand_tensor(group, k)->value);
        if (!shape_broadcast(&shape, &own, &shape))
            return false;
    }
    if (group->fewest_uses != group->most_uses || !shape_is_sane(&shape) ||
        (size_t)shape_size(&shape) != group->element_count * group->most_uses)
        return false;
    for (size_t i = 0; i < group->count; i++) {
        places[i] = broadcast_place(group, group->members[i].item, &shape);
        if (places[i] == LEFT_OUT)
            return false;
    }
    emit(group, places, shape);
    return true;
}

// The compiler has left out the elements that a mask will hide. Where all get the same treatment,
// the whole tensor may as well.
static bool emit_whole(const Group *group) {
    Lifter *lifter = group->lifter;
    Tensor tensor = *operand_tensor(group, group->main);
    Shape shape = lifter_shape(lifter, tensor.value);
    if (group->most_uses > 1 || group->element_count == tensor.size || shape.rank < 2 ||
        3 * group->element_count < tensor.size || tensor.is_buffer)
        return false;
    ValueId inputs[MAX_ARITY];
    for (int k = 0; k < group->arity; k++) {
        const Tag *table = group->operands[k];
        Tag first = table[group->members[0].item];
        bool is_main = operand_tensor(group, k) && operand_tensor(group, k)->first == tensor.first;
        for (size_t i = 0; i < group->count; i++) {
            uint32_t item = group->members[i].item;
            if (is_main
                    ? table[item] != group->operands[group->main][item]
                    : tag_is_dynamic(first) || formula_exact_bits(lifter->formula, table[item]) !=
                                                   formula_exact_bits(lifter->formula, first))
                return false;
        }
        inputs[k] = is_main ? tensor.value : NO_VALUE;
    }
    Tag *elements = scratch(lifter, Tag, group->element_count);
    for (size_t i = 0; i < group->count; i++)
        elements[group->element_of[i]] = group->operands[group->main][group->members[i].item];
    Strides strides;
    if (strides_find(elements, group->element_count, &strides))
        return false;
    for (int k = 0; k < group->arity; k++)
        if (inputs[k] == NO_VALUE)
            inputs[k] = constants_weights(lifter, &group->operands[k][group->members[0].item],
                                          (Shape){0}, NULL);
    Tag first =
        lifter_elements(lifter, lifter_node(lifter, group->op, inputs, (size_t)group->arity, NULL),
                        tensor.shape_is_known);
    for (size_t i = 0; i < group->count; i++)
        group->results[group->members[i].item] =
            first + (elements[group->element_of[i]] - tensor.first);
    return true;
}

// A piecewise polynomial tests once, and picks each of its coefficients by that.
static bool picks_coefficients(const Group *group) {
    return group->op == OP_WHERE && group->most_uses <= MAX_CHOICES && !operand_tensor(group, 1) &&
           !operand_tensor(group, 2);
}

static void lift_group(Group *group) {
    Lifter *lifter = group->lifter;
    group->element_of = scratch(lifter, uint32_t, group->count);
    group->use_of = scratch(lifter, uint32_t, group->count);
    uint32_t *places = scratch(lifter, uint32_t, group->count);
    choose_main(group);
    number_uses(group);
    bool picks = picks_coefficients(group);
    if (group->most_uses > 1 && !picks &&
        (emit_broadcast(group, places) || emit_outer(group, places)))
        return;
    if (emit_whole(group))
        return;
    if (group->most_uses > MAX_LAYERS && !picks) {
        if (lifter->may_spell_out && group->count <= MAX_SPELLED_OPERANDS) {
            spell_out_elementwise(lifter, group->op, group->arity, group->operands, group->members,
                                  group->count, group->results);
            return;
        }
        for (size_t i = 0; i < group->count; i++)
            group->results[group->members[i].item] = unlifted(UNLIFTED_ELEMENTWISE);
        return;
    }
    for (uint32_t use = 0; use < group->most_uses; use++)
        emit(group, places, place_layer(group, use, places));
}

void elementwise_lift(Lifter *lifter, Op op, int arity, const Tag *const *operands, size_t count,
                      Tag *results) {
    enum { SOURCE_BITS = 21 };
    ArenaMark mark = arena_mark(&lifter->arena);
    Keyed *members = scratch(lifter, Keyed, count);
    size_t liftable = 0;
    for (size_t i = 0; i < count; i++) {
        uint64_t key = 0;
        Tag failure = TAG_ZERO;
        for (int k = 0; k < arity; k++) {
            Tag tag = operands[k][i];
            if (is_unlifted(tag))
                failure = tag;
            else
                key = key << SOURCE_BITS |
                      (tag_is_dynamic(tag) ? 1 + tensor_number(lifter->tensors, tag) : 0);
        }
        if (failure)
            results[i] = failure;
        else
            members[liftable++] = (Keyed){key, (uint32_t)i};
    }
    sort_keyed(lifter, members, liftable);
    for (size_t begin = 0, end; begin < liftable; begin = end) {
        end = keyed_run_end(members, begin, liftable);
        ArenaMark group_mark = arena_mark(&lifter->arena);
        lift_group(&(Group){.lifter = lifter,
                            .op = op,
                            .arity = arity,
                            .operands = operands,
                            .results = results,
                            .members = members + begin,
                            .count = end - begin});
        arena_release(&lifter->arena, group_mark);
    }
    arena_release(&lifter->arena, mark);
}
