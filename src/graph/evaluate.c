#include "graph/evaluate.h"

#include <string.h>

#include "graph/blas.h"
#include "graph/infer.h"
#include "graph/kernels/kernels.h"

typedef struct {
    void *numbers[2]; // by Precision
    bool is_given;    // the float32 numbers are exact, so widening them gives the float64 ones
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
        size_t room = graph->values.count + 1;
        *evaluator = (Evaluator){.graph = graph,
                                 .slots = calloc(room, sizeof(Slot)),
                                 .plan = calloc(room, sizeof(ValueId)),
                                 .stack = calloc(room, sizeof(Visit)),
                                 .recycler = calloc(1, sizeof(Recycler))};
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
    recycler_give(evaluator->recycler, slot->numbers[PRECISION_FLOAT32]);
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
    if (numbers && precision == PRECISION_FLOAT64 && evaluator->disturbance.apply)
        evaluator->disturbance.apply(evaluator->disturbance.context, value, is_given, numbers);
}

static void *allocate(const Evaluator *evaluator, const Value *value, Precision precision,
                      Error *error) {
    size_t element = precision == PRECISION_FLOAT32 ? sizeof(float) : sizeof(double);
    void *numbers = recycler_take(evaluator->recycler, shape_size(&value->shape) * element);
    if (!numbers)
        (void)error_no_memory(error);
    return numbers;
}

bool evaluator_set(Evaluator *evaluator, ValueId value, const float *numbers, Error *error) {
    const Value *target = exists(evaluator, value) ? graph_value(evaluator->graph, value) : NULL;
    if (!target || target->kind == VALUE_CONSTANT)
        return error_set(error, ERROR_INTERNAL, "value %d cannot be set", value);
    float *copy = allocate(evaluator, target, PRECISION_FLOAT32, error);
    if (!copy)
        return false;
    memcpy(copy, numbers, shape_size(&target->shape) * sizeof *copy);
    evaluator_forget(evaluator, value);
    evaluator->slots[value] = (Slot){.numbers[PRECISION_FLOAT32] = copy, .is_given = true};
    return true;
}

static bool has_numbers(const Evaluator *evaluator, ValueId id, Precision precision) {
    const Slot *slot = &evaluator->slots[id];
    return slot->is_given || slot->numbers[precision] || graph_value(evaluator->graph, id)->data;
}

