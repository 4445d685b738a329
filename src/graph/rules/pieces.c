#include "graph/rules/pieces.h"

#include "graph/rules/elements.h"
#include "graph/rules/match.h"

enum { MIXED = -1 };

// For each element of each step: the element of the variable that it depends on, or MIXED.
typedef struct {
    const Graph *graph;
    const Curve *curve;
    ValueId variable;
    const int64_t *of_step[MAX_CURVE_STEPS]; // NULL if each element is still in its place
    int64_t *owned[MAX_CURVE_STEPS];
} Origins;

static ValueId input_of(const Graph *graph, const CurveStep *step, int slot) {
    return match_input(graph_node(graph, graph_value(graph, step->value)->producer), slot);
}

static ValueId source_of(const Curve *curve, ValueId variable, int operand) {
    return operand == CURVE_VARIABLE ? variable : curve->steps[operand].value;
}

static int first_varying_slot(const CurveStep *step) {
    int slot = 0;
    while (slot + 1 < step->arity && step->operands[slot] == CURVE_NUMBER)
        slot++;
    return slot;
}

static const int64_t *table_of(const Origins *origins, int operand) {
    return operand == CURVE_VARIABLE ? NULL : origins->of_step[operand];
}

static int64_t origin_of(const Origins *origins, const CurveStep *step, int slot, int64_t index) {
    const Graph *graph = origins->graph;
    ValueId source = source_of(origins->curve, origins->variable, step->operands[slot]);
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
        if (operand != CURVE_NUMBER &&
            (table_of(origins, operand) != table ||
             match_root(origins->graph, input_of(origins->graph, step, slot)) !=
                 source_of(origins->curve, origins->variable, operand)))
            return false;
    }
    return true;
}

static bool find_origins(Origins *origins, int number) {
    const CurveStep *step = &origins->curve->steps[number];
    int first = first_varying_slot(step);
    if (inherits_table(origins, step)) {
        origins->of_step[number] = table_of(origins, step->operands[first]);
        return true;
    }
    int64_t size = match_size(origins->graph, step->value);
    int64_t *table = malloc((size_t)size * sizeof *table);
    origins->of_step[number] = origins->owned[number] = table;
    for (int64_t i = 0; table && i < size; i++) {
        table[i] = origin_of(origins, step, first, i);
        for (int slot = first + 1; slot < step->arity; slot++)
            if (step->operands[slot] != CURVE_NUMBER &&
                origin_of(origins, step, slot, i) != table[i])
                table[i] = MIXED;
    }
    return table != NULL;
}

// The variable, after the moves on one path from it to that step.
static ValueId moved_variable(Graph *graph, const Curve *curve, ValueId variable, int number) {
    if (number == CURVE_VARIABLE)
        return variable;
    const CurveStep *step = &curve->steps[number];
    int slot = first_varying_slot(step);
    ValueId source = source_of(curve, variable, step->operands[slot]);
    ValueId moved = moved_variable(graph, curve, variable, step->operands[slot]);
    moved = graph_add_reshape(graph, moved, *match_shape(graph, source));
    return elements_move_alike(graph, input_of(graph, step, slot), source, moved);
}

ValueId pieces_rewrite(Graph *graph, const Curve *curve, ValueId variable, const Curve *function) {
    Origins origins = {.graph = graph, .curve = curve, .variable = variable};
    int last = curve->count - 1;
    bool is_unmixed = true;
    for (int i = 0; is_unmixed && i <= last; i++)
        is_unmixed = find_origins(&origins, i);
    const int64_t *table = origins.of_step[last];
    int64_t size = match_size(graph, curve->steps[last].value);
    bool is_in_place = size == match_size(graph, variable);
    for (int64_t i = 0; table && is_unmixed && i < size; i++) {
        is_unmixed = table[i] != MIXED;
        is_in_place &= table[i] == i;
    }
    for (int i = 0; i <= last; i++)
        free(origins.owned[i]);
    if (!is_unmixed)
        return NO_VALUE;
    return curve_write(graph, function,
                       is_in_place ? variable : moved_variable(graph, curve, variable, last));
}
