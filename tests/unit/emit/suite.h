// Builds models and writes them. Given a folder, it leaves each there as NAME.onnx, with the input
// in NAME.in and our evaluator's outputs in NAME.f32 and NAME.f64, for tests/e2e to compare with
// onnxruntime. The folder NAME has it for PyTorch. NAME.overflows exists if an infinity arose.
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "graph/graph.h"
#include "onnx.pb-c.h"

typedef struct {
    const char *folder; // may be NULL
    Graph graph;
    uint32_t seed;
    ElementType type; // of inputs and constants; unless it is float32, its name ends each model's
} Suite;

// 24 of them.
uint32_t random_bits(Suite *suite);
// Inputs and constants hold numbers from -2 to 2.
ValueId input(Suite *suite, Shape shape);
ValueId constant(Suite *suite, Shape shape);
ValueId scalar(Suite *suite, double number);
ValueId apply(Suite *suite, Op op, ValueId x, Attributes attributes);
void output(Suite *suite, ValueId id);

void save(const Suite *suite, const char *name, const char *extension, const char *mode,
          const void *bytes, size_t size);
// The caller frees the model, which protobuf-c has read back.
Onnx__ModelProto *write_model(Suite *suite, const char *name);
// Writes and evaluates the graph, then empties it.
void finish(Suite *suite, const char *stem);
