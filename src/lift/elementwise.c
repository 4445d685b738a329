// Operators that take one element from each operand. The result has the coordinates of its main
// operand, the one with the most different elements.
#include "lift/lifter.h"

enum { MAX_ARITY = 3 };
// An element that is used several times in one level makes a new axis if it has more than FEW_USES.
// Otherwise each use is an operator of its own, up to MAX_LAYERS, or up to MAX_CHOICES for the
// coefficients of a piecewise polynomial.
enum { FEW_USES = 4, MAX_LAYERS = 8, MAX_CHOICES = 24 };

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
} Work;

static Tag operand_of(const Work *work, int operand, size_t member) {
    // NOLINTNEXTLINE(clang-analyzer-core.NullDereference): a Where has its three operands
    return work->operands[operand][work->members[member].item];
}

static size_t sort_by_operand(Work *work, int operand) {
    for (size_t i = 0; i < work->count; i++)
        work->members[i].key = operand_of(work, operand, i);
    return keyed_count_groups(work->lifter, work->members, work->count);
}

static void choose_main(Work *work) {
    int sorted_by = 0;
    for (int k = 0; k < work->arity && work->element_count < work->count; k++) {
        if (!tag_is_dynamic(operand_of(work, k, 0)))
            continue;
        size_t distinct = sort_by_operand(work, sorted_by = k);
        if (distinct > work->element_count) {
            work->element_count = distinct;
            work->main = k;
        }
    }
    if (sorted_by != work->main)
        sort_by_operand(work, work->main);
}

static bool computes_the_same(const Work *work, uint32_t a, uint32_t b) {
    const Formula *formula = work->lifter->formula;
    for (int k = 0; k < work->arity; k++) {
        Tag first = work->operands[k][a];
        Tag second = work->operands[k][b];
        if (first != second && (tag_is_dynamic(first) || formula_exact_bits(formula, first) !=
                                                             formula_exact_bits(formula, second)))
            return false;
    }
    return true;
}

static uint64_t use_key(const Work *work, uint32_t item) {
    const Formula *formula = work->lifter->formula;
    // A loop's tail has its own copies of a polynomial's coefficients, in another order.
    if (work->op == OP_WHERE && !tag_is_dynamic(work->operands[1][item] | work->operands[2][item]))
        return (uint64_t)formula_bits(formula, work->operands[1][item]) << 32 |
               formula_bits(formula, work->operands[2][item]);
    uint64_t key = 0;
    for (int k = 0; k < work->arity; k++) {
        Tag tag = work->operands[k][item];
        if (k != work->main)
            key = (key << 32) + key + (tag_is_dynamic(tag) ? tag : constant_rank(formula, tag));
    }
    return key;
}

static void number_uses(Work *work) {
    Keyed *members = work->members;
    bool is_used_once = true;
    for (size_t i = 1; i < work->count && is_used_once; i++)
        is_used_once = members[i].key != members[i - 1].key ||
                       computes_the_same(work, members[i].item, members[i - 1].item);
    work->fewest_uses = UINT32_MAX;
    uint32_t element = 0;
    FOR_EACH_GROUP (work->lifter, uses, members, work->count) {
        for (size_t i = 0; !is_used_once && i < uses.count; i++)
            uses.items[i].key = use_key(work, uses.items[i].item);
        if (!is_used_once)
            sort_keyed(work->lifter, uses.items, uses.count);
        uint32_t use = 0;
        for (Keyed *member = uses.items; member < uses.items + uses.count; member++) {
            use += member > uses.items && member->key != member[-1].key;
            work->element_of[member - members] = element;
            work->use_of[member - members] = use;
        }
        element++;
        work->fewest_uses = (uint32_t)min_of(work->fewest_uses, use + 1);
        work->most_uses = (uint32_t)max_of(work->most_uses, use + 1);
    }
}

#define LEFT_OUT UINT32_MAX

