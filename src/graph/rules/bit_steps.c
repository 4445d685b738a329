#include "graph/rules/bit_steps.h"

#include <math.h>

#include "support/bits.h"

enum { MANTISSA_BITS = 23, TOP_BIT = 31 };

uint32_t bit_step_evaluate(const BitStep *step, uint32_t a, uint32_t b) {
    switch (step->op) {
    case BITS_ADD: return a + b;
    case BITS_SUBTRACT: return a - b;
    case BITS_SHIFT_LEFT: return b > TOP_BIT ? 0 : a << b;
    case BITS_SHIFT_RIGHT: return b > TOP_BIT ? 0 : a >> b;
    case BITS_SHIFT_SIGNED: return (uint32_t)((int32_t)a >> min_of(b, TOP_BIT));
    case BITS_AND: return a & b;
    case BITS_OR: return a | b;
    case BITS_XOR: return a ^ b;
    case BITS_LESS: return bits_of_float((float)((int32_t)a < (int32_t)b));
    case BITS_BELOW: return bits_of_float((float)(a < b));
    case BITS_EQUAL: return bits_of_float((float)(a == b));
    case BITS_TO_FLOAT: return bits_of_float((float)(int32_t)a);
    case BITS_TABLE: return a < step->count ? step->entries[a] : bits_of_float(NAN);
    case BITS_FROM_FLOAT:
        return fabsf(float_of_bits(a)) < 0x1p31F ? (uint32_t)(int32_t)float_of_bits(a)
                                                 : (uint32_t)INT32_MIN;
    case BITS_NONE: break;
    }
    return a;
}

static int lowest_set(uint32_t bits) {
    return __builtin_ctz(bits | 1U << TOP_BIT);
}

BitCourse bit_step_course(BitOp op, uint32_t constant) {
    int places = (int)min_of(constant, TOP_BIT);
    switch (op) {
    case BITS_ADD:
    case BITS_SUBTRACT:
    case BITS_TO_FLOAT: return (BitCourse){MANTISSA_BITS, false};
    case BITS_SHIFT_LEFT: return (BitCourse){TOP_BIT - places, false};
    case BITS_SHIFT_RIGHT:
    case BITS_SHIFT_SIGNED: return (BitCourse){places, true};
    case BITS_AND:
        return constant & 1 ? (BitCourse){lowest_set(~constant), false}
                            : (BitCourse){lowest_set(constant), true};
    case BITS_OR:
    case BITS_XOR: return (BitCourse){lowest_set(constant), false};
    default: return (BitCourse){0, true};
    }
}
