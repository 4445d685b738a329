#include "check/inputs.h"

#include <string.h>

#include "support/bits.h"

static int64_t integer_at(const uint8_t *bytes, ElementType type, size_t index) {
    int64_t wide = 0;
    int32_t narrow = 0;
    size_t width = type_size(type);
    memcpy(type == TYPE_INT64 ? (void *)&wide : &narrow, bytes + index * width, width);
    return type == TYPE_INT64 ? wide : narrow;
}

// Ids stay valid, and at any scale but 0 often lie at the ends of their range. Other integers stay
// within the range of the sample.
static void randomise_integers(const Value *value, const uint8_t *bytes, float *numbers,
                               Random *random, float scale) {
    enum { LARGEST_EXACT = 1 << 24 };
    size_t count = (size_t)shape_size(&value->shape);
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
        numbers[i] = (float)number;
    }
}

bool inputs_draw(InputTensors *inputs, const Subject *subject, const Graph *graph, Random *random,
                 float scale, Error *error) {
    *inputs = (InputTensors){0};
    for (size_t i = 0; i < subject->input_count; i++) {
        const Input *input = &subject->inputs[i];
        const Value *value = graph_value(graph, graph->inputs.items[i]);
        size_t count = (size_t)shape_size(&value->shape);
        if (count * type_size(value->type) != input->size)
            return error_set(error, ERROR_INTERNAL, "%s does not fill its input", value->name);
        float *numbers = inputs->numbers[i] = malloc(count * sizeof *numbers);
        if (!numbers)
            return error_no_memory(error);
        const uint8_t *sample = input->file->bytes.items + input->offset;
        if (value->type == TYPE_FLOAT32)
            randomise(memcpy(numbers, sample, input->size), count, random, scale);
        else
            randomise_integers(value, sample, numbers, random, scale);
    }
    return true;
}

void inputs_free(InputTensors *inputs) {
    for (size_t i = 0; i < MAX_INPUTS; i++)
        free(inputs->numbers[i]);
    *inputs = (InputTensors){0};
}

bool inputs_give(const InputTensors *inputs, const Graph *graph, Evaluator *evaluator,
                 Error *error) {
    evaluator_forget_all(evaluator);
    for (size_t i = 0; i < graph->inputs.count; i++)
        if (!evaluator_set(evaluator, graph->inputs.items[i], inputs->numbers[i], error))
            return false;
    return true;
}

static void encode(const Value *value, const float *numbers, uint8_t *bytes) {
    size_t count = (size_t)shape_size(&value->shape);
    size_t width = type_size(value->type);
    if (value->type == TYPE_FLOAT32)
        memcpy(bytes, numbers, count * width);
    for (size_t i = 0; value->type != TYPE_FLOAT32 && i < count; i++)
        memcpy(bytes + i * width, &(int64_t){(int64_t)numbers[i]}, width);
}

void inputs_encode(const InputTensors *inputs, const Subject *subject, const Graph *graph,
                   const DataFile *file, uint8_t *bytes) {
    for (size_t i = 0; i < subject->input_count; i++)
        if (subject->inputs[i].file == file)
            encode(graph_value(graph, graph->inputs.items[i]), inputs->numbers[i],
                   bytes + subject->inputs[i].offset);
}

uint8_t *inputs_file_bytes(const InputTensors *inputs, const Subject *subject, const Graph *graph,
                           const DataFile *file, Error *error) {
    uint8_t *bytes = malloc(file->bytes.count + 1);
    if (!bytes) {
        (void)error_no_memory(error);
        return NULL;
    }
    memcpy(bytes, file->bytes.items, file->bytes.count);
    inputs_encode(inputs, subject, graph, file, bytes);
    return bytes;
}

bool inputs_start_run(const InputTensors *inputs, const Subject *subject, const Graph *graph,
                      Run *run, Error *error) {
    void *contents[MAX_INPUTS] = {0};
    *run = (Run){.other_input = -1};
    bool ok = true;
    for (size_t i = 0; ok && i < subject->input_count; i++) {
        ok = (contents[i] = malloc(subject->inputs[i].size)) || error_no_memory(error);
        if (ok)
            encode(graph_value(graph, graph->inputs.items[i]), inputs->numbers[i], contents[i]);
    }
    ok = ok && run_start(run, subject, contents, error);
    for (size_t i = 0; i < subject->input_count; i++)
        free(contents[i]);
    return ok;
}

bool start_on_fresh_inputs(Run *run, Evaluator *evaluator, const Subject *subject,
                           const Graph *graph, Random *random, float scale, Error *error) {
    InputTensors inputs;
    if (run)
        *run = (Run){.other_input = -1};
    bool ok = inputs_draw(&inputs, subject, graph, random, scale, error) &&
              (!evaluator || inputs_give(&inputs, graph, evaluator, error)) &&
              (!run || inputs_start_run(&inputs, subject, graph, run, error));
    inputs_free(&inputs);
    return ok;
}
