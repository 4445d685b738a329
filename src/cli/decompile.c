// The stages of `bin2onnx decompile`, in order.
#include "cli/decompile.h"

#include <malloc.h>
#include <math.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "binary/elf_file.h"
#include "cli/output_file.h"
#include "cli/progress.h"
#include "cli/timings.h"
#include "emit/onnx.h"
#include "graph/rewrite.h"
#include "record/find_model.h"
#include "report/report.h"

typedef struct {
    const Options *options;
    Progress progress;
    Timings timings;
    char *program_path;
    char default_output[NAME_MAX + 8];
    const char *output;
    Program program;
    Observation observation;
    Subject subject;
    Recording recording;
    Checks checks;
    Problems problems;
    Probing probing;
    bool *barred; // see RecordOptions
    size_t barred_count;
} Job;

static bool is_same_file(const char *path, const char *other) {
    struct stat a;
    struct stat b;
    return stat(path, &a) == 0 && stat(other, &b) == 0 && S_ISREG(a.st_mode) &&
           a.st_dev == b.st_dev && a.st_ino == b.st_ino;
}

static bool check_output(const Job *job, const char *path, Error *error) {
    bool is_needed = is_same_file(path, job->program_path);
    for (size_t i = 0; i < job->observation.files.count; i++)
        is_needed |= is_same_file(path, job->observation.files.items[i].path);
    if (is_needed)
        return error_set(error, ERROR_INPUT,
                         "will not overwrite %s: it is the program or a file that it reads", path);
    return output_check(path, error);
}

static bool check_outputs(const Job *job, Error *error) {
    const char *report = job->options->report;
    if (report && (strcmp(report, job->output) == 0 || is_same_file(report, job->output)))
        return error_set(error, ERROR_INPUT, "the model and the report cannot both go to %s",
                         report);
    return check_output(job, job->output, error) && (!report || check_output(job, report, error));
}

static bool prepare(Job *job, Error *error) {
    const Options *options = job->options;
    job->program_path = program_locate(options->program[0], error);
    if (!job->program_path || !elf_check_program(job->program_path, error))
        return false;
    job->program = (Program){job->program_path, options->program, options->environment.items,
                             options->timeout_seconds};
    snprintf(job->default_output, sizeof job->default_output, "%s.onnx",
             strrchr(job->program_path, '/') + 1);
    job->output = options->output ? options->output : job->default_output;
    return check_outputs(job, error);
}

static void announce_input(void *context, const Subject *subject) {
    Job *job = context;
    progress_stage(&job->progress, "Following %s through the program",
                   subject->inputs[0].file->path);
}

static void announce_region(void *context, size_t number, const Region *region) {
    progress_region(&((Job *)context)->progress, number, region);
}

static bool observe_program(Job *job, Error *error) {
    return observe(&job->program, isatty(STDIN_FILENO) ? -1 : STDIN_FILENO, &job->observation,
                   error) &&
           check_outputs(job, error);
}

static bool recover(Job *job, Error *error) {
    const Options *options = job->options;
    ModelSearch search = {.inputs = options->inputs, .input_count = options->input_count};
    search.record = (RecordOptions){
        .input_shapes = options->shapes,
        .shape_count = options->shape_count,
        .network = options->network,
        .probe = {job->probing, options->jobs, options->dumps[DUMP_LOOPS] ? stdout : NULL},
        .barred = job->barred,
        .barred_count = job->barred_count,
        .on_start = announce_input,
        .on_region = announce_region,
        .context = job};
    job->subject = (Subject){.program = &job->program};
    job->program.timeout_seconds = options->timeout_seconds;
    return find_model(&job->observation, &search, &job->subject, &job->recording, error);
}

static bool rewrite(Job *job, Error *error) {
    const bool *dumps = job->options->dumps;
    Graph *graph = &job->recording.graph;
    progress_clear(&job->progress);
    if (dumps[DUMP_REGIONS])
        recording_print_regions(&job->recording, false, stdout);
    if (dumps[DUMP_FORMULAS])
        recording_print_regions(&job->recording, true, stdout);
    return graph_verify(graph, error) &&
           (!dumps[DUMP_LIFTED] || graph_print(graph, stdout, error)) &&
           graph_rewrite(graph, &(RewriteOptions){.log = dumps[DUMP_RULES] ? stdout : NULL},
                         error) &&
           graph_verify(graph, error) && graph_assign_names(graph, error) &&
           (!dumps[DUMP_GRAPH] || graph_print(graph, stdout, error));
}

