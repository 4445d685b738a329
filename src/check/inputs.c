#include "check/inputs.h"

#include <string.h>

#include "support/bits.h"

static int64_t integer_at(const uint8_t *bytes, ElementType type, size_t index) {
    int64_t wide = 0;
    int32_t narrow = 0;
    size_t width = graph_element_size(type);
    memcpy(type == TYPE_INT64 ? (void *)&wide : &narrow, bytes + index * width, width);
    return type == TYPE_INT64 ? wide : narrow;
}

// Ids stay valid, and at any scale but 0 often lie at the ends of their range. Other integers stay
// within the range of the sample.
static void randomise_integers(const Value *value, uint8_t *bytes, float *numbers, Random *random,
                               float scale) {
    enum { LARGEST_EXACT = 1 << 24 };
    size_t count = (size_t)shape_size(&value->shape);
    size_t width = graph_element_size(value->type);
    int64_t low = 0;
    int64_t high = value->id_limit > 0 ? value->id_limit - 1 : 1;
    for (size_t i = 0; value->id_limit == 0 && i < count; i++) {
        low = min_of(low, integer_at(bytes, value->type, i));
        high = max_of(high, integer_at(bytes, value->type, i));
    }
    low = max_of(low, -LARGEST_EXACT);
    high = min_of(high, LARGEST_EXACT);
    size_t at_end = count ? (size_t)(random_uniform(random) * (float)count) % count : 0;
    for (size_t i = 0; i < count; i++) {
        int64_t number = low + (int64_t)((double)random_uniform(random) * (double)(high - low + 1));
        if (scale != 0 && i == at_end)
            number = scale > 1 ? high : low;
        else if (scale != 0 && i == (at_end + 1) % count)
            number = scale > 1 ? low : high;
        memcpy(bytes + i * width, &number, width);
        numbers[i] = (float)number;
    }
}

// `bytes` gets what the program is to read.
static bool make_input(const Input *input, const Graph *graph, ValueId id, Evaluator *evaluator,
                       Random *random, float scale, void *bytes, Error *error) {
    const Value *value = graph_value(graph, id);
    size_t count = (size_t)shape_size(&value->shape);
    if (count * graph_element_size(value->type) != input->size)
        return error_set(error, ERROR_INTERNAL, "%s does not fill its input", value->name);
    memcpy(bytes, input->file->bytes.items + input->offset, input->size);
    if (value->type == TYPE_FLOAT) {
        randomise(bytes, count, random, scale);
        return !evaluator || evaluator_set(evaluator, id, bytes, error);
    }
    float *numbers = malloc(count * sizeof *numbers);
    if (!numbers)
        return error_no_memory(error);
    randomise_integers(value, bytes, numbers, random, scale);
    bool ok = !evaluator || evaluator_set(evaluator, id, numbers, error);
    free(numbers);
    return ok;
}

bool start_on_fresh_inputs(Run *run, Evaluator *evaluator, const Subject *subject,
                           const Graph *graph, Random *random, float scale, Error *error) {
    void *contents[MAX_INPUTS] = {0};
    if (run)
        *run = (Run){.other_input = -1};
    if (evaluator)
        evaluator_forget_all(evaluator);
    bool ok = true;
    for (size_t i = 0; ok && i < subject->input_count; i++)
        ok = ((contents[i] = malloc(subject->inputs[i].size)) || error_no_memory(error)) &&
             make_input(&subject->inputs[i], graph, graph->inputs.items[i], evaluator, random,
                        scale, contents[i], error);
    ok = ok && (!run || run_start(run, subject, contents, error));
    for (size_t i = 0; i < subject->input_count; i++)
        free(contents[i]);
    return ok;
}
