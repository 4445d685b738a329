#include "emit/portable.h"

#include <string.h>

#include "emit/portable/spelling.h"

// The first that applies wins. `word` goes into the names of the new nodes.
typedef struct {
    const char *word, *value_word;
    Spelling *spellings[7];
} Pass;

static const Pass PASSES[] = {
    {"part",
     "value",
     {spell_nan_handling, spell_resize, spell_lrn, spell_global_pool, spell_sigmoid, spell_moment}},
    {"step", "step", {spell_float64, spell_with_casts}},
};

static bool borrow(const Graph *original, PortableGraph *portable) {
    Graph *graph = &portable->graph;
    *portable = (PortableGraph){.graph = {.inputs = original->inputs,
                                          .outputs = original->outputs,
                                          .first_states = original->first_states,
                                          .input_names = original->input_names,
                                          .output_names = original->output_names}};
    for (size_t i = 0; i < original->values.count; i++, portable->borrowed_values++)
        if (!list_push(&graph->values, original->values.items[i]))
            return false;
    for (size_t i = 0; i < original->nodes.count; i++, portable->borrowed_nodes++)
        if (!list_push(&graph->nodes, original->nodes.items[i]))
            return false;
    return true;
}

// Puts the nodes and values from these on in the place of `spelt`.
static void substitute(Graph *graph, const Pass *pass, const Node *spelt, ValueId result,
                       size_t first_node, size_t first_value) {
    for (size_t i = first_node; i < graph->nodes.count; i++)
        snprintf(graph->nodes.items[i].name, sizeof spelt->name, "%.40s_%s%zu", spelt->name,
                 pass->word, i - first_node + 1);
    for (size_t i = first_value; i < graph->values.count; i++)
        snprintf(graph->values.items[i].name, MAX_NAME, "%s.%s%zu", spelt->name, pass->value_word,
                 i - first_value + 1);
    NodeId last = graph_value(graph, result)->producer;
    graph_node(graph, last)->output = spelt->output;
    memcpy(graph_node(graph, last)->name, spelt->name, sizeof spelt->name);
    graph_value(graph, spelt->output)->producer = last;
}

static bool spell(const Speller *speller, const Pass *pass, Node node, Error *error) {
    Graph *graph = speller->graph;
    size_t first_node = graph->nodes.count, first_value = graph->values.count;
    graph->region = node.region;
    if (node.op != OP_PLACEHOLDER && op_has(node.op, OP_IS_NOT_ONNX))
        return error_set(error, ERROR_MISFIT, "%s is not an ONNX operator", op_info(node.op)->name);
    for (Spelling *const *spelling = pass->spellings; *spelling; spelling++) {
        ValueId result = (*spelling)(speller, &node);
        if (graph->error.kind != ERROR_NONE)
            return error_set(error, graph->error.kind, "%s", graph->error.message);
        if (result != NO_VALUE) {
            substitute(graph, pass, &node, result, first_node, first_value);
            break;
        }
    }
    return true;
}

bool portable_make(const Graph *original, Runtime runtime, PortableGraph *portable, Error *error) {
    AUTO_FREE NodeList order = {0};
    Graph *graph = &portable->graph;
    bool ok = (borrow(original, portable) || error_no_memory(error)) &&
              graph_verify(original, error) && graph_order(original, &order, error);
    ValueRange *ranges = ok ? ranges_find(original, &order) : NULL;
    ok = ok && (ranges || error_no_memory(error));
    Speller speller = {graph, runtime, ranges};
    for (const Pass *pass = PASSES; ok && pass < PASSES + COUNT_OF(PASSES); pass++) {
        ok = pass == PASSES || graph_order(graph, &order, error);
        for (size_t i = 0; ok && i < order.count; i++)
            ok = spell(&speller, pass, *graph_node(graph, order.items[i]), error);
    }
    free(ranges);
    return ok;
}

void portable_free(PortableGraph *portable) {
    Graph *graph = &portable->graph;
    for (size_t i = portable->borrowed_values; i < graph->values.count; i++)
        free(graph->values.items[i].data);
    for (size_t i = portable->borrowed_nodes; i < graph->nodes.count; i++)
        list_free(&graph->nodes.items[i].inputs);
    list_free(&graph->values);
    list_free(&graph->nodes);
}
