#include <string.h>

#include "discover/inputs.h"
#include "report/report.h"
#include "support/bits.h"
#include "support/colour.h"
#include "support/text.h"

enum { MAX_SHOWN_CALLS = 20, MAX_SHOWN_FILES = 3 };

const LayerRow ROW_HEADINGS = {"layer", "operator", "output", "weights", "call", "error"};

bool report_is_constant_file(const Report *report, const DataFile *file) {
    bool is_candidate =
        file < report->observation->files.items + report->observation->candidate_count;
    if (report->host ||
        (!is_candidate && (!file->is_named || (file->is_standard_input && file->size == 0))))
        return false;
    const Subject *subject = report->subject;
    return !inputs_include(subject, file) &&
           (subject->input_count == 0 || subject->inputs[0].file->source != file);
}

static ShapeText joined(const int64_t *numbers, int count) {
    Shape shape = {.rank = count};
    memcpy(shape.dims, numbers, (size_t)count * sizeof *numbers);
    return shape_text(&shape);
}

// Writes " stride 2", or " stride 2x1" if the axes differ, or nothing if all are `usual`.
static void put_sizes(FILE *out, const char *name, const int64_t *numbers, int count,
                      int64_t usual) {
    bool are_equal = true;
    for (int i = 1; i < count; i++)
        are_equal &= numbers[i] == numbers[0];
    if (!are_equal || numbers[0] != usual)
        fprintf(out, " %s %s", name, joined(numbers, are_equal ? 1 : count).text);
}

static void put_details(FILE *out, const Node *node) {
    const Window *window = &node->attributes.window;
    bool is_conv = node->op == OP_CONV || node->op == OP_CONV_TRANSPOSE;
    if (node->op == OP_SPLIT)
        fprintf(out, ", part %d", node->attributes.split.part + 1);
    if (!is_conv && op_info(node->op)->family != FAMILY_POOL)
        return;
    int64_t pads[2 * MAX_SPATIAL_RANK];
    memcpy(pads, window->pad_begin, sizeof window->pad_begin);
    memcpy(pads + window->rank, window->pad_end, sizeof window->pad_end);
    fprintf(out, " %s", joined(window->kernel, window->rank).text);
    put_sizes(out, "stride", window->stride, window->rank, 1);
    put_sizes(out, "pad", pads, 2 * window->rank, 0);
    put_sizes(out, "dilation", window->dilation, window->rank, 1);
    if (is_conv)
        put_sizes(out, "groups", &node->attributes.group, 1, 1);
}

void report_fill_row(const Report *report, const Node *node, LayerRow row) {
    const Graph *graph = &report->recording->graph;
    memset(row, 0, sizeof(LayerRow));
    snprintf(row[0], CELL_BYTES, "%s", node->name);
    FILE *cell = fmemopen(row[1], CELL_BYTES - 1, "w");
    if (cell) {
        fputs(op_info(node->op)->name, cell);
        put_details(cell, node);
        fclose(cell);
    }
    snprintf(row[2], CELL_BYTES, "%s", shape_text(&graph_value(graph, node->output)->shape).text);
    for (size_t i = 0; i < node->inputs.count; i++)
        if (graph_value(graph, node->inputs.items[i])->layout[0])
            snprintf(row[3], CELL_BYTES, "%s", graph_value(graph, node->inputs.items[i])->layout);
    if (node->region == NO_REGION)
        return;
    snprintf(
        row[4], CELL_BYTES, "0x%llx",
        (unsigned long long)report->recording->regions.items[report_call_of(node)].code.address);
    const Comparison *check = &report->checks->calls[node->region];
    if (check->was_made)
        snprintf(row[5], CELL_BYTES, "%.0e%s",
                 check->largest > 0 ? check->error / check->largest : check->error,
                 comparison_failed(check) ? " FAILED" : "");
}

static void print_row(LayerRow row, const int *widths, bool is_heading, FILE *out) {
    bool has_failed = strcmp(row[1], op_info(OP_PLACEHOLDER)->name) == 0 ||
                      strstr(row[ROW_COLUMNS - 1], "FAILED");
    if (is_heading || has_failed)
        fputs(colour_code(out, is_heading ? COLOUR_BOLD : COLOUR_BAD), out);
    for (int k = 0; k + 1 < ROW_COLUMNS; k++)
        fprintf(out, "%-*s  ", widths[k], row[k]);
    fprintf(out, "%s%s\n", row[ROW_COLUMNS - 1],
            is_heading || has_failed ? colour_code(out, COLOUR_PLAIN) : "");
}

