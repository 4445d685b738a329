#include "record/survey.h"

#include <limits.h>

#include "record/classes.h"
#include "shadow/bypass.h"

// Past this many, as when a function is called for each element, stretches run together.
enum { MAX_GAPS = 1 << 22 };

// The time between two stretches of arithmetic, and the best place in it for a cut: as shallow as
// it gets, and there after the last store.
typedef struct {
    Cut cut;
    int depth;
    uint64_t work;       // of the stretch before it
    uint64_t kernel;     // the function in which that stretch began
    bool is_clean;       // no result is likely to be only in a register
    bool has_other_call; // one that only moves data, from the same place
    bool is_opaque;      // the stretch had work that has no formula
} Gap;

// The best place for a cut between two inlined loop nests, among the places that the run comes to
// for the first time, outside any loop.
typedef struct {
    Cut cut;
    int depth;
    size_t gap;
    bool has_moved; // since then
} Border;

typedef struct {
    Session *session;
    Prober *prober;
    const Tensors *tensors;
    Cutting cutting;
    Classes classes;
    EndWatch watch;
    Span span;        // of the sums
    Span layer_span;  // of those from the first layer of weights on
    Cut after_steps;  // the first new function since the last of those, which every run finds alike
    size_t step_gaps; // that come before that layer
    LIST(Gap) gaps;
    LIST(Border) borders;
    size_t first_layer_gap; // the one after the first sums
    int first_call_depth;   // of the function that held two layers; INT_MIN for none
    uint64_t first_call_work;
    bool seeks_borders;
    bool is_in_idle_nest;            // which has yet to compute
    uint64_t open_work, open_kernel; // since the last gap
    bool has_moved;                  // since the last gap's cut
} Survey;

static bool note_place(Survey *survey) {
    const Pause *pause = &survey->session->pause;
    if (!(pause->happened & (HAPPENED_RETURN | HAPPENED_NEW_CODE)))
        return true;
    Gap gap = {{pause->address, pause->total_hits},
               call_stack_depth(&survey->session->stack),
               survey->open_work,
               survey->open_kernel,
               pause->has_stored || (pause->happened & HAPPENED_RETURN),
               false,
               survey->classes.has_opaque_work};
    if (survey->open_work > 0) {
        if (survey->gaps.count == MAX_GAPS)
            return true;
        survey->open_work = 0;
        survey->has_moved = survey->classes.has_opaque_work = false;
        return list_push(&survey->gaps, gap);
    }
    Gap *last = list_last_or_null(&survey->gaps);
    if (last && (gap.depth < last->depth || (gap.depth == last->depth && survey->has_moved))) {
        last->has_other_call = gap.cut.address == last->cut.address;
        last->cut = gap.cut;
        last->depth = gap.depth;
        last->is_clean = gap.is_clean;
        survey->has_moved = false;
    }
    return true;
}

static bool note_border(Survey *survey) {
    const Session *session = survey->session;
    const Pause *pause = &session->pause;
    Border *last = list_last_or_null(&survey->borders);
    survey->is_in_idle_nest |= (pause->happened & HAPPENED_NEST) &&
                               call_stack_depth(&session->stack) <= survey->span.depth;
    if (last)
        last->has_moved |= session->activity.moves > 0;
    Border border = {{pause->address, pause->total_hits},
                     call_stack_depth(&session->stack),
                     survey->gaps.count - 1,
                     false};
    if (!(pause->happened & HAPPENED_NEW_CODE) || survey->gaps.count == 0 ||
        border.depth > survey->span.depth ||
        (machine_nest_place(session->machine, pause->address).nest &&
         !(pause->happened & HAPPENED_NEST)))
        return true;
    if (!last || last->gap != border.gap)
        return list_push(&survey->borders, border);
    if (last->has_moved || border.depth < last->depth)
        *last = border;
    return true;
}

static bool step(Survey *survey, Error *error) {
    Session *session = survey->session;
    end_watch_release_weights(&survey->watch);
    if (!session_next(session, error) || !end_watch_update(&survey->watch, error))
        return false;
    if (survey->watch.ending == ENDING_REPEAT)
        return true;
    if (session->is_past_first_frame)
        survey->watch.ending = ENDING_REPEAT;
    if (survey->open_work == 0 && session->stack.frames.count > 0)
        survey->open_kernel = list_last(&session->stack.frames)->entry;
    survey->open_work += session->activity.dynamic;
    survey->has_moved |= session->activity.moves > 0;
    survey->classes.nest += survey->is_in_idle_nest && session->activity.dynamic > 0;
    survey->is_in_idle_nest &= session->activity.dynamic == 0;
    if (!survey->span.has_work)
        survey->first_layer_gap = survey->gaps.count;
    bool ok = span_update(&survey->span, &session->stack, session->activity.sums > 0,
                          session->previous_address) &&
              (session->activity.dynamic == 0 ||
               classes_update(&survey->classes, session->formula, survey->tensors,
                              (uint32_t)survey->gaps.count));
    if (!survey->layer_span.has_work) {
        const Pause *pause = &session->pause;
        if (session->activity.dynamic > 0 && survey->classes.deepest_layer == 0)
            survey->after_steps = (Cut){0};
        else if (!survey->after_steps.address && survey->classes.deepest_layer == 0 &&
                 (pause->happened & HAPPENED_NEW_CODE) && (pause->happened & HAPPENED_CALL))
            survey->after_steps = (Cut){pause->address, pause->total_hits};
        survey->step_gaps = survey->gaps.count;
        span_reset(&survey->layer_span, &session->stack);
    }
    ok = ok && span_update(&survey->layer_span, &session->stack,
                           session->activity.sums > 0 && survey->classes.deepest_layer > 0,
                           session->previous_address);
    return (ok && session_follow(session, error) && note_place(survey) && note_border(survey)) ||
           error_no_memory(error);
}

