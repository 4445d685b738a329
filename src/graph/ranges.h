// Interval analysis, to tell which values can be NaN, and which need their small digits.
#pragma once

#include "graph/graph.h"

// What holds of a value for all finite inputs of the model. Sums and products of ordinary numbers
// are taken not to overflow, except by may_overflow.
typedef struct {
    float low, high;
    // The same, whatever numbers earlier calls have left: the checks put fresh ones there.
    struct {
        float low, high;
    } within_call;
    bool may_be_nan;      // as from a Sqrt of a negative number, 0 / 0, or a sum of infinities
    bool may_be_infinite; // as from an Exp, a Log of zero, or a division by zero
    bool may_overflow;    // by a product of two unbounded values, as a square does from 2e19
    bool is_statistic;    // it depends on the input only through sums and means
    bool is_averaged;     // a ReduceMean takes it
    // A later operator magnifies small absolute errors near zero, as Log does.
    bool is_magnified;
    bool spoils_output; // a NaN in it would reach an output, by some way on which nothing stops it
} ValueRange;

// What follows for one value from `all`, which holds its operands' ranges by ValueId. It leaves out
// within_call, and what depends on later nodes.
ValueRange ranges_of(const Graph *graph, ValueId id, const ValueRange *all);
// By ValueId; the caller frees them. NULL if memory runs out.
ValueRange *ranges_find(const Graph *graph, const NodeList *order);
