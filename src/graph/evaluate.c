#include "graph/evaluate.h"

#include "graph/blas.h"
#include "graph/infer.h"
#include "graph/kernels/kernels.h"
#include "support/deadline.h"

typedef struct {
    void *numbers[2]; // by Precision
    bool is_given;    // its own numbers are exact, so widening them gives the float64 ones
    uint64_t seen_by; // the last plan that reached the value
    size_t last_step; // of that plan that needs it
} Slot;

typedef struct {
    ValueId value;
    size_t next_input;
} Visit;

struct Evaluator {
    const Graph *graph;
    Slot *slots;
    // The current plan: the values to compute, in order. The arrays have room for every value.
    uint64_t plan_number;
    ValueId *plan;
    size_t plan_length;
    Visit *stack;
    Disturbance disturbance;
    Recycler *recycler; // NULL if the caller frees the result
};

Evaluator *evaluator_new(const Graph *graph, Error *error) {
    blas_prepare();
    Evaluator *evaluator = calloc(1, sizeof *evaluator);
    if (evaluator) {
        size_t room = graph->values.count;
        *evaluator = (Evaluator){.graph = graph,
                                 .slots = array_new(Slot, room),
                                 .plan = array_new(ValueId, room),
                                 .stack = array_new(Visit, room),
                                 .recycler = array_new(Recycler, 1)};
        if (evaluator->slots && evaluator->plan && evaluator->stack && evaluator->recycler)
            return evaluator;
    }
    evaluator_free(evaluator);
    (void)error_no_memory(error);
    return NULL;
}

void evaluator_free(Evaluator *evaluator) {
    if (!evaluator)
        return;
    if (evaluator->slots)
        evaluator_forget_all(evaluator);
    if (evaluator->recycler)
        recycler_free(evaluator->recycler);
    free(evaluator->recycler);
    free(evaluator->slots);
    free(evaluator->plan);
    free(evaluator->stack);
    free(evaluator);
}

static bool exists(const Evaluator *evaluator, ValueId value) {
    return value >= 0 && (size_t)value < evaluator->graph->values.count;
}

void evaluator_forget(Evaluator *evaluator, ValueId value) {
    if (!exists(evaluator, value))
        return;
    Slot *slot = &evaluator->slots[value];
    recycler_give(evaluator->recycler, slot->numbers[PRECISION_OWN]);
    recycler_give(evaluator->recycler, slot->numbers[PRECISION_FLOAT64]);
    *slot = (Slot){0};
}

void evaluator_forget_all(Evaluator *evaluator) {
    for (ValueId value = 0; exists(evaluator, value); value++)
        evaluator_forget(evaluator, value);
}

void evaluator_disturb(Evaluator *evaluator, Disturbance disturbance) {
    evaluator->disturbance = disturbance;
    for (ValueId value = 0; exists(evaluator, value); value++) {
        recycler_give(evaluator->recycler, evaluator->slots[value].numbers[PRECISION_FLOAT64]);
        evaluator->slots[value].numbers[PRECISION_FLOAT64] = NULL;
    }
}

static void disturb(const Evaluator *evaluator, ValueId value, bool is_given, Precision precision,
                    void *numbers) {
    if (numbers && precision == PRECISION_FLOAT64 && evaluator->disturbance.apply &&
        type_is_float(graph_type(evaluator->graph, value)))
        evaluator->disturbance.apply(evaluator->disturbance.context, value, is_given, numbers);
}

static void *allocate(const Evaluator *evaluator, const Value *value, ElementType type,
                      Error *error) {
    void *numbers = recycler_take(evaluator->recycler, shape_size(&value->shape) * type_size(type));
    if (!numbers)
        (void)error_no_memory(error);
    return numbers;
}

// A copy of the value's numbers, which have the type `from`.
static void *cast_copy(const Evaluator *evaluator, const Value *value, ElementType to,
                       ElementType from, const void *numbers, Error *error) {
    void *copy = allocate(evaluator, value, to, error);
    if (copy)
        elements_cast(to, copy, from, numbers, shape_size(&value->shape));
    return copy;
}

bool evaluator_set(Evaluator *evaluator, ValueId value, const void *numbers, Error *error) {
    const Value *target = exists(evaluator, value) ? graph_value(evaluator->graph, value) : NULL;
    if (!target || target->kind == VALUE_CONSTANT)
        return error_set(error, ERROR_INTERNAL, "value %d cannot be set", value);
    void *copy = cast_copy(evaluator, target, target->type, target->type, numbers, error);
    if (!copy)
        return false;
    evaluator_forget(evaluator, value);
    evaluator->slots[value] = (Slot){.numbers[PRECISION_OWN] = copy, .is_given = true};
    return true;
}

