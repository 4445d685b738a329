// The order of the rules, and the loop that applies them.
#include "graph/rewrite.h"

#include <string.h>

#include "graph/rules/rules.h"

// A rule is in force from its phase on.
typedef enum {
    PHASE_VIEWS,    // before shapes are settled
    PHASE_NORMS,    // while the arithmetic on constants still shows a batch norm's four vectors
    PHASE_FUSION,   // everything else that makes one operator of several
    PHASE_NAMING,   // once no polynomial needs its bounds any more, which a name could swallow
    PHASE_LOWERING, // for the pools that no pattern has claimed
    PHASE_SPELLING, // after shapes are settled for the last time
} Phase;

typedef struct {
    const char *name;
    Phase phase;
    Rule *rule;
    Pass *pass;
} Entry;

// On each node, the first rule that matches wins.
static const Entry ENTRIES[] = {
    {"reshape-constant", PHASE_VIEWS, .rule = rule_reshape_constant},
    {"fold-constants", PHASE_FUSION, .rule = rule_fold_constants},
    {"merge-reshapes", PHASE_VIEWS, .rule = rule_merge_reshapes},
    {"merge-transposes", PHASE_VIEWS, .rule = rule_merge_transposes},
    {"idle-move", PHASE_VIEWS, .rule = rule_idle_move},
    {"idle-bound", PHASE_VIEWS, .rule = rule_idle_bound},
    {"softmax", PHASE_VIEWS, .rule = rule_softmax},
    {"log-softmax", PHASE_VIEWS, .rule = rule_log_softmax},
    {"lrn", PHASE_VIEWS, .rule = rule_lrn},
    {"gated-weights", PHASE_VIEWS, .rule = rule_gated_weights},
    {"join-slices", PHASE_VIEWS, .rule = rule_join_slices},
    {"merge-slices", PHASE_VIEWS, .rule = rule_merge_slices},
    {"sink-slice", PHASE_VIEWS, .rule = rule_sink_slice},
    {"doubled-product", PHASE_VIEWS, .rule = rule_doubled_product},
    {"few-multiples", PHASE_VIEWS, .rule = rule_few_multiples},
    {"weighted-steps", PHASE_VIEWS, .rule = rule_weighted_steps},
    {"batch-norm", PHASE_NORMS, .rule = rule_batch_norm},
    // Before neutral-operand, which would remove a bias of zeros.
    {"bias", PHASE_FUSION, .rule = rule_bias},
    {"bias-past-residual", PHASE_FUSION, .rule = rule_bias_past_residual},
    {"layer-norm", PHASE_FUSION, .rule = rule_layer_norm},
    {"layer-norm-parameters", PHASE_FUSION, .rule = rule_layer_norm_parameters},
    {"folded-batch-norm", PHASE_FUSION, .rule = rule_folded_batch_norm},
    {"upsampling", PHASE_FUSION, .rule = rule_upsampling},
    {"neutral-operand", PHASE_FUSION, .rule = rule_neutral_operand},
    {"negation", PHASE_FUSION, .rule = rule_negation},
    {"rounding", PHASE_FUSION, .rule = rule_rounding},
    {"passed-nan", PHASE_FUSION, .rule = rule_passed_nan},
    {"select-extreme", PHASE_FUSION, .rule = rule_select_extreme},
    // Before relu, which would take half of it.
    {"clip", PHASE_FUSION, .rule = rule_clip},
    {"relu", PHASE_FUSION, .rule = rule_relu},
    {"leaky-select", PHASE_FUSION, .rule = rule_leaky_select},
    {"leaky-max", PHASE_FUSION, .rule = rule_leaky_max},
    {"safe-estimate", PHASE_FUSION, .rule = rule_safe_estimate},
    {"failing-estimate", PHASE_LOWERING, .rule = rule_failing_estimate},
    {"sigmoid", PHASE_FUSION, .rule = rule_sigmoid},
    {"approximation", PHASE_FUSION, .rule = rule_approximation},
    {"activation", PHASE_NAMING, .rule = rule_activation},
    {"average-pool", PHASE_FUSION, .rule = rule_average_pool},
    {"mean", PHASE_FUSION, .rule = rule_mean},
    {"global-pool", PHASE_LOWERING, .rule = rule_global_pool},
    {"lower-sum-pool", PHASE_LOWERING, .rule = rule_lower_sum_pool},
    {"wide-pool-pads", PHASE_LOWERING, .rule = rule_wide_pool_pads},
    {"hoist-concat", PHASE_LOWERING, .rule = rule_hoist_concat},
    {"ceil-mode", PHASE_SPELLING, .rule = rule_ceil_mode},
    {"leading-ones", PHASE_SPELLING, .rule = rule_leading_ones},
    {"channels-last", PHASE_SPELLING, .rule = rule_channels_last},
    {"flatten", PHASE_SPELLING, .rule = rule_flatten},
    // Last, because it remembers the node, which must not change afterwards.
    {"merge-duplicates", PHASE_VIEWS, .rule = rule_merge_duplicates},
    {"settle-shapes", .pass = pass_settle_shapes},
    {"gate-conv", .pass = pass_gate_conv},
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

// Applies the first rule that matches the node, if any does.
static bool try_rules(Driver *driver, Phase phase, NodeId id, bool *matched) {
    Rewriter *rewriter = &driver->rewriter;
    const Graph *graph = rewriter->graph;
    *matched = false;
    for (size_t i = 0; i < COUNT_OF(ENTRIES); i++) {
        const Entry *entry = &ENTRIES[i];
        if (!entry->rule || entry->phase > phase || entry == driver->disabled)
            continue;
        if (!rewriter_prepare(rewriter, id))
            return false;
        ValueId result = entry->rule(rewriter, graph_node(graph, id));
        if (graph->error.kind != ERROR_NONE)
            return error_set(rewriter->error, graph->error.kind, "rule %s: %s", entry->name,
                             graph->error.message);
        // A smaller result means that an operand which the rule dropped did the broadcasting.
        if (result == NO_VALUE ||
            match_size(graph, result) != match_size(graph, graph_node(graph, id)->output))
            continue;
        *matched = true;
        driver->hits[i]++;
        return rewriter_replace(rewriter, id, result);
    }
    return true;
}

static bool sweep(Driver *driver, Phase phase, bool *changed) {
    Rewriter *rewriter = &driver->rewriter;
    if (!rewriter_survey(rewriter) || (phase >= PHASE_FUSION && !rewriter_find_ranges(rewriter)))
        return false;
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
    return &ENTRIES[i] == driver->disabled ||
           (rewriter_survey(&driver->rewriter) && pass(&driver->rewriter, &driver->hits[i]));
}

static bool run_all(Driver *driver) {
    return run_rules(driver, PHASE_VIEWS) && run_pass(driver, pass_settle_shapes) &&
           run_pass(driver, pass_gate_conv) && run_pass(driver, pass_settle_shapes) &&
           run_rules(driver, PHASE_NORMS) && run_rules(driver, PHASE_FUSION) &&
           run_rules(driver, PHASE_NAMING) && run_rules(driver, PHASE_LOWERING) &&
           run_pass(driver, pass_settle_shapes) && run_rules(driver, PHASE_SPELLING) &&
           run_pass(driver, pass_split) && run_pass(driver, pass_share_constants) &&
           rewriter_survey(&driver->rewriter);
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
    if (ok)
        rewriter_retire_unneeded(&driver.rewriter);
    else if (graph->error.kind != ERROR_NONE)
        error_record(error, graph->error.kind, "%s", graph->error.message);
    for (size_t i = 0; options && options->log && i < COUNT_OF(ENTRIES); i++)
        fprintf(options->log, "%s %d\n", ENTRIES[i].name, driver.hits[i]);

    graph->region = region;
    graph->error = earlier;
    rewriter_free(&driver.rewriter);
    return ok;
}
