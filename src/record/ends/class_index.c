// A compiler may fuse the last layer with the search for the best class. The scores then never
// reach memory, and the only result of that code is an integer, which is no output of a model.
#include "record/recorder.h"

// By value.
enum {
    IS_INDEX = 1,
    LEADS_TO_INDEX = 2, // it is an index, or a test that chooses one, or a part of a compared value
    FOLLOWS_SCORES = 4,
    LEADS_TO_SCORES = 8,
};

// Such as an index, or the address of a label.
static bool holds_integer(const Graph *graph, ValueId constant) {
    for (int64_t i = 0; i < graph_size(graph, constant); i++)
        if (!is_ordinary_number(graph_constant_element(graph_value(graph, constant), i)))
            return true;
    return false;
}

// A choice among integers and indices, or whatever is made of indices alone.
static bool makes_index(const Graph *graph, const Node *node, const uint8_t *marks) {
    bool is_choice = node->op == OP_WHERE;
    bool has_integer = false;
    for (size_t k = is_choice; k < node->inputs.count; k++) {
        ValueId id = node->inputs.items[k];
        if (!is_constant(graph, id) && !(marks[id] & IS_INDEX))
            return false;
        has_integer |=
            (marks[id] & IS_INDEX) ||
            (is_choice && graph_size(graph, node->output) == 1 && holds_integer(graph, id));
    }
    return has_integer;
}

// Whether the program goes on with a choice that the last call has made. A table of labels that is
// too long for a formula leaves a placeholder.
static bool uses_choice(const Recording *recording, const uint8_t *facts, const uint8_t *marks) {
    FOR_EACH (const Node *, node, &recording->graph.nodes)
        if ((size_t)node->region + 1 == recording->model_regions &&
            (facts[node->output] & IS_USED_AFTER_MODEL) &&
            ((marks[node->output] & IS_INDEX) || node->op == OP_PLACEHOLDER))
            return true;
    return false;
}

static bool mark_picked(const Recording *recording, const uint8_t *facts, uint8_t *marks) {
    const Graph *graph = &recording->graph;
    ValueId latest = NO_VALUE;
    FOR_EACH (const Node *, node, &graph->nodes) {
        if ((size_t)node->region >= recording->model_regions || !makes_index(graph, node, marks))
            continue;
        marks[node->output] = IS_INDEX;
        latest = (size_t)node->region + 1 == recording->model_regions ? node->output : latest;
    }
    bool has_any = latest != NO_VALUE &&
                   (graph->outputs.count == 0 || (facts[latest] & FOLLOWS_LOST_LAYER) ||
                    ((facts[latest] & BYPASSES_OUTPUTS) && uses_choice(recording, facts, marks)));
    if (has_any)
        marks[latest] |= LEADS_TO_INDEX;
    FOR_EACH (const ValueId *, output, &graph->outputs) {
        uint8_t *mark = &marks[*output];
        *mark |= *mark & IS_INDEX ? LEADS_TO_INDEX : 0;
        has_any |= *mark & IS_INDEX;
    }
    return has_any;
}

// Whether it only hands on or compares what it is given.
static bool is_passed(const Node *node, const uint8_t *marks) {
    return (marks[node->output] & IS_INDEX) || node_only_moves(node) ||
           op_info(node->op)->family == FAMILY_COMPARE;
}

// A running maximum may start from a constant that is below any score, such as -FLT_MAX or -1e9.
static bool keeps_order(const Graph *graph, const Node *node) {
    static const double BELOW_ANY_SCORE = -1e9;
    if (node_only_moves(node))
        return true;
    FOR_EACH (const ValueId *, input, &node->inputs)
        if (is_constant(graph, *input) &&
            (graph_size(graph, *input) > 1 ||
             graph_constant_element(graph_value(graph, *input), 0) > BELOW_ANY_SCORE))
            return false;
    return op_info(node->op)->family == FAMILY_COMPARE || node->op == OP_WHERE ||
           node->op == OP_MAX || node->op == OP_REDUCE_MAX;
}

