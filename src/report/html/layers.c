// The table of layers. Each row opens to all that is known of its layer.
#include <math.h>

#include "report/html/page.h"
#include "support/phrase.h"

typedef struct {
    double least, most, mean, deviation, zeros;
} Statistics;

static Statistics measure(const Value *constant) {
    int64_t count = shape_size(&constant->shape);
    double least = INFINITY, most = -INFINITY, sum = 0, squares = 0, zeros = 0;
    for (int64_t i = 0; i < count; i++) {
        double number = graph_constant_element(constant, i);
        least = number < least ? number : least;
        most = number > most ? number : most;
        sum += number;
        squares += number * number;
        zeros += number == 0;
    }
    double mean = sum / (double)count;
    return (Statistics){least, most, mean, sqrt(fmax(0, squares / (double)count - mean * mean)),
                        100 * zeros / (double)count};
}

static void put_operand(Page *page, ValueId id) {
    const Value *value = graph_value(page->graph, id);
    const char *name = page_escape(page, formula_source_name(page->graph, id));
    if (value->kind == VALUE_COMPUTED)
        name = phrase(&page->arena, "<a href=\"#l%zu\">%s</a>", page->positions[value->producer],
                      name);
    fprintf(page->out, "<tr><td>%s<td>%s<td>%s", name, shape_text(&value->shape).text,
            page_escape(page, value->layout));
    if (value->kind != VALUE_CONSTANT)
        return;
    Statistics statistics = measure(value);
    fprintf(page->out, "<td>%.3g<td>%.3g<td>%.3g<td>%.3g<td>%.1f%%", statistics.least,
            statistics.most, statistics.mean, statistics.deviation, statistics.zeros);
}

static void put_operands(Page *page, const Node *node) {
    bool has_constants = false;
    for (size_t slot = 0; slot < node->inputs.count; slot++)
        has_constants |= graph_value(page->graph, node->inputs.items[slot])->kind == VALUE_CONSTANT;
    fprintf(page->out, "<table><tr><th>operand<th>shape<th>%s",
            has_constants ? "layout in memory<th>least<th>most<th>mean<th>deviation<th>zeros" : "");
    for (size_t slot = 0; slot < node->inputs.count; slot++)
        put_operand(page, node->inputs.items[slot]);
    fputs("</table>\n", page->out);
}

static const char *attribute_text(Page *page, const NamedAttribute *attribute) {
    if (attribute->type == ATTRIBUTE_TEXT)
        return page_escape(page, attribute->text);
    if (attribute->type == ATTRIBUTE_FLOAT)
        return phrase(&page->arena, "%s",
                      number_text(attribute->number_type, attribute->number).text);
    const char *list = "";
    for (int i = 0; i < attribute->count; i++)
        list = phrase_append(&page->arena, list,
                             phrase(&page->arena, "%lld", (long long)attribute->ints[i]));
    return attribute->type == ATTRIBUTE_INTS ? phrase(&page->arena, "[%s]", list) : list;
}

static void put_attributes(Page *page, const Node *node) {
    NamedAttribute attributes[MAX_ATTRIBUTES];
    int count = graph_node_attributes(page->graph, node, attributes);
    if (node->op == OP_PLACEHOLDER) {
        fprintf(page->out, "<dt>Not lifted<dd>%s\n",
                page_escape(page, node->attributes.note.reason));
        return;
    }
    for (int i = 0; i < count; i++)
        fprintf(page->out, "%s<code>%s=%s</code> ", i == 0 ? "<dt>Attributes<dd>" : "",
                attributes[i].name, attribute_text(page, &attributes[i]));
    if (node->attributes.deviation > 0)
        fprintf(page->out, "<dt>Approximation<dd>the program's polynomial is within %.2g of this\n",
                (double)node->attributes.deviation);
}

// The first call of the same code has the listing.
static size_t listing_of(const Recording *recording, size_t call) {
    const Region *regions = recording->regions.items;
    size_t first = 0;
    while (!code_address_equal(&regions[first].code, &regions[call].code))
        first++;
    return first;
}

static void put_call(Page *page, const Node *node) {
    const Report *report = page->report;
    int call = report_call_of(node);
    const Region *region = &report->recording->regions.items[call];
    const Comparison *check = &report->checks->calls[node->region];
    const CallLabel *label = &report->labels->calls.items[call];
    LayoutText layout = report_result_layout(report, node);
    if (layout.text[0])
        fprintf(page->out, "<dt>Result in memory<dd><code>%s</code>\n", layout.text);
    if (check->was_made)
        fprintf(page->out,
                "<dt>Error<dd>%.2g in results up to %.3g, with a tolerance of %.2g: %s\n",
                check->error, check->largest, check->tolerance,
                comparison_failed(check) ? "<b>failed</b>" : "passed");
    fprintf(page->out, "<dt>Kernel<dd><code>%s</code>, call %d, %s",
            page_escape(page, code_address_text(&region->code).text), call,
            region->is_probed ? "probed" : "interpreted");
    if (label->predicted)
        fprintf(page->out, "; its code looks like: %s", labels_text(label->predicted).text);
    fprintf(page->out, "</dl>\n<pre data-listing=\"k%zu\"></pre>",
            listing_of(report->recording, (size_t)call));
}

static void put_layer(Page *page, size_t position) {
    const Node *node = page_node(page, position);
    const LayerFormula *formula = &page->formulas[position];
    LayerRow row;
    report_fill_row(page->report, node, row);
    fprintf(page->out, "<details id=\"l%zu\"%s><summary>", position,
            page_has_problem(page, node) ? " class=\"problem\"" : "");
    for (int column = 0; column < ROW_COLUMNS; column++)
        fprintf(page->out, "<span>%s</span> ", page_escape(page, row[column]));
    fprintf(page->out,
            "</summary><div>\n<p class=\"formula\"><code>%s = %s</code><small>%s</small>\n",
            formula->left, page_escape(page, formula->right), page_escape(page, formula->legend));
    put_operands(page, node);
    fputs("<dl>", page->out);
    put_attributes(page, node);
    if (node->region != NO_REGION)
        put_call(page, node);
    else
        fputs("</dl>", page->out);
    fputs("</div></details>\n", page->out);
}

void page_put_layers(Page *page) {
    fputs("<div class=\"head\"><input type=\"search\" aria-label=\"Filter the layers\" "
          "placeholder=\"Filter by name, operator, shape or address\"><div>",
          page->out);
    for (int column = 0; column < ROW_COLUMNS; column++)
        fprintf(page->out, "<span>%s</span>", ROW_HEADINGS[column]);
    fputs("</div></div>\n", page->out);
    for (size_t i = 0; i < page->order.count; i++)
        put_layer(page, i);
}

void page_put_listings(Page *page) {
    const Recording *recording = page->report->recording;
    for (size_t call = 0; call < recording->regions.count; call++) {
        const Listing *listing = &recording->regions.items[call].listing;
        if (listing_of(recording, call) != call)
            continue;
        fprintf(page->out, "<template id=\"k%zu\">", call);
        for (size_t i = 0; i < listing->lines.count; i++) {
            const ListingLine *line = &listing->lines.items[i];
            if (line->skipped)
                fprintf(page->out, "<i>... %zu instructions</i>\n", line->skipped);
            fprintf(page->out, line->is_arithmetic ? "%6llx  <b>%s</b>\n" : "%6llx  %s\n",
                    (unsigned long long)line->address, line->text);
        }
        fprintf(page->out, "%s</template>\n", listing->is_cut_short ? "<i>...</i>" : "");
    }
}
