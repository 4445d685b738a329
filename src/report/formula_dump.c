// `--dump formulas`.
#include "report/formula.h"
#include "report/report.h"

static bool print_all(const Report *report, const NodeList *order, Arena *arena, FILE *out) {
    if (setjmp(arena->exhausted))
        return false;
    const Graph *graph = &report->recording->graph;
    const LayerFormula *formulas = formulas_of_layers(graph, order, arena);
    for (size_t i = 0; i < order->count; i++) {
        const Node *node = graph_node(graph, order->items[i]);
        fputs(formula_source_name(graph, node->output), out);
        if (node->region != NO_REGION)
            fprintf(out, " at %s",
                    code_address_text(&report->recording->regions.items[report_call_of(node)].code)
                        .text);
        fprintf(out, ": %s = %s\n", formulas[i].left, formulas[i].right);
        if (formulas[i].legend[0])
            fprintf(out, "    %s\n", formulas[i].legend);
    }
    return true;
}

bool report_print_formulas(const Report *report, FILE *out, Error *error) {
    NodeList order = {0};
    Arena arena = {0};
    bool ok = graph_order(&report->recording->graph, &order, error) &&
              (print_all(report, &order, &arena, out) || error_no_memory(error));
    arena_release(&arena, NULL);
    list_free(&order);
    return ok;
}
