#pragma once

#include <stdbool.h>

// Where the formula that a program has for exp ends being that function. Each is 0 if it does not.
typedef struct {
    float valid_below;         // it gives nonsense for larger operands
    float starts_at, stops_at; // it clamps its operand to these, close to underflow and overflow
} ExpLimits;

static inline bool exp_limits_equal(ExpLimits a, ExpLimits b) {
    return a.valid_below == b.valid_below && a.starts_at == b.starts_at && a.stops_at == b.stops_at;
}
