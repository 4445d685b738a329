#include "cli/recovery.h"

#include <math.h>

#include "cli/output_file.h"
#include "support/clock.h"
#include "support/deadline.h"

bool recovery_end_stage(Recovery *recovery, Stage stage) {
    double now = clock_seconds();
    recovery->seconds[stage] += now - recovery->stage_start;
    recovery->stage_start = now;
    return true;
}

static void print_placeholders(const Graph *graph) {
    AUTO_FREE NodeList order = {0};
    bool ok = graph_order(graph, &order, &(Error){0});
    for (size_t i = 0; ok && i < order.count; i++) {
        const Node *node = graph_node(graph, order.items[i]);
        const PlaceholderNote *note = &node->attributes.note;
        if (node->op == OP_PLACEHOLDER)
            printf("  call %d at %s was not lifted, since %s: %s\n", node->region, note->address,
                   note->reason, note->formula);
    }
}

static void print_remedy(const Event *event) {
    const Remedy *remedy = event->remedy;
    if (event->kind == EVENT_REDO) {
        printf("%s: call %zu at %s is redone, since %s\n", remedy->name, event->region_number,
               code_address_text(&event->region->code).text, remedy->symptom);
    } else if (event->kind == EVENT_NEW_PASS) {
        const Recording *recording = &event->attempt->recording;
        printf("%s: a new pass, since %s\n", remedy->name, remedy->symptom);
        for (size_t i = 0; remedy->suits_region && i < recording->regions.count; i++)
            if (remedy->suits_region(&recording->regions.items[i]))
                printf("  for call %zu at %s\n", i,
                       code_address_text(&recording->regions.items[i].code).text);
        print_placeholders(&recording->graph);
    } else {
        printf("%s: its pass is %s\n", remedy->name,
               event->kind == EVENT_PASS_KEPT ? "kept" : "dropped");
    }
    fflush(stdout);
}

static void print_pace(Recovery *recovery, const Event *event) {
    double now = clock_seconds(), start = fmax(recovery->region_start, recovery->stage_start);
    printf("%.3f s for call %zu at %s, %zu results\n", now - start, event->region_number,
           code_address_text(&event->region->code).text, event->region->cells.count);
    fflush(stdout);
    recovery->region_start = now;
}

static bool show_event(void *context, Event event, Error *error) {
    Recovery *recovery = context;
    Progress *progress = &recovery->progress;
    const bool *dumps = recovery->options->dumps;
    const Host *host = recovery->job.host;
    const Attempt *attempt = event.attempt;
    if (event.kind != EVENT_REGION)
        progress_clear(progress);
    if (event.remedy && dumps[DUMP_REMEDIES])
        print_remedy(&event);
    if (event.region && dumps[DUMP_PACE])
        print_pace(recovery, &event);
    switch (event.kind) {
    case EVENT_OBSERVED:
        return recovery_end_stage(recovery, STAGE_OBSERVE) &&
               recovery->check_outputs(recovery, error);
    case EVENT_SCOUT:
        progress_stage(progress, "Looking for the input of the first layer");
        return true;
    case EVENT_CANDIDATE:
        progress_stage(progress, "Following %s through %s",
                       host ? "the input" : event.subject->inputs[0].file->path,
                       host ? host->code.items[0]->label : "the program");
        return true;
    case EVENT_REGION: progress_region(progress, event.region_number, event.region); return true;
    case EVENT_RECORDED:
        if (dumps[DUMP_REGIONS])
            recording_print_regions(&attempt->recording, false, stdout);
        if (dumps[DUMP_SAMPLES])
            recording_print_regions(&attempt->recording, true, stdout);
        return recovery_end_stage(recovery, STAGE_RECORD) &&
               (!dumps[DUMP_LIFTED] || graph_print(&attempt->recording.graph, stdout, error));
    case EVENT_REWRITTEN:
        if (dumps[DUMP_GRAPH] && !graph_print(&attempt->recording.graph, stdout, error))
            return false;
        fflush(stdout);
        if (!deadline_has_passed())
            progress_stage(progress, "Checking the model against the program");
        return recovery_end_stage(recovery, STAGE_REWRITE);
    case EVENT_CHECKED:
        if (dumps[DUMP_CHECKS])
            checks_print(&attempt->checks, &attempt->recording, stdout);
        return recovery_end_stage(recovery, STAGE_CHECK);
    default: return true;
    }
}