static bool has_numbers(const Evaluator *evaluator, ValueId id, Precision precision) {
    const Slot *slot = &evaluator->slots[id];
    return slot->is_given || slot->numbers[precision] || graph_value(evaluator->graph, id)->data;
}

static bool can_compute(const Graph *graph, ValueId id, Error *error) {
    const Node *node = graph_producer(graph, id);
    if (!node)
        return error_set(error, ERROR_MISFIT, "value %d has no numbers", id);
    if (node->op == OP_PLACEHOLDER)
        return error_set(error, ERROR_MISFIT, "value %d comes from a placeholder", id);
    // Kernels trust their shapes, and a node that a rewrite left unused is no longer well formed.
    return infer_check(graph, node, error);
}

static bool extend_plan(Evaluator *evaluator, ValueId goal, Precision precision, Error *error) {
    const Graph *graph = evaluator->graph;
    if (!exists(evaluator, goal))
        return error_set(error, ERROR_INTERNAL, "value %d does not exist", goal);
    size_t depth = 0;
    for (ValueId next = goal; next != NO_VALUE;) {
        Slot *slot = &evaluator->slots[next];
        if (slot->seen_by != evaluator->plan_number && !has_numbers(evaluator, next, precision)) {
            if (!can_compute(graph, next, error))
                return false;
            slot->seen_by = evaluator->plan_number;
            evaluator->stack[depth++] = (Visit){next, 0};
        }
        for (next = NO_VALUE; depth && next == NO_VALUE;) {
            Visit *visit = &evaluator->stack[depth - 1];
            const Node *node = graph_node(graph, graph_value(graph, visit->value)->producer);
            if (visit->next_input < node->inputs.count)
                next = node->inputs.items[visit->next_input++];
            else
                evaluator->plan[evaluator->plan_length++] = evaluator->stack[--depth].value;
        }
    }
    return true;
}

static bool make_plan(Evaluator *evaluator, const ValueId *goals, size_t count, Precision precision,
                      Error *error) {
    evaluator->plan_number++;
    evaluator->plan_length = 0;
    for (size_t i = 0; i < count; i++)
        if (!extend_plan(evaluator, goals[i], precision, error))
            return false;
    return true;
}

// The numbers that the value has now. In PRECISION_FLOAT64, a constant or a given value has only
// those of its own type.
static Operand stored(const Evaluator *evaluator, ValueId id, Precision precision) {
    const Value *value = graph_value(evaluator->graph, id);
    if (value->data)
        return (Operand){&value->shape, value->type, value->data};
    const Slot *slot = &evaluator->slots[id];
    precision = slot->is_given && !slot->numbers[precision] ? PRECISION_OWN : precision;
    return (Operand){&value->shape, evaluator_type(value->type, precision),
                     slot->numbers[precision]};
}

// The value's numbers in `type`. `copy` gets what the caller must give back to the recycler.
static bool fetch(const Evaluator *evaluator, ValueId id, Precision precision, ElementType type,
                  Operand *operand, void **copy, Error *error) {
    const Value *value = graph_value(evaluator->graph, id);
    *operand = stored(evaluator, id, precision);
    if (!operand->numbers)
        return error_set(error, ERROR_INTERNAL, "value %d depends on itself", id);
    // Each use of a given value in float64 gets a copy, for a disturbance to change.
    bool is_given = !value->data && !evaluator->slots[id].numbers[precision];
    if (operand->type == type && !is_given)
        return true;
    *copy = cast_copy(evaluator, value, type, operand->type, operand->numbers, error);
    *operand = (Operand){&value->shape, type, *copy};
    if (is_given)
        disturb(evaluator, id, true, precision, *copy);
    return *copy != NULL;
}

// The type in which the node's kernel has a value of `type`. No kernel computes in 16-bit floats.
static ElementType kernel_type(const Node *node, ElementType type, Precision precision) {
    type = evaluator_type(type, precision);
    return type_is_short_float(type) && !op_has(node->op, OP_TAKES_ANY_TYPE) ? TYPE_FLOAT32 : type;
}

