// The stages that take a program, or a compiled model's files, to a checked graph.
#include <malloc.h>
#include <math.h>
#include <unistd.h>

#include "check/next_state.h"
#include "check/verdict.h"
#include "check/written_picks.h"
#include "discover/benchmark.h"
#include "discover/text_numbers.h"
#include "driver/job.h"
#include "driver/state.h"
#include "graph/rewrite.h"
#include "image/elf_file.h"
#include "support/deadline.h"

static bool announce(const Job *job, EventKind kind, const Attempt *attempt, Error *error) {
    const Listener *listener = &job->stages.listener;
    return listener->notify(listener->context, (Event){kind, .attempt = attempt}, error);
}

static bool observe_program(Job *job, Error *error) {
    Observation *observation = &job->observation;
    int standard_input = job->host || isatty(STDIN_FILENO) ? -1 : STDIN_FILENO;
    bool ok =
        observe(&job->program, standard_input, observation, error) &&
        (!job->host || observation->exit_status == 0 ||
         host_explain_failure(job->host, observation->exit_status, observation->complaint, error));
    job->is_unobserved = !ok;
    job->limit_log.seconds = job->program.conditions.timeout_seconds;
    job->program.conditions.limit_log = &job->limit_log;
    job->program.conditions.snapshots = &job->snapshots;
    job->snapshots.launches++;
    return (ok || deadline_excuses(error)) && announce(job, EVENT_OBSERVED, NULL, error) &&
           deadline_is_kept(error);
}

static RegionTactic review_region(void *context, size_t number, const Region *region,
                                  bool can_redo) {
    const Remedy *remedy = can_redo ? remedy_for_region(region) : NULL;
    stages_tell(&((Job *)context)->stages, (Event){remedy ? EVENT_REDO : EVENT_REGION,
                                                   .remedy = remedy, .region = region, number});
    return remedy ? remedy->tactic : 0;
}

static bool find_input(Job *job, Error *error) {
    const Request *request = job->request;
    const Host *host = job->host;
    RecordOptions options = {.interface = host ? &job->interface : NULL,
                             .input_shapes = host ? host->input_shapes.items : request->shapes,
                             .shape_count = host ? host->input_shapes.count : request->shape_count,
                             .network = request->network,
                             .probe = request->probe,
                             .lists_code = request->lists_code,
                             .review_region = review_region,
                             .context = job};
    return input_search(job, &options, error);
}

// Floats may have been through any arithmetic, unless they are those of a text.
static bool note_decoding(Job *job, Attempt *attempt, Error *error) {
    Recording *recording = &attempt->recording;
    const Subject *subject = &attempt->final_subject;
    bool ok = true;
    recording->begins_at_decoder = subject->start.address;
    for (size_t i = 0; ok && recording->begins_at_decoder && i < subject->input_count; i++)
        if (type_is_float(graph_type(&recording->graph, recording->graph.inputs.items[i])))
            ok = text_holds_buffer(&job->observation, subject->inputs[i].file,
                                   &recording->begins_at_decoder, error);
        else
            recording->begins_at_decoder = subject->start.anchor;
    return ok;
}

// Adds what the search knows beyond this one recording, and what follows a long benchmark.
static bool complete_ends(Job *job, Attempt *attempt, Error *error) {
    Recording *recording = &attempt->recording;
    if (attempt_repeats_one_network(attempt) && attempt->finding == FOUND_WHOLE &&
        attempt->subject.state_count == 0 && !recording->has_later_layers &&
        !deadline_has_passed() &&
        !benchmark_add_tail(attempt->subject, attempt->options, recording, error))
        return false;
    if (attempt->has_other_networks) {
        recording->networks.count = 0;
        for (size_t i = 0; i < job->networks.count; i++)
            if (!list_push(&recording->networks, job->networks.items[i]))
                return error_no_memory(error);
        recording->network = job->request->network;
    }
    recording->has_unpicked_networks =
        recording->networks.count > 1 && !job->request->has_picked_network;
    recording->ignored_file = attempt->subject.start.address ? job->ignored_file : NULL;
    if (job->host || job->request->input_count > 0)
        recording->ambiguous_region = NO_REGION;
    return attempt_drop_unused_inputs(attempt, error) && note_decoding(job, attempt, error) &&
           graph_verify(&recording->graph, error) &&
           call_labels_note_formulas(&attempt->labels, recording, error);
}

