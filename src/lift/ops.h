#pragma once

#include "expr/formula.h"
#include "graph/ops.h"

// The graph operator that does to a tensor what this does to one number. OP_PLACEHOLDER if none.
static inline Op graph_op_of(ExprOp op) {
    switch (op) {
    case EXPR_TERM:
    case EXPR_SAMPLE:
    case EXPR_RUN:
    case EXPR_ELIDED:
    case EXPR_ADD: return OP_ADD;
    case EXPR_MAX:
    case EXPR_AT_LEAST: return OP_MAX;
    case EXPR_MIN:
    case EXPR_AT_MOST: return OP_MIN;
    case EXPR_SUB: return OP_SUB;
    case EXPR_MUL: return OP_MUL;
    case EXPR_DIV: return OP_DIV;
    case EXPR_POW: return OP_POW;
    case EXPR_NEG: return OP_NEG;
    case EXPR_ABS: return OP_ABS;
#define F(X, NAME, name, function) \
    case EXPR_##NAME: return OP_##NAME;
        LIBM_OPS(F, )
#undef F
    case EXPR_LESS: return OP_LESS;
    case EXPR_EQUAL: return OP_EQUAL;
    case EXPR_LESS_OR_EQUAL: return OP_LESS_OR_EQUAL;
    case EXPR_IS_NAN: return OP_IS_NAN;
    case EXPR_CAST: return OP_CAST;
    case EXPR_SELECT: return OP_WHERE;
    default: return OP_PLACEHOLDER;
    }
}
