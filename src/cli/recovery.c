// The stages that take a program, or a compiled model's files, to a checked graph.
#include "cli/recovery.h"

#include <malloc.h>
#include <math.h>
#include <unistd.h>

#include "cli/output_file.h"
#include "discover/find_model.h"
#include "graph/rewrite.h"
#include "image/elf_file.h"

static bool prepare_program(Job *job, Error *error) {
    const Options *options = job->options;
    job->program_path = program_locate(options->program[0], error);
    job->program = (Program){job->program_path, options->program, options->conditions, NULL};
    return job->program_path && elf_check_program(job->program_path, error);
}

static bool prepare_host(Job *job, Error *error) {
    const Options *options = job->options;
    job->request =
        (HostRequest){options->files.items,   options->entry,       options->shapes,
                      options->output_shapes, options->shape_count, options->output_shape_count,
                      options->conditions,    options->source_ends};
    job->host = calloc(1, sizeof *job->host);
    if (!job->host)
        return error_no_memory(error);
    if (!host_prepare(job->host, &job->request, error))
        return false;
    job->program = job->host->program;
    for (size_t i = 0; i < job->host->plan.outputs.count; i++)
        if (!list_push(&job->output_shapes, host_output_shape(job->host, i)))
            return error_no_memory(error);
    job->interface =
        (Interface){job->output_shapes.items, job->output_shapes.count, &job->host->objects};
    return true;
}

bool recovery_prepare(Job *job, const Options *options, Error *error) {
    *job = (Job){.options = options,
                 .progress.is_quiet = options->is_quiet,
                 .timings = timings_start(),
                 .probing = options->probing};
    return options->program ? prepare_program(job, error) : prepare_host(job, error);
}

bool recovery_observe(Job *job, Error *error) {
    Observation *observation = &job->observation;
    int standard_input = job->host || isatty(STDIN_FILENO) ? -1 : STDIN_FILENO;
    return observe(&job->program, standard_input, observation, error) &&
           (!job->host || observation->exit_status == 0 ||
            host_explain_failure(job->host, observation->exit_status, observation->complaint,
                                 error)) &&
           timings_end_stage(&job->timings, STAGE_OBSERVE);
}

bool recovery_check_output(const Job *job, const char *path, Error *error) {
    bool is_needed = job->program_path && output_is_same_file(path, job->program_path);
    for (size_t i = 0; i < job->observation.files.count; i++)
        is_needed |= output_is_same_file(path, job->observation.files.items[i].path);
    for (size_t i = 0; job->host && i < job->host->files.all.count; i++)
        is_needed |= job->host->files.all.items[i]->role &&
                     output_is_same_file(path, job->host->files.all.items[i]->path);
    if (is_needed)
        return error_set(error, ERROR_INPUT,
                         "will not overwrite %s: it is the program or a file that it reads", path);
    return output_check(path, error);
}

static void announce_input(void *context, const Subject *subject) {
    Job *job = context;
    if (job->host)
        progress_stage(&job->progress, "Following the input through %s",
                       job->host->code.items[0]->label);
    else
        progress_stage(&job->progress, "Following %s through the program",
                       subject->inputs[0].file->path);
}

static void announce_region(void *context, size_t number, const Region *region) {
    progress_region(&((Job *)context)->progress, number, region);
}

static bool recover(Job *job, Error *error) {
    const Options *options = job->options;
    ModelSearch search = {.inputs = options->inputs, .input_count = options->input_count};
    search.record = (RecordOptions){
        .input_shapes = options->shapes,
        .shape_count = options->shape_count,
        .network = options->network,
        .has_picked_network = options->has_picked_network,
        .cutting = job->cutting,
        .probe = {job->probing, options->jobs, options->dumps[DUMP_LOOPS] ? stdout : NULL},
        .barred = job->barred,
        .barred_count = job->barred_count,
        .lists_code = options->html,
        .on_start = announce_input,
        .on_region = announce_region,
        .context = job};
    if (job->host) {
        search.inputs = (const char *const *)job->host->input_files;
        search.input_count = job->host->plan.inputs.count;
        search.record.input_shapes = job->host->input_shapes.items;
        search.record.shape_count = job->host->input_shapes.count;
        search.record.interface = &job->interface;
    }
    job->subject = (Subject){.program = &job->program};
    job->program.conditions = options->conditions;
    job->limit_log.seconds = options->conditions.timeout_seconds;
    job->program.conditions.limit_log = &job->limit_log;
    return find_model(&job->observation, &search, &job->subject, &job->recording, error);
}

