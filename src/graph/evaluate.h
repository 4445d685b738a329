// Our own evaluator of graphs, against which the program is checked. Integers and booleans go in
// and come out as floats, so integers are exact only up to EXACT_INTEGERS.
#pragma once

#include "graph/graph.h"

typedef enum { PRECISION_FLOAT32, PRECISION_FLOAT64 } Precision;

// Holds numbers for a graph's values. The graph must not change while it lives. It computes on the
// calling thread alone, and several may work on one graph at once.
typedef struct Evaluator Evaluator;

Evaluator *evaluator_new(const Graph *graph, Error *error);
void evaluator_free(Evaluator *evaluator);

// Gives an input or computed value these numbers, which are copied, in both precisions.
// Values that were computed from its earlier numbers keep theirs until they are forgotten.
bool evaluator_set(Evaluator *evaluator, ValueId value, const float *numbers, Error *error);

// Computes a value from the nearest values that have numbers, and keeps them all. The result
// is an array of float or of double, valid until the value is set or forgotten. NULL on failure,
// as when it needs a placeholder or an input that was not set.
const void *evaluator_get(Evaluator *evaluator, ValueId value, Precision precision, Error *error);

// The same for several values, which evaluator_get then has ready. What lies on the way to them is
// freed after its last use.
bool evaluator_compute(Evaluator *evaluator, const ValueId *values, size_t count,
                       Precision precision, Error *error);

// Whether evaluator_get would find all that it needs, in both precisions.
bool evaluator_can_get(Evaluator *evaluator, ValueId value);

// Is shown each float64 result as it is computed, and each given value as it is used, and may
// change their numbers.
typedef struct {
    void (*apply)(void *context, ValueId value, bool is_given, double *numbers);
    void *context;
} Disturbance;

// Forgets all float64 numbers. A zeroed disturbance ends the one before.
void evaluator_disturb(Evaluator *evaluator, Disturbance disturbance);

// Frees a value's numbers.
void evaluator_forget(Evaluator *evaluator, ValueId value);
void evaluator_forget_all(Evaluator *evaluator);

// Computes a node whose inputs are all constants; booleans come as 0 and 1. The caller frees it.
float *evaluate_on_constants(const Graph *graph, const Node *node, Error *error);
