// The order of the phases, and the loop that applies the rules.
#include "graph/rewrite.h"

#include <string.h>

#include "graph/rules/rules.h"
#include "support/deadline.h"

typedef struct {
    const char *name;
    Phase phase;
    Rule *rule;
    Pass *pass;
    int op_count, ops[4];
} Entry;

static const Entry ENTRIES[] = {
#define X(name, phase, rule, ...) \
    {name, phase, rule, NULL, COUNT_OF(((int[]){__VA_ARGS__})), {__VA_ARGS__}},
    REWRITE_RULES(X)
#undef X
        {"settle-shapes", .pass = pass_settle_shapes},
    {"gate-conv", .pass = pass_gate_conv},
    {"recurrent", .pass = pass_recurrent},
    {"split", .pass = pass_split},
    {"share-constants", .pass = pass_share_constants},
};

// A sweep visits nodes in order, so the number of sweeps does not grow with the graph.
enum { MAX_SWEEPS = 64, MAX_HITS_PER_VISIT = 8 };

typedef struct {
    Rewriter rewriter;
    const Entry *disabled;
    int hits[COUNT_OF(ENTRIES)];
} Driver;

static bool is_for(const Entry *entry, Op op) {
    for (int i = 0; i < entry->op_count; i++)
        if (entry->ops[i] == (int)op || entry->ops[i] == ANY_OP)
            return true;
    return false;
}

// Applies the first rule that matches the node, if any does.
static bool try_rules(Driver *driver, Phase phase, NodeId id, bool *matched) {
    Rewriter *rewriter = &driver->rewriter;
    const Graph *graph = rewriter->graph;
    // Soon after the job's deadline, only the rules run without which there is no valid ONNX.
    enum { GRACE_SECONDS = 2 };
    Phase first = deadline_seconds_left() > -GRACE_SECONDS ? PHASE_VIEWS : PHASE_LOWERING;
    *matched = false;
    for (size_t i = 0; i < COUNT_OF(ENTRIES); i++) {
        const Entry *entry = &ENTRIES[i];
        if (!is_for(entry, graph_node(graph, id)->op) || entry->phase < first ||
            entry->phase > phase || entry == driver->disabled)
            continue;
        SCRATCH_SCOPE(&rewriter->arena);
        rewriter_prepare(rewriter, id);
        ValueId result = entry->rule(rewriter, graph_node(graph, id));
        if (graph->error.kind != ERROR_NONE)
            return error_set(rewriter->error, graph->error.kind, "rule %s: %s", entry->name,
                             graph->error.message);
        // A smaller result means that an operand which the rule dropped did the broadcasting.
        if (result == NO_VALUE ||
            graph_size(graph, result) != graph_size(graph, graph_node(graph, id)->output))
            continue;
        *matched = true;
        driver->hits[i]++;
        rewriter_replace(rewriter, id, result);
        break;
    }
    return true;
}

static bool sweep(Driver *driver, Phase phase, bool *changed) {
    Rewriter *rewriter = &driver->rewriter;
    rewriter_survey(rewriter);
    if (phase >= PHASE_FUSION)
        rewriter_find_ranges(rewriter);
    for (size_t i = 0; i < rewriter->order.count; i++) {
        NodeId id = rewriter->order.items[i];
        ValueId output = graph_node(rewriter->graph, id)->output;
        bool matched = true;
        for (int n = 0; n < MAX_HITS_PER_VISIT && matched && rewriter_uses(rewriter, output); n++) {
            if (!try_rules(driver, phase, id, &matched))
                return false;
            *changed |= matched;
        }
    }
    rewriter_resolve(rewriter->graph, &rewriter->graph->outputs);
    return true;
}

static bool run_rules(Driver *driver, Phase phase) {
    for (int i = 0; i < MAX_SWEEPS; i++) {
        bool changed = false;
        if (!sweep(driver, phase, &changed))
            return false;
        if (!changed)
            return true;
    }
    return error_set(driver->rewriter.error, ERROR_INTERNAL, "the rewrite rules do not settle");
}

static bool run_pass(Driver *driver, Pass *pass) {
    size_t i = 0;
    while (ENTRIES[i].pass != pass)
        i++;
    SCRATCH_SCOPE(&driver->rewriter.arena);
    rewriter_survey(&driver->rewriter);
    driver->hits[i] += &ENTRIES[i] == driver->disabled ? 0 : pass(&driver->rewriter);
    return driver->rewriter.graph->error.kind == ERROR_NONE;
}

static bool run_all(Driver *driver) {
    if (setjmp(driver->rewriter.arena.exhausted) != 0)
        return error_no_memory(&driver->rewriter.graph->error);
    bool ok = run_rules(driver, PHASE_VIEWS) && run_pass(driver, pass_settle_shapes) &&
              run_pass(driver, pass_gate_conv) && run_pass(driver, pass_settle_shapes) &&
              run_rules(driver, PHASE_NORMS) && run_rules(driver, PHASE_FUSION) &&
              run_rules(driver, PHASE_NAMING) && run_rules(driver, PHASE_LOWERING) &&
              run_pass(driver, pass_recurrent) && run_rules(driver, PHASE_LOWERING) &&
              run_pass(driver, pass_settle_shapes) && run_rules(driver, PHASE_SPELLING) &&
              run_pass(driver, pass_split) && run_pass(driver, pass_share_constants);
    if (ok)
        rewriter_retire_unneeded(&driver->rewriter);
    return ok;
}

static bool disable(Driver *driver, const char *name, Error *error) {
    for (size_t i = 0; i < COUNT_OF(ENTRIES); i++)
        if (strcmp(ENTRIES[i].name, name) == 0)
            driver->disabled = &ENTRIES[i];
    return driver->disabled || error_set(error, ERROR_INPUT, "there is no rule named %s", name);
}

bool graph_rewrite(Graph *graph, const RewriteOptions *options, Error *error) {
    Driver driver = {.rewriter = {.graph = graph, .error = error}};
    if (options && options->disabled_rule && !disable(&driver, options->disabled_rule, error))
        return false;
    // Rules go through the constructors, so the caller's state for those is put aside.
    int region = graph->region;
    Error earlier = graph->error;
    graph->error = (Error){0};

    bool ok = graph_verify(graph, error) && run_all(&driver) && graph_verify(graph, error);
    if (!ok && graph->error.kind != ERROR_NONE)
        error_record(error, graph->error.kind, "%s", graph->error.message);
    for (size_t i = 0; options && options->log && i < COUNT_OF(ENTRIES); i++)
        fprintf(options->log, "%s %d\n", ENTRIES[i].name, driver.hits[i]);

    graph->region = region;
    graph->error = earlier;
    rewriter_free(&driver.rewriter);
    return ok;
}
