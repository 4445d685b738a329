// Runs the program twice under the interpreter: once to plan the cuts, once to cut and lift.
#include <string.h>

#include "expr/transforms.h"
#include "record/inner_dispatcher.h"
#include "record/recorder.h"
#include "shadow/bypass.h"
#include "shadow/history.h"
#include "support/bits.h"
#include "support/deadline.h"

bool input_may_be_int64(const Input *input) {
    for (uint64_t at = 0; at + 8 <= input->size; at += 8) {
        int64_t number;
        memcpy(&number, input->file->bytes.items + input->offset + at, sizeof number);
        if (number != (int32_t)number)
            return false;
    }
    return input->size % 8 == 0;
}

static bool refuse_shape(const Input *input, const Shape *shape, Error *error) {
    return error_set(error, ERROR_INPUT,
                     "--input-shape %s is %lld numbers, but the program reads %llu from %s",
                     shape_text(shape).text, (long long)shape_size(shape),
                     (unsigned long long)input->size / 4, input->file->path);
}

// With numbers of 1, 2, 4 or 8 bytes.
static bool may_have_shape(const Input *input, const Shape *shape) {
    uint64_t bytes = input->size / 4 * 4 + input_spare_bytes(input);
    bool fits = false;
    for (uint64_t size = 1; size <= 8; size *= 2)
        fits |= bytes / size == (uint64_t)shape_size(shape);
    return fits;
}

// Every input begins as 32-bit words. The lifter sees their type from how they are used.
static bool add_inputs(const Subject *subject, const RecordOptions *options, Recording *recording,
                       Tag *tags, Error *error) {
    Graph *graph = &recording->graph;
    for (size_t i = 0; i < subject->input_count; i++) {
        const Input *input = &subject->inputs[i];
        int64_t words = (int64_t)input->size / 4;
        const Shape *given =
            i < options->shape_count && !input->file->is_state ? &options->input_shapes[i] : NULL;
        if (given && !may_have_shape(input, given))
            return refuse_shape(input, given, error);
        bool has_shape = given && shape_size(given) == words;
        ValueId value = graph_add_input(graph, has_shape ? *given : SHAPE(words));
        if (value == NO_VALUE ||
            !(tags[i] = tensors_add(&recording->tensors, graph, value, has_shape)))
            return error_set(error, ERROR_RESOURCE, "%s is too large to be an input",
                             input->file->path);
        graph_value(graph, value)->shape_is_fixed = has_shape;
        list_last(&recording->tensors.all)->given_shape = given;
        list_last(&recording->tensors.all)->spare_bytes = (uint8_t)input_spare_bytes(input);
    }
    return true;
}

// The numbers may have turned out to have another size than the shape suggested.
static bool check_shapes(const Subject *subject, const RecordOptions *options, const Graph *graph,
                         Error *error) {
    for (size_t i = 0; graph->outputs.count > 0 && i < options->shape_count; i++)
        if (shape_size(&graph_value(graph, graph->inputs.items[i])->shape) !=
            shape_size(&options->input_shapes[i]))
            return refuse_shape(&subject->inputs[i], &options->input_shapes[i], error);
    return true;
}

static size_t frames_of_dispatchers(const Frames *frames, const Plan *plan) {
    size_t shared = 0;
    while (shared < frames->count && shared < plan->dispatchers.count &&
           memcmp(&frames->items[shared], &plan->dispatchers.items[shared], sizeof(Frame)) == 0)
        shared++;
    return shared;
}

static bool is_in_dispatcher(const Session *session, const Plan *plan) {
    return frames_of_dispatchers(&session->stack.frames, plan) == session->stack.frames.count;
}

// Where the call that the dispatcher has made has its return address; 0 if there is no such call.
static uint64_t stack_of_call(const Session *session, const Plan *plan) {
    const Frames *frames = &session->stack.frames;
    size_t shared = frames_of_dispatchers(frames, plan);
    return plan->kind == CUTS_BY_CALLS && shared < frames->count ? frames->items[shared].return_slot
                                                                 : 0;
}

