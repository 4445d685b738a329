#pragma once

#include <stdbool.h>

#include "support/bits.h"

// The lowest and highest of some coordinates, and the largest step that reaches them all.
typedef struct {
    int64_t first, low, high, step;
    bool is_started;
} Spread;

static inline void spread_add(Spread *spread, int64_t at) {
    if (!spread->is_started)
        *spread = (Spread){at, at, at, 0, true};
    spread->low = min_of(spread->low, at);
    spread->high = max_of(spread->high, at);
    if (spread->step != 1)
        spread->step = gcd_of(spread->step, at - spread->first);
}

static inline int64_t spread_count(const Spread *spread) {
    return spread->step ? (spread->high - spread->low) / spread->step + 1 : 1;
}
