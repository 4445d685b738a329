// How far each element of a result may be from the graph's.
//
// The difference between float32 and float64 shows our own rounding, but a program rounds in other
// places. One that computes a sigmoid as 1 - 1 / (exp(x) + 1) is off by a rounding of 1 even where
// the result is 1e-20, and a later layer may multiply that by anything. So where a comparison
// fails, the graph is evaluated again with errors of that size put into each result, and each
// element may then differ by ten times as much as it has moved. Integers get no errors, so they
// must be identical unless they come from floats, as an ArgMax does.
#pragma once

#include "check/compare.h"
#include "graph/evaluate.h"

// The caller sets the first six fields, and zeroes the rest.
typedef struct {
    const Observed *theirs; // `count` values, whose elements are numbered one after the other
    size_t count;
    const double *ours, *exact; // the graph's numbers, in PRECISION_OWN and PRECISION_FLOAT64
    // If given, an element is also judged by this, its own size, so that no large one can hide it.
    const double *sizes;
    // An input that the graph compares or rounds as it is gets no error, so that `<` and `<=`
    // differ.
    bool minds_ties;

    double shared; // the tolerance of the values as a whole
    double *moved[2];
    bool *is_integer; // by element; NULL if none is
    int evaluations;
} Allowance;

// Compares, and widens the allowance as far as that is needed and justified. The evaluator must
// have the numbers from which `ours` was computed; it loses what it has computed in float64.
bool allowance_judge(Allowance *allowance, const Graph *graph, Evaluator *evaluator, bool is_strict,
                     Comparison *result, Error *error);
// These need a judgement first.
double allowance_of(const Allowance *allowance, size_t element);
bool allowance_is_final(const Allowance *allowance);
// Takes in one more evaluation.
bool allowance_widen(Allowance *allowance, const Graph *graph, Evaluator *evaluator, Error *error);
void allowance_free(Allowance *allowance);
