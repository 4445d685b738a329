#pragma once

#include "check/check.h"
#include "support/recycler.h"

static const double RELATIVE_TOLERANCE = 1e-4;
static const double NOISE_FACTOR = 10;

// What the program computed for a value.
typedef struct {
    ValueId value;
    size_t size;
    float *numbers;
    bool *is_seen;
} Observed;

// None of the numbers is seen yet. The recycler may be NULL.
bool observed_allocate(Observed *observed, Recycler *recycler, ValueId value, size_t size,
                       Error *error);
void observed_free(Observed *observed, Recycler *recycler);

// Extends a comparison, which starts zeroed, to one more value. `ours` and `exact` are the graph's
// numbers in float32 and float64; without `exact` there is no allowance for noise. Unless
// `is_strict`, numbers that are not finite on either side are left out, as fresh operands may leave
// an operator's domain.
void comparison_add(Comparison *result, const Observed *observed, const float *ours,
                    const double *exact, bool is_strict);
// The program crashed or took another way, which the graph does not explain.
Comparison comparison_of_lost_run(void);
void comparison_keep_worst(Comparison *worst, const Comparison *other);
