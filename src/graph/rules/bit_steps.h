// The steps of a curve that take floats as 32-bit words.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef enum {
    BITS_NONE, // the step is an operator of the graph
    BITS_ADD,
    BITS_SUBTRACT,
    BITS_SHIFT_LEFT,
    BITS_SHIFT_RIGHT,
    BITS_SHIFT_SIGNED,
    BITS_AND,
    BITS_OR,
    BITS_XOR,
    BITS_LESS, // these three give the float 1 or 0
    BITS_BELOW,
    BITS_EQUAL,
    BITS_TO_FLOAT,
    BITS_TABLE,
    BITS_FROM_FLOAT, // of a whole number
} BitOp;

typedef struct {
    BitOp op;
    uint32_t count;
    const uint32_t *entries; // of a table
} BitStep;

static inline bool bit_op_compares(BitOp op) {
    return op >= BITS_LESS && op <= BITS_EQUAL;
}

// A table gives a NaN past its end.
uint32_t bit_step_evaluate(const BitStep *step, uint32_t a, uint32_t b);

// What a step with a constant makes of an operand that changes in all its bits.
typedef struct {
    int jump_bit; // the result jumps only where this bit of the operand changes, or a higher one
    bool is_flat; // between those jumps; otherwise it rises or falls with the operand
} BitCourse;

BitCourse bit_step_course(BitOp op, uint32_t constant);
