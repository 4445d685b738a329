#include "host/drivers.h"
#include "host/scratch.h"
#include "target/sinks.h"
#include "target/target.h"

static bool run_to_exit(const Host *host, const Program *program, Survey *survey, Error *error) {
    enum { FIRST_FILE = SINK_STANDARD_ERROR + 1 };
    Target *target = target_start(program, &(Feed){.standard_input = -1}, error);
    Stop stop = {0};
    bool ok = target;
    while (ok && stop.kind != STOP_EXITED)
        ok = target_run(target, &stop, error);
    if (ok && (stop.exit_status != 0 ||
               !sinks_read(target_sinks(target), FIRST_FILE, 0, survey, sizeof *survey))) {
        char complaint[200];
        sinks_last_complaint(target_sinks(target), complaint, sizeof complaint);
        ok = host_explain_failure(host, stop.exit_status, complaint, error);
    }
    target_free(target);
    return ok;
}

// The survey comes from a process in which the model's code has run.
static bool is_sound(const Survey *survey, const PlanHeader *header) {
    const uint64_t limit = (uint64_t)1 << 36;
    bool ok = survey->access_count <= SURVEY_MAX_ACCESSES;
    for (uint64_t i = 0; ok && i < survey->access_count; i++) {
        const Access *access = &survey->accesses[i];
        ok = access->area < header->area_count && access->offset < limit && access->size < limit;
    }
    return ok;
}

bool host_survey(Host *host, const Symbol *function, Survey *survey, Error *error) {
    RunPlan *plan = &host->plan;
    plan->header.convention = CALL_POINTERS;
    bool ok = plan_add_call(plan, function, error);
    for (uint64_t area = 0; ok && area < plan->header.area_count; area++)
        ok = plan_add_argument(plan, &(PlanTensor){.area = area}, error);
    char path[PATH_MAX], result[PATH_MAX];
    char *arguments[] = {"runner", path, result, NULL};
    Program program = {host->runner, arguments, host->request->conditions, plan->header.weights};
    ok = ok && plan_write(plan, path, error) && scratch_write("survey", "", 0, result, error) &&
         run_to_exit(host, &program, survey, error) &&
         (is_sound(survey, &plan->header) ||
          error_set(error, ERROR_PROGRAM, "%s has overwritten its host", code_label(host)));
    // With some room, in case other inputs make it reach further.
    for (uint64_t area = 0; ok && area < plan->header.area_count; area++)
        if (!plan->header.areas[area].size)
            plan->header.areas[area].size = survey->touched[area] + (1 << 20);
    return ok;
}
