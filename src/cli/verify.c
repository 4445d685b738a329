// `bin2onnx verify`: recovers the model, and compares it with the user's.
#include "cli/verify.h"

#include <errno.h>
#include <string.h>

#include "cli/output_file.h"
#include "cli/recovery.h"

typedef struct {
    const uint8_t *bytes;
    size_t count;
} FileBytes;

static bool write_contents(const void *context, FILE *out, Error *error) {
    const FileBytes *contents = context;
    return fwrite(contents->bytes, 1, contents->count, out) == contents->count ||
           error_set(error, ERROR_INPUT, "cannot write the counterexample: %s", strerror(errno));
}

static bool check_destination(const Job *job, const char *path, Error *error) {
    if (output_is_same_file(path, job->options->source))
        return error_set(error, ERROR_INPUT, "will not overwrite %s: it is the model", path);
    return recovery_check_output(job, path, error);
}

// The first input file goes to the path, and any others to PATH.2, PATH.3 and so on.
static bool save_counterexample(const Job *job, const InputTensors *inputs, Error *error) {
    const Subject *subject = &job->subject;
    bool ok = true;
    for (size_t i = 0, number = 0; ok && i < subject->input_count; i++) {
        const DataFile *file = subject->inputs[i].file;
        if (i > 0 && file == subject->inputs[i - 1].file)
            continue;
        char path[PATH_MAX + 24];
        int length = snprintf(path, PATH_MAX, "%s", job->options->counterexample);
        if (++number > 1 && length < PATH_MAX)
            sprintf(path + length, ".%zu", number);
        uint8_t *bytes = inputs_file_bytes(inputs, subject, &job->recording.graph, file, error);
        ok = bytes && check_destination(job, path, error) &&
             output_stage(path, write_contents, &(FileBytes){bytes, file->bytes.count}, error);
        free(bytes);
    }
    return ok && output_commit(error);
}

static bool compare(Job *job, SourceModel *model, Verdict *verdict, Error *error) {
    const Options *options = job->options;
    Verification verification = {0};
    progress_stage(&job->progress, "Comparing it with %s", options->source);
    bool ok =
        verify_model(model, &job->subject, &job->recording, &job->problems, &verification, error);
    if (ok && options->counterexample && verification.counterexample.is_found)
        ok = save_counterexample(job, &verification.counterexample.inputs, error);
    VerificationReport report = {options->source, model, &verification, recovery_report(job)};
    *verdict = verification_verdict(&verification);
    if (ok && options->prints_json)
        ok = verification_write_json(&report, stdout, error);
    else if (ok && (!options->is_quiet || *verdict != VERDICT_SAME))
        verification_print(&report, options->is_quiet, options->is_quiet ? stderr : stdout);
    verification_free(&verification);
    return ok;
}

// So that a bad file is refused before the program runs, and takes no memory while it does.
static bool check_source(const char *path, SourceEnds *ends, Error *error) {
    SourceModel model;
    bool ok = import_open(path, &model, error);
    for (size_t i = 0; ok && i < model.inputs.count && i < MOST_SOURCE_PORTS; i++)
        ends->inputs.items[ends->inputs.count++] = model.inputs.items[i].shape;
    for (size_t i = 0; ok && i < model.outputs.count && i < MOST_SOURCE_PORTS; i++)
        ends->outputs.items[ends->outputs.count++] = model.outputs.items[i].shape;
    import_free(&model);
    return ok;
}

bool verify(const Options *given, Verdict *verdict, Error *error) {
    SourceEnds ends = {0};
    Options with_ends = *given;
    with_ends.source_ends = &ends;
    const Options *options = &with_ends;
    if (!check_source(options->source, &ends, error))
        return false;
    Job job;
    SourceModel model = {0};
    bool ok =
        recovery_prepare(&job, options, error) && recovery_observe(&job, error) &&
        (!options->counterexample || check_destination(&job, options->counterexample, error)) &&
        recovery_run(&job, error) && import_open(options->source, &model, error) &&
        compare(&job, &model, verdict, error);
    if (ok && options->dumps[DUMP_TIMINGS])
        timings_print(&job.timings, stdout);
    output_discard();
    import_free(&model);
    recovery_end(&job);
    return ok;
}
