#include "check/stray_ids.h"

// A negative index is left out, as a program need not count from the end as Gather does.
static bool picks_rows(const Graph *graph, const NodeList *order, Evaluator *evaluator) {
    for (size_t i = 0; i < order->count; i++) {
        const Node *node = graph_node(graph, order->items[i]);
        if (node->op != OP_GATHER)
            continue;
        const Value *index = graph_value(graph, node->inputs.items[1]);
        if (index->kind == VALUE_CONSTANT)
            continue;
        int64_t rows = graph_value(graph, node->inputs.items[0])->shape.dims[node->attributes.axis];
        const void *numbers =
            evaluator_get(evaluator, node->inputs.items[1], PRECISION_OWN, &(Error){0});
        for (int64_t k = 0; k < shape_size(&index->shape); k++)
            if (!numbers ||
                (uint64_t)element_get_integer(index->type, numbers, k) >= (uint64_t)rows)
                return false;
    }
    return true;
}

// The model must give Gather a valid index even where the program's is not. C's remainder of a
// negative id is negative, and a row that is thrown away for some ids is clamped on both sides.
static bool is_faithful_for(const Graph *graph, const NodeList *order, int64_t id) {
    for (size_t i = 0; i < order->count; i++) {
        const Node *node = graph_node(graph, order->items[i]);
        if ((node->op == OP_MOD && id < 0) ||
            (node->op == OP_WHERE && type_is_float(graph_type(graph, node->output)) && id >= 0))
            return false;
    }
    return true;
}

// Puts the stray ids that the model takes into input `number`, one after the other.
static bool put_stray_ids(const Graph *graph, const NodeList *order, Evaluator *evaluator,
                          InputTensors *inputs, size_t number, bool *has_any, Error *error) {
    const Value *value = graph_value(graph, graph->inputs.items[number]);
    int64_t limit = value->id_limit;
    const int64_t candidates[] = {limit,        -1,    2 * limit + 1, -limit - 1,
                                  limit + 5000, -5000, 1 << 23,       -(1 << 23)};
    void *ids = inputs->numbers[number];
    int64_t next = 0;
    for (size_t i = 0; i < COUNT_OF(candidates) && next < shape_size(&value->shape); i++) {
        if (!is_faithful_for(graph, order, candidates[i]))
            continue;
        int64_t valid = element_get_integer(value->type, ids, next);
        element_set_integer(value->type, ids, next, candidates[i]);
        if (!inputs_give(inputs, graph, evaluator, error))
            return false;
        if (picks_rows(graph, order, evaluator))
            next++;
        else
            element_set_integer(value->type, ids, next, valid);
    }
    *has_any |= next > 0;
    return true;
}

bool stray_ids_check(const Study *study, Evaluator *evaluator, Comparison *worst, Error *error) {
    const Graph *graph = &study->recording->graph;
    bool has_ids = false;
    for (size_t i = 0; i < graph->inputs.count; i++)
        has_ids |= graph_value(graph, graph->inputs.items[i])->id_limit > 0;
    if (!has_ids)
        return true;
    InputTensors inputs;
    AUTO_FREE NodeList order = {0};
    ModelRound round = {.number = 1};
    bool has_any = false;
    bool ok =
        model_round_draw_inputs(&round, study, &inputs, error) && graph_order(graph, &order, error);
    for (size_t i = 0; ok && i < graph->inputs.count; i++)
        ok = graph_value(graph, graph->inputs.items[i])->id_limit == 0 ||
             put_stray_ids(graph, &order, evaluator, &inputs, i, &has_any, error);
    round.inputs = &inputs;
    if (ok && has_any)
        ok = model_round_run_on(&round, &inputs, study->subject, study->recording, error) &&
             model_round_evaluate(&round, study, evaluator, PRECISION_OWN, error) &&
             model_round_evaluate(&round, study, evaluator, PRECISION_FLOAT64, error) &&
             model_rounds_judge(&round, 1, study, evaluator, worst, error);
    model_round_free(&round, graph);
    inputs_free(&inputs);
    return ok;
}
