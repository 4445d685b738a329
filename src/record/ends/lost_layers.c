// The outputs of a program that only prints are a guess among the tensors in memory. A last layer
// that stays in registers is then easily lost, and a class that is picked from it shows on no
// check. So whatever the program goes on with must come from layers that lead to an output.
#include "record/recorder.h"

static void mark_bypasses(const Graph *graph, uint8_t *facts) {
    enum { IS_SHOWN = 128 }; // an output, or a tensor that one only rearranges
    FOR_EACH (const ValueId *, output, &graph->outputs)
        facts[*output] |= IS_SHOWN;
    for (size_t i = graph->nodes.count; i-- > 0;) {
        const Node *node = &graph->nodes.items[i];
        if ((facts[node->output] & IS_SHOWN) && node_only_moves(node))
            mark_operands(node, facts, IS_SHOWN);
    }
    FOR_EACH (const ValueId *, input, &graph->inputs)
        facts[*input] |= BYPASSES_OUTPUTS;
    FOR_EACH (const Node *, node, &graph->nodes)
        if (!(facts[node->output] & IS_SHOWN))
            facts[node->output] |= marks_of_operands(node, facts) & BYPASSES_OUTPUTS;
}

uint8_t *lost_layers_survey(const Recording *recording) {
    const Graph *graph = &recording->graph;
    uint8_t *facts = array_new(uint8_t, graph->values.count);
    if (!facts)
        return NULL;
    mark_with_ancestors(graph, &graph->outputs, facts, LEADS_TO_OUTPUT);
    FOR_EACH (const Node *, node, &graph->nodes) {
        if ((size_t)node->region >= recording->model_regions)
            mark_operands(node, facts, IS_USED_AFTER_MODEL);
        else if (op_is_contraction(node->op) && !(facts[node->output] & LEADS_TO_OUTPUT))
            facts[node->output] |= FOLLOWS_LOST_LAYER;
        else
            facts[node->output] |= marks_of_operands(node, facts) & FOLLOWS_LOST_LAYER;
    }
    for (size_t r = recording->model_regions; r < recording->regions.count; r++)
        FOR_EACH (const ValueId *, source, &recording->regions.items[r].taint_sources)
            facts[*source] |= IS_USED_AFTER_MODEL;
    mark_bypasses(graph, facts);
    return facts;
}

bool lost_layers_report(Recording *recording) {
    if (recording->networks.count != 1)
        return true;
    AUTO_FREE uint8_t *facts = lost_layers_survey(recording);
    if (!facts)
        return false;
    FOR_EACH (const Node *, node, &recording->graph.nodes)
        if ((facts[node->output] & FOLLOWS_LOST_LAYER) &&
            (facts[node->output] & IS_USED_AFTER_MODEL))
            return recording_add_branch(recording, recording->regions.items[node->region].code,
                                        (size_t)node->region,
                                        "use of a layer's results that are no output of the model");
    return true;
}
