#include "probe/prober.h"

#include "probe/extend.h"
#include "probe/handover.h"
#include "symbolic/carry.h"

// Below these, the interpreter is as fast.
enum { FEW_TURNS = 2048, FEW_PAGES = 4 };
// A nest that has not been worth it this often is no longer tried.
enum { MAX_MISSES = 3 };
// A sample may take this part of a nest's turns before an unfinished one is tried, and before the
// nest is given up.
enum { EARLY_PART = 16, LATE_PART = 2, FIRST_TURNS = 4 * TURNS_IN_TICK };
enum { MAX_KEPT_PRODUCTS = 1 << 20 };

struct Prober {
    LiftTarget target;
    Replay *replay;
    bool is_eager;
    Map misses; // by nest
    ProbeLog log;
    uint32_t postponed; // a nest that is to be tried again when a call returns to it
    // Of the latest nest that was left to the interpreter.
    const char *problem;
    uint64_t work_before, most_work;

    // The nest at hand.
    uint32_t nest; // 0 for none
    Trace trace;
    Handover handover;
    Output outputs[MAX_OUTPUTS];
    size_t output_count;
    uint64_t turns; // that the interpreter will have run at the alarm
    bool may_be_unfinished;
    size_t first_node;
    Tag first_fresh;
    bool avoided_runs;
    size_t kept_all_until;
};

Prober *prober_new(const LiftTarget *target, Tracee *tracee, Probing probing, int jobs) {
    Prober *prober = probing == PROBE_NOTHING ? NULL : calloc(1, sizeof *prober);
    if (!prober || !(prober->replay = replay_new(target->machine, tracee, target->thread, jobs))) {
        free(prober);
        return NULL;
    }
    prober->target = *target;
    prober->is_eager = probing == PROBE_ALL_NESTS;
    machine_report_nests(target->machine);
    return prober;
}

static void end_nest(Prober *prober) {
    Formula *formula = prober->target.formula;
    if (prober->nest == 0)
        return;
    machine_set_alarm(prober->target.machine, 0, 0);
    formula->avoids_runs = prober->avoided_runs;
    formula->keeps_all_until = prober->kept_all_until;
    for (size_t i = 0; i < MAX_OUTPUTS; i++)
        output_free(&prober->outputs[i]);
    replay_forget(prober->replay);
    prober->nest = 0;
}

void prober_free(Prober *prober) {
    if (!prober)
        return;
    end_nest(prober);
    replay_free(prober->replay);
    map_free(&prober->misses);
    free(prober);
}

// `problem` is NULL for a nest that is just small.
static bool give_up(Prober *prober, const char *problem, Error *error) {
    if (getenv("PROBE_LOG"))
        fprintf(stderr, "nest %lx turns %lu/%lu words %zu: %s\n", prober->handover.address,
                prober->turns, prober->trace.turns, prober->outputs[0].words.count, problem);
    MapValue *misses = map_insert(&prober->misses, prober->nest);
    if (misses)
        misses->number++;
    prober->problem = problem;
    prober->postponed = prober->trace.may_start_later ? prober->nest : 0;
    end_nest(prober);
    return misses || error_no_memory(error);
}

static bool skip_nest(Prober *prober, Tag scratch_tag, Error *error) {
    if (getenv("PROBE_LOG"))
        fprintf(stderr, "nest %lx turns %lu/%lu words %zu: ok %zu\n", prober->handover.address,
                prober->turns, prober->trace.turns, prober->outputs[0].words.count,
                prober->output_count);
    bool has_agreed = true;
    bool ok = handover_finish(&prober->handover, scratch_tag, &has_agreed, error);
    MapValue *misses = map_find(&prober->misses, prober->nest);
    if (misses)
        misses->number = 0;
    prober->log.skipped_nests++;
    prober->log.has_erred |= !has_agreed;
    end_nest(prober);
    return ok;
}

static bool is_small(const Prober *prober) {
    const Footprint *footprint = prober->trace.footprint;
    size_t changed = 0;
    for (size_t i = 0; i < footprint->pages.count; i++)
        changed += footprint->pages.items[i].after != NULL;
    return !prober->is_eager && prober->trace.turns < FEW_TURNS && changed < FEW_PAGES;
}

static void sample_until(Prober *prober, uint64_t turns) {
    machine_set_alarm(prober->target.machine, turns - prober->turns, prober->trace.exit);
    prober->turns = turns;
}

static bool is_too_late(const Prober *prober, uint64_t turns) {
    return !prober->is_eager && turns > prober->trace.turns / LATE_PART + TURNS_IN_TICK;
}

static bool begin_sampling(Prober *prober, Error *error) {
    Formula *formula = prober->target.formula;
    if (carry_has_trees(formula))
        return give_up(prober, "the program keeps tensors of booleans", error);
    prober->output_count = outputs_find(prober->trace.footprint, prober->outputs);
    if (prober->output_count == 0)
        return give_up(prober, "its results cannot be told from its scratch space", error);
    uint64_t turns = 0;
    for (size_t i = 0; i < prober->output_count; i++)
        turns = (uint64_t)max_of((int64_t)turns, (int64_t)prober->outputs[i].first_turns);
    // Whatever follows an unfinished sum shows in the checks, if it is only sums and products.
    prober->may_be_unfinished = (prober->trace.is_polynomial || !prober->target.graph) &&
                                turns > prober->trace.turns / EARLY_PART && turns > FIRST_TURNS;
    if (prober->may_be_unfinished)
        turns = FIRST_TURNS;
    if (is_too_late(prober, turns))
        return give_up(prober, "it finishes its results late", error);
    prober->first_node = formula->nodes.count;
    prober->first_fresh = formula->next_expression % TAG_BLOCK
                              ? formula->next_expression
                              : (Tag)formula->constants.count * TAG_BLOCK;
    formula->avoids_runs = true;
    sample_until(prober, turns);
    return true;
}

