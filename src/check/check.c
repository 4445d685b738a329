// Shares the rounds of both checks among threads. Each round has a random stream of its own, and
// the results are merged in a fixed order, so the number of threads changes nothing.
#include <stdatomic.h>

#include "check/calls.h"
#include "check/outside.h"
#include "check/stray_ids.h"
#include "support/bits.h"
#include "support/parallel.h"

typedef enum { TASK_CALLS, TASK_RUN, TASK_FLOAT64, TASK_OWN, TASK_KINDS } TaskKind;

typedef struct {
    TaskKind kind;
    int round;
    Error error;
} Task;

enum { MAX_TASKS = CALL_ROUNDS_ALWAYS + (TASK_KINDS - 1) * MODEL_ROUNDS };

typedef struct {
    const Study *study;
    Checkpoint *points;
    Evaluator *evaluators[MAX_TASKS]; // by worker
    Task tasks[MAX_TASKS];            // the longest first
    size_t task_count;
    atomic_size_t done_count;
    Meter meter;
    CallRound calls[CALL_ROUNDS];
    ModelRound model[MODEL_ROUNDS];
} Work;

static bool perform(Work *work, Task *task, int worker) {
    const Graph *graph = &work->study->recording->graph;
    Evaluator **evaluator = &work->evaluators[worker];
    if (!*evaluator && !(*evaluator = evaluator_new(graph, &task->error)))
        return false;
    if (task->kind == TASK_CALLS)
        return call_round_run(&work->calls[task->round], task->round, work->study, work->points,
                              *evaluator, &task->error);
    ModelRound *round = &work->model[task->round];
    if (task->kind == TASK_RUN)
        return model_round_run(round, work->study, &task->error);
    return model_round_evaluate(round, work->study, *evaluator,
                                task->kind == TASK_OWN ? PRECISION_OWN : PRECISION_FLOAT64,
                                &task->error);
}

static void show_progress(const Work *work, size_t done) {
    if (work->meter.show)
        work->meter.show(work->meter.context, done, work->task_count);
}

static void run_task(void *context, size_t index, int worker) {
    Work *work = context;
    perform(work, &work->tasks[index], worker);
    show_progress(work, ++work->done_count);
}

static bool has_lost_run(const Work *work, const Task *task) {
    return task->error.kind == ERROR_PROGRAM ||
           (task->kind == TASK_CALLS && work->calls[task->round].was_lost) ||
           (task->kind == TASK_RUN && work->model[task->round].was_lost);
}

// A program that takes a lock or a port fails beside a copy of itself, so only a run that is lost
// on its own counts.
static bool finish_task(Work *work, Task *task, bool was_parallel, Error *error) {
    if (was_parallel && has_lost_run(work, task)) {
        task->error = (Error){0};
        perform(work, task, 0);
    }
    bool is_evaluation = task->kind == TASK_OWN || task->kind == TASK_FLOAT64;
    return task->error.kind == ERROR_NONE || (is_evaluation && work->model[task->round].was_lost) ||
           error_set(error, task->error.kind, "%s", task->error.message);
}

// Each worker has a copy of the program, which may hold its weights several times, and numbers of
// its own. Beyond the second, there are only as many as fit in a fixed amount of memory.
static int affordable_jobs(const Graph *graph, int jobs) {
    enum {
        SPARE_BYTES = 150 << 20,
        BYTES_OF_ANY_RUN = 16 << 20,
        WEIGHT_COPIES = 3,
        MAP_COPIES = 16
    };
    int64_t weights = 0;
    int64_t largest_map = 0;
    FOR_EACH (const Value *, value, &graph->values) {
        int64_t bytes = shape_size(&value->shape) * (int64_t)type_size(value->type);
        weights += value->data ? bytes : 0;
        largest_map = max_of(largest_map, value->data ? 0 : bytes);
    }
    int64_t each = BYTES_OF_ANY_RUN + WEIGHT_COPIES * weights + MAP_COPIES * largest_map;
    return (int)min_of(jobs, 2 + SPARE_BYTES / each);
}

