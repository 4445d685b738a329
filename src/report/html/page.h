// The parts of the HTML report.
#pragma once

#include "report/formula.h"
#include "report/report.h"

typedef struct {
    const Report *report;
    const Graph *graph;
    NodeList order;
    size_t *positions; // by node: its place in the order, by which the page refers to it
    const LayerFormula *formulas;
    Arena arena;
    FILE *out;
} Page;

static inline const Node *page_node(const Page *page, size_t position) {
    return graph_node(page->graph, page->order.items[position]);
}

// page.c
// Any text, as one that HTML and Graphviz show and do not obey.
const char *page_escape(Page *page, const char *text);
// Whether it was not lifted, or its call has failed a check or has a branch that is not in the
// graph.
bool page_has_problem(const Page *page, const Node *node);

// layers.c
void page_put_layers(Page *page);
void page_put_listings(Page *page);

// drawing.c: returns why there is no drawing, or NULL
const char *page_put_drawing(Page *page);
