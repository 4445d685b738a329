#pragma once

#include "check/check.h"
#include "support/recycler.h"

static const double RELATIVE_TOLERANCE = 1e-4;
static const double NOISE_FACTOR = 10;

// What the program computed for a value.
typedef struct {
    ValueId value;
    ElementType type;
    size_t size;
    void *numbers;
    bool *is_seen;
} Observed;

// None of the numbers is seen yet. The recycler may be NULL.
bool observed_allocate(Observed *observed, Recycler *recycler, const Graph *graph, ValueId value,
                       Error *error);
void observed_free(Observed *observed, Recycler *recycler);
// One for each of the graph's outputs; NULL on failure.
Observed *observed_outputs(const Graph *graph, Error *error);
void observed_outputs_free(Observed *outputs, const Graph *graph);

static inline double observed_number(const Observed *observed, size_t index) {
    return element_get(observed->type, observed->numbers, (int64_t)index);
}
// Copies element `from` of `numbers`, which have the same type.
static inline void observed_set(const Observed *observed, size_t index, const void *numbers,
                                size_t from) {
    element_copy(observed->numbers, (int64_t)index, numbers, (int64_t)from,
                 type_size(observed->type));
}
// How far an element is from the same one of `ours`, which have the type `type`. Between integers
// it is exact, and so not 0 for 2^60 and 2^60 + 1.
double observed_distance(const Observed *observed, ElementType type, const void *ours,
                         size_t index);

// Extends a comparison, which starts zeroed, to one more value. `ours` are the graph's numbers, of
// the type `type`. Integers add nothing to the tolerance. Unless `is_strict`, numbers that are not
// finite on either side are left out, as fresh operands may leave an operator's domain.
void comparison_add(Comparison *result, const Observed *observed, ElementType type,
                    const void *ours, bool is_strict);
// The program crashed or took another way, which the graph does not explain.
Comparison comparison_of_lost_run(void);
void comparison_keep_worst(Comparison *worst, const Comparison *other);
