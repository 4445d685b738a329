// Inputs for the model, as the evaluator takes them and as the program reads them.
#pragma once

#include "check/random.h"
#include "graph/evaluate.h"
#include "target/subject.h"

// By input of the graph, each in its own type.
typedef struct {
    void *numbers[MAX_INPUTS];
} InputTensors;

// Makes fresh inputs, as `randomise` does from the sample. inputs_free is due in any case.
bool inputs_draw(InputTensors *inputs, const Subject *subject, const Graph *graph, Random *random,
                 float scale, Error *error);
void inputs_free(InputTensors *inputs);

// The evaluator forgets all else.
bool inputs_give(const InputTensors *inputs, const Graph *graph, Evaluator *evaluator,
                 Error *error);
// Puts the inputs that lie in `file` into `bytes`, which stands for that file's contents.
void inputs_encode(const InputTensors *inputs, const Subject *subject, const DataFile *file,
                   uint8_t *bytes);