static bool check(Job *job, Error *error) {
    fflush(stdout);
    progress_stage(&job->progress, "Checking the model against the program");
    // What recording has freed would otherwise stay with us beside the copies of the program.
    malloc_trim(0);
    // A run that hangs on fresh numbers has failed the check. Denormal numbers can slow one a lot.
    job->program.timeout_seconds =
        fmin(job->program.timeout_seconds, 30 + 200 * job->observation.seconds);
    if (!check_recording(&job->subject, &job->recording, job->options->jobs, &job->checks, error))
        return false;
    if (job->options->dumps[DUMP_CHECKS])
        checks_print(&job->checks, &job->recording, stdout);
    return verdict_find_problems(&job->recording, &job->checks, &job->problems, error);
}

static bool write_model(const void *graph, FILE *out, Error *error) {
    return onnx_write(graph, out, error);
}

static bool write_report(const void *report, FILE *out, Error *error) {
    return report_write_json(report, out, error);
}

static bool emit(Job *job, Error *error) {
    const Options *options = job->options;
    Report report = {&job->subject, &job->observation, &job->recording, &job->checks,
                     &job->problems};
    fflush(stdout);
    if (!output_write(job->output, write_model, &job->recording.graph, error) ||
        (options->report && !output_write(options->report, write_report, &report, error)))
        return false;
    progress_stage(&job->progress, "Wrote %s", job->output);
    if (options->is_quiet && job->problems.count > 0)
        fprintf(stderr, "bin2onnx: not verified: %s\n", job->problems.items[0].message);
    return options->is_quiet || report_print_summary(&report, stdout, error);
}

static bool run_stage(Job *job, Stage stage, bool (*work)(Job *, Error *), Error *error) {
    return work(job, error) && timings_end_stage(&job->timings, stage);
}

// A failed check may be the fault of probing. The calls since the last one that passed are then
// interpreted, and if that does not help, all are. False if there is nothing to try again.
static bool fall_back(Job *job) {
    Recording *recording = &job->recording;
    bool has_failed = false;
    bool has_probed = false;
    for (size_t i = 0; i < job->problems.count; i++)
        has_failed |= job->problems.items[i].kind == PROBLEM_CALL_DIFFERS ||
                      job->problems.items[i].kind == PROBLEM_MODEL_DIFFERS;
    bool is_suspect = false;
    for (size_t i = recording->regions.count; i-- > 0;) {
        if (job->checks.calls[i].was_made)
            is_suspect = comparison_failed(&job->checks.calls[i]);
        recording->regions.items[i].is_suspect = is_suspect;
        has_probed |= recording->regions.items[i].is_probed;
    }
    if (!has_failed || !has_probed)
        return false;
    bool *barred = job->barred ? NULL : recording_bar_suspects(recording);
    free(job->barred);
    job->barred = barred;
    job->barred_count = barred ? recording->regions.count : 0;
    job->probing = barred ? job->probing : PROBE_NOTHING;
    job->problems.count = 0;
    checks_free(&job->checks);
    recording_free(recording);
    return true;
}

bool decompile(const Options *options, bool *is_verified, Error *error) {
    Job job = {
        .options = options, .progress.is_quiet = options->is_quiet, .timings = timings_start()};
    job.probing = options->probing;
    bool ok = prepare(&job, error) && run_stage(&job, STAGE_OBSERVE, observe_program, error);
    do
        ok = ok && run_stage(&job, STAGE_RECORD, recover, error) &&
             run_stage(&job, STAGE_REWRITE, rewrite, error) &&
             run_stage(&job, STAGE_CHECK, check, error);
    while (ok && fall_back(&job));
    ok = ok && run_stage(&job, STAGE_WRITE, emit, error);
    if (ok && options->dumps[DUMP_TIMINGS])
        timings_print(&job.timings, stdout);
    *is_verified = job.problems.count == 0;
    progress_clear(&job.progress);
    list_free(&job.problems);
    checks_free(&job.checks);
    recording_free(&job.recording);
    observation_free(&job.observation);
    free(job.barred);
    free(job.program_path);
    return ok;
}