// The scores are the compared tensors that do not come from another, as the maxima so far do.
// Sets `is_plain` if there is one, and the index depends on nothing but the order of its elements.
static bool find_scores(const Graph *graph, uint8_t *marks, ValueList *scores, bool *is_plain) {
    for (size_t i = graph->nodes.count; i-- > 0;) {
        const Node *node = &graph->nodes.items[i];
        if ((marks[node->output] & LEADS_TO_INDEX) && is_passed(node, marks))
            mark_operands(node, marks, LEADS_TO_INDEX);
    }
    FOR_EACH (const Node *, node, &graph->nodes) {
        uint8_t *mark = &marks[node->output];
        *mark |= op_is_contraction(node->op) ? 0 : marks_of_operands(node, marks) & FOLLOWS_SCORES;
        if ((*mark & (LEADS_TO_INDEX | FOLLOWS_SCORES)) == LEADS_TO_INDEX &&
            !is_passed(node, marks)) {
            *mark |= FOLLOWS_SCORES;
            if (!list_push(scores, node->output))
                return false;
        }
    }
    *is_plain = scores->count == 1;
    for (size_t i = graph->nodes.count; *is_plain && i-- > 0;) {
        const Node *node = &graph->nodes.items[i];
        uint8_t mark = marks[node->output];
        if (!(mark & LEADS_TO_INDEX) || node->output == scores->items[0])
            continue;
        *is_plain = (mark & FOLLOWS_SCORES) && ((mark & IS_INDEX) || keeps_order(graph, node));
        mark_operands(node, marks, LEADS_TO_INDEX);
        FOR_EACH (const ValueId *, input, &node->inputs)
            *is_plain &= graph_value(graph, *input)->kind != VALUE_INPUT;
    }
    return true;
}

// As probabilities do, beside a class that is picked from the logits. The checks compare the two.
static bool has_output_for_each_score(const Graph *graph, const uint8_t *marks, ValueId scores) {
    bool has_one = false;
    FOR_EACH (const ValueId *, output, &graph->outputs) {
        if (marks[*output] & IS_INDEX)
            return false;
        has_one |= (marks[*output] & FOLLOWS_SCORES) &&
                   graph_size(graph, *output) == graph_size(graph, scores);
    }
    return has_one;
}

// The best score goes with the index, and so does whatever else is made of the scores. A hidden
// tensor that nothing else uses seemed to be an output only because it is in memory.
static bool replace_outputs(Recording *recording, const uint8_t *facts, uint8_t *marks,
                            const ValueList *scores) {
    mark_with_ancestors(&recording->graph, scores, marks, LEADS_TO_SCORES);
    FOR_EACH (ValueId *, output, &recording->graph.outputs)
        if ((marks[*output] & (IS_INDEX | FOLLOWS_SCORES)) ||
            ((marks[*output] & LEADS_TO_SCORES) && !(facts[*output] & IS_USED_AFTER_MODEL)))
            *output = NO_VALUE;
    recording_drop_empty_outputs(recording);
    FOR_EACH (const ValueId *, score, scores)
        if (!list_push(&recording->graph.outputs, *score))
            return false;
    return true;
}

bool class_index_replace_by_scores(Recording *recording) {
    AUTO_FREE uint8_t *marks = array_new(uint8_t, recording->graph.values.count);
    AUTO_FREE uint8_t *facts = lost_layers_survey(recording);
    if (!marks || !facts)
        return false;
    if (!mark_picked(recording, facts, marks))
        return true;
    AUTO_FREE ValueList scores = {0};
    bool is_plain;
    if (!find_scores(&recording->graph, marks, &scores, &is_plain))
        return false;
    if (is_plain && has_output_for_each_score(&recording->graph, marks, scores.items[0]))
        return true;
    if (scores.count > 0 && !replace_outputs(recording, facts, marks, &scores))
        return false;
    size_t last = recording->model_regions - 1;
    return is_plain ||
           recording_add_branch(recording, recording->regions.items[last].code, last,
                                "choice of a class by more than the order of the scores");
}
