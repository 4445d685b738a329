// The lifter may give some steps of a formula on a whole tensor and others on pieces of it, as when
// a loop's tail adds in another order. A curve is read through the moves between such steps, as if
// each step took its operands from one and the same element. Here that is checked.
#include <math.h>

#include "graph/rules/curve.h"
#include "graph/rules/elements.h"
#include "graph/rules/match.h"

enum { MIXED = -1 };

// For each element of each step: the element of the variable that it depends on, or MIXED.
typedef struct {
    const Graph *graph;
    const Curve *curve;
    const int64_t *of_step[MAX_CURVE_STEPS]; // NULL if each element is still in its place
} Origins;

static ValueId input_of(const Graph *graph, const CurveStep *step, int slot) {
    return match_input(graph_producer(graph, step->value), slot);
}

static ValueId source_of(const Curve *curve, int operand) {
    return operand == VARIABLE ? curve->variable : curve->steps[operand].value;
}

static int first_varying_slot(const CurveStep *step) {
    int slot = 0;
    while (slot + 1 < step->arity && step->operands[slot] == A_NUMBER)
        slot++;
    return slot;
}

static const int64_t *table_of(const Origins *origins, int operand) {
    return operand == VARIABLE ? NULL : origins->of_step[operand];
}

static int64_t origin_of(const Origins *origins, const CurveStep *step, int slot, int64_t index) {
    const Graph *graph = origins->graph;
    ValueId source = source_of(origins->curve, step->operands[slot]);
    Element element = {index, input_of(graph, step, slot)};
    while (element.value != source)
        element = elements_behind(graph, elements_move(graph, element.value), element.index);
    const int64_t *table = table_of(origins, step->operands[slot]);
    return table ? table[element.index] : element.index;
}

// Whether the step's operands come unmoved from values that share one table.
static bool inherits_table(const Origins *origins, const CurveStep *step) {
    const int64_t *table = table_of(origins, step->operands[first_varying_slot(step)]);
    for (int slot = 0; slot < step->arity; slot++) {
        int operand = step->operands[slot];
        if (operand != A_NUMBER &&
            (table_of(origins, operand) != table ||
             match_root(origins->graph, input_of(origins->graph, step, slot)) !=
                 source_of(origins->curve, operand)))
            return false;
    }
    return true;
}

static const int64_t *find_origins(Arena *arena, const Origins *origins, int number) {
    const CurveStep *step = &origins->curve->steps[number];
    int first = first_varying_slot(step);
    if (inherits_table(origins, step))
        return table_of(origins, step->operands[first]);
    int64_t size = graph_size(origins->graph, step->value);
    int64_t *table = arena_array(arena, int64_t, size);
    for (int64_t i = 0; i < size; i++) {
        table[i] = origin_of(origins, step, first, i);
        for (int slot = first + 1; slot < step->arity; slot++)
            if (step->operands[slot] != A_NUMBER && origin_of(origins, step, slot, i) != table[i])
                table[i] = MIXED;
    }
    return table;
}

// Repeats the moves from `source` to `id` on `other`, which has the shape of `source`.
static ValueId move_alike(Rewriter *rewriter, ValueId id, ValueId source, ValueId other) {
    if (other == source || id == source)
        return other == source ? id : other;
    Node move = *elements_move(rewriter->graph, id); // a copy, since new nodes may move the list
    ValueId *inputs = arena_array(&rewriter->arena, ValueId, move.inputs.count);
    for (size_t slot = 0; slot < move.inputs.count; slot++)
        inputs[slot] = slot < elements_input_count(&move)
                           ? move_alike(rewriter, match_input(&move, slot), source, other)
                           : match_input(&move, slot);
    return graph_add_node(rewriter->graph, move.op, inputs, move.inputs.count, &move.attributes);
}

// The variable, after the moves on one path from it to that step.
static ValueId moved_variable(Rewriter *rewriter, const Curve *curve, int number) {
    if (number == VARIABLE)
        return curve->variable;
    Graph *graph = rewriter->graph;
    const CurveStep *step = &curve->steps[number];
    int slot = first_varying_slot(step);
    ValueId source = source_of(curve, step->operands[slot]);
    ValueId moved = moved_variable(rewriter, curve, step->operands[slot]);
    moved = graph_add_reshape(graph, moved, *graph_shape(graph, source));
    return move_alike(rewriter, input_of(graph, step, slot), source, moved);
}

static ValueId write_curve(Graph *graph, const Curve *curve, ValueId variable, float deviation) {
    ValueId values[MAX_CURVE_STEPS], result = variable;
    for (int i = 0; i < curve->count; i++) {
        const CurveStep *step = &curve->steps[i];
        ValueId inputs[COUNT_OF(step->operands)];
        for (int k = 0; k < step->arity; k++)
            inputs[k] = step->operands[k] == VARIABLE ? variable
                        : step->operands[k] == A_NUMBER
                            ? graph_add_scalar(graph, graph_type(graph, variable), step->numbers[k])
                            : values[step->operands[k]];
        Attributes attributes = {.alpha = step->alpha,
                                 .beta = step->beta,
                                 .deviation = i + 1 == curve->count ? deviation : 0};
        result = values[i] = graph_add_node(graph, step->op, inputs, step->arity, &attributes);
    }
    return result;
}

ValueId curve_replace(Rewriter *rewriter, const Curve *curve, const Curve *function,
                      float deviation) {
    Graph *graph = rewriter->graph;
    Origins origins = {.graph = graph, .curve = curve};
    int last = curve->count - 1;
    for (int i = 0; i <= last; i++)
        origins.of_step[i] = find_origins(&rewriter->arena, &origins, i);
    const int64_t *table = origins.of_step[last];
    int64_t size = graph_size(graph, curve->steps[last].value);
    bool is_in_place = size == graph_size(graph, curve->variable);
    for (int64_t i = 0; table && i < size; i++) {
        if (table[i] == MIXED)
            return NO_VALUE;
        is_in_place &= table[i] == i;
    }
    ValueId variable = is_in_place ? curve->variable : moved_variable(rewriter, curve, last);
    return write_curve(graph, function, variable, fmaxf(deviation, curve->deviation));
}