static bool can_compute(const Graph *graph, ValueId id, Error *error) {
    const Value *value = graph_value(graph, id);
    if (value->kind != VALUE_COMPUTED)
        return error_set(error, ERROR_MISFIT, "value %d has no numbers", id);
    const Node *node = graph_node(graph, value->producer);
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

// A copy, in the given precision, of a constant or of a value that was set.
static void *convert(const Evaluator *evaluator, ValueId id, Precision precision, Error *error) {
    const Value *value = graph_value(evaluator->graph, id);
    const void *source = value->data;
    if (!source && evaluator->slots)
        source = evaluator->slots[id].numbers[PRECISION_FLOAT32];
    if (!source) {
        error_record(error, ERROR_INTERNAL, "value %d depends on itself", id);
        return NULL;
    }
    void *copy = allocate(evaluator, value, precision, error);
    int64_t size = shape_size(&value->shape);
    for (int64_t i = 0; copy && i < size; i++) {
        float number = value->data && value->type != TYPE_FLOAT32
                           ? (float)graph_constant_element(value, i)
                           : ((const float *)source)[i];
        if (precision == PRECISION_FLOAT32)
            ((float *)copy)[i] = number;
        else
            ((double *)copy)[i] = number;
    }
    if (!value->data)
        disturb(evaluator, id, true, precision, copy);
    return copy;
}

// NULL if the numbers need converting.
static const void *ready_numbers(const Evaluator *evaluator, ValueId id, Precision precision) {
    const Value *value = graph_value(evaluator->graph, id);
    if (value->data && value->type == TYPE_FLOAT32 && precision == PRECISION_FLOAT32)
        return value->data;
    return evaluator->slots ? evaluator->slots[id].numbers[precision] : NULL;
}

// `copy` gets what the caller must free after the kernel has run.
static bool make_operand(const Evaluator *evaluator, const Node *node, size_t slot,
                         Precision precision, Operand *operand, void **copy, Error *error) {
    ValueId id = node->inputs.items[slot];
    const Value *value = graph_value(evaluator->graph, id);
    *operand =
        (Operand){.shape = &value->shape, .numbers = ready_numbers(evaluator, id, precision)};
    if (node->op == OP_GATHER && slot == 1 && value->type == TYPE_INT64)
        operand->indices = value->data;
    if (operand->numbers || operand->indices)
        return true;
    if (value->data && value->type == TYPE_FLOAT32 && kernels_take_floats(node->op, slot)) {
        operand->floats = value->data;
        return true;
    }
    operand->numbers = *copy = convert(evaluator, id, precision, error);
    return *copy != NULL;
}

static void *compute(const Evaluator *evaluator, const Node *node, Precision precision,
                     Error *error) {
    const Value *value = graph_value(evaluator->graph, node->output);
    size_t count = node->inputs.count;
    Operand *operands = calloc(count, sizeof *operands);
    void **copies = calloc(count, sizeof *copies);
    void *result = allocate(evaluator, value, precision, error);
    bool ok = (operands && copies && result) || error_no_memory(error);
    for (size_t slot = 0; ok && slot < count; slot++)
        ok = make_operand(evaluator, node, slot, precision, &operands[slot], &copies[slot], error);
    if (ok && precision == PRECISION_FLOAT32)
        ok = kernels_run_float32(node, operands, &value->shape, result, evaluator->recycler, error);
    else if (ok)
        ok = kernels_run_float64(node, operands, &value->shape, result, evaluator->recycler, error);
    for (size_t slot = 0; copies && slot < count; slot++)
        recycler_give(evaluator->recycler, copies[slot]);
    free(copies);
    free(operands);
    if (ok)
        return result;
    recycler_give(evaluator->recycler, result);
    return NULL;
}

float *evaluate_on_constants(const Graph *graph, const Node *node, Error *error) {
    blas_prepare();
    return compute(&(Evaluator){.graph = graph}, node, PRECISION_FLOAT32, error);
}

static const Node *node_of_step(const Evaluator *evaluator, size_t step) {
    return graph_node(evaluator->graph,
                      graph_value(evaluator->graph, evaluator->plan[step])->producer);
}

static bool run_step(Evaluator *evaluator, size_t step, Precision precision, Error *error) {
    void *numbers = compute(evaluator, node_of_step(evaluator, step), precision, error);
    disturb(evaluator, evaluator->plan[step], false, precision, numbers);
    evaluator->slots[evaluator->plan[step]].numbers[precision] = numbers;
    return numbers;
}

// Frees the operands that the plan has computed and needs no more.
static void release_operands(Evaluator *evaluator, size_t step, Precision precision) {
    const ValueList *inputs = &node_of_step(evaluator, step)->inputs;
    for (size_t i = 0; i < inputs->count; i++) {
        Slot *slot = &evaluator->slots[inputs->items[i]];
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
    for (size_t step = 0; step < evaluator->plan_length; step++) {
        const ValueList *inputs = &node_of_step(evaluator, step)->inputs;
        for (size_t i = 0; i < inputs->count; i++)
            evaluator->slots[inputs->items[i]].last_step = step;
    }
    for (size_t i = 0; i < count; i++)
        evaluator->slots[values[i]].last_step = SIZE_MAX;
    for (size_t step = 0; step < evaluator->plan_length; step++) {
        if (!run_step(evaluator, step, precision, error))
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
    if (!ready_numbers(evaluator, value, precision))
        evaluator->slots[value].numbers[precision] = convert(evaluator, value, precision, error);
    return ready_numbers(evaluator, value, precision);
}

bool evaluator_can_get(Evaluator *evaluator, ValueId value) {
    Error ignored = {0};
    return make_plan(evaluator, &value, 1, PRECISION_FLOAT32, &ignored) &&
           make_plan(evaluator, &value, 1, PRECISION_FLOAT64, &ignored);
}
