// `bin2onnx decompile`: recovers the model, and writes it and the reports.
#include <libgen.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cli/commands.h"
#include "cli/output_file.h"
#include "cli/recovery.h"
#include "cli/torch_folder.h"
#include "emit/onnx.h"
#include "support/file.h"

typedef struct {
    Recovery recovery; // first, so that check_outputs finds the rest
    const char *model;
    TorchFolder torch;
} Decompilation;

// Whether they are one file, or would be.
static bool is_same_place(const char *path, const char *other) {
    char copies[2][PATH_MAX];
    char folders[2][PATH_MAX];
    snprintf(copies[0], PATH_MAX, "%s", path);
    snprintf(copies[1], PATH_MAX, "%s", other);
    return output_is_same_file(path, other) ||
           (strcmp(path, "/dev/null") != 0 &&
            strcmp(path_last_part(path), path_last_part(other)) == 0 &&
            realpath(dirname(copies[0]), folders[0]) && realpath(dirname(copies[1]), folders[1]) &&
            strcmp(folders[0], folders[1]) == 0);
}

static bool check_outputs(const Recovery *recovery, Error *error) {
    const Options *options = recovery->options;
    const char *model = ((const Decompilation *)recovery)->model;
    const TorchFolder *torch = &((const Decompilation *)recovery)->torch;
    bool has_folder = torch->path && access(torch->path, F_OK) == 0;
    const struct {
        const char *what, *path;
        bool is_checked;
    } outputs[] = {{"the model", model, true},
                   {"the report", options->report, true},
                   {"the page", options->html, true},
                   {"the PyTorch folder", torch->path, false},
                   {"the PyTorch code", has_folder ? torch->code : NULL, true},
                   {"the PyTorch weights", has_folder ? torch->weights : NULL, true}};
    for (size_t i = 0; i < COUNT_OF(outputs); i++) {
        for (size_t k = 0; outputs[i].path && k < i; k++)
            if (outputs[k].path && is_same_place(outputs[i].path, outputs[k].path))
                return error_set(error, ERROR_INPUT, "%s and %s cannot both go to %s",
                                 outputs[k].what, outputs[i].what, outputs[i].path);
        if (outputs[i].path && outputs[i].is_checked &&
            !recovery_check_output(recovery, outputs[i].path, error))
            return false;
    }
    return !torch->path || torch_folder_check(torch, error);
}

typedef struct {
    const Graph *graph;
    const char *data_name;
} ModelOutput;

static bool write_model(const void *context, FILE *out, Error *error) {
    const ModelOutput *model = context;
    return onnx_write(model->graph, model->data_name, out, error);
}

static bool write_data(const void *graph, FILE *out, Error *error) {
    return onnx_write_data(graph, out, error);
}

static bool stage_model(Recovery *recovery, const char *path, Error *error) {
    ModelOutput model = {&recovery->job.best.recording.graph, NULL};
    if (!onnx_needs_data_file(model.graph))
        return output_stage(path, write_model, &model, error);
    struct stat status;
    if (stat(path, &status) == 0 && !S_ISREG(status.st_mode))
        return strcmp(path, "/dev/null") == 0 ||
               error_set(error, ERROR_INPUT,
                         "a model of more than 2 GB takes two files, so %s cannot hold it", path);
    char data[PATH_MAX + 8];
    snprintf(data, sizeof data, "%s.data", path);
    model.data_name = path_last_part(data);
    progress_stage(&recovery->progress, "The model has more than 2 GB, so its weights go to %s",
                   data);
    return recovery_check_output(recovery, data, error) &&
           output_stage(path, write_model, &model, error) &&
           output_stage(data, write_data, model.graph, error);
}

static bool write_report(const void *report, FILE *out, Error *error) {
    return report_write_json(report, out, error);
}

static bool write_page(const void *report, FILE *out, Error *error) {
    return report_write_html(report, out, error);
}

static bool stage_extras(Recovery *recovery, const Report *report, const TorchFolder *torch,
                         Error *error) {
    const char *page = recovery->options->html;
    return recovery_end_stage(recovery, STAGE_WRITE) &&
           (!page || output_stage(page, write_page, report, error)) &&
           (!torch->path ||
            torch_folder_stage(torch, &recovery->job.best.recording.graph, error)) &&
           recovery_end_stage(recovery, STAGE_EXTRAS);
}

static bool emit(Recovery *recovery, const char *model, const TorchFolder *torch, Error *error) {
    const Options *options = recovery->options;
    Attempt *best = &recovery->job.best;
    Report report = recovery_report(recovery);
    fflush(stdout);
    if ((options->report || options->html || !options->is_quiet) &&
        !call_labels_predict(&best->labels, &best->recording, options->request.probe.jobs, error))
        return false;
    if (!stage_model(recovery, model, error) ||
        (options->report && !output_stage(options->report, write_report, &report, error)) ||
        ((options->html || torch->path) && !stage_extras(recovery, &report, torch, error)) ||
        !output_commit(error))
        return false;
    const char *written[] = {model, options->html, torch->path ? torch->code : NULL};
    for (size_t i = 0; i < COUNT_OF(written); i++)
        if (written[i])
            progress_stage(&recovery->progress, "Wrote %s", written[i]);
    if (options->is_quiet && best->problems.count > 0)
        fprintf(stderr, "bin2onnx: not verified: %s\n", best->problems.items[0].message);
    return (options->is_quiet || report_print_summary(&report, stdout, error)) &&
           recovery_end_stage(recovery, STAGE_WRITE);
}

bool decompile(const Options *options, bool *is_verified, Error *error) {
    char default_model[NAME_MAX + 8];
    Decompilation work = {.recovery = {options, .check_outputs = check_outputs},
                          .model = options->output ? options->output : default_model};
    const Job *job = &work.recovery.job;
    bool ok = recovery_prepare(&work.recovery, error) &&
              (!options->torch || torch_folder_name(&work.torch, options->torch, error));
    if (ok)
        snprintf(default_model, sizeof default_model, "%s.onnx",
                 job->host ? job->host->files.main->name : path_last_part(job->program_path));
    ok = ok && recovery_run(&work.recovery, error) &&
         emit(&work.recovery, work.model, &work.torch, error);
    *is_verified = job->best.problems.count == 0;
    recovery_end(&work.recovery, ok);
    return ok;
}
