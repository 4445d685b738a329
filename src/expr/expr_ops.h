// The operators of formulas.
#pragma once

#include <stdbool.h>

// The functions of one number that are recognised where a program calls them. A row gives the
// enumerator EXPR_NAME, which is lifted to the OP_NAME of graph/op_table.h.
// F(X, NAME, name in dumps, the C function); X is only passed on.
#define LIBM_OPS(F, X)           \
    F(X, SQRT, "sqrt", sqrtf)    \
    F(X, EXP, "exp", expf)       \
    F(X, LOG, "log", logf)       \
    F(X, TANH, "tanh", tanhf)    \
    F(X, ERF, "erf", erff)       \
    F(X, SIN, "sin", sinf)       \
    F(X, COS, "cos", cosf)       \
    F(X, ASIN, "asin", asinf)    \
    F(X, ACOS, "acos", acosf)    \
    F(X, ATAN, "atan", atanf)    \
    F(X, FLOOR, "floor", floorf) \
    F(X, CEIL, "ceil", ceilf)    \
    F(X, ROUND, "round", nearbyintf)
#define LIBM_ROW(X, NAME, name, function) X(EXPR_##NAME, name, 1)

// X(enumerator, name, which of the fields a, b and c are tags)
#define FORMULA_OPS(X)                                                                            \
    X(EXPR_WORD, "word", 0)   /* a constant; a and b hold its address, or 0 */                    \
    X(EXPR_TERM, "term", 7)   /* c + a*b, kept because it is the first use of the weight b */     \
    X(EXPR_SAMPLE, "term", 7) /* c + a*b, kept as the first or last of the other products */      \
    X(EXPR_RUN, "run", 4)     /* c + `a` products, evenly spaced between the two that end c */    \
    X(EXPR_ELIDED, "more", 4) /* c + `a` further products, whose digest is b */                   \
    X(EXPR_ADD, "add", 3)                                                                         \
    X(EXPR_MAX, "max", 3)                                                                         \
    X(EXPR_MIN, "min", 3)                                                                         \
    X(EXPR_AT_LEAST, "max", 3) /* no step of a pool; b is a constant, unless a NaN matters */     \
    X(EXPR_AT_MOST, "min", 3)                                                                     \
    X(EXPR_SUB, "sub", 3)                                                                         \
    X(EXPR_MUL, "mul", 3)                                                                         \
    X(EXPR_DIV, "div", 3)                                                                         \
    X(EXPR_POW, "pow", 3)                                                                         \
    X(EXPR_NEG, "neg", 1)                                                                         \
    X(EXPR_ABS, "abs", 1)                                                                         \
    LIBM_OPS(LIBM_ROW, X)                                                                         \
    X(EXPR_LESS, "less", 3)                                                                       \
    X(EXPR_EQUAL, "equal", 3)                                                                     \
    X(EXPR_LESS_OR_EQUAL, "less_or_equal", 3) /* only where a NaN matters: see nans.h */          \
    X(EXPR_IS_NAN, "is_nan", 1)                                                                   \
    X(EXPR_UNORDERED, "unordered", 3) /* a or b is a NaN; a select tests each in turn */          \
    X(EXPR_SELECT, "select", 7)       /* a ? b : c */                                             \
    X(EXPR_LOOKUP, "lookup", 1) /* the constant at function b of the id a; on the sample, c */    \
    /* These three have the literal of their ElementType in c. */                                 \
    X(EXPR_NUMBER, "float", 1) /* function b of the id a, as a float */                           \
    X(EXPR_VIEW, "view", 3)    /* the number that begins at byte b of the word a: see types.h */  \
    X(EXPR_CAST, "cast", 1)                                                                       \
    /* The rest cannot be lifted, and have a Site in c. */                                        \
    X(EXPR_SIGNS, "signs", 3)     /* the sign bit of a, below those of b */                       \
    X(EXPR_INTEGER, "integer", 1) /* function b of the id a: see ids.h */                         \
    X(EXPR_WHOLE, "whole", 1)     /* the integer that equals a, shifted left by b: see whole.h */ \
    /* Steps on 32-bit words, which may become a function of one float: see bit_formulas.h. */    \
    X(EXPR_INT_ADD, "int_add", 3)                                                                 \
    X(EXPR_INT_SUB, "int_sub", 3)                                                                 \
    X(EXPR_INT_SHIFT_LEFT, "shift_left", 3)                                                       \
    X(EXPR_INT_SHIFT_RIGHT, "shift_right", 3)                                                     \
    X(EXPR_INT_SHIFT_SIGNED, "shift_signed", 3)                                                   \
    X(EXPR_INT_AND, "and", 3)                                                                     \
    X(EXPR_INT_OR, "or", 3)                                                                       \
    X(EXPR_INT_XOR, "xor", 3)                                                                     \
    X(EXPR_INT_LESS, "int_less", 3)                                                               \
    X(EXPR_INT_BELOW, "below", 3)                                                                 \
    X(EXPR_INT_EQUAL, "int_equal", 3)                                                             \
    X(EXPR_INT_TO_FLOAT, "int_to_float", 1)                                                       \
    X(EXPR_TABLE, "table", 3)   /* entry a of the table with the number b */                      \
    X(EXPR_BYTES, "bytes", 1)   /* the bytes of a that b names, among zeros: see bytes.h */       \
    X(EXPR_JOINED, "joined", 3) /* the EXPR_BYTES a, in the zeros of the word b */                \
    X(EXPR_OPAQUE, "opaque", 3) /* depends on a and b in a way that we cannot state */

typedef enum {
#define X(op, name, fields) op,
    FORMULA_OPS(X)
#undef X
        EXPR_OP_COUNT
} ExprOp;

static inline bool op_is_sum(ExprOp op) {
    return op >= EXPR_TERM && op <= EXPR_ADD;
}
static inline bool op_is_opaque(ExprOp op) {
    return op >= EXPR_SIGNS;
}
// It stands for a number of products, which is in field `a`.
static inline bool op_is_tally(ExprOp op) {
    return op == EXPR_RUN || op == EXPR_ELIDED;
}
static inline bool op_is_product(ExprOp op) {
    return op == EXPR_TERM || op == EXPR_SAMPLE;
}