// `places` says where each member goes in the result.
static void emit(const Work *work, const uint32_t *places, Shape shape) {
    Lifter *lifter = work->lifter;
    size_t size = (size_t)shape_size(&shape);
    Tag *tables = scratch(lifter, Tag, (size_t)work->arity * size);
    for (int k = 0; k < work->arity; k++)
        for (size_t i = 0; i < work->count; i++)
            if (places[i] != LEFT_OUT)
                tables[(size_t)k * size + places[i]] = operand_of(work, k, i);
    Shape unrefined = shape;
    for (int k = 0; k < work->arity; k++)
        if (k != work->main)
            broadcast_refine(lifter, tables + (size_t)k * size, &shape);
    ValueId inputs[MAX_ARITY];
    for (int k = 0; k < work->arity; k++)
        inputs[k] = broadcast_build(lifter, tables + (size_t)k * size, shape);
    ValueId value = lifter_node(lifter, work->op, inputs, (size_t)work->arity, NULL);
    // Equal constants can leave an axis with nothing to span it.
    if (shape_size(&graph_value(lifter->graph, value)->shape) != (int64_t)size)
        value = lifter_node(lifter, OP_EXPAND, &value, 1, &(Attributes){.shape = shape});
    bool shape_is_known =
        tensor_of(lifter->tensors, tables[(size_t)work->main * size])->shape_is_known;
    Tag first = lifter_elements(lifter, value, shape_is_known && shape.rank == unrefined.rank);
    for (size_t i = 0; i < work->count; i++)
        if (places[i] != LEFT_OUT)
            work->results[work->members[i].item] = first + places[i];
}

// Numbers the members that are their element's use number `use`, and returns their shape.
static Shape place_layer(const Work *work, uint32_t use, uint32_t *places) {
    Tag *elements = scratch(work->lifter, Tag, work->element_count);
    size_t count = 0;
    for (size_t i = 0; i < work->count; i++) {
        places[i] = LEFT_OUT;
        if (work->use_of[i] != use)
            continue;
        Tag element = operand_of(work, work->main, i);
        if (count == 0 || elements[count - 1] != element)
            elements[count++] = element;
        places[i] = (uint32_t)count - 1;
    }
    return view_natural_shape(work->lifter, elements, count);
}

// Whether this region has just computed the main operand, element by element. A few uses of that
// are the terms of a polynomial, and no channels.
static bool is_step_of_formula(const Work *work) {
    const Tensor *main = tensor_of(work->lifter->tensors, operand_of(work, work->main, 0));
    const Node *node = producer_in_open_region(work->lifter->graph, main->value);
    return node && op_is_elementwise(node->op);
}

// Each element meets every value of another operand: the uses are a new axis.
static bool emit_outer(const Work *work, uint32_t *places) {
    Shape shape = place_layer(work, 0, places);
    int axis = shape.rank > 2 && shape.dims[1] == 1 ? 1 : shape.rank;
    if (work->fewest_uses != work->most_uses || axis == MAX_RANK ||
        (work->most_uses <= FEW_USES && (axis != 1 || is_step_of_formula(work))))
        return false;
    int64_t units[MAX_RANK];
    shape_strides(&shape, units);
    uint32_t inner = axis == shape.rank ? 1 : (uint32_t)units[axis];
    shape.rank += axis == shape.rank;
    shape.dims[axis] = work->most_uses;
    for (size_t i = 0; i < work->count; i++)
        places[i] = (work->element_of[i] / inner * work->most_uses + work->use_of[i]) * inner +
                    work->element_of[i] % inner;
    emit(work, places, shape);
    return true;
}

static const Tensor *operand_tensor(const Work *work, int operand) {
    Tag tag = operand_of(work, operand, 0);
    return tag_is_dynamic(tag) ? tensor_of(work->lifter->tensors, tag) : NULL;
}

