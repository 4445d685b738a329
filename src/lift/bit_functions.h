// Gives names to the formulas of expr/bit_formulas.h, by comparing them with functions as curves.
#pragma once

#include "expr/formula.h"

Namer bit_functions_name;