static bool rewrite(const Job *job, const Subject *subject, Recording *recording, Error *error) {
    Graph *graph = &recording->graph;
    // The beginning of a model has neither the outputs nor all the weights that its files declare.
    const Host *host = recording->ending == ENDING_TIME_LIMIT ? NULL : job->host;
    // `verify` matches recurrent layers step by step.
    RewriteOptions options = {job->request->source_ends ? "recurrent" : NULL,
                              job->request->rule_log};
    return graph_rewrite(graph, &options, error) &&
           (!host || host_describe_ends(host, graph, error)) && graph_verify(graph, error) &&
           state_ports_describe(recording, subject, error) && graph_assign_names(graph, error) &&
           (!host || host_check_weights(host, graph, error));
}

Problem driver_time_problem(const Job *job, const char *unfinished) {
    Problem problem = {.kind = PROBLEM_TIME_LIMIT, .region = NO_REGION};
    snprintf(problem.message, sizeof problem.message,
             "the limit of %g s (--max-time) ran out before %s", job->request->max_seconds,
             unfinished);
    return problem;
}

// The time limit kills the program, and a stage may take that for an answer. So none of the checks
// counts once the limit has passed, whether it has failed or not.
static bool void_checks(const Job *job, Attempt *attempt, Error *error) {
    const Recording *recording = &attempt->recording;
    const char *unfinished = attempt->finding == FOUND_NOTHING     ? "any layer was lifted"
                             : attempt->finding == FOUND_BEGINNING ? "all layers were lifted"
                                                                   : "the model was checked";
    checks_free(&attempt->checks);
    attempt->checks = (Checks){.calls = calloc(recording->regions.count + 1, sizeof(Comparison))};
    return (attempt->checks.calls &&
            list_push(&attempt->problems, driver_time_problem(job, unfinished))) ||
           error_no_memory(error);
}

static bool check(Job *job, Attempt *attempt, Error *error) {
    // A run that hangs on fresh numbers has failed the check. Denormal numbers can slow one a lot.
    enum { LEAST_SECONDS = 30, SLOWDOWN_BY_DENORMALS = 200 };
    Recording *recording = &attempt->recording;
    double *timeout = &job->program.conditions.timeout_seconds;
    *timeout = fmin(*timeout, LEAST_SECONDS + SLOWDOWN_BY_DENORMALS * job->observation.seconds);
    // What recording has freed would otherwise stay with us beside the copies of the program.
    malloc_trim(0);
    snapshots_keep_only(&job->snapshots, &attempt->final_subject);
    Study study = {&attempt->final_subject, &job->observation, recording};
    // The program shows no state, which has a check of its own.
    recording->graph.outputs.count -= recording->state_count;
    bool ok = deadline_is_kept(error) && check_recording(&study, job->request->probe.jobs,
                                                         job->meter, &attempt->checks, error);
    recording->graph.outputs.count += recording->state_count;
    if (ok && recording->state_count > 0 && attempt->finding == FOUND_WHOLE)
        ok = next_state_check(&study, &attempt->checks, error);
    *timeout = job->limit_log.seconds;
    if (deadline_excuses(error))
        ok = void_checks(job, attempt, error);
    attempt->is_checked = true;
    attempt->has_passed_limit = job->limit_log.is_taken;
    // The calls since the last one that passed are suspects for a call that has failed.
    bool is_suspect = false;
    for (size_t i = recording->regions.count; ok && i-- > 0;) {
        if (attempt->checks.calls[i].was_made)
            is_suspect = comparison_failed(&attempt->checks.calls[i]);
        recording->regions.items[i].is_suspect = is_suspect;
    }
    return ok && verdict_find_problems(recording, &attempt->checks, &attempt->problems, error);
}

