// One page that needs no other file. Its policy forbids loading any.
#include "report/html/page.h"

#include <string.h>

#include "support/embed.h"
#include "support/file.h"
#include "support/phrase.h"
#include "support/text.h"

EMBED(page_style, PAGE_FOLDER "/style.css");
EMBED(page_script, PAGE_FOLDER "/script.js");
extern const char page_style[], page_style_end[], page_script[], page_script_end[];

const char *page_escape(Page *page, const char *text) {
    enum { LONGEST_ENTITY = 5 };
    char *escaped = arena_array(&page->arena, char, LONGEST_ENTITY *strlen(text) + 1);
    char *end = escaped;
    for (const char *at = text_make_printable(phrase(&page->arena, "%s", text)); *at; at++)
        end += snprintf(end, LONGEST_ENTITY + 1, strchr("<>&\"'\\", *at) ? "&#%d;" : "%c", *at);
    return escaped;
}

bool page_has_problem(const Page *page, const Node *node) {
    FOR_EACH (const Problem *, problem, page->report->problems)
        if (problem->kind != PROBLEM_UNLIFTED && problem->region != NO_REGION &&
            problem->region >= report_call_of(node) && problem->region <= node->region)
            return true;
    return node->op == OP_PLACEHOLDER;
}

static void put_problem(Page *page, const Problem *problem) {
    size_t position = 0;
    while (position < page->order.count && (page_node(page, position)->region < problem->region ||
                                            !page_has_problem(page, page_node(page, position))))
        position++;
    const char *place = page_escape(page, code_address_text(&problem->code).text);
    fputs("<li>", page->out);
    if (problem->region != NO_REGION && position < page->order.count)
        fprintf(page->out, "<a href=\"#l%zu\">%s</a>: ", position, place);
    else if (problem->region != NO_REGION)
        fprintf(page->out, "%s: ", place);
    fprintf(page->out, "%s</li>\n", page_escape(page, problem->message));
}

static void put_verdict(Page *page) {
    const Report *report = page->report;
    const Comparison *model = &report->checks->model;
    if (report->problems->count == 0) {
        fprintf(page->out,
                "<div class=\"verdict verified\"><b>Verified.</b> %zu calls agree on fresh "
                "operands, and the whole model on %d fresh inputs. The largest difference is %.2g, "
                "for outputs up to %.3g with rounding noise of %.2g.</div>\n",
                report_checked_calls(report), report->checks->model_inputs, model->error,
                model->largest, model->noise);
        return;
    }
    fputs("<div class=\"verdict partial\"><b>Not verified.</b> The model is only partly "
          "recovered.<ul>\n",
          page->out);
    for (size_t i = 0; i < report->problems->count; i++)
        put_problem(page, &report->problems->items[i]);
    fputs("</ul></div>\n", page->out);
}

static void put_port(Page *page, const char *role, const char *name, const Value *value) {
    fprintf(page->out, "<div><dt>%s</dt><dd>%s <span>%s %s</span></dd></div>\n", role,
            page_escape(page, name), shape_text(&value->shape).text, type_name(value->type));
}

static long long count_weights(Page *page) {
    bool *is_counted = arena_array(&page->arena, bool, page->graph->values.count);
    long long count = 0;
    for (size_t i = 0; i < page->order.count; i++)
        for (size_t slot = 0; slot < page_node(page, i)->inputs.count; slot++) {
            ValueId id = page_node(page, i)->inputs.items[slot];
            if (graph_value(page->graph, id)->kind == VALUE_CONSTANT && !is_counted[id])
                count += shape_size(&graph_value(page->graph, id)->shape);
            is_counted[id] = true;
        }
    return count;
}

static void put_facts(Page *page) {
    const Graph *graph = page->graph;
    const Provenance *provenance = &page->report->labels->provenance;
    fprintf(page->out, "<dl class=\"facts\">\n<div><dt>Compiler</dt><dd>%s",
            provenance->maker == MAKER_NONE ? "none of TVM, Glow and NNFusion was recognised"
                                            : MAKERS[provenance->maker].title);
    for (size_t i = 0; i < provenance->evidence_count; i++)
        fprintf(page->out, "<small>%s</small>", page_escape(page, provenance->evidence[i]));
    fprintf(page->out,
            "</dd></div>\n<div><dt>Model</dt><dd>%zu layers <span>%lld weights</span></dd></div>\n",
            page->order.count, count_weights(page));
    for (size_t i = 0; i < graph->inputs.count; i++) {
        const Value *value = graph_value(graph, graph->inputs.items[i]);
        put_port(page, "Input", value->name, value);
    }
    for (size_t i = 0; i < graph->outputs.count; i++) {
        char name[MAX_NAME];
        graph_output_name(graph, i, name, sizeof name);
        put_port(page, "Output", name, graph_value(graph, graph->outputs.items[i]));
    }
    fputs("</dl>\n", page->out);
}

static void put_page(Page *page) {
    FILE *out = page->out;
    const char *name = page_escape(page, path_last_part(report_program_name(page->report)));
    fprintf(out,
            "<!doctype html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n"
            "<meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; "
            "style-src 'unsafe-inline'; script-src 'unsafe-inline'\">\n"
            "<meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n"
            "<title>%s: bin2onnx</title>\n<style>\n%.*s</style>\n"
            "<header>\n<h1>%s <small>bin2onnx " BIN2ONNX_VERSION "</small></h1>\n",
            name, (int)(page_style_end - page_style), page_style, name);
    put_verdict(page);
    put_facts(page);
    fputs("</header>\n<main>\n", out);
    const char *excuse = page_put_drawing(page);
    fputs("<section id=\"layers\">\n", out);
    if (excuse)
        fprintf(out, "<p class=\"note\">There is no drawing of the graph: %s.</p>\n", excuse);
    page_put_layers(page);
    fputs("</section>\n</main>\n", out);
    page_put_listings(page);
    fprintf(out, "<script>\n%.*s</script>\n</html>\n", (int)(page_script_end - page_script),
            page_script);
}

static bool write_page(Page *page) {
    if (setjmp(page->arena.exhausted))
        return false;
    page->positions = arena_array(&page->arena, size_t, page->graph->nodes.count);
    for (size_t i = 0; i < page->order.count; i++)
        page->positions[page->order.items[i]] = i;
    page->formulas = formulas_of_layers(page->graph, &page->order, &page->arena);
    put_page(page);
    return true;
}

bool report_write_html(const Report *report, FILE *out, Error *error) {
    Page page = {.report = report, .graph = &report->recording->graph, .out = out};
    bool ok = graph_order(page.graph, &page.order, error) &&
              (write_page(&page) || error_no_memory(error));
    arena_release(&page.arena, NULL);
    list_free(&page.order);
    return ok;
}
