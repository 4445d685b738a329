// Builds graphs from formulas in postfix notation, and compares them by matching and by numbers.
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "match/match.h"

// The words are the inputs x and y, numbers, "dup", and operators by their ONNX names, as in
// "x 0 Less x 0.1 Mul x Where". Up to three attributes follow colons: "Clip:0:6", "Softmax:AXIS",
// "ReduceSum:AXES", "MaxPool:KERNEL:STRIDE:PAD", "Conv:SEED:STRIDE:PAD" of 3x3 weights times the
// number before it, "Gather:SEED" in a table of ten rows, "Slice:AXIS:START", "Concat:AXIS", and
// "Transpose:AXIS" for swapping that with the last. "id" is a further input, of integers, and "#3"
// is an integer.
void formula_build(Graph *graph, const char *formula, Shape shape);

bool formulas_match(const char *source, const char *program, Shape shape, Expansion expansion);
// On inputs that are multiples of a quarter, and so often hit a formula's own numbers.
bool formulas_give_the_same(const char *source, const char *program, Shape shape);

uint32_t random_below(uint32_t *seed, uint32_t end);
