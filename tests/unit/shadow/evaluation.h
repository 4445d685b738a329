// What a formula says that a word is, for given values of the elements.
#pragma once

#include "expr/algebra.h"
#include "testing.h"

typedef struct {
    const Formula *formula;
    const uint32_t *elements; // the bits of the float FIRST_ELEMENT + i

    // Set by evaluation, if the value means nothing.
    bool is_opaque;
    bool is_incomplete; // it has elided products
    bool is_undefined;  // it computes with NaN or infinity, or stands on the edge of a step
    float magnitude;    // of the largest summand, on which the rounding error depends
} Evaluation;

// Follows selects to the side that they choose.
Tag evaluation_resolve(Evaluation *evaluation, Tag tag);
uint32_t evaluation_bits(Evaluation *evaluation, Tag tag);
// Whether `expected`, a result of this evaluation, is `actual` but for rounding.
bool evaluation_agrees(const Evaluation *evaluation, float expected, float actual, float tolerance);

// Equal for words that have the same summary and formulas of the same shape.
uint64_t word_fingerprint(const Formula *formula, const Word *word);
