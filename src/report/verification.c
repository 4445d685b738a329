#include "report/verification.h"

#include "report/json_parts.h"
#include "support/colour.h"

enum { FORMAT_VERSION = 1, MAX_SHOWN_DOUBTS = 20 };

Verdict verification_verdict(const Verification *verification) {
    return verification->first.kind != DIFFERENCE_NONE ? VERDICT_DIFFERENT
           : verification->doubts.count > 0            ? VERDICT_INCONCLUSIVE
                                                       : VERDICT_SAME;
}

static const SourceNode *node_of(const VerificationReport *report) {
    int node = report->verification->first.node;
    return node == NO_REGION ? NULL : &report->model->nodes.items[node];
}

static const CodeAddress *code_of(const VerificationReport *report) {
    int region = report->verification->first.region;
    return region == NO_REGION ? NULL : &report->recovery.recording->regions.items[region].code;
}

static json_t *difference(const VerificationReport *report) {
    static const char *const KINDS[] = {
        [DIFFERENCE_INTERFACE] = "interface", [DIFFERENCE_ATTRIBUTE] = "attribute",
        [DIFFERENCE_WEIGHTS] = "weights",     [DIFFERENCE_OPERATOR] = "operator",
        [DIFFERENCE_EXTRA] = "extra",         [DIFFERENCE_MISSING] = "missing",
        [DIFFERENCE_VALUES] = "values",       [DIFFERENCE_OUTPUTS] = "outputs"};
    const Difference *first = &report->verification->first;
    if (first->kind == DIFFERENCE_NONE)
        return json_null();
    const SourceNode *node = node_of(report);
    json_t *attribute =
        first->kind != DIFFERENCE_ATTRIBUTE
            ? json_null()
            : json_pack("{s:s, s:o, s:o}", "name", first->found.name, "model",
                        json_attribute(&first->expected), "binary", json_attribute(&first->found));
    json_t *tensor =
        first->deviation.count == 0
            ? json_null()
            : json_pack("{s:o, s:I, s:I, s:o, s:b}", "name", json_text(first->tensor), "different",
                        (json_int_t)first->deviation.count, "size",
                        (json_int_t)first->deviation.total, "largest_difference",
                        json_figure(first->deviation.largest), "folded", first->is_folded);
    return json_with_address(
        json_pack("{s:s, s:o, s:o, s:o, s:o, s:o}", "kind", KINDS[first->kind], "layer",
                  json_text(node ? node->name : NULL), "op", json_text(node ? node->op_type : NULL),
                  "message", json_text(first->message), "attribute", attribute, "tensor", tensor),
        code_of(report));
}

static json_t *counterexample(const VerificationReport *report) {
    const Counterexample *example = &report->verification->counterexample;
    if (!example->is_found)
        return json_null();
    return json_pack("{s:o, s:o, s:I, s:o, s:o}", "input", json_text(example->description),
                     "output", json_text(report->model->outputs.items[example->output].name),
                     "element", (json_int_t)example->element, "model",
                     json_figure(example->expected), "binary", json_figure(example->found));
}

// A node with no match, by the names that its own graph has for it.
typedef struct {
    const char *name, *op;
    const CodeAddress *code; // NULL for one of the source
} NodeLabel;

static NodeLabel label_of(const VerificationReport *report, Unmatched unmatched) {
    if (unmatched.side == SOURCE) {
        const SourceNode *node = &report->model->nodes.items[unmatched.node];
        return (NodeLabel){node->name, node->op_type, NULL};
    }
    const Recording *recording = report->recovery.recording;
    const Node *node = graph_node(&recording->graph, unmatched.node);
    return (NodeLabel){node->name, op_info(node->op)->name,
                       node->region == NO_REGION ? NULL
                                                 : &recording->regions.items[node->region].code};
}

static json_t *unmatched_nodes(const VerificationReport *report) {
    json_t *nodes = json_array();
    for (size_t i = 0; i < report->verification->unmatched.count; i++) {
        Unmatched unmatched = report->verification->unmatched.items[i];
        NodeLabel label = label_of(report, unmatched);
        json_t *node =
            json_pack("{s:s, s:o, s:o}", "in", unmatched.side == SOURCE ? "model" : "binary",
                      "layer", json_text(label.name), "op", json_text(label.op));
        nodes = json_append(nodes, json_with_address(node, label.code));
    }
    return nodes;
}

static json_t *operators(const Graph *graph, const NodeList *nodes) {
    json_t *names = json_array();
    FOR_EACH (const NodeId *, id, nodes)
        names = json_append(names, json_string(op_info(graph_node(graph, *id)->op)->name));
    return names;
}

static json_t *steps(const Graph *graph, const Steps *left_out) {
    return json_pack("{s:o, s:o}", "before", operators(graph, &left_out->before), "after",
                     operators(graph, &left_out->after));
}