static bool rewrite(Job *job, Error *error) {
    const bool *dumps = job->options->dumps;
    Graph *graph = &job->recording.graph;
    progress_clear(&job->progress);
    if (dumps[DUMP_REGIONS])
        recording_print_regions(&job->recording, false, stdout);
    if (dumps[DUMP_SAMPLES])
        recording_print_regions(&job->recording, true, stdout);
    return graph_verify(graph, error) &&
           call_labels_note_formulas(&job->labels, &job->recording, error) &&
           (!dumps[DUMP_LIFTED] || graph_print(graph, stdout, error)) &&
           graph_rewrite(graph, &(RewriteOptions){.log = dumps[DUMP_RULES] ? stdout : NULL},
                         error) &&
           (!job->host || host_describe_ends(job->host, graph, error)) &&
           graph_verify(graph, error) && graph_assign_names(graph, error) &&
           (!job->host || host_check_weights(job->host, graph, error)) &&
           (!dumps[DUMP_GRAPH] || graph_print(graph, stdout, error));
}

static bool check(Job *job, Error *error) {
    fflush(stdout);
    progress_stage(&job->progress, "Checking the model against the program");
    // What recording has freed would otherwise stay with us beside the copies of the program.
    malloc_trim(0);
    // A run that hangs on fresh numbers has failed the check. Denormal numbers can slow one a lot.
    job->program.conditions.timeout_seconds =
        fmin(job->program.conditions.timeout_seconds, 30 + 200 * job->observation.seconds);
    if (!check_recording(&(Study){&job->subject, &job->observation, &job->recording},
                         job->options->jobs, (Meter){progress_bar, &job->progress}, &job->checks,
                         error))
        return false;
    progress_clear(&job->progress);
    if (job->options->dumps[DUMP_CHECKS])
        checks_print(&job->checks, &job->recording, stdout);
    return verdict_find_problems(&job->recording, &job->checks, &job->problems, error);
}

static bool run_stage(Job *job, Stage stage, bool (*work)(Job *, Error *), Error *error) {
    return work(job, error) && timings_end_stage(&job->timings, stage);
}

// The calls since the last one that passed are interpreted, and if that does not help, all are.
// Cuts between loop nests then give way to the finest ones.
static bool distrust_probing(Job *job) {
    Recording *recording = &job->recording;
    bool is_suspect = false;
    for (size_t i = recording->regions.count; i-- > 0;) {
        if (job->checks.calls[i].was_made)
            is_suspect = comparison_failed(&job->checks.calls[i]);
        recording->regions.items[i].is_suspect = is_suspect;
    }
    if (!recording_has_probed(recording) && !recording->is_cut_by_nests)
        return false;
    bool *barred = job->barred ? NULL : recording_bar_suspects(recording);
    free(job->barred);
    job->barred = barred;
    job->barred_count = barred ? recording->regions.count : 0;
    job->probing = barred ? job->probing : PROBE_NOTHING;
    job->cutting = !barred && recording->is_cut_by_nests ? CUT_BY_LIST : job->cutting;
    return true;
}

// A failed check may be the fault of a short cut. False if there is nothing to try again.
static bool fall_back(Job *job) {
    bool has_failed = false;
    for (size_t i = 0; i < job->problems.count; i++)
        has_failed |= job->problems.items[i].kind == PROBLEM_CALL_DIFFERS ||
                      job->problems.items[i].kind == PROBLEM_MODEL_DIFFERS;
    if (!has_failed || !distrust_probing(job))
        return false;
    job->problems.count = 0;
    checks_free(&job->checks);
    recording_free(&job->recording);
    return true;
}

bool recovery_run(Job *job, Error *error) {
    bool ok;
    do
        ok = run_stage(job, STAGE_RECORD, recover, error) &&
             run_stage(job, STAGE_REWRITE, rewrite, error) &&
             run_stage(job, STAGE_CHECK, check, error);
    while (ok && !job->limit_log.is_taken && fall_back(job));
    if (!ok || job->problems.count > 0)
        ok = limit_log_is_empty(&job->limit_log, error) && ok;
    progress_clear(&job->progress);
    Report report = recovery_report(job);
    return ok &&
           (!job->options->dumps[DUMP_FORMULAS] || report_print_formulas(&report, stdout, error));
}

Report recovery_report(const Job *job) {
    return (Report){&job->subject,  &job->observation, &job->recording, &job->checks,
                    &job->problems, job->host,         &job->labels};
}

// The program may have failed for it, or gone on without its weights.
static void warn_of_refusals(const Refusals *refusals) {
    if (refusals->path[0])
        fprintf(stderr,
                "bin2onnx: note: the program was not allowed to read %s; see --allow-read\n",
                refusals->path);
    if (refusals->wanted_network)
        fputs("bin2onnx: note: the program was not allowed to open a network socket\n", stderr);
}

void recovery_end(Job *job) {
    progress_clear(&job->progress);
    warn_of_refusals(&job->observation.refusals);
    if (job->host && job->host->needs_own_host && !job->options->prints_json)
        host_print_template(job->host, stdout);
    if (job->host)
        host_free(job->host);
    free(job->host);
    list_free(&job->output_shapes);
    list_free(&job->problems);
    list_free(&job->labels.calls);
    checks_free(&job->checks);
    recording_free(&job->recording);
    observation_free(&job->observation);
    free(job->barred);
    free(job->program_path);
}
