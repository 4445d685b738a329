// Reads one step of an unrolled LSTM, GRU or RNN. It goes element by element, so it does not matter
// how the program has cut, joined or ordered the gates.
#pragma once

#include "graph/rules/elements.h"
#include "graph/rules/rewriter.h"

// What all steps have in common. The parameters lie as ONNX has them.
typedef struct {
    Op op;
    Attributes attributes;
    int64_t batch, hidden, features;
    float *weights, *recurrence, *biases; // NULL until a step has been read
} Cell;

// Each array has a row for each sample of the batch.
typedef struct {
    const Element *state;           // that it gives
    Element *inputs, *memory;       // `memory` is an LSTM's cell state
    Element *previous, *remembered; // those two of the step before; NULL if they are zeros
} CellStep;

enum { CELL_HAS_NO_STATE = -1, CELL_GUESSES = 8 };

// Fills in the rest of a step that has its `state`. The first step that is read gives the cell its
// parameters, and any other must have the same. `guess` says which of the operands of the step's
// products are the state before: it counts from CELL_HAS_NO_STATE up to CELL_GUESSES. `rows` is a
// cache that starts empty. All memory comes from the rewriter's arena.
bool cell_read_step(Rewriter *rewriter, Map *rows, Cell *cell, int guess, CellStep *step);
