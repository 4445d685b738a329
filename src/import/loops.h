// Loop and Scan, unrolled as a compiler's code for a fixed number of steps is.
#pragma once

#include "import/call.h"

typedef struct {
    const Onnx__GraphProto *graph;
    // Sets the outputs of `turn`, which has one input and one output for each of the graph's.
    void (*run)(void *context, const Onnx__GraphProto *graph, Call *turn);
    void *context;
} LoopBody;

// They set the call's outputs. The number of turns must not depend on the model's input.
void loops_unroll_loop(Call *call, const LoopBody *body);
void loops_unroll_scan(Call *call, const LoopBody *body);
