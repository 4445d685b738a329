// Inputs for the model, as the evaluator takes them and as the program reads them.
#pragma once

#include "check/random.h"
#include "graph/evaluate.h"
#include "target/subject.h"

// By input of the graph. Integers are given as floats, as the evaluator has them.
typedef struct {
    float *numbers[MAX_INPUTS];
} InputTensors;

// Makes fresh inputs, as `randomise` does from the sample. inputs_free is due in any case.
bool inputs_draw(InputTensors *inputs, const Subject *subject, const Graph *graph, Random *random,
                 float scale, Error *error);
void inputs_free(InputTensors *inputs);

// The evaluator forgets all else.
bool inputs_give(const InputTensors *inputs, const Graph *graph, Evaluator *evaluator,
                 Error *error);
// Puts the inputs that lie in `file` into `bytes`, which stands for that file's contents.
void inputs_encode(const InputTensors *inputs, const Subject *subject, const Graph *graph,
                   const DataFile *file, uint8_t *bytes);
// The sample `file` with these inputs in it: file->bytes.count bytes, which the caller frees.
uint8_t *inputs_file_bytes(const InputTensors *inputs, const Subject *subject, const Graph *graph,
                           const DataFile *file, Error *error);
// Starts a native run on them. run_end is due after a failure too.
bool inputs_start_run(const InputTensors *inputs, const Subject *subject, const Graph *graph,
                      Run *run, Error *error);

// Draws inputs, starts a native run on them, and gives the evaluator the same; either may be NULL.
// run_end is due after a failure too.
bool start_on_fresh_inputs(Run *run, Evaluator *evaluator, const Subject *subject,
                           const Graph *graph, Random *random, float scale, Error *error);
