// Reads the arithmetic on constants as the interpreter does it.
#pragma once

#include "expr/formula.h"

// Gets the first expression from `*cursor` on, with its ExprOp in `c`, and leaves the cursor one
// past its tag. False if there is no more yet. A cursor begins as TAG_ZERO.
static inline bool constant_log_next(const Formula *formula, Tag *cursor, Expr *expression) {
    if (*cursor == formula->next_expression)
        return false;
    while (!formula->constants.items[*cursor / TAG_BLOCK].expressions)
        *cursor = (*cursor / TAG_BLOCK + 1) * TAG_BLOCK;
    *expression = formula->constants.items[*cursor / TAG_BLOCK].expressions[*cursor % TAG_BLOCK];
    ++*cursor;
    return true;
}