typedef struct {
    Plan *plan;
    size_t next_cut;
    int repeats; // of the last kernel
    uint64_t last_kernel, last_kernel_site, last_kernel_stack, recursive_site;
    InnerDispatcher inner;
    size_t inner_region; // that it has been watching
    Activity since_dispatcher;
    bool has_dispatcher_worked; // in the open region
    bool is_prepared;           // see Plan
    bool is_wrong;              // cutting by calls does not suit the program after all
} Cutter;

// A loop of calls that the survey has not seen may compute one tensor bit by bit. But a site that
// comes again at another depth is that of a dispatcher which calls itself for the earlier layers.
// An interpreter runs all that follows the network from one site, so there it takes one kernel that
// comes again and again, and is no part of the printing.
static void watch_for_loops(Cutter *cutter, const Recorder *recorder) {
    enum { MAX_REPEATS_OUTSIDE = 4 };
    const Session *session = &recorder->session;
    const Span *span = &recorder->spans[SPAN_OF_SUMS];
    uint64_t site = session->pause.address, stack = session->pause.stack;
    if (recorder->activity.sums == 0 || recorder->recording->tail_start > 0 ||
        recorder->shown.count > 0)
        return;
    if (site == cutter->last_kernel_site && stack != cutter->last_kernel_stack)
        cutter->recursive_site = site;
    uint64_t kernel = span->frames.count > 0 ? list_last(&span->frames)->entry : 0;
    bool has_branches = machine_open_live_out(session->machine)->tainted_uses.count > 0;
    cutter->repeats = kernel == cutter->last_kernel && !has_branches ? cutter->repeats + 1 : 0;
    cutter->is_wrong =
        site == cutter->last_kernel_site && site != cutter->recursive_site &&
        !plan_has_call_site(cutter->plan, site) &&
        (session->stack.frames.count == cutter->plan->dispatchers.count ||
         (cutter->repeats >= MAX_REPEATS_OUTSIDE && !session->subject->is_interpreter));
    cutter->last_kernel = kernel;
    cutter->last_kernel_site = site;
    cutter->last_kernel_stack = stack;
}

static bool look_for_inner_dispatcher(Cutter *cutter, const Recorder *recorder) {
    Plan *plan = cutter->plan;
    const Frames *frames = &recorder->session.stack.frames;
    if (cutter->inner_region != recorder->recording->regions.count)
        cutter->inner = (InnerDispatcher){0};
    cutter->inner_region = recorder->recording->regions.count;
    if (plan->kind != CUTS_BY_CALLS || !inner_dispatcher_update(&cutter->inner, &recorder->session))
        return true;
    bool ok = list_push(&plan->call_sites, cutter->inner.site);
    plan->dispatchers.count = 0;
    for (size_t i = 0; ok && i < cutter->inner.depth; i++)
        ok = list_push(&plan->dispatchers, frames->items[i]);
    cutter->inner = (InnerDispatcher){0};
    return ok;
}

static bool is_at(const Pause *pause, const Cut *cut) {
    return cut->address == pause->address && cut->total_hits == pause->total_hits;
}

static bool is_due(Cutter *cutter, const Recorder *recorder) {
    enum { MAX_HELPER_WORK = 4 }; // operations
    const Plan *plan = cutter->plan;
    const Pause *pause = &recorder->session.pause;
    if ((pause->happened & HAPPENED_CALL) && is_at(pause, &recorder->options->extra_cut))
        return true;
    if (plan->prepared.address && !cutter->is_prepared) {
        // The machine may not have paused there.
        cutter->is_prepared =
            machine_total_hits(recorder->session.machine, plan->prepared.address) >=
            plan->prepared.total_hits;
        return is_at(pause, &plan->prepared);
    }
    if (recorder_is_script_due(recorder) && stack_of_call(&recorder->session, plan) != 0 &&
        frames_of_dispatchers(&recorder->session.stack.frames, plan) < plan->dispatchers.count)
        return true;
    if (plan->kind == CUTS_BY_CALLS) {
        if (!(pause->happened & HAPPENED_RETURN) || !is_in_dispatcher(&recorder->session, plan))
            return false;
        // A helper such as fmaxf is part of the loop that calls it.
        const Activity *call = &cutter->since_dispatcher;
        if (call->dynamic > 0 && call->dynamic <= MAX_HELPER_WORK && call->moves == 0)
            return false;
        watch_for_loops(cutter, recorder);
        return true;
    }
    const Cut *cut =
        cutter->next_cut < plan->cuts.count ? &plan->cuts.items[cutter->next_cut] : NULL;
    bool has_arrived = cut && is_at(pause, cut);
    cutter->next_cut += has_arrived;
    return has_arrived || (!cut && recorder->options->repeats_cuts &&
                           map_find(&recorder->past_cuts, hash_mix(pause->address, pause->hits)));
}