// The stages after recording. A remedy for a failed check has them run again.
static bool finish(void *context, Attempt *attempt, Error *error) {
    Job *job = context;
    return complete_ends(job, attempt, error) && announce(job, EVENT_RECORDED, attempt, error) &&
           rewrite(job, &attempt->final_subject, &attempt->recording, error) &&
           (!attempt->options.ignores_writes ||
            written_picks_add(&attempt->final_subject, &job->observation, &attempt->recording,
                              error)) &&
           announce(job, EVENT_REWRITTEN, attempt, error) && check(job, attempt, error) &&
           announce(job, EVENT_CHECKED, attempt, error);
}

// When the time has run out, the job goes on with the best attempt so far, even an empty one.
static bool salvage(Job *job, Error *error) {
    if (!deadline_excuses(error))
        return false;
    if (job->best.finding == FOUND_NOTHING) {
        attempt_free(&job->best);
        job->best =
            (Attempt){.subject.program = &job->program,
                      .recording = {.ending = ENDING_TIME_LIMIT, .ambiguous_region = NO_REGION}};
    }
    return true;
}

static bool keep_network(Recording *recording, Error *error) {
    recording->is_network_only = true;
    return graph_keep_network(&recording->graph, recording->state_count, &recording->left_out,
                              error) &&
           graph_assign_names(&recording->graph, error);
}

bool driver_run(Job *job, Error *error) {
    Attempt *best = &job->best;
    bool ok = observe_program(job, error) && find_input(job, error) &&
              remedies_apply(&job->stages, PHASE_MODEL, best, error);
    ok = (ok || salvage(job, error)) && finish(job, best, error) &&
         remedies_apply(&job->stages, PHASE_CHECKS, best, error) &&
         (!job->request->is_network_only || keep_network(&best->recording, error));
    if (ok && best->problems.count == 0)
        return true;
    // A run that was killed at --timeout or --memory is the cause of whatever has gone wrong.
    if (!deadline_has_passed())
        return limit_log_is_empty(&job->limit_log, error) && ok;
    return ok && (best->problems.items[0].kind == PROBLEM_TIME_LIMIT ||
                  list_push(&best->problems, driver_time_problem(job, "all remedies were tried")) ||
                  error_no_memory(error));
}

static bool prepare_program(Job *job, Error *error) {
    const Request *request = job->request;
    job->program_path = program_locate(request->program[0], error);
    job->program = (Program){job->program_path, request->program, request->conditions, NULL};
    return job->program_path && elf_check_program(job->program_path, error);
}

static bool prepare_host(Job *job, Error *error) {
    const Request *request = job->request;
    job->host_request =
        (HostRequest){request->files.items,   request->entry,       request->shapes,
                      request->output_shapes, request->shape_count, request->output_shape_count,
                      request->conditions,    request->source_ends};
    if (!(job->host = calloc(1, sizeof *job->host)))
        return error_no_memory(error);
    if (!host_prepare(job->host, &job->host_request, error))
        return false;
    job->program = job->host->program;
    for (size_t i = 0; i < job->host->plan.outputs.count; i++)
        if (!list_push(&job->output_shapes, host_output_shape(job->host, i)))
            return error_no_memory(error);
    job->interface =
        (Interface){job->output_shapes.items, job->output_shapes.count, &job->host->objects};
    return true;
}

bool driver_prepare(Job *job, const Request *request, Listener listener, Meter meter,
                    Error *error) {
    // Without its host there is not even an empty model to write, so building that gets some time.
    enum { LEAST_SECONDS_FOR_HOST = 10 };
    double allowed = fmax(request->max_seconds, LEAST_SECONDS_FOR_HOST);
    *job =
        (Job){request, {attempt_record, finish, job, listener, &job->observation}, .meter = meter};
    deadline_set(allowed);
    bool ok = request->program ? prepare_program(job, error) : prepare_host(job, error);
    if (!ok && deadline_excuses(error))
        return error_set(error, ERROR_PROGRAM, "%s",
                         driver_time_problem(job, "the code could be called").message);
    deadline_set(deadline_seconds_left() - allowed + request->max_seconds);
    return ok;
}

void driver_end(Job *job) {
    snapshots_keep_only(&job->snapshots, NULL);
    if (job->host)
        host_free(job->host);
    free(job->host);
    list_free(&job->output_shapes);
    list_free(&job->networks);
    attempt_free(&job->best);
    observation_free(&job->observation);
    free(job->program_path);
}
