// The check of each call. At the end of a region we compare its results with the graph's, and then
// replace them on both sides, so that each later call starts from fresh operands.
#include <math.h>

#include "check/cells.h"
#include "check/checkpoints.h"
#include "check/inputs.h"

// The first round keeps operands in their usual range. The second has both signs, and is large
// enough to wake a dormant branch. The others run only while some call has given nothing but one
// number.
static const float SCALES[] = {0, 1e3F, 1e7F, 1e14F};
enum { ROUNDS_ALWAYS = 2 };

typedef struct {
    const Recording *recording;
    const Graph *graph;
    Checks *checks;
    Checkpoint *points;
    Evaluator *evaluator;
    Observed *by_tensor;
    LIST(uint32_t) tensors; // those of the current region that are checkpoints
    bool *has_varied;       // by region
    Random random;
    Run run;
    float scale;
} Checker;

static bool select_tensors(Checker *checker, size_t number, Error *error) {
    const Tensors *tensors = &checker->recording->tensors;
    const Region *region = &checker->recording->regions.items[number];
    TagReader cells = tag_list_read(&region->cells);
    for (size_t i = 0; i < region->cells.count; i++) {
        uint32_t tensor = tensor_number(tensors, tag_reader_next(&cells));
        Observed *observed = &checker->by_tensor[tensor];
        if (observed->numbers)
            continue;
        ValueId id = graph_representative(checker->graph, tensors->all.items[tensor].value);
        if (checker->points[id].region != (int)number)
            continue;
        if (!list_push(&checker->tensors, tensor))
            return error_no_memory(error);
        if (!observed_allocate(observed, id, tensors->all.items[tensor].size, error))
            return false;
    }
    return true;
}

static bool compare(Checker *checker, size_t number, uint32_t tensor, Error *error) {
    Observed *observed = &checker->by_tensor[tensor];
    uint32_t size = checker->recording->tensors.all.items[tensor].size;
    if (!evaluator_can_get(checker->evaluator, observed->value))
        return evaluator_set(checker->evaluator, observed->value, observed->numbers, error);
    if (!compare_values(checker->evaluator, checker->graph, observed, 1, checker->scale == 0, false,
                        &checker->checks->calls[number], error))
        return false;
    const float *ours =
        evaluator_get(checker->evaluator, observed->value, PRECISION_FLOAT32, error);
    for (uint32_t i = 0; ours && i < size; i++) {
        observed->numbers[i] = observed->is_seen[i] ? observed->numbers[i] : ours[i];
        checker->has_varied[number] |=
            observed->numbers[i] != (size > 1 ? observed->numbers[0] : 0);
    }
    return ours;
}

static bool check_region(Checker *checker, size_t number, Error *error) {
    const Recording *recording = checker->recording;
    const Region *region = &recording->regions.items[number];
    bool ok = select_tensors(checker, number, error) &&
              cells_read(&checker->run, recording, region, checker->by_tensor, error);
    // In the order of their making, so that what follows a placeholder finds its numbers.
    for (uint32_t tensor = 0;
         ok && checker->tensors.count > 0 && tensor < recording->tensors.all.count; tensor++)
        ok = !checker->by_tensor[tensor].numbers || compare(checker, number, tensor, error);
    for (size_t i = 0; ok && i < checker->tensors.count; i++) {
        Observed *observed = &checker->by_tensor[checker->tensors.items[i]];
        bool changes = checker->points[observed->value].may_change;
        if (changes)
            randomise(observed->numbers,
                      recording->tensors.all.items[checker->tensors.items[i]].size,
                      &checker->random, checker->scale);
        ok = evaluator_set(checker->evaluator, observed->value, observed->numbers, error);
        if (!changes)
            observed_free(observed);
    }
    ok = ok && cells_write(&checker->run, recording, region, checker->by_tensor, error);
    while (checker->tensors.count > 0)
        observed_free(&checker->by_tensor[checker->tensors.items[--checker->tensors.count]]);
    for (ValueId id = 0; (size_t)id < checker->graph->values.count; id++)
        if (checker->points[id].last_use == (int)number &&
            graph_value(checker->graph, id)->kind == VALUE_COMPUTED)
            evaluator_forget(checker->evaluator, id);
    return ok;
}

static bool run_round(Checker *checker, const Subject *subject, size_t regions, Error *error) {
    bool ok = start_fresh_run(&checker->run, subject, checker->graph, checker->evaluator,
                              &checker->random, checker->scale, error);
    for (size_t i = 0; ok && i < regions; i++) {
        Error problem = {0};
        if (!cells_run_to(&checker->run, &checker->recording->regions.items[i], &problem)) {
            // The program crashed or took another way, which the graph does not explain.
            checker->checks->calls[i] =
                (Comparison){.was_made = true, .error = INFINITY, .noise = NAN};
            break;
        }
        ok = check_region(checker, i, error);
    }
    run_end(&checker->run);
    return ok;
}

static bool run_rounds(Checker *checker, const Subject *subject, Error *error) {
    size_t regions = 0;
    for (size_t i = 0; i < checker->graph->values.count; i++)
        if (checker->points[i].region >= (int)regions)
            regions = (size_t)checker->points[i].region + 1;
    for (size_t round = 0; round < COUNT_OF(SCALES); round++) {
        bool is_needed = round < ROUNDS_ALWAYS;
        for (size_t i = 0; i < regions; i++)
            is_needed |= checker->checks->calls[i].was_made && !checker->has_varied[i];
        checker->scale = SCALES[round];
        if (is_needed && !run_round(checker, subject, regions, error))
            return false;
    }
    return true;
}

bool check_calls(const Subject *subject, const Recording *recording, Checks *checks, Error *error) {
    free(checks->calls);
    checks->calls = calloc(recording->regions.count, sizeof *checks->calls);
    Checker checker = {
        .recording = recording,
        .graph = &recording->graph,
        .checks = checks,
        .points = checkpoints_find(recording, error),
        .evaluator = evaluator_new(&recording->graph, error),
        .by_tensor = calloc(recording->tensors.all.count, sizeof(Observed)),
        .has_varied = calloc(recording->regions.count, sizeof(bool)),
    };
    bool ok = checks->calls && checker.points && checker.evaluator && checker.by_tensor &&
                      checker.has_varied
                  ? run_rounds(&checker, subject, error)
                  : error_no_memory(error);
    evaluator_free(checker.evaluator);
    list_free(&checker.tensors);
    free(checker.points);
    free(checker.by_tensor);
    free(checker.has_varied);
    return ok;
}
