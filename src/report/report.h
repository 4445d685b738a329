// A finished decompilation, for scripts and for people.
#pragma once

#include "check/verdict.h"
#include "classify/call_labels.h"
#include "discover/observe.h"
#include "host/host.h"

typedef struct {
    const Subject *subject;
    const Observation *observation;
    const Recording *recording;
    const Checks *checks;
    const Problems *problems;
    const Host *host; // NULL for a program
    const CallLabels *labels;
} Report;

// docs/report.md describes the fields.
bool report_write_json(const Report *report, FILE *out, Error *error);
// A few lines for each of the first causes.
void report_print_problems(const Report *report, FILE *out);
// The table of layers and the verdict.
bool report_print_summary(const Report *report, FILE *out, Error *error);

// Lists the steps that --network-only has left out of a graph. `whose` ends each heading.
void report_print_steps(const Graph *graph, const Steps *steps, const char *whose, FILE *out);

bool report_write_html(const Report *report, FILE *out, Error *error);
bool report_print_formulas(const Report *report, FILE *out, Error *error);

// A row of the table of layers.
enum { ROW_COLUMNS = 6, CELL_BYTES = 200 };
typedef char LayerRow[ROW_COLUMNS][CELL_BYTES];
extern const LayerRow ROW_HEADINGS;
void report_fill_row(const Report *report, const Node *node, LayerRow row);
size_t report_checked_calls(const Report *report);

typedef struct {
    char text[160];
} LayoutText;

// Empty if the node's call does not leave its result in memory.
LayoutText report_result_layout(const Report *report, const Node *node);

// A node that stands for several calls is listed under the first, and was checked after the last.
static inline int report_call_of(const Node *node) {
    return node->first_region != NO_REGION ? node->first_region : node->region;
}

// Whether the program read this data, and it is taken as constants rather than as an input.
bool report_is_constant_file(const Report *report, const DataFile *file);

typedef struct {
    char text[PATH_MAX];
} PrintableText;

// Text from a file, with its control characters replaced.
PrintableText report_printable(const char *text);

static inline const char *report_program_name(const Report *report) {
    return report->host ? report->host->code.items[0]->label : report->subject->program->path;
}
