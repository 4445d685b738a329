#include "replay/prober.h"

#include "replay/sampler.h"

// Below both of these, the interpreter is as fast. A nest that computes so little is also likely to
// be one row of a layer, which would be taken for the whole.
enum { FEW_TURNS = 2048, FEW_PAGES = 4, FEW_PAGES_OF_SUMS = 32 };
// A nest that has not been worth it this often in a row is no longer tried.
enum { MAX_FAILURES = 3 };

struct Prober {
    LiftTarget target;
    Machine *machine;
    TargetThread *thread;
    Modules *modules;
    ProbeOptions options;
    Replay *replay;
    Map failures; // by nest
    ProbeLog log;
    uint32_t unfit;     // the latest nest of this region whose sample could not be extended
    uint32_t fitted;    // and the latest that was a layer
    bool has_tiles;     // one of those has come twice
    uint32_t abandoned; // the latest nest of this region whose tiles are left to the interpreter
    const char *abandoned_for;
    uint32_t postponed; // a nest that is to be tried again when a call returns to it
    // Of the latest nest that was left to the interpreter.
    const char *problem;
    uint64_t work_before, most_work;

    // The nest at hand.
    uint32_t nest; // 0 for none
    Trace trace;
    Handover handover;
    Sampler sampler; // without a target unless it computes
};

Prober *prober_new(const LiftTarget *target, Machine *machine, TargetThread *thread,
                   Modules *modules, ProbeOptions options) {
    Prober *prober = options.probing == PROBE_NOTHING ? NULL : calloc(1, sizeof *prober);
    if (!prober || !(prober->replay = replay_new(machine, thread, options.jobs))) {
        free(prober);
        return NULL;
    }
    prober->target = *target;
    prober->machine = machine;
    prober->thread = thread;
    prober->modules = modules;
    prober->options = options;
    prober->has_tiles = options.has_tiles;
    machine_report_nests(prober->machine);
    return prober;
}

static void end_nest(Prober *prober) {
    if (prober->nest == 0)
        return;
    if (prober->sampler.target)
        sampler_end(&prober->sampler);
    prober->sampler = (Sampler){0};
    replay_forget(prober->replay);
    prober->nest = 0;
}

void prober_free(Prober *prober) {
    if (!prober)
        return;
    end_nest(prober);
    replay_free(prober->replay);
    map_free(&prober->failures);
    free(prober);
}

static CodeAddressText locate(const Prober *prober, uint64_t address) {
    CodeAddress code = modules_locate(prober->modules, prober->thread, address);
    return code_address_text(&code);
}

static void print_outcome(const Prober *prober, const char *outcome, const char *reason) {
    FILE *out = prober->options.dump;
    if (!out)
        return;
    fprintf(out, "loop at %s: %s", locate(prober, prober->handover.address).text, outcome);
    if (reason)
        fprintf(out, ", since %s", reason);
    if (prober->trace.tile_count > 1)
        fprintf(out, " (%zu tiles)", prober->trace.tile_count);
    if (prober->trace.refused_at)
        fprintf(out, " (near %s)\n", locate(prober, prober->trace.refused_at).text);
    else
        fprintf(out, " (%llu turns, %llu sampled)\n", (unsigned long long)prober->trace.exit.turns,
                (unsigned long long)(prober->sampler.turns - prober->sampler.skipped_turns));
}

// `problem` is NULL for a nest that is just small.
static bool give_up(Prober *prober, const char *problem, Error *error) {
    print_outcome(prober, "interpreted", problem ? problem : "it is small");
    MapValue *failures = map_insert(&prober->failures, prober->nest);
    if (failures)
        failures->number++;
    prober->problem = problem;
    if (prober->trace.tile_count > 1) {
        prober->abandoned = prober->nest;
        prober->abandoned_for = problem;
    }
    prober->postponed = prober->trace.may_start_later ? prober->nest : 0;
    end_nest(prober);
    return failures || error_no_memory(error);
}

// The next nest may slide over a resized or padded copy, before any cut has let us see it. Results
// that are stored in rows may have been written into a Pad.
static bool finish_nest(Prober *prober, Tag scratch_tag, bool *has_agreed, Error *error) {
    bool may_copy = !prober->trace.computes || prober->sampler.outputs[0].words.ranges.count > 1;
    AUTO_FREE MemoryRanges stored = {0};
    if (prober->target.graph && may_copy && !handover_list_moves(&prober->handover, &stored))
        return error_no_memory(error);
    return handover_finish(&prober->handover, scratch_tag, has_agreed, error) &&
           lift_buffers(&prober->target, ADOPT_ALL_MAPS, &stored, error);
}

static bool skip_nest(Prober *prober, Tag scratch_tag, Error *error) {
    print_outcome(prober,
                  prober->sampler.state == SAMPLING_SPOILED ? "spoiled"
                  : prober->trace.computes                  ? "probed"
                                                            : "probed as moves",
                  prober->sampler.problem);
    bool has_agreed = true;
    bool ok = finish_nest(prober, scratch_tag, &has_agreed, error);
    MapValue *failures = map_find(&prober->failures, prober->nest);
    if (failures)
        failures->number = 0;
    prober->log.skipped_nests++;
    prober->log.has_erred |= !has_agreed;
    end_nest(prober);
    return ok;
}