static void print_table(const Report *report, const NodeList *order, FILE *out) {
    int widths[ROW_COLUMNS] = {0};
    for (int printing = 0; printing < 2; printing++) {
        for (size_t i = 0; i <= order->count; i++) {
            LayerRow row;
            if (i == 0)
                memcpy(row, ROW_HEADINGS, sizeof row);
            else
                report_fill_row(report, graph_node(&report->recording->graph, order->items[i - 1]),
                                row);
            for (int k = 0; k < ROW_COLUMNS; k++)
                widths[k] = (int)max_of(widths[k], (int64_t)strlen(row[k]));
            if (printing)
                print_row(row, widths, i == 0, out);
        }
    }
}

PrintableText report_printable(const char *text) {
    PrintableText copy;
    snprintf(copy.text, sizeof copy.text, "%s", text);
    text_make_printable(copy.text);
    return copy;
}

static void print_port(const char *name, const Value *value, FILE *out) {
    fprintf(out, "%s: %s", name, shape_text(&value->shape).text);
    if (value->type != TYPE_FLOAT32)
        fprintf(out, " %s", type_name(value->type));
}

static void print_input(const Report *report, const Input *input, const Value *value, FILE *out) {
    print_port(value->name, value, out);
    if (value->id_limit > 0)
        fprintf(out, " from 0 to %lld%s", (long long)value->id_limit - 1,
                value->id_limit_is_inferred ? " (as far as the table seems to go)" : "");
    if (input->file->is_state) {
        fputs(", what the frame before has left; --report has its first value\n", out);
        return;
    }
    if (report->host || report->recording->left_out.before.count > 0) {
        fputs(report->host ? "\n" : ", as the first layer takes it\n", out);
        return;
    }
    if (input->file->address) {
        fprintf(out,
                report->recording->begins_at_decoder && type_is_float(value->type)
                    ? ", as the program has parsed it by %s\n"
                : report->recording->begins_at_decoder
                    ? ", as the program has decoded it by %s; any integer arithmetic before that, "
                      "as for resizing, is left out\n"
                    : ", as the program has made it by %s; how it does so is left out\n",
                code_address_text(&report->subject->start.code).text);
        if (input->file->source)
            fprintf(out, "  from %s\n", report_printable(input->file->source->path).text);
        if (input->file->unlifted_step.address)
            fprintf(out, "  the model begins behind the step at %s, which could not be lifted\n",
                    code_address_text(&input->file->unlifted_step).text);
        return;
    }
    fprintf(out, ", read from %s", report_printable(input->file->path).text);
    if (input->offset > 0)
        fprintf(out, " at byte %llu", (unsigned long long)input->offset);
    fputc('\n', out);
}

static void print_files(const Host *host, FILE *out) {
    FOR_EACH_FILE (file, &host->files)
        if (file->role)
            fprintf(out, "%s: %s\n", file->role, file->label);
}

static void print_ends(const Report *report, FILE *out) {
    const Recording *recording = report->recording;
    const Graph *graph = &recording->graph;
    for (size_t i = 0; i < graph->inputs.count; i++) {
        const Value *value = graph_value(graph, graph->inputs.items[i]);
        print_input(report, &report->subject->inputs[i], value, out);
    }
    size_t constant_files = 0;
    FOR_EACH (const DataFile *, file, &report->observation->files)
        if (report_is_constant_file(report, file) && ++constant_files <= MAX_SHOWN_FILES)
            fprintf(out,
                    report->subject->start.address
                        ? "also read: %s\n"
                        : "constants: %s (if it is an input too, name each input with --input)\n",
                    report_printable(file->path).text);
    if (constant_files > MAX_SHOWN_FILES)
        fprintf(out, "and %zu more files; --report lists them all\n",
                constant_files - MAX_SHOWN_FILES);
    for (size_t i = 0; i < graph->outputs.count; i++) {
        char name[MAX_NAME];
        graph_output_name(graph, i, name, sizeof name);
        print_port(name, graph_value(graph, graph->outputs.items[i]), out);
        fprintf(
            out, "%s\n",
            recording->ending == ENDING_TIME_LIMIT
                ? ", the result of a layer at which the time ran out"
            : i + recording->state_count >= graph->outputs.count ? ", for the next frame"
            : recording->left_out.after.count > 0                ? ", as the last layer gives it"
            : report->host                                       ? ""
            : recording->has_formatted_outputs                   ? ", as the program prints it"
            : recording->output_runs.count                       ? ", as the program writes it"
            : report->checks->picks_lowest
                ? ", as it lies in memory; the program picks the lowest of its scores"
            : report->checks->shows_excerpt
                ? ", as it lies in memory; the program prints only a few elements"
                : ", as it lies in memory; how the program prints or picks from it is left out");
    }
    if (recording->ending != ENDING_EXIT && recording->ending != ENDING_TIME_LIMIT)
        fprintf(out, "The program was stopped after its first inference, when it began %s.\n",
                recording->ending == ENDING_REPEAT ? "the next"
                : recording->ending == ENDING_IDLE ? "to wait"
                                                   : "other layers");
}

