// Has Graphviz draw the graph.
#include <errno.h>
#include <string.h>

#include "report/html/page.h"
#include "support/phrase.h"
#include "target/filter.h"

enum { MOST_NODES = 3000, SECONDS = 20 };

static const char *class_of(const Page *page, const Node *node) {
    return page_has_problem(page, node)               ? "problem"
           : op_is_contraction(node->op)              ? "weights"
           : op_info(node->op)->family == FAMILY_MOVE ? "move"
                                                      : "other";
}

static void put_edge(const Page *page, ValueId from, const char *to, FILE *out) {
    const Value *value = graph_value(page->graph, from);
    if (value->kind == VALUE_COMPUTED)
        fprintf(out, "l%zu -> %s\n", page->positions[value->producer], to);
    else if (value->kind == VALUE_INPUT)
        fprintf(out, "i%d -> %s\n", from, to);
}

static void put_port(Page *page, const char *id, const char *name, FILE *out) {
    fprintf(out, "%s [label=\"%s\" class=port shape=ellipse]\n", id,
            page_escape(page, phrase(&page->arena, "%.40s", name)));
}

static void put_source(Page *page, FILE *out) {
    const Graph *graph = page->graph;
    fputs("digraph model {\n"
          "graph [bgcolor=transparent ranksep=0.2 nodesep=0.2 nslimit=4 mclimit=0.5]\n"
          "node [shape=box style=rounded fontname=Helvetica fontsize=10 height=0.3]\n"
          "edge [arrowsize=0.5]\n",
          out);
    for (size_t i = 0; i < graph->inputs.count; i++)
        put_port(page, phrase(&page->arena, "i%d", graph->inputs.items[i]),
                 graph_value(graph, graph->inputs.items[i])->name, out);
    for (size_t i = 0; i < page->order.count; i++) {
        const Node *node = page_node(page, i);
        fprintf(out, "l%zu [id=n%zu label=\"%s  %s\" href=\"#l%zu\" tooltip=\"%s\" class=%s]\n", i,
                i, node->name, shape_text(&graph_value(graph, node->output)->shape).text, i,
                op_info(node->op)->name, class_of(page, node));
        for (size_t slot = 0; slot < node->inputs.count; slot++)
            put_edge(page, node->inputs.items[slot], phrase(&page->arena, "l%zu", i), out);
    }
    for (size_t i = 0; i < graph->outputs.count; i++) {
        char name[MAX_NAME];
        graph_output_name(graph, i, name, sizeof name);
        const char *id = phrase(&page->arena, "o%zu", i);
        put_port(page, id, name, out);
        put_edge(page, graph->outputs.items[i], id, out);
    }
    fputs("}\n", out);
}

const char *page_put_drawing(Page *page) {
    static char *const COMMAND[] = {"dot", "-Tsvg", NULL};
    if (page->order.count > MOST_NODES)
        return "it has too many layers";
    char *source = NULL;
    size_t size = 0;
    FILE *stream = open_memstream(&source, &size);
    if (!stream)
        arena_give_up(&page->arena);
    put_source(page, stream);
    int failure = fclose(stream) != 0 ? ENOMEM : 0;
    char *svg = failure ? NULL : filter_run(COMMAND, source, size, SECONDS, &failure);
    const char *drawing = svg ? strstr(svg, "<svg") : NULL;
    if (drawing)
        fprintf(page->out, "<nav id=\"graph\" aria-label=\"The graph\">\n%s</nav>\n", drawing);
    const char *excuse = drawing                ? NULL
                         : failure == ENOENT    ? "Graphviz is not installed"
                         : failure == ETIMEDOUT ? "Graphviz took too long"
                                                : "Graphviz failed";
    free(source);
    free(svg);
    return excuse;
}