static bool follow_sampler(Prober *prober, Error *error) {
    const Sampler *sampler = &prober->sampler;
    if (sampler->state == SAMPLING)
        return true;
    if (sampler->state == SAMPLING_FAILED) {
        prober->has_tiles |= prober->unfit == prober->nest;
        prober->unfit = prober->nest;
        return give_up(prober, sampler->problem, error);
    }
    Tag scratch_tag = handover_hide_scratch(&prober->handover, sampler->outputs[0].fullest.tag);
    for (size_t i = 0; sampler->state == SAMPLING_DONE && i < sampler->output_count; i++) {
        output_put_results(&sampler->outputs[i], prober->trace.footprint);
        prober->log.layers += sampler->outputs[i].is_layer;
        prober->log.sample = sampler->outputs[i].finished.tag;
    }
    if (sampler->state == SAMPLING_DONE && sampler->outputs[0].is_layer) {
        prober->has_tiles |= prober->fitted == prober->nest;
        prober->fitted = prober->nest;
    }
    prober->log.has_erred |= sampler->state == SAMPLING_SPOILED;
    return skip_nest(prober, scratch_tag, error);
}

static bool is_small(const Prober *prober) {
    size_t changed = 0;
    FOR_EACH (const FootprintPage *, page, &prober->trace.footprint->pages)
        changed += page->after != NULL;
    return prober->trace.exit.turns < FEW_TURNS &&
           changed < (prober->trace.computes ? FEW_PAGES_OF_SUMS : FEW_PAGES);
}

// The region's fallback is the problem that has cost the interpreter the most.
static void weigh_problem(Prober *prober) {
    uint64_t work = prober->target.formula->dynamic_work + machine_moves(prober->machine);
    if (prober->problem && work - prober->work_before > prober->most_work) {
        prober->most_work = work - prober->work_before;
        prober->log.fallback = prober->problem;
    }
    prober->problem = NULL;
    prober->work_before = work;
}

static bool begin_nest(Prober *prober, uint64_t address, uint64_t highest_stack, Error *error) {
    const LiftTarget *target = &prober->target;
    bool is_eager = prober->options.probing == PROBE_ALL_NESTS;
    uint32_t nest = machine_nest_place(prober->machine, address).nest;
    const MapValue *failures = map_find(&prober->failures, nest);
    weigh_problem(prober);
    prober->postponed = 0;
    // The tiles that are left might look like a whole layer with fewer filters.
    if (nest == prober->abandoned) {
        prober->problem = prober->abandoned_for;
        return true;
    }
    if (failures && failures->number >= MAX_FAILURES) {
        machine_mute_nest(prober->machine);
        prober->problem = "the same loop has been too small or unfit before";
        return true;
    }
    prober->nest = nest;
    prober->trace = (Trace){0};
    prober->handover =
        (Handover){prober->machine, target->tensors, prober->replay, &prober->trace, address, 0};
    const char *problem = replay_trace(prober->replay, highest_stack, &prober->trace);
    if (problem || (!is_eager && is_small(prober)))
        return give_up(prober, problem, error);
    // A tile may look like a whole layer with fewer filters.
    if (prober->trace.computes && prober->has_tiles && prober->trace.tile_count == 1)
        return give_up(prober, "the program computes its layers tile by tile", error);
    if (prober->trace.computes) {
        prober->sampler =
            (Sampler){.target = target, .handover = &prober->handover, .is_eager = is_eager};
        sampler_begin(&prober->sampler);
        return follow_sampler(prober, error);
    }
    if (prober->trace.leaves_partial_keys || !handover_check_moves(&prober->handover))
        return give_up(prober, "it copies parts of words", error);
    return skip_nest(prober, TAG_ZERO, error);
}

bool prober_follow(Prober *prober, const Pause *pause, bool may_begin, uint64_t highest_stack,
                   Error *error) {
    size_t skipped = prober->log.skipped_nests;
    if (prober->nest && (pause->happened & HAPPENED_ALARM)) {
        bool has_tile_ended = pause->address == prober->trace.exit.address;
        prober->handover.tiles_done += has_tile_ended;
        if (!sampler_step(&prober->sampler, has_tile_ended, error) ||
            !follow_sampler(prober, error))
            return false;
    }
    bool resumes = prober->postponed && (pause->happened & HAPPENED_RETURN) &&
                   machine_nest_place(prober->machine, pause->address).nest == prober->postponed;
    bool begins = may_begin && !prober->nest && (resumes || (pause->happened & HAPPENED_NEST)) &&
                  prober->log.skipped_nests == skipped;
    return !begins || begin_nest(prober, pause->address, highest_stack, error);
}

ProbeLog prober_take_log(Prober *prober) {
    prober->log.has_erred |= prober->sampler.skipped_turns > 0;
    end_nest(prober);
    weigh_problem(prober);
    prober->most_work = prober->postponed = prober->unfit = prober->fitted = prober->abandoned = 0;
    ProbeLog log = prober->log;
    log.has_tiles = prober->has_tiles;
    prober->log = (ProbeLog){0};
    return log;
}