void report_print_steps(const Graph *graph, const Steps *steps, const char *whose, FILE *out) {
    enum { MAX_SHOWN_STEPS = 20 };
    for (int is_after = 0; is_after < 2; is_after++) {
        const NodeList *nodes = is_after ? &steps->after : &steps->before;
        if (nodes->count == 0)
            continue;
        fprintf(out, "left out %s layer%s:", is_after ? "after the last" : "before the first",
                whose);
        for (size_t i = 0; i < nodes->count && i < MAX_SHOWN_STEPS; i++)
            fprintf(out, "%s %s", i > 0 ? "," : "",
                    op_info(graph_node(graph, nodes->items[i])->op)->name);
        if (nodes->count > MAX_SHOWN_STEPS)
            fprintf(out, " and %zu more", nodes->count - MAX_SHOWN_STEPS);
        fputc('\n', out);
    }
}

static void print_networks(const Recording *recording, FILE *out) {
    if (recording->networks.count < 2)
        return;
    fprintf(out, "The program runs %zu networks; --network N picks one:\n",
            recording->networks.count);
    for (size_t i = 0; i < recording->networks.count; i++) {
        const Network *network = &recording->networks.items[i];
        fprintf(out, "  %zu: %zu layers of weights from %s, on %s%s\n", i + 1,
                network->contractions, code_address_text(&network->code).text,
                report_printable(network->input->path).text,
                i == recording->network ? " (this one)" : "");
    }
}

static void print_spelled_out(const Recording *recording, FILE *out) {
    size_t count = 0;
    FOR_EACH (const Region *, region, &recording->regions)
        if (region->is_spelled_out && ++count <= MAX_SHOWN_CALLS)
            fprintf(out, "%s fits no operator, so it is spelled out with Gather.\n",
                    code_address_text(&region->code).text);
    if (count > MAX_SHOWN_CALLS)
        fprintf(out, "So are %zu more calls; --report marks them all.\n", count - MAX_SHOWN_CALLS);
}

size_t report_checked_calls(const Report *report) {
    size_t calls = 0;
    for (size_t i = 0; i < report->recording->regions.count; i++)
        calls += report->checks->calls[i].was_made;
    return calls;
}

static void print_verdict(const Report *report, FILE *out) {
    const Problems *problems = report->problems;
    const Comparison *model = &report->checks->model;
    if (problems->count == 0) {
        size_t calls = report_checked_calls(report);
        colour_put("Verified", COLOUR_GOOD, out);
        fprintf(out,
                ": %zu call%s on fresh operands, and the whole model on %d fresh inputs.\n"
                "Largest difference %.2g, for outputs up to %.3g with rounding noise of %.2g.\n",
                calls, calls == 1 ? "" : "s", report->checks->model_inputs, model->error,
                model->largest, model->noise);
        return;
    }
    colour_put("NOT VERIFIED", COLOUR_BAD, out);
    fputs(": the model is only partly recovered.\n", out);
    report_print_problems(report, out);
}

bool report_print_summary(const Report *report, FILE *out, Error *error) {
    AUTO_FREE NodeList order = {0};
    if (!graph_order(&report->recording->graph, &order, error))
        return false;
    print_table(report, &order, out);
    fputc('\n', out);
    if (report->labels->provenance.maker != MAKER_NONE)
        fprintf(out, "compiler: %s\n", MAKERS[report->labels->provenance.maker].title);
    if (report->host)
        print_files(report->host, out);
    print_ends(report, out);
    report_print_steps(&report->recording->graph, &report->recording->left_out, "", out);
    print_networks(report->recording, out);
    print_spelled_out(report->recording, out);
    print_verdict(report, out);
    return true;
}