bool recovery_prepare(Recovery *recovery, Error *error) {
    recovery->progress.is_quiet = recovery->options->is_quiet;
    recovery->stage_start = clock_seconds();
    return driver_prepare(&recovery->job, &recovery->options->request,
                          (Listener){show_event, recovery},
                          (Meter){progress_bar, &recovery->progress}, error);
}

bool recovery_run(Recovery *recovery, Error *error) {
    bool ok = recovery->check_outputs(recovery, error) && driver_run(&recovery->job, error);
    progress_clear(&recovery->progress);
    Report report = recovery_report(recovery);
    return ok && (!recovery->options->dumps[DUMP_FORMULAS] ||
                  report_print_formulas(&report, stdout, error));
}

bool recovery_check_output(const Recovery *recovery, const char *path, Error *error) {
    const Job *job = &recovery->job;
    bool is_needed = job->program_path && output_is_same_file(path, job->program_path);
    for (size_t i = 0; i < job->observation.files.count; i++)
        is_needed |= output_is_same_file(path, job->observation.files.items[i].path);
    for (size_t i = 0; job->host && i < job->host->files.all.count; i++)
        is_needed |= job->host->files.all.items[i]->role &&
                     output_is_same_file(path, job->host->files.all.items[i]->path);
    // A program that the time limit has stopped early may not have come to the files that it names.
    for (char **word = job->request->program; job->is_unobserved && word && *word; word++)
        is_needed |= output_is_same_file(path, *word);
    if (is_needed)
        return error_set(error, ERROR_INPUT,
                         "will not overwrite %s: it is the program or a file that it reads", path);
    return output_check(path, error);
}

Report recovery_report(const Recovery *recovery) {
    const Job *job = &recovery->job;
    const Attempt *best = &job->best;
    return (Report){&best->final_subject, &job->observation, &best->recording, &best->checks,
                    &best->problems,      job->host,         &best->labels};
}

void recovery_end(Recovery *recovery, bool has_succeeded) {
    static const char *const NAMES[STAGE_COUNT] = {"observe", "record", "rewrite",
                                                   "check",   "write",  "extras"};
    Job *job = &recovery->job;
    if (has_succeeded && recovery->options->dumps[DUMP_RUNS])
        printf("%u launches, %u restarts\n", job->snapshots.launches, job->snapshots.restarts);
    for (int i = 0; has_succeeded && recovery->options->dumps[DUMP_TIMINGS] && i < STAGE_COUNT; i++)
        if (i != STAGE_EXTRAS || recovery->seconds[i] > 0)
            printf("%s %.3f\n", NAMES[i], recovery->seconds[i]);
    output_discard();
    progress_clear(&recovery->progress);
    // The program may have failed for a refusal, or gone on without its weights.
    const Refusals *refusals = &job->observation.refusals;
    if (refusals->path[0])
        fprintf(stderr,
                "bin2onnx: note: the program was not allowed to read %s; see --allow-read\n",
                refusals->path);
    // Programs list many folders that they can do without.
    if (refusals->folder[0] && !has_succeeded)
        fprintf(stderr,
                "bin2onnx: note: the program was not allowed to list %s; see --allow-read\n",
                refusals->folder);
    if (refusals->wanted_network)
        fputs("bin2onnx: note: the program was not allowed to open a network socket\n", stderr);
    if (job->host && job->host->needs_own_host && !recovery->options->prints_json)
        host_print_template(job->host, stdout);
    driver_end(job);
}