bool plan_has_call_site(const Plan *plan, uint64_t address) {
    FOR_EACH (const uint64_t *, site, &plan->call_sites)
        if (*site == address)
            return true;
    return false;
}

// The calls that may be cut at are those of the function that spans some work, from a gap on.
typedef struct {
    const Survey *survey;
    const Span *span;
    size_t first_gap;
} Calls;

static bool ends_call(const Calls *calls, size_t gap) {
    return calls->survey->gaps.items[gap].depth <= calls->span->depth;
}

static uint64_t kernel_before(const Calls *calls, size_t gap) {
    while (gap > calls->first_gap && !ends_call(calls, gap - 1))
        gap--;
    return calls->survey->gaps.items[gap].kernel;
}

// Calls in a loop may be the tiles of one tensor. Calls in a row are rather layers side by side,
// and so are those of a runtime that calls every kernel from one place, unless it repeats a kernel.
static bool is_between_tiles(const Calls *calls, size_t gap) {
    const Survey *survey = calls->survey;
    const Gap *gaps = survey->gaps.items;
    uint64_t kernel = kernel_before(calls, gap);
    bool is_in_loop = false;
    bool calls_others = false;
    for (size_t i = calls->first_gap; i < survey->gaps.count && !calls_others; i++) {
        if (i == gap || gaps[i].cut.address != gaps[gap].cut.address)
            continue;
        is_in_loop = true;
        calls_others = kernel_before(calls, i) != kernel;
    }
    uint64_t next = gap + 1 < survey->gaps.count ? gaps[gap + 1].kernel : survey->open_kernel;
    // A thread pool's caller takes a share of the tiles, and then those that no worker has taken.
    if (next == kernel && machine_has_threads(survey->session->machine))
        return true;
    return is_in_loop && !gaps[gap].has_other_call && (!calls_others || next == kernel);
}

static bool plan_for_calls(const Calls *calls, const bool *is_split, Plan *plan) {
    const Survey *survey = calls->survey;
    const Span *span = calls->span;
    if (!span->has_work || span->shallowest_work <= span->depth)
        return true;
    for (size_t i = calls->first_gap;
         survey->cutting != CUT_BETWEEN_TILES && i < survey->gaps.count; i++) {
        if (ends_call(calls, i) && is_split[i] && is_between_tiles(calls, i)) {
            plan->kind = CUTS_LISTED_FOR_TILES;
            return true;
        }
    }
    plan->kind = CUTS_BY_CALLS;
    for (size_t i = calls->first_gap; i < survey->gaps.count; i++) {
        uint64_t site = survey->gaps.items[i].cut.address;
        if (ends_call(calls, i) && !plan_has_call_site(plan, site) &&
            !list_push(&plan->call_sites, site))
            return false;
    }
    for (size_t i = 0; i < span_frame_count(span); i++)
        if (!list_push(&plan->dispatchers, span->frames.items[i]))
            return false;
    return true;
}

// An application prepares its input in functions of its own, further out than the dispatcher.
static bool plan_by_calls(const Survey *survey, const bool *is_split, Plan *plan) {
    const Span *layers = &survey->layer_span;
    if (layers->has_work && survey->step_gaps > 0 && layers->depth > survey->span.depth) {
        if (!plan_for_calls(&(Calls){survey, layers, survey->step_gaps}, is_split, plan))
            return false;
        if (plan->kind == CUTS_BY_CALLS) {
            plan->prepared = survey->after_steps.address
                                 ? survey->after_steps
                                 : survey->gaps.items[survey->step_gaps - 1].cut;
            return true;
        }
        plan->kind = CUTS_LISTED;
    }
    return plan_for_calls(&(Calls){survey, &survey->span, 0}, is_split, plan);
}

// A single operation is not worth a region.
static bool list_gaps(const Survey *survey, const bool *is_split, bool cuts_opaque_work,
                      Plan *plan) {
    uint64_t work = 0;
    bool is_opaque = false;
    plan->cuts.count = 0;
    for (size_t i = 0; i < survey->gaps.count; i++) {
        const Gap *gap = &survey->gaps.items[i];
        work += gap->work;
        is_opaque |= gap->is_opaque;
        if (is_split[i] || !gap->is_clean || (work < 2 && i + 1 < survey->gaps.count))
            continue;
        if ((cuts_opaque_work || !is_opaque) && !list_push(&plan->cuts, gap->cut))
            return false;
        work = 0;
        is_opaque = false;
    }
    return true;
}

