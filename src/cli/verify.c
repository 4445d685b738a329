// `bin2onnx verify`: recovers the model, and compares it with the user's.
#include <errno.h>
#include <string.h>

#include "cli/commands.h"
#include "cli/output_file.h"
#include "cli/recovery.h"
#include "support/deadline.h"

// One of the sample's files, with the counterexample's inputs in it.
typedef struct {
    const InputTensors *inputs;
    const Subject *subject;
    const DataFile *file;
} InputFile;

static bool write_contents(const void *context, FILE *out, Error *error) {
    const InputFile *input = context;
    size_t size = input->file->bytes.count;
    AUTO_FREE uint8_t *bytes = array_new(uint8_t, size);
    if (!bytes)
        return error_no_memory(error);
    memcpy(bytes, input->file->bytes.items, size);
    inputs_encode(input->inputs, input->subject, input->file, bytes);
    return fwrite(bytes, 1, size, out) == size ||
           error_set(error, ERROR_INPUT, "cannot write the counterexample: %s", strerror(errno));
}

static bool check_destination(const Recovery *recovery, const char *path, Error *error) {
    if (output_is_same_file(path, recovery->options->source))
        return error_set(error, ERROR_INPUT, "will not overwrite %s: it is the model", path);
    return recovery_check_output(recovery, path, error);
}

static bool check_outputs(const Recovery *recovery, Error *error) {
    const char *path = recovery->options->counterexample;
    return !path || check_destination(recovery, path, error);
}

// The first input file goes to the path, and any others to PATH.2, PATH.3 and so on.
static bool save_counterexample(const Recovery *recovery, const InputTensors *inputs,
                                Error *error) {
    const Subject *subject = &recovery->job.best.final_subject;
    bool ok = true;
    for (size_t i = 0, number = 0; ok && i < subject->input_count; i++) {
        const DataFile *file = subject->inputs[i].file;
        if (i > 0 && file == subject->inputs[i - 1].file)
            continue;
        char path[PATH_MAX + 24];
        int length = snprintf(path, PATH_MAX, "%s", recovery->options->counterexample);
        if (++number > 1 && length < PATH_MAX)
            sprintf(path + length, ".%zu", number);
        ok = check_destination(recovery, path, error) &&
             output_stage(path, write_contents, &(InputFile){inputs, subject, file}, error);
    }
    return ok && output_commit(error);
}

// Once the time has run out, a step of the comparison may have given up unnoticed, so none counts.
static bool compare(Recovery *recovery, SourceModel *model, Verification *verification,
                    Error *error) {
    const Attempt *best = &recovery->job.best;
    if (!deadline_has_passed())
        progress_stage(&recovery->progress, "Comparing it with %s", recovery->options->source);
    bool ok = deadline_is_kept(error) && verify_model(model, &best->final_subject, &best->recording,
                                                      &best->problems, verification, error);
    if (!deadline_excuses(error))
        return ok;
    verification_free(verification);
    *verification = (Verification){0};
    Doubt doubt;
    snprintf(doubt.text, sizeof doubt.text, "%s",
             driver_time_problem(&recovery->job, "the models were compared").message);
    return list_push(&verification->doubts, doubt) || error_no_memory(error);
}

static bool give_verdict(Recovery *recovery, SourceModel *model, Verdict *verdict, Error *error) {
    const Options *options = recovery->options;
    Verification verification = {0};
    bool ok = compare(recovery, model, &verification, error);
    if (ok && options->counterexample && verification.counterexample.is_found)
        ok = save_counterexample(recovery, &verification.counterexample.inputs, error);
    VerificationReport report = {options->source, model, &verification, recovery_report(recovery)};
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
    with_ends.request.source_ends = &ends;
    const Options *options = &with_ends;
    if (!check_source(options->source, &ends, error))
        return false;
    Recovery recovery = {options, .check_outputs = check_outputs};
    SourceModel model = {0};
    bool ok = recovery_prepare(&recovery, error) && recovery_run(&recovery, error) &&
              import_open(options->source, &model, error) &&
              give_verdict(&recovery, &model, verdict, error);
    import_free(&model);
    recovery_end(&recovery, ok);
    return ok;
}
