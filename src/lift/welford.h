// Welford's method updates a mean and a sum of squared deviations with each element, and merges
// those of two parts. It would come back as several operators for each element. So its steps are
// followed, and where they fit together, only their final results are lifted, as reductions.
#pragma once

#include "lift/region_nodes.h"

typedef struct Welford Welford;

// NULL if no result in memory needs such steps. It lives in the lifter's arena.
Welford *welford_find(RegionNodes *nodes, const LiveOut *live_out);
// Marks as needed the elements of the next results. False if none are left. One round's elements
// may come from the results of the round before.
bool welford_begin_round(Welford *welford);
// Once those have been lifted.
void welford_end_round(Welford *welford);
// Keeps the steps that are left in registers from being lifted.
void welford_drop_steps(const Welford *welford);
