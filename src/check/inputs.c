#include "check/inputs.h"

#include <string.h>

#include "support/bits.h"

// Ids stay valid, and at any scale but 0 often lie at the ends of their range. Integers of 8 and 16
// bits take their whole range, which tells signed from unsigned. Others stay within the sample's.
static void randomise_integers(const Value *value, void *numbers, Random *random, float scale) {
    int64_t count = shape_size(&value->shape), low = 0, high = 1;
    if (value->id_limit > 0) {
        high = value->id_limit - 1;
    } else if (type_size(value->type) < sizeof(int32_t)) {
        low = (int64_t)TYPE_INFO[value->type].lowest;
        high = (int64_t)TYPE_INFO[value->type].highest;
    } else {
        for (int64_t i = 0; i < count; i++) {
            low = min_of(low, element_get_integer(value->type, numbers, i));
            high = max_of(high, element_get_integer(value->type, numbers, i));
        }
    }
    int64_t at_end = random_integer(random, 0, count - 1);
    for (int64_t i = 0; i < count; i++) {
        int64_t number = random_integer(random, low, high);
        if (scale != 0 && i == at_end)
            number = scale > 1 ? high : low;
        else if (scale != 0 && i == (at_end + 1) % count)
            number = scale > 1 ? low : high;
        element_set_integer(value->type, numbers, i, number);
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
        void *numbers = inputs->numbers[i] = malloc(input->size);
        if (!numbers)
            return error_no_memory(error);
        memcpy(numbers, input->file->bytes.items + input->offset, input->size);
        if (type_is_float(value->type))
            randomise(value->type, numbers, count, random, scale);
        else
            randomise_integers(value, numbers, random, scale);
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

void inputs_encode(const InputTensors *inputs, const Subject *subject, const DataFile *file,
                   uint8_t *bytes) {
    for (size_t i = 0; i < subject->input_count; i++)
        if (subject->inputs[i].file == file)
            memcpy(bytes + subject->inputs[i].offset, inputs->numbers[i], subject->inputs[i].size);
}
