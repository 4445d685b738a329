#include "check/inputs.h"

#include <math.h>
#include <string.h>

void randomise(float *numbers, size_t count, Random *random, float scale) {
    float low = INFINITY;
    float high = -INFINITY;
    for (size_t i = 0; scale == 0 && i < count; i++) {
        if (fabsf(numbers[i]) < 1e12F) {
            low = numbers[i] < low ? numbers[i] : low;
            high = numbers[i] > high ? numbers[i] : high;
        }
    }
    if (!(high > low)) {
        low = isfinite(low) ? low : 0;
        high = low + 1;
    }
    for (size_t i = 0; i < count; i++)
        numbers[i] = scale == 0 ? low + (high - low) * random_uniform(random)
                                : scale * random_normal(random);
}

bool start_fresh_run(Run *run, const Subject *subject, const Graph *graph, Evaluator *evaluator,
                     Random *random, float scale, Error *error) {
    float *contents[MAX_INPUTS] = {0};
    *run = (Run){.other_input = -1};
    evaluator_forget_all(evaluator);
    bool ok = true;
    for (size_t i = 0; ok && i < subject->input_count; i++) {
        size_t count = subject->inputs[i]->size / 4;
        ok = (contents[i] = malloc(count * sizeof(float))) || error_no_memory(error);
        if (ok) {
            memcpy(contents[i], subject->inputs[i]->bytes.items, count * sizeof(float));
            randomise(contents[i], count, random, scale);
            ok = evaluator_set(evaluator, graph->inputs.items[i], contents[i], error);
        }
    }
    ok = ok && run_start(run, subject, (const float *const *)contents, error);
    for (size_t i = 0; i < subject->input_count; i++)
        free(contents[i]);
    return ok;
}