// The region's fallback is the problem that has cost the interpreter the most.
static void weigh_problem(Prober *prober) {
    uint64_t work = prober->target.formula->dynamic_work + machine_moves(prober->target.machine);
    if (prober->problem && work - prober->work_before > prober->most_work) {
        prober->most_work = work - prober->work_before;
        prober->log.fallback = prober->problem;
    }
    prober->problem = NULL;
    prober->work_before = work;
}

static bool begin_nest(Prober *prober, uint64_t address, Error *error) {
    const LiftTarget *target = &prober->target;
    uint32_t nest = machine_nest_place(target->machine, address).nest;
    const MapValue *misses = map_find(&prober->misses, nest);
    weigh_problem(prober);
    prober->postponed = 0;
    if (misses && misses->number >= MAX_MISSES) {
        prober->problem = "the same loop has been too small or unfit before";
        return true;
    }
    prober->nest = nest;
    prober->turns = prober->output_count = 0;
    prober->trace = (Trace){0};
    prober->handover =
        (Handover){target->machine, target->tensors, prober->replay, &prober->trace, address};
    prober->avoided_runs = target->formula->avoids_runs;
    prober->kept_all_until = target->formula->keeps_all_until;
    const char *problem = replay_trace(prober->replay, &prober->trace);
    if (problem || is_small(prober))
        return give_up(prober, problem, error);
    if (prober->trace.computes)
        return begin_sampling(prober, error);
    if (prober->trace.leaves_murky || !handover_check_moves(&prober->handover))
        return give_up(prober, "it copies parts of words", error);
    return skip_nest(prober, TAG_ZERO, error);
}

static bool finish_nest(Prober *prober, Error *error) {
    Formula *formula = prober->target.formula;
    Tag sample = prober->outputs[0].sample_tag;
    Tag scratch_tag = handover_void_scratch(&prober->handover, sample);
    for (size_t i = 0; i < prober->output_count; i++) {
        output_put_results(&prober->outputs[i], prober->trace.footprint);
        prober->log.layers += prober->outputs[i].recipe.products.count > 0;
    }
    // The sample's nodes stay, but nothing is to be lifted for their sake.
    for (size_t i = prober->first_node; i < formula->nodes.count; i++)
        formula->node_ops.items[i] &= NODE_OP_MASK;
    formula_release_weights(formula, prober->first_node);
    prober->log.sample = sample;
    return skip_nest(prober, scratch_tag, error);
}

static bool use_samples(Prober *prober, bool has_ended, Error *error) {
    if (has_ended && !prober->is_eager)
        return give_up(prober, NULL, error);
    Extension job = {.replay = prober->replay,
                     .trace = &prober->trace,
                     .first_fresh = prober->first_fresh,
                     .is_eager = prober->is_eager};
    for (size_t i = 0; i < prober->output_count && !job.problem; i++) {
        job.output = &prober->outputs[i];
        if (job.output->results)
            continue;
        job.needs_more =
            !output_pick_sample(job.output, prober->trace.footprint, prober->first_node,
                                prober->turns, prober->may_be_unfinished);
        if (job.needs_more)
            job.problem = "its results are no tensor data, or it finishes them late";
        else if (prober->target.graph && !lifter_run(&prober->target, extend, &job, error))
            return false;
    }
    if (!job.problem)
        return finish_nest(prober, error);
    if (!job.needs_more || has_ended || is_too_late(prober, 2 * prober->turns))
        return give_up(prober, job.problem, error);
    // No weight's first use may be left, so that further sums would show nothing.
    if (job.output->is_final)
        prober->target.formula->keeps_all_until =
            prober->target.formula->nodes.count + MAX_KEPT_PRODUCTS;
    sample_until(prober, 2 * prober->turns);
    return true;
}

bool prober_follow(Prober *prober, const Pause *pause, bool may_begin, Error *error) {
    size_t skipped = prober->log.skipped_nests;
    if (prober->nest && (pause->happened & HAPPENED_ALARM) &&
        !use_samples(prober, pause->address == prober->trace.exit, error))
        return false;
    bool resumes =
        prober->postponed && (pause->happened & HAPPENED_RETURN) &&
        machine_nest_place(prober->target.machine, pause->address).nest == prober->postponed;
    bool begins = may_begin && !prober->nest && (resumes || (pause->happened & HAPPENED_NEST)) &&
                  prober->log.skipped_nests == skipped;
    return !begins || begin_nest(prober, pause->address, error);
}

ProbeLog prober_take_log(Prober *prober) {
    end_nest(prober);
    weigh_problem(prober);
    prober->most_work = prober->postponed = 0;
    ProbeLog log = prober->log;
    prober->log = (ProbeLog){0};
    return log;
}
