// `bin2onnx verify`: recovers the model, and compares it with the user's.
#include "cli/verify.h"

#include "cli/recovery.h"

static bool compare(Job *job, SourceModel *model, Verdict *verdict, Error *error) {
    const Options *options = job->options;
    Verification verification = {0};
    progress_stage(&job->progress, "Comparing it with %s", options->source);
    bool ok =
        verify_model(model, &job->subject, &job->recording, &job->problems, &verification, error);
    VerificationReport report = {options->source, model, &verification, recovery_report(job)};
    *verdict = verification_verdict(&verification);
    if (ok && options->prints_json)
        ok = verification_write_json(&report, stdout, error);
    else if (ok && (!options->is_quiet || *verdict != VERDICT_SAME))
        verification_print(&report, options->is_quiet, options->is_quiet ? stderr : stdout);
    list_free(&verification.doubts);
    return ok;
}

// So that a bad file is refused before the program runs, and takes no memory while it does.
static bool check_source(const char *path, Error *error) {
    SourceModel model;
    bool ok = import_open(path, &model, error);
    import_free(&model);
    return ok;
}

bool verify(const Options *options, Verdict *verdict, Error *error) {
    if (!check_source(options->source, error))
        return false;
    Job job;
    SourceModel model = {0};
    bool ok = recovery_prepare(&job, options, error) && recovery_observe(&job, error) &&
              recovery_run(&job, error) && import_open(options->source, &model, error) &&
              compare(&job, &model, verdict, error);
    if (ok && options->dumps[DUMP_TIMINGS])
        timings_print(&job.timings, stdout);
    import_free(&model);
    recovery_end(&job);
    return ok;
}
