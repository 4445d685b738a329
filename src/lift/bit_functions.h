// Gives names to the formulas of expr/bit_formulas.h, by comparing them with functions as curves.
#pragma once

#include "expr/formula.h"

// Zero it before use.
typedef struct {
    Map known; // by a hash of a formula's steps: what the comparison has found
} BitFunctions;

// `functions` must outlive the formula's use.
Namer bit_functions_namer(BitFunctions *functions);
void bit_functions_free(BitFunctions *functions);