bool verification_write_json(const VerificationReport *report, FILE *out, Error *error) {
    static const char *const VERDICTS[] = {"same", "different", "inconclusive"};
    const Verification *result = report->verification;
    const Recording *recording = report->recovery.recording;
    json_t *doubts = json_array();
    for (size_t i = 0; i < result->doubts.count; i++)
        doubts = json_append(doubts, json_text(result->doubts.items[i].text));
    return json_write(
        json_pack("{s:i, s:s, s:o, s:o, s:s, s:o, s:o, s:{s:i, s:i, s:i, s:i}, s:f, s:o, s:o, s:o, "
                  "s:{s:o, s:o}}",
                  "format_version", FORMAT_VERSION, "version", BIN2ONNX_VERSION, "model",
                  json_text(report->model_path), "program",
                  json_text(report_program_name(&report->recovery)), "verdict",
                  VERDICTS[verification_verdict(result)], "difference", difference(report),
                  "doubts", doubts, "layers", "total", (int)result->layers, "identical",
                  (int)result->identical_layers, "folded", (int)result->folded_layers, "derived",
                  (int)result->derived_layers, "folding_bound", FOLDING_BOUND, "outputs",
                  json_comparison(&result->outputs), "counterexample", counterexample(report),
                  "unmatched", unmatched_nodes(report), "left_out", "binary",
                  steps(&recording->graph, &recording->left_out), "model",
                  steps(&report->model->graph, &result->left_out)),
        out, error);
}

static void print_difference(const VerificationReport *report, FILE *out) {
    const SourceNode *node = node_of(report);
    colour_put("DIFFERENT", COLOUR_BAD, out);
    fputs(": ", out);
    if (node)
        fprintf(out, "first at %s (%s): ", report_printable(node->name).text,
                report_printable(node->op_type).text);
    fprintf(out, "%s.\n", report_printable(report->verification->first.message).text);
}

static void print_counterexample(const VerificationReport *report, FILE *out) {
    const Counterexample *example = &report->verification->counterexample;
    const char *output = report->model->outputs.items[example->output].name;
    fprintf(out,
            "On an input of %s, element %lld of the output '%s' is %.7g in the model and %.7g in "
            "the binary.\n",
            example->description, (long long)example->element, report_printable(output).text,
            example->expected, example->found);
}

static void print_unmatched(const VerificationReport *report, int side, FILE *out) {
    size_t count = 0;
    for (size_t i = 0; i < report->verification->unmatched.count; i++) {
        Unmatched unmatched = report->verification->unmatched.items[i];
        if (unmatched.side != side || count++ >= MAX_SHOWN_DOUBTS)
            continue;
        NodeLabel label = label_of(report, unmatched);
        if (count == 1)
            fprintf(out, "Without a match in the %s:\n", side == SOURCE ? "binary" : "model");
        fprintf(out, "  %s (%s)%s%s\n", report_printable(label.name).text,
                report_printable(label.op).text, label.code ? " at " : "",
                label.code ? code_address_text(label.code).text : "");
    }
    if (count > MAX_SHOWN_DOUBTS)
        fprintf(out, "  and %zu more\n", count - MAX_SHOWN_DOUBTS);
}

static void print_layers(const Verification *result, FILE *out) {
    size_t others = result->layers - result->identical_layers - result->folded_layers;
    fprintf(out, "Layers of weights: %zu identical bit for bit, %zu folded and equal within %g",
            result->identical_layers, result->folded_layers, FOLDING_BOUND);
    if (others > 0)
        fprintf(out, ", %zu that are not one layer in the binary", others);
    fputs(".\n", out);
    if (result->derived_layers > 0)
        fprintf(out,
                "Of those folded, %zu were derived from a transform, and are equal within %g of "
                "each kernel's largest weight.\n",
                result->derived_layers, DERIVED_BOUND);
}

void verification_print(const VerificationReport *report, bool is_brief, FILE *out) {
    const Verification *result = report->verification;
    Verdict verdict = verification_verdict(result);
    if (verdict == VERDICT_DIFFERENT) {
        print_difference(report, out);
    } else if (verdict == VERDICT_SAME) {
        colour_put("SAME", COLOUR_GOOD, out);
        fputs(report->recovery.recording->is_network_only
                  ? ": the binary's network is the model's.\n"
                  : ": the binary implements the model.\n",
              out);
    } else {
        colour_put("INCONCLUSIVE", COLOUR_BOLD, out);
        fputs(": no difference was found, but:\n", out);
    }
    for (size_t i = 0; verdict == VERDICT_INCONCLUSIVE && i < result->doubts.count &&
                       i < (is_brief ? 1 : MAX_SHOWN_DOUBTS);
         i++)
        fprintf(out, "  %s\n", report_printable(result->doubts.items[i].text).text);
    if (is_brief)
        return;
    if (verdict == VERDICT_DIFFERENT && code_of(report))
        fprintf(out, "In the binary, that is the call at %s.\n",
                code_address_text(code_of(report)).text);
    for (int side = 0; verdict == VERDICT_INCONCLUSIVE && side < SIDES; side++)
        print_unmatched(report, side, out);
    const Recording *recording = report->recovery.recording;
    report_print_steps(&recording->graph, &recording->left_out, " of the binary", out);
    report_print_steps(&report->model->graph, &result->left_out, " of the model", out);
    if (verdict != VERDICT_DIFFERENT)
        print_layers(result, out);
    if (result->counterexample.is_found)
        print_counterexample(report, out);
    else if (result->outputs.was_made)
        fprintf(out, "On fresh inputs the outputs differ by %.2g, where %.2g counts as equal.\n",
                result->outputs.error, result->outputs.tolerance);
}
