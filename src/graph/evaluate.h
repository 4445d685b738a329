// Our own evaluator of graphs, against which the program is checked. Each value has the elements of
// its own type, so integers are exact.
#pragma once

#include "graph/graph.h"

// A graph can also be evaluated with all its floats in float64. The difference shows its rounding.
typedef enum { PRECISION_OWN, PRECISION_FLOAT64 } Precision;

// The type of the elements that the evaluator gives for a value of `type`.
static inline ElementType evaluator_type(ElementType type, Precision precision) {
    return precision == PRECISION_FLOAT64 && type_is_float(type) ? TYPE_FLOAT64 : type;
}

// Holds numbers for a graph's values. The graph must not change while it lives. It computes on the
// calling thread alone, and several may work on one graph at once.
typedef struct Evaluator Evaluator;

Evaluator *evaluator_new(const Graph *graph, Error *error);
void evaluator_free(Evaluator *evaluator);

// Gives an input or computed value these elements of its type, which serve in both precisions.
// Values that were computed from its earlier numbers keep theirs until they are forgotten.
bool evaluator_set(Evaluator *evaluator, ValueId value, const void *numbers, Error *error);

// Computes a value from the nearest values that have numbers, and keeps them all. The result
// is an array of evaluator_type, valid until the value is set or forgotten. NULL on failure,
// as when it needs a placeholder or an input that was not set.
const void *evaluator_get(Evaluator *evaluator, ValueId value, Precision precision, Error *error);

// The same for several values, which evaluator_get then has ready. What lies on the way to them is
// freed after its last use.
bool evaluator_compute(Evaluator *evaluator, const ValueId *values, size_t count,
                       Precision precision, Error *error);

// Computes them, and writes their elements as doubles, one value after the other.
bool evaluator_list(Evaluator *evaluator, const ValueId *values, size_t count, Precision precision,
                    double *numbers, Error *error);

// Whether evaluator_get would find all that it needs, in both precisions.
bool evaluator_can_get(Evaluator *evaluator, ValueId value);

// In PRECISION_FLOAT64, is shown each float result as it is computed and each given one as it is
// used, and may change their numbers.
typedef struct {
    void (*apply)(void *context, ValueId value, bool is_given, double *numbers);
    void *context;
} Disturbance;

// Forgets all that was computed in PRECISION_FLOAT64. A zeroed disturbance ends the one before.
void evaluator_disturb(Evaluator *evaluator, Disturbance disturbance);

// Frees a value's numbers.
void evaluator_forget(Evaluator *evaluator, ValueId value);
void evaluator_forget_all(Evaluator *evaluator);

// Computes a node whose inputs are all constants, in its own type. The caller frees the result.
void *evaluate_on_constants(const Graph *graph, const Node *node, Error *error);