// Where each step of a sum goes through code that has no formula, as for half precision without
// instructions for it, no two steps look alike. Those are no calls, and stay together.
static bool list_cuts(const Survey *survey, const bool *is_split, Plan *plan) {
    return list_gaps(survey, is_split, true, plan) &&
           (plan->cuts.count < MAX_REGIONS || list_gaps(survey, is_split, false, plan));
}

static bool list_borders(const Survey *survey, bool *is_split, Plan *plan) {
    classes_find_splits_nearby(&survey->classes, is_split, survey->gaps.count + 1);
    plan->kind = CUTS_BY_NESTS;
    FOR_EACH (const Border *, border, &survey->borders)
        if (!is_split[border->gap] && !list_push(&plan->cuts, border->cut))
            return false;
    return true;
}

// Whether the first layer had loops of its own, in the function that goes on to the second. One
// thread's loops say nothing of where a layer ends that several work on.
static bool has_inlined_nests(const Survey *survey, const Plan *plan) {
    const Border *last = list_last_or_null(&survey->borders);
    return survey->cutting == CUT_AS_SEEMS_BEST && plan->kind == CUTS_LISTED && last &&
           last->gap >= survey->first_layer_gap && survey->classes.nest > 0 &&
           !machine_has_helpers(survey->session->machine);
}

// A kernel that leaves its products or sums for the next to finish is still whole, so the test for
// calls is the more lenient one.
static bool make_plan(const Survey *survey, bool by_calls, Plan *plan, Error *error) {
    AUTO_FREE bool *is_split = array_new(bool, survey->gaps.count + 1);
    bool ok = is_split;
    if (ok && !by_calls && survey->seeks_borders)
        ok = list_borders(survey, is_split, plan);
    else if (ok)
        ok = classes_find_splits(&survey->classes, by_calls, is_split, survey->gaps.count + 1) &&
             (by_calls ? plan_by_calls : list_cuts)(survey, is_split, plan);
    return ok || error_no_memory(error);
}

// A first call that seems to hold two layers, as a fused layer norm does, may prove to be a small
// one among others. Listing the cuts of all those would take long, so calls get a second chance.
static bool has_outgrown_first_call(Survey *survey) {
    enum { LONG_SURVEY = 1 << 20, MANY_TIMES = 8 };
    uint64_t work = survey->session->formula->dynamic_work;
    if (survey->span.depth >= survey->first_call_depth)
        survey->first_call_work = work;
    if (survey->first_call_depth == INT_MIN || survey->seeks_borders || work < LONG_SURVEY ||
        work < MANY_TIMES * survey->first_call_work)
        return false;
    survey->first_call_depth = INT_MIN;
    return true;
}

static bool run_survey(Survey *survey, Plan *plan, Error *error) {
    bool may_end_early = survey->cutting != CUT_BY_LIST;
    do {
        if (!step(survey, error))
            return false;
        if (survey->classes.deepest_layer >= 2)
            end_watch_note_dispatcher(&survey->watch);
        if (may_end_early && survey->classes.deepest_layer >= 2) {
            may_end_early = false;
            if (!make_plan(survey, true, plan, error))
                return false;
            survey->first_call_depth = plan->kind == CUTS_LISTED ? survey->span.depth : INT_MIN;
            survey->seeks_borders = has_inlined_nests(survey, plan);
            survey->classes.is_by_nests = survey->seeks_borders;
            survey->classes.layers_before_nests = survey->classes.deepest_layer;
            if (survey->prober && !survey->seeks_borders)
                return true;
        }
        if (has_outgrown_first_call(survey) && !make_plan(survey, true, plan, error))
            return false;
        if (survey->prober && survey->watch.ending == ENDING_NONE &&
            !prober_follow(survey->prober, &survey->session->pause, true, 0, error))
            return false;
    } while (plan->kind != CUTS_BY_CALLS && survey->watch.ending == ENDING_NONE);
    if (may_end_early && !make_plan(survey, true, plan, error))
        return false;
    return plan->kind == CUTS_BY_CALLS || (survey->prober && !survey->seeks_borders) ||
           make_plan(survey, false, plan, error);
}

bool survey(Session *session, Prober *prober, const Graph *graph, const Tensors *tensors,
            Cutting cutting, Plan *plan, Error *error) {
    Survey state = {.session = session,
                    .prober = prober,
                    .tensors = tensors,
                    .cutting = cutting,
                    .first_call_depth = INT_MIN};
    end_watch_start(&state.watch, session, graph, tensors);
    if (cutting == CUT_AS_SEEMS_BEST)
        machine_report_nests(session->machine);
    bool ok = run_survey(&state, plan, error);
    end_watch_free(&state.watch);
    classes_free(&state.classes);
    list_free(&state.span.frames);
    list_free(&state.layer_span.frames);
    list_free(&state.gaps);
    list_free(&state.borders);
    return ok;
}

void plan_free(Plan *plan) {
    list_free(&plan->dispatchers);
    list_free(&plan->call_sites);
    list_free(&plan->cuts);
    *plan = (Plan){0};
}