static bool follow(Recorder *recorder, Cutter *cutter, Error *error) {
    Session *session = &recorder->session;
    if (!session_next(session, error) || !end_watch_update(&recorder->watch, error))
        return false;
    recorder_note_syscall(recorder);
    const Activity *latest = &session->activity;
    bool was_in_dispatcher =
        cutter->plan->kind == CUTS_BY_CALLS && is_in_dispatcher(session, cutter->plan);
    cutter->has_dispatcher_worked =
        (cutter->has_dispatcher_worked && recorder->activity.dynamic > 0) ||
        (was_in_dispatcher && latest->dynamic > 0);
    activity_add(&cutter->since_dispatcher, latest);
    if (was_in_dispatcher)
        cutter->since_dispatcher = (Activity){0};
    activity_add(&recorder->activity, latest);
    uint64_t work[SPAN_COUNT] = {latest->sums, latest->dynamic, latest->constant + latest->moves};
    for (int i = 0; i < SPAN_COUNT; i++)
        if (!span_update(&recorder->spans[i], &session->stack, work[i] > 0,
                         session->previous_address))
            return error_no_memory(error);
    return ((recorder_note_score_tests(recorder) && recorder_hold_arguments(recorder)) ||
            error_no_memory(error)) &&
           recorder_note_copies(recorder, error) && recorder_note_printing(recorder, error) &&
           (recorder_note_library_call(recorder) || error_no_memory(error)) &&
           session_follow(session, error) &&
           (look_for_inner_dispatcher(cutter, recorder) || error_no_memory(error));
}

// What has been probed in a region that never ends belongs to no output.
static void leave_open_region(Graph *graph) {
    graph->region--;
    for (size_t i = graph->nodes.count; i-- > 0 && graph->nodes.items[i].region > graph->region;)
        graph->nodes.items[i].region = graph->nodes.items[i].first_region =
            (int)max_of(graph->region, 0);
}

static bool cut_until_ending(Recorder *recorder, Cutter *cutter, Error *error) {
    Session *session = &recorder->session;
    const Activity *activity = &recorder->activity;
    recorder_begin_region(recorder);
    const Ending *ending = &recorder->watch.ending;
    while (*ending == ENDING_NONE && !cutter->is_wrong &&
           !recorder->recording->was_spoilt_by_tiles) {
        if (!follow(recorder, cutter, error))
            return false;
        if (*ending == ENDING_REPEAT)
            break;
        bool has_ended = *ending != ENDING_NONE;
        bool writes = session->has_transfer && !session->transfer.is_read;
        // The printing of one frame must not run into the first layer of the next.
        bool reads_frame = session->has_transfer && !writes && recorder->options->repeats_cuts &&
                           recorder->regions_with_sums > 0;
        bool is_cut = is_due(cutter, recorder) &&
                      activity->dynamic + activity->constant + activity->moves > 0 &&
                      transform_stage(session->formula) != TRANSFORM_BEGUN &&
                      !session_awaits_input(session);
        bool may_cut =
            has_ended || (!recorder_holds_arguments(recorder) && !session->is_past_first_frame);
        if ((recorder->must_cut || (may_cut && (is_cut || ((writes || reads_frame || has_ended) &&
                                                           activity->dynamic > 0)))) &&
            !recorder_cut(recorder, error))
            return false;
        if (session->is_past_first_frame && *ending == ENDING_NONE) {
            if (!recorder_cut(recorder, error) || !recorder_note_next_state(recorder, error))
                return false;
            recorder->watch.ending = ENDING_REPEAT;
            break;
        }
        if (is_cut && is_at(&session->pause, &cutter->plan->prepared)) {
            recorder->regions_with_sums = 0;
            end_watch_forget_steps(&recorder->watch);
        }
        if (writes && *ending != ENDING_REPEAT && !recorder_note_write(recorder, error))
            return false;
        if (!recorder_note_benchmark(recorder))
            return error_no_memory(error);
        if (!recorder_tag_counters(recorder, error))
            return false;
        // A loop of the dispatcher's own may have cuts within it.
        bool may_probe = !is_in_dispatcher(session, cutter->plan) && !recorder->tactics;
        if (recorder->prober && *ending == ENDING_NONE &&
            !prober_follow(recorder->prober, &session->pause, may_probe,
                           stack_of_call(session, cutter->plan), error))
            return false;
    }
    if (recorder->prober)
        (void)prober_take_log(recorder->prober);
    leave_open_region(&recorder->recording->graph);
    return true;
}