// The one place in `shape` at which broadcasting has all of the member's elements meet.
static uint32_t broadcast_place(const Work *work, uint32_t item, const Shape *shape) {
    int64_t at[MAX_RANK] = {0};
    unsigned placed = 0;
    for (int k = 0; k < work->arity; k++) {
        const Tensor *tensor = operand_tensor(work, k);
        Shape own = lifter_shape(work->lifter, tensor->value);
        own = shape_with_rank(&own, shape->rank);
        int64_t index = work->operands[k][item] - tensor->first;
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
static bool emit_broadcast(const Work *work, uint32_t *places) {
    Shape shape = {0};
    for (int k = 0; k < work->arity; k++) {
        if (!operand_tensor(work, k))
            return false;
        Shape own = lifter_shape(work->lifter, operand_tensor(work, k)->value);
        if (!shape_broadcast(&shape, &own, &shape))
            return false;
    }
    if (work->fewest_uses != work->most_uses || !shape_is_sane(&shape) ||
        (size_t)shape_size(&shape) != work->element_count * work->most_uses)
        return false;
    for (size_t i = 0; i < work->count; i++) {
        places[i] = broadcast_place(work, work->members[i].item, &shape);
        if (places[i] == LEFT_OUT)
            return false;
    }
    emit(work, places, shape);
    return true;
}

// The compiler has left out the elements that a mask will hide: about half, and at most two thirds.
// Where all get the same treatment, the whole tensor may as well.
static bool emit_whole(const Work *work) {
    Lifter *lifter = work->lifter;
    Tensor tensor = *operand_tensor(work, work->main);
    Shape shape = lifter_shape(lifter, tensor.value);
    if (work->most_uses > 1 || work->element_count == tensor.size || shape.rank < 2 ||
        3 * work->element_count < tensor.size || tensor.is_buffer)
        return false;
    ValueId inputs[MAX_ARITY];
    for (int k = 0; k < work->arity; k++) {
        const Tag *table = work->operands[k];
        Tag first = table[work->members[0].item];
        bool is_main = operand_tensor(work, k) && operand_tensor(work, k)->first == tensor.first;
        for (size_t i = 0; i < work->count; i++) {
            uint32_t item = work->members[i].item;
            if (is_main
                    ? table[item] != work->operands[work->main][item]
                    : tag_is_dynamic(first) || formula_exact_bits(lifter->formula, table[item]) !=
                                                   formula_exact_bits(lifter->formula, first))
                return false;
        }
        inputs[k] = is_main ? tensor.value : NO_VALUE;
    }
    Tag *elements = scratch(lifter, Tag, work->element_count);
    for (size_t i = 0; i < work->count; i++)
        elements[work->element_of[i]] = operand_of(work, work->main, i);
    if (strides_find(elements, work->element_count, &(Strides){0}))
        return false;
    for (int k = 0; k < work->arity; k++)
        if (inputs[k] == NO_VALUE)
            inputs[k] = constants_weights(lifter, &work->operands[k][work->members[0].item],
                                          (Shape){0}, NULL);
    ValueId value = lifter_node(lifter, work->op, inputs, (size_t)work->arity, NULL);
    Tag first = lifter_elements(lifter, value, tensor.shape_is_known);
    for (size_t i = 0; i < work->count; i++)
        work->results[work->members[i].item] =
            first + (elements[work->element_of[i]] - tensor.first);
    return true;
}

// A piecewise polynomial tests once, and picks each of its coefficients by that.
static bool picks_coefficients(const Work *work) {
    return work->op == OP_WHERE && work->most_uses <= MAX_CHOICES && !operand_tensor(work, 1) &&
           !operand_tensor(work, 2);
}

static void lift_work(Work *work) {
    Lifter *lifter = work->lifter;
    SCRATCH_SCOPE(&lifter->arena);
    work->element_of = scratch(lifter, uint32_t, work->count);
    work->use_of = scratch(lifter, uint32_t, work->count);
    uint32_t *places = scratch(lifter, uint32_t, work->count);
    choose_main(work);
    number_uses(work);
    bool picks = picks_coefficients(work);
    if (work->most_uses > 1 && !picks && (emit_broadcast(work, places) || emit_outer(work, places)))
        return;
    if (emit_whole(work))
        return;
    if (work->most_uses > MAX_LAYERS && !picks) {
        if (lifter->may_spell_out && work->count <= MAX_SPELLED_OPERANDS) {
            spell_out_elementwise(lifter, work->op, work->arity, work->operands, work->members,
                                  work->count, work->results);
            return;
        }
        for (size_t i = 0; i < work->count; i++)
            work->results[work->members[i].item] = unlifted(UNLIFTED_ELEMENTWISE);
        return;
    }
    for (uint32_t use = 0; use < work->most_uses; use++)
        emit(work, places, place_layer(work, use, places));
}

void elementwise_lift(Lifter *lifter, Op op, int arity, const Tag *const *operands, size_t count,
                      Tag *results) {
    enum { SOURCE_BITS = 64 / MAX_ARITY };
    SCRATCH_SCOPE(&lifter->arena);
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
    FOR_EACH_GROUP (lifter, group, members, liftable)
        lift_work(
            &(Work){lifter, op, arity, 0, operands, results, group.items, .count = group.count});
}

Tag *elementwise_binary(Lifter *lifter, Op op, Tag *left, const Tag *right, size_t count) {
    elementwise_lift(lifter, op, 2, (const Tag *[]){left, right}, count, left);
    return left;
}
