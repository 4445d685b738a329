// At the end of a region we compare its results with the graph's, and then
// replace them on both sides, so that each later call starts from fresh operands.
#include "check/calls.h"

#include <string.h>

#include "check/allowance.h"
#include "check/cells.h"
#include "check/inputs.h"
#include "recording/patches.h"

// The first round keeps operands in their usual range. The second has both signs, and is large
// enough to wake a dormant branch.
static const float SCALES[CALL_ROUNDS] = {0, 1e3F, 1e7F, 1e14F};

typedef struct {
    const Recording *recording;
    const Graph *graph;
    CallRound *round;
    const Checkpoint *points;
    Evaluator *evaluator;
    Observed *by_tensor;
    LIST(uint32_t) tensors; // those of the current region that are checkpoints
    Recycler recycler;
    Random random;
    Run run;
    float scale;
} Checker;

static bool select_tensors(Checker *checker, size_t number, Error *error) {
    const Tensors *tensors = &checker->recording->tensors;
    const Region *region = &checker->recording->regions.items[number];
    TagReader cells = tag_list_read(&region->cells);
    for (size_t i = 0; i < region->cells.count;) {
        Patch patch = patch_next(&cells, tensors, region->cells.count - i);
        i += patch_size(&patch);
        uint32_t tensor = patch.tensor;
        Observed *observed = &checker->by_tensor[tensor];
        if (observed->numbers)
            continue;
        ValueId id = graph_representative(checker->graph, tensors->all.items[tensor].value);
        if (checker->points[id].region != (int)number)
            continue;
        if (!list_push(&checker->tensors, tensor))
            return error_no_memory(error);
        if (!observed_allocate(observed, &checker->recycler, checker->graph, id, error))
            return false;
    }
    return true;
}

// Completes the program's numbers with ours, and tells whether they are more than one number.
static bool complete(const Observed *observed, const void *ours) {
    if (memchr(observed->is_seen, false, observed->size))
        for (size_t i = 0; i < observed->size; i++)
            if (!observed->is_seen[i])
                observed_set(observed, i, ours, i);
    double first = observed->size > 1 ? observed_number(observed, 0) : 0;
    for (size_t i = 0; i < observed->size; i++)
        if (observed_number(observed, i) != first)
            return true;
    return false;
}

static bool allow_for_noise(Checker *checker, const Observed *observed, const void *ours,
                            Comparison *result, Error *error) {
    double *numbers = malloc(2 * observed->size * sizeof *numbers);
    if (!numbers)
        return error_no_memory(error);
    double *exact = numbers + observed->size;
    elements_cast(TYPE_FLOAT64, numbers, observed->type, ours, (int64_t)observed->size);
    Allowance allowance = {.theirs = observed, .count = 1, .ours = numbers, .exact = exact};
    bool ok =
        evaluator_list(checker->evaluator, &observed->value, 1, PRECISION_FLOAT64, exact, error) &&
        allowance_judge(&allowance, checker->graph, checker->evaluator, checker->scale == 0, result,
                        error);
    allowance_free(&allowance);
    free(numbers);
    return ok;
}

static bool compare(Checker *checker, size_t number, uint32_t tensor, Error *error) {
    Evaluator *evaluator = checker->evaluator;
    const Observed *observed = &checker->by_tensor[tensor];
    if (!evaluator_can_get(evaluator, observed->value))
        return evaluator_set(evaluator, observed->value, observed->numbers, error);
    const void *ours = evaluator_get(evaluator, observed->value, PRECISION_OWN, error);
    if (!ours)
        return false;
    Comparison result = {0};
    comparison_add(&result, observed, observed->type, ours, checker->scale == 0);
    if (comparison_failed(&result) && !allow_for_noise(checker, observed, ours, &result, error))
        return false;
    comparison_keep_worst(&checker->round->calls[number], &result);
    checker->round->has_varied[number] |= complete(observed, ours);
    return true;
}

static bool check_region(Checker *checker, size_t number, Error *error) {
    const Recording *recording = checker->recording;
    const Region *region = &recording->regions.items[number];
    bool ok = select_tensors(checker, number, error) &&
              cells_transfer(&checker->run, recording, region, checker->by_tensor, false, error);
    // In the order of their making, so that what follows a placeholder finds its numbers.
    for (uint32_t tensor = 0;
         ok && checker->tensors.count > 0 && tensor < recording->tensors.all.count; tensor++)
        ok = !checker->by_tensor[tensor].numbers || compare(checker, number, tensor, error);
    for (size_t i = 0; ok && i < checker->tensors.count; i++) {
        Observed *observed = &checker->by_tensor[checker->tensors.items[i]];
        bool changes = checker->points[observed->value].may_change;
        if (changes)
            randomise(observed->type, observed->numbers, observed->size, &checker->random,
                      checker->scale);
        ok = evaluator_set(checker->evaluator, observed->value, observed->numbers, error);
        if (!changes)
            observed_free(observed, &checker->recycler);
    }
    ok = ok && cells_transfer(&checker->run, recording, region, checker->by_tensor, true, error);
    while (checker->tensors.count > 0)
        observed_free(&checker->by_tensor[checker->tensors.items[--checker->tensors.count]],
                      &checker->recycler);
    for (ValueId id = 0; (size_t)id < checker->graph->values.count; id++)
        if (checker->points[id].last_use == (int)number &&
            graph_value(checker->graph, id)->kind == VALUE_COMPUTED)
            evaluator_forget(checker->evaluator, id);
    return ok;
}

static bool check_regions(Checker *checker, const Subject *subject, Error *error) {
    size_t regions = 0;
    for (size_t i = 0; i < checker->graph->values.count; i++)
        if (checker->points[i].region >= (int)regions)
            regions = (size_t)checker->points[i].region + 1;
    InputTensors inputs;
    bool ok =
        inputs_draw(&inputs, subject, checker->graph, &checker->random, checker->scale, error) &&
        inputs_give(&inputs, checker->graph, checker->evaluator, error) &&
        run_start(&checker->run, subject, inputs.numbers, error);
    inputs_free(&inputs);
    for (size_t i = 0; ok && i < regions; i++) {
        Error problem = {0};
        if (!cells_run_to(&checker->run, &checker->recording->regions.items[i], &problem)) {
            checker->round->calls[i] = comparison_of_lost_run();
            checker->round->was_lost = true;
            break;
        }
        ok = check_region(checker, i, error);
    }
    run_end(&checker->run);
    return ok;
}

bool call_round_run(CallRound *round, int number, const Study *study, const Checkpoint *points,
                    Evaluator *evaluator, Error *error) {
    const Recording *recording = study->recording;
    call_round_free(round);
    round->calls = calloc(recording->regions.count, sizeof *round->calls);
    round->has_varied = calloc(recording->regions.count, sizeof *round->has_varied);
    Checker checker = {
        .recording = recording,
        .graph = &recording->graph,
        .round = round,
        .points = points,
        .evaluator = evaluator,
        .by_tensor = calloc(recording->tensors.all.count, sizeof(Observed)),
        .random = random_stream(2 * number),
        .run = {.other_input = -1},
        .scale = SCALES[number],
    };
    bool ok = round->calls && round->has_varied && checker.by_tensor
                  ? check_regions(&checker, study->subject, error)
                  : error_no_memory(error);
    list_free(&checker.tensors);
    recycler_free(&checker.recycler);
    free(checker.by_tensor);
    return ok;
}

void call_round_free(CallRound *round) {
    free(round->calls);
    free(round->has_varied);
    *round = (CallRound){0};
}