static void *compute(const Evaluator *evaluator, const Node *node, Precision precision,
                     Error *error) {
    const Value *output = graph_value(evaluator->graph, node->output);
    size_t count = node->inputs.count;
    // A Cast rounds in either precision: that is its meaning, and no noise.
    ElementType type =
        node->op == OP_CAST ? output->type : kernel_type(node, output->type, precision);
    AUTO_FREE Operand *operands = array_new(Operand, count);
    AUTO_FREE void **copies = array_new(void *, count);
    void *result = allocate(evaluator, output, type, error);
    bool ok = (operands && copies && result) || error_no_memory(error);
    for (size_t slot = 0; ok && slot < count; slot++) {
        ValueId id = node->inputs.items[slot];
        const Value *value = graph_value(evaluator->graph, id);
        bool stays = value->data && value->type == TYPE_FLOAT32 && kernels_widen(node->op, slot);
        ok = fetch(evaluator, id, precision,
                   stays ? value->type : kernel_type(node, value->type, precision), &operands[slot],
                   &copies[slot], error);
    }
    ok = ok && kernels_run((KernelCall){node->op, &node->attributes, operands, count,
                                        &output->shape, type, result, evaluator->recycler, error});
    for (size_t slot = 0; copies && slot < count; slot++)
        recycler_give(evaluator->recycler, copies[slot]);
    ElementType wanted = evaluator_type(output->type, precision);
    if (ok && wanted == type)
        return result;
    void *converted = ok ? cast_copy(evaluator, output, wanted, type, result, error) : NULL;
    recycler_give(evaluator->recycler, result);
    return converted;
}

void *evaluate_on_constants(const Graph *graph, const Node *node, Error *error) {
    blas_prepare();
    return compute(&(Evaluator){.graph = graph}, node, PRECISION_OWN, error);
}

static const Node *node_of_step(const Evaluator *evaluator, size_t step) {
    return graph_producer(evaluator->graph, evaluator->plan[step]);
}

static bool run_step(Evaluator *evaluator, size_t step, Precision precision, Error *error) {
    void *numbers = compute(evaluator, node_of_step(evaluator, step), precision, error);
    disturb(evaluator, evaluator->plan[step], false, precision, numbers);
    evaluator->slots[evaluator->plan[step]].numbers[precision] = numbers;
    return numbers;
}

// Frees the operands that the plan has computed and needs no more.
static void release_operands(Evaluator *evaluator, size_t step, Precision precision) {
    FOR_EACH (const ValueId *, input, &node_of_step(evaluator, step)->inputs) {
        Slot *slot = &evaluator->slots[*input];
        if (slot->seen_by == evaluator->plan_number && slot->last_step == step) {
            recycler_give(evaluator->recycler, slot->numbers[precision]);
            slot->numbers[precision] = NULL;
        }
    }
}

bool evaluator_compute(Evaluator *evaluator, const ValueId *values, size_t count,
                       Precision precision, Error *error) {
    if (!make_plan(evaluator, values, count, precision, error))
        return false;
    for (size_t step = 0; step < evaluator->plan_length; step++)
        FOR_EACH (const ValueId *, input, &node_of_step(evaluator, step)->inputs)
            evaluator->slots[*input].last_step = step;
    for (size_t i = 0; i < count; i++)
        evaluator->slots[values[i]].last_step = SIZE_MAX;
    for (size_t step = 0; step < evaluator->plan_length; step++) {
        if (!deadline_is_kept(error) || !run_step(evaluator, step, precision, error))
            return false;
        release_operands(evaluator, step, precision);
    }
    return true;
}

const void *evaluator_get(Evaluator *evaluator, ValueId value, Precision precision, Error *error) {
    if (!make_plan(evaluator, &value, 1, precision, error))
        return NULL;
    for (size_t step = 0; step < evaluator->plan_length; step++)
        if (!run_step(evaluator, step, precision, error))
            return NULL;
    Operand operand;
    ElementType type = evaluator_type(graph_type(evaluator->graph, value), precision);
    void **kept = &evaluator->slots[value].numbers[precision];
    if (*kept)
        return *kept;
    return fetch(evaluator, value, precision, type, &operand, kept, error) ? operand.numbers : NULL;
}

bool evaluator_list(Evaluator *evaluator, const ValueId *values, size_t count, Precision precision,
                    double *numbers, Error *error) {
    if (!evaluator_compute(evaluator, values, count, precision, error))
        return false;
    for (size_t i = 0; i < count; i++) {
        const Value *value = graph_value(evaluator->graph, values[i]);
        const void *elements = evaluator_get(evaluator, values[i], precision, error);
        if (!elements)
            return false;
        elements_cast(TYPE_FLOAT64, numbers, evaluator_type(value->type, precision), elements,
                      shape_size(&value->shape));
        numbers += shape_size(&value->shape);
    }
    return true;
}

bool evaluator_can_get(Evaluator *evaluator, ValueId value) {
    Error ignored = {0};
    return make_plan(evaluator, &value, 1, PRECISION_OWN, &ignored) &&
           make_plan(evaluator, &value, 1, PRECISION_FLOAT64, &ignored);
}