// A program may have several loops, as for a warm-up and for the timing.
static bool follow_tail(Recorder *recorder, Cutter *cutter, Error *error) {
    enum { MAX_SKIPS = 64 };
    Recording *recording = recorder->recording;
    recording->tail_start = recording->regions.count;
    for (int skips = 0; recorder->watch.ending == ENDING_REPEAT && skips < MAX_SKIPS; skips++) {
        if (!recorder_skip_inferences(recorder, error) ||
            !cut_until_ending(recorder, cutter, error))
            return false;
    }
    recording->ending = recorder->watch.ending;
    return recorder_judge_tail(recorder, error);
}

// The start of a loop would not do, since probing hides how often a native run comes there. The
// next inference, if it has begun, is still within its first layer.
static Milestone find_milestone(const Recorder *recorder) {
    const Recording *recording = recorder->recording;
    size_t first = recording->networks.items[0].first_region;
    size_t number = first;
    while (number < recording->regions.count && recording->regions.items[number].total_hits == 0)
        number++;
    if (first >= recording->regions.count)
        return (Milestone){0};
    const Region *region =
        &recording->regions.items[number < recording->regions.count ? number : first];
    Milestone milestone = {region->end_address, (uint64_t)max_of((int64_t)region->total_hits, 1),
                           machine_total_hits(recorder->session.machine, region->end_address)};
    if (recording->ending == ENDING_REPEAT && region == &recording->regions.items[first])
        milestone.every -= milestone.first - (recorder->session.pause.address != milestone.address);
    return milestone.every > 0 ? milestone : (Milestone){0};
}

// Keeps the regions that were complete when the time ran out. The failure that it has caused, as a
// rule by the killing of the program, is forgotten.
static bool end_at_time_limit(Recorder *recorder, Error *error) {
    if (!deadline_excuses(error))
        return false;
    recorder_drop_region(recorder);
    recorder->recording->ending = ENDING_TIME_LIMIT;
    return recorder_find_outputs(recorder, error);
}

static bool cut_and_lift(Recorder *recorder, Cutter *cutter, Error *error) {
    Session *session = &recorder->session;
    const Ending *ending = &recorder->watch.ending;
    if (!cut_until_ending(recorder, cutter, error))
        return end_at_time_limit(recorder, error);
    recorder->recording->ending = *ending;
    recorder->recording->work = session->formula->dynamic_work;
    recorder->recording->has_other_layers = end_watch_saw_other_layers(&recorder->watch);
    recorder->recording->has_other_data =
        recorder->recording->has_other_layers && recorder->watch.has_other_data;
    // The region that was given up may have begun with the model's last layer.
    cutter->is_wrong |=
        *ending == ENDING_REPEAT && cutter->has_dispatcher_worked && !session->is_past_first_frame;
    if (cutter->is_wrong || recorder->recording->was_spoilt_by_tiles)
        return true;
    if (!machine_list_one_way_tests(session->machine, &recorder->recording->one_way_tests))
        return error_no_memory(error);
    if (!recorder_find_outputs(recorder, error))
        return false;
    recorder->recording->milestone = find_milestone(recorder);
    return recorder->options->benchmark_regions == 0 || follow_tail(recorder, cutter, error);
}

static bool note_edges(Recording *recording) {
    FOR_EACH (const Node *, node, &recording->graph.nodes)
        FOR_EACH (const ValueId *, input, &node->inputs)
            if (!list_push(&recording->edges, (Edge){node->output, *input, node->region}))
                return false;
    return true;
}

static Prober *new_prober(Recorder *recorder, const LiftTarget *target, ProbeOptions options) {
    const Session *session = &recorder->session;
    return prober_new(target, session->machine, session->run.thread, &recorder->modules, options);
}

