#pragma once

#include "check/check.h"
#include "graph/evaluate.h"

// What the program computed for a value.
typedef struct {
    ValueId value;
    float *numbers;
    bool *is_seen; // NULL if all are
} Observed;

// Compares them as one array and keeps the result if it is the worst so far. Unless `is_strict`,
// numbers that are not finite on either side are left out, as fresh operands may leave an
// operator's domain.
bool compare_values(Evaluator *evaluator, const Graph *graph, const Observed *observed,
                    size_t count, bool is_strict, bool needs_noise, Comparison *worst,
                    Error *error);

typedef struct {
    uint64_t state;
} Random;

// In [0, 1).
float random_uniform(Random *random);
// Close to a standard normal distribution.
float random_normal(Random *random);
