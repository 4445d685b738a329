// Winograd's algorithm, like any convolution by a linear transform, has three stages: it combines
// the elements of each tile with fixed coefficients, multiplies those combinations with transformed
// weights and adds them up over the channels, and combines those sums into results. Only the whole
// is an operator, so its formula must stay whole: see lift/transforms/.
#pragma once

#include "expr/formula.h"

// A number such as 0.5, 4.25 or the root of 2, which a trained weight hardly ever is.
static inline bool transform_is_coefficient(uint32_t bits) {
    enum { MANTISSA = 0x7fffff, LOW_BITS = 0x7ffff, OF_ROOT_OF_TWO = 0x3504f3, OF_AN_EIGHTH = 124 };
    uint32_t exponent = (bits >> 23 & 0xff) - OF_AN_EIGHTH;
    return exponent < 10 && ((bits & LOW_BITS) == 0 || (bits & MANTISSA) == OF_ROOT_OF_TWO);
}

// Whether it is a sum or a difference, as a combination is and the result of an activation is not.
bool transform_is_linear(const Formula *formula, Tag tag);
// Whether the product may be a step of a transform, and so is kept however often its weight is
// used.
bool transform_may_go_on(const Formula *formula, Tag sum, Tag factor, Tag weight);

typedef enum { TRANSFORM_NONE, TRANSFORM_BEGUN, TRANSFORM_FINISHED } TransformStage;

// How far the region's formula has come, by a quick look.
TransformStage transform_stage(const Formula *formula);