static bool run_survey(Recorder *recorder, Subject subject, const Tag *input_tags, Plan *plan,
                       Error *error) {
    Session *session = &recorder->session;
    Recording *recording = recorder->recording;
    subject.is_followed_to_exit &= !recorder->options->repeats_cuts;
    bool ok = session_start(session, &subject, input_tags, &recorder->modules, error);
    LiftTarget target = {.tensors = &recording->tensors, .formula = session->formula};
    Prober *prober =
        ok ? new_prober(recorder, &target, (ProbeOptions){.probing = recorder->probe.probing})
           : NULL;
    ok = ok && survey(session, prober, &recording->graph, &recording->tensors,
                      recorder->options->cutting, plan, error);
    prober_free(prober);
    session_end(session);
    if (!ok || !prober || plan->kind == CUTS_BY_CALLS || plan->kind == CUTS_BY_NESTS)
        return ok;
    // Other cuts count the turns of loops, which probing has skipped.
    recorder->probe.probing = PROBE_NOTHING;
    plan_free(plan);
    return run_survey(recorder, subject, input_tags, plan, error);
}

static bool run_and_lift(Recorder *recorder, const Subject *subject, const Tag *input_tags,
                         Plan *plan, Error *error) {
    Session *session = &recorder->session;
    Recording *recording = recorder->recording;
    Cutter cutter = {.plan = plan};
    recording->cuts = plan->kind;
    if (!session_start(session, subject, input_tags, &recorder->modules, error)) {
        session_end(session);
        return false;
    }
    recorder->target = recorder_lift_target(recorder);
    end_watch_start(&recorder->watch, session, &recording->graph, &recording->tensors);
    if (plan->kind == CUTS_BY_NESTS)
        machine_report_nests(session->machine);
    recorder->prober = new_prober(recorder, &recorder->target, recorder->probe);
    bool ok = cut_and_lift(recorder, &cutter, error) && lift_finish(&recorder->target, error);
    prober_free(recorder->prober);
    if (ok && recording->ending == ENDING_REPEAT && !cutter.is_wrong)
        ok = recorder_look_past_repeat(recorder) || error_no_memory(error);
    recording->was_cut_wrongly = cutter.is_wrong;
    recorder_find_missed_cut(recorder);
    end_watch_free(&recorder->watch);
    session_end(session);
    return ok;
}

static void free_recorder(Recorder *recorder) {
    for (int i = 0; i < SPAN_COUNT; i++)
        list_free(&recorder->spans[i].frames);
    free(recorder->mark.machine);
    list_free(&recorder->written);
    list_free(&recorder->library_calls);
    list_free(&recorder->copy_starts);
    list_free(&recorder->arguments);
    list_free(&recorder->shown);
    list_free(&recorder->next_states);
    list_free(&recorder->weights);
    list_free(&recorder->score_tests);
    map_free(&recorder->starts_of_maxima);
    list_free(&recorder->benchmark.results);
    map_free(&recorder->formatting_sites);
    map_free(&recorder->layer_functions);
    map_free(&recorder->counter_marks);
    map_free(&recorder->past_cuts);
}

bool record(const Subject *subject, const RecordOptions *options, Recording *recording,
            Error *error) {
    Recorder recorder = {.recording = recording, .options = options, .probe = options->probe};
    Tag input_tags[MAX_INPUTS];
    Plan plan = {0};
    recording->ambiguous_region = NO_REGION;
    if (!add_inputs(subject, options, recording, input_tags, error))
        return false;
    for (size_t i = 0; options->interface && i < options->interface->objects->count; i++)
        if (!list_push(&recorder.modules, options->interface->objects->items[i]))
            return error_no_memory(error);
    // Listed cuts count the turns of loops, and numbered buffers are no tensors.
    if (options->cutting == CUT_BY_LIST || options->numbers_buffers)
        recorder.probe.probing = PROBE_NOTHING;
    bool ok = run_survey(&recorder, *subject, input_tags, &plan, error) &&
              run_and_lift(&recorder, subject, input_tags, &plan, error);
    plan_free(&plan);
    recording->modules = recorder.modules;
    free_recorder(&recorder);
    return ok && check_shapes(subject, options, &recording->graph, error) &&
           (note_edges(recording) || error_no_memory(error));
}
