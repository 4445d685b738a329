// Follows floating-point values through vector registers and stack slots, in the order in which the
// instructions lie, and counts the shapes of the formulas that they make. Moves and shuffles are
// transparent, so that a formula looks the same at any vector width.
#pragma once

#include "classify/tally.h"
#include "isa/walk.h"

enum { FLOW_DEPTH = 5, FLOW_REGISTERS = 32, FLOW_SLOTS = 256 };

// The formula of a value, cut off at each depth.
typedef struct {
    uint64_t at_depth[FLOW_DEPTH];
} FlowFormula;

typedef struct {
    const Layout *layout;
    Tally *tally;
    FlowFormula registers[FLOW_REGISTERS];
    struct {
        int64_t offset;
        FlowFormula formula;
    } slots[FLOW_SLOTS];
} Flow;

void flow_start(Flow *flow, const Layout *layout, Tally *tally);
// Returns a hash of what the instruction does to floating-point values, or 0 if nothing.
uint64_t flow_step(Flow *flow, const Walk *walk);
// A class of numbers, such as "the reciprocal of a whole number".
uint64_t flow_constant_class(uint32_t bits);