static bool run_tasks(Work *work, int model_rounds, int jobs, Error *error) {
    for (int round = 0; round < CALL_ROUNDS_ALWAYS; round++)
        work->tasks[work->task_count++] = (Task){.kind = TASK_CALLS, .round = round};
    for (TaskKind kind = TASK_RUN; kind < TASK_KINDS; kind++)
        for (int round = 0; round < model_rounds; round++)
            work->tasks[work->task_count++] = (Task){.kind = kind, .round = round};
    show_progress(work, 0);
    parallel_run(jobs, work->task_count, run_task, work);
    for (size_t i = 0; i < work->task_count; i++)
        if (!finish_task(work, &work->tasks[i], jobs > 1, error))
            return false;
    return true;
}

static bool has_dormant_call(const Work *work, const Checks *checks, int rounds) {
    for (size_t i = 0; i < work->study->recording->regions.count; i++) {
        bool is_dormant = checks->calls[i].was_made;
        for (int round = 0; round < rounds; round++)
            is_dormant &= !work->calls[round].has_varied[i];
        if (is_dormant)
            return true;
    }
    return false;
}

static bool finish_calls(Work *work, Checks *checks, Error *error) {
    for (int round = 0; round < CALL_ROUNDS; round++) {
        if (round >= CALL_ROUNDS_ALWAYS && !has_dormant_call(work, checks, round))
            break;
        if (round >= CALL_ROUNDS_ALWAYS &&
            !call_round_run(&work->calls[round], round, work->study, work->points,
                            work->evaluators[0], error))
            return false;
        for (size_t i = 0; i < work->study->recording->regions.count; i++)
            comparison_keep_worst(&checks->calls[i], &work->calls[round].calls[i]);
    }
    return true;
}

static void free_work(Work *work) {
    for (size_t i = 0; i < MAX_TASKS; i++)
        evaluator_free(work->evaluators[i]);
    for (int round = 0; round < CALL_ROUNDS; round++)
        call_round_free(&work->calls[round]);
    for (int round = 0; round < MODEL_ROUNDS; round++)
        model_round_free(&work->model[round], &work->study->recording->graph);
    free(work->points);
}

static bool has_all_passed(const Checks *checks, const Recording *recording) {
    bool has_passed = checks->model.was_made && !comparison_failed(&checks->model);
    for (size_t i = 0; i < recording->regions.count; i++)
        has_passed &= !comparison_failed(&checks->calls[i]);
    return has_passed;
}

bool check_recording(const Study *study, int jobs, Meter meter, Checks *checks, Error *error) {
    const Recording *recording = study->recording;
    const Graph *graph = &recording->graph;
    checks_free(checks);
    checks->calls = calloc(recording->regions.count, sizeof *checks->calls);
    Work work = {.study = study,
                 .meter = meter,
                 .points = checkpoints_find(recording, error),
                 .evaluators = {evaluator_new(graph, error)}};
    for (int round = 0; round < MODEL_ROUNDS; round++)
        work.model[round] = (ModelRound){.number = round, .study = study};
    bool is_whole = false;
    bool is_covered = false;
    bool ok = ((checks->calls && work.points && work.evaluators[0]) || error_no_memory(error)) &&
              model_is_whole(study, work.evaluators[0], &is_whole, error) &&
              checkpoints_cover(graph, work.points, &is_covered, error);
    int model_rounds = !is_whole ? 0 : is_covered ? MODEL_ROUNDS_ALWAYS : MODEL_ROUNDS;
    ok = ok && run_tasks(&work, model_rounds, affordable_jobs(graph, jobs), error) &&
         finish_calls(&work, checks, error) &&
         model_rounds_judge(work.model, model_rounds, study, work.evaluators[0], &checks->model,
                            error);
    checks->model_inputs = model_rounds;
    if (ok && has_all_passed(checks, recording))
        ok = stray_ids_check(study, work.evaluators[0], &checks->model, error);
    if (ok && has_all_passed(checks, recording))
        ok = outside_check(study, work.model, work.evaluators[0], affordable_jobs(graph, jobs),
                           checks, error);
    free_work(&work);
    return ok;
}
