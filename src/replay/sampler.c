#include "replay/sampler.h"

#include "expr/carry.h"
#include "replay/extend.h"

// These decide only how fast a nest is lifted. A finished sample may take 1 / EARLY_PART of its
// turns, or else QUICK_TURNS, before an unfinished one of FIRST_TURNS is tried. A sample that takes
// more than 1 / LATE_PART saves too little.
enum { EARLY_PART = 32, LATE_PART = 2, FIRST_TURNS = 64, QUICK_TURNS = 1024 };
enum { MAX_KEPT_PRODUCTS = 1 << 20 };

static void fail(Sampler *sampler, const char *problem) {
    sampler->state = sampler->skipped_turns ? SAMPLING_SPOILED : SAMPLING_FAILED;
    sampler->problem = problem;
}

static void run_for(Sampler *sampler, uint64_t turns, const char *otherwise) {
    const Trace *trace = sampler->handover->trace;
    if (!sampler->is_eager && sampler->turns - sampler->skipped_turns + turns >
                                  trace->exit.turns / LATE_PART + TURNS_IN_TICK) {
        fail(sampler, otherwise);
        return;
    }
    // Between tiles the interpreter is in other code, where it must not stop.
    size_t tiles_done = sampler->handover->tiles_done;
    machine_set_alarm(sampler->handover->machine, tiles_done > 0 ? 0 : turns, trace->exit.address);
    sampler->turns += turns;
}

static uint64_t turns_to_finish_one(const Sampler *sampler) {
    uint64_t turns = 0;
    for (size_t i = 0; i < sampler->output_count; i++)
        turns = (uint64_t)max_of((int64_t)turns, (int64_t)sampler->outputs[i].first_turns);
    return turns;
}

void sampler_begin(Sampler *sampler) {
    Formula *formula = sampler->target->formula;
    const Trace *trace = sampler->handover->trace;
    sampler->avoided_runs = formula->avoids_runs;
    sampler->kept_all_until = formula->keeps_all_until;
    sampler->first_node = sampler->first_sampled_node = formula->nodes.count;
    sampler->first_fresh = formula->next_expression % TAG_BLOCK
                               ? formula->next_expression
                               : (Tag)formula->constants.count * TAG_BLOCK;
    formula->avoids_runs = true;
    sampler->output_count = outputs_find(trace->footprint, sampler->outputs);
    if (carry_has_trees(formula) || sampler->output_count == 0) {
        fail(sampler, sampler->output_count ? "the program keeps tensors of booleans"
                                            : "its results cannot be told from its scratch space");
        return;
    }
    uint64_t turns = turns_to_finish_one(sampler);
    bool is_late = turns > trace->exit.turns / EARLY_PART && turns > QUICK_TURNS;
    // An unfinished sum will do if only its further products follow, which the extension checks.
    // An activation is sampled once the program has run up to it.
    sampler->will_skip = is_late && sampler->target->graph && sampler->output_count == 1 &&
                         trace->first_nonlinear.address &&
                         trace->first_nonlinear.turns > turns / 2 &&
                         trace->first_nonlinear.turns < turns;
    sampler->may_be_unfinished =
        is_late && (trace->is_polynomial || !sampler->target->graph || sampler->will_skip);
    run_for(sampler, sampler->may_be_unfinished ? FIRST_TURNS : turns, FINISHES_LATE);
}

static bool skip_ahead(Sampler *sampler, Error *error) {
    const Waypoint *choice = &sampler->handover->trace->first_nonlinear;
    sampler->will_skip = sampler->may_be_unfinished = false;
    if (sampler->turns + 1 < choice->turns) {
        sampler->first_sampled_node = sampler->target->formula->nodes.count;
        if (!handover_skip_ahead(sampler->handover, choice, &sampler->outputs[0].words,
                                 sampler->outputs[0].hold_plain_sums,
                                 sampler->outputs[0].fullest.tag, error))
            return false;
        sampler->skipped_turns = choice->turns - sampler->turns;
        sampler->turns = choice->turns;
    }
    run_for(sampler, (uint64_t)max_of((int64_t)(turns_to_finish_one(sampler) - sampler->turns), 1),
            FINISHES_LATE);
    return true;
}

bool sampler_step(Sampler *sampler, bool has_tile_ended, Error *error) {
    const Handover *handover = sampler->handover;
    bool has_nest_ended = handover->tiles_done == handover->trace->tile_count;
    if (has_tile_ended && !has_nest_ended) {
        // A marker's time is rounded up.
        uint64_t turns = handover->trace->tile_ends[handover->tiles_done - 1];
        bool is_due = turns + TURNS_IN_TICK >= sampler->turns;
        if (!is_due) {
            machine_set_alarm(sampler->handover->machine, 0, handover->trace->exit.address);
            return true;
        }
        sampler->turns = turns;
    }
    if (has_nest_ended && !sampler->is_eager && !sampler->skipped_turns) {
        fail(sampler, NULL);
        return true;
    }
    Extension job = {.replay = handover->replay,
                     .trace = handover->trace,
                     .first_fresh = sampler->first_fresh,
                     .is_eager = sampler->is_eager,
                     .only_fits = sampler->will_skip,
                     .has_skipped = sampler->skipped_turns > 0};
    for (size_t i = 0; i < sampler->output_count && !job.problem; i++) {
        Output *output = job.output = &sampler->outputs[i];
        if (output->results)
            continue;
        Sample fullest;
        output_pick_samples(output, handover->trace->footprint, sampler->first_sampled_node,
                            sampler->turns, &output->finished, &fullest);
        if (!sampler->skipped_turns)
            output->fullest = fullest;
        if (!output->finished.tag && sampler->may_be_unfinished)
            output->finished = fullest;
        job.needs_more =
            !output->finished.tag || (sampler->skipped_turns && output->finished.is_opaque);
        if (job.needs_more)
            job.problem = "its results are no tensor data, or it finishes them late";
        else if (sampler->target->graph && !lifter_run(sampler->target, extend, &job, error))
            return false;
    }
    if (!job.problem && sampler->will_skip)
        return skip_ahead(sampler, error);
    if (!job.problem) {
        sampler->state = SAMPLING_DONE;
    } else if (!job.needs_more || has_nest_ended) {
        fail(sampler, job.problem);
    } else {
        // The interpreter keeps a product only at its weight's first use. All of those may be past,
        // so further sums must keep every product to show anything.
        Formula *formula = sampler->target->formula;
        if (job.output->fullest.is_final)
            formula->keeps_all_until = formula->nodes.count + MAX_KEPT_PRODUCTS;
        run_for(sampler, sampler->turns - sampler->skipped_turns, job.problem);
    }
    return true;
}

void sampler_end(Sampler *sampler) {
    Formula *formula = sampler->target->formula;
    machine_set_alarm(sampler->handover->machine, 0, 0);
    formula->avoids_runs = sampler->avoided_runs;
    formula->keeps_all_until = sampler->kept_all_until;
    for (size_t i = 0; i < MAX_OUTPUTS; i++)
        output_free(&sampler->outputs[i]);
    if (sampler->state != SAMPLING_DONE && sampler->state != SAMPLING_SPOILED)
        return;
    // The sample's nodes stay, but nothing is to be lifted for their sake.
    for (size_t i = sampler->first_node; i < formula->nodes.count; i++)
        formula->node_ops.items[i] &= NODE_OP_MASK;
    formula_release_weights(formula, sampler->first_node);
}
