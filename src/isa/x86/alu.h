// The commonest instructions, for the interpreter's fast paths. Our own processor runs them, so
// that the flags, and the choice among NaNs, are those of the program.
#pragma once

#include <smmintrin.h>

#include "isa/effect.h"

#define ALU_INLINE static inline __attribute__((always_inline))

#define ALU_RUN(text) __asm__(text "; lahf; seto %%al" : "+r"(a), "=&a"(saved) : "c"(b) : "cc")
#define ALU_BINARY(name)                  \
    do {                                  \
        if (size == 1)                    \
            ALU_RUN(name " %b2, %b0");    \
        else if (size == 2)               \
            ALU_RUN(name " %w2, %w0");    \
        else                              \
            ALU_LONG(name, "%k2", "%q2"); \
    } while (0)
#define ALU_LONG(name, word, pair)          \
    do {                                    \
        if (size == 4)                      \
            ALU_RUN(name " " word ", %k0"); \
        else                                \
            ALU_RUN(name " " pair ", %q0"); \
    } while (0)

// Returns the result in the low `size` bytes. Products and shifts have 4 or 8 bytes, and the count
// of a shift is not zero. `op` and `is_signed` should be constants.
ALU_INLINE uint64_t alu_compute(EffectOp op, bool is_signed, size_t size, uint64_t a, uint64_t b,
                                uint32_t *flags) {
    uint32_t saved;
    if (op == EFFECT_ADD)
        ALU_BINARY("add");
    else if (op == EFFECT_SUBTRACT || op == EFFECT_COMPARE_FLAGS)
        ALU_BINARY("sub");
    else if (op == EFFECT_AND || op == EFFECT_TEST_FLAGS)
        ALU_BINARY("and");
    else if (op == EFFECT_OR)
        ALU_BINARY("or");
    else if (op == EFFECT_XOR)
        ALU_BINARY("xor");
    else if (op == EFFECT_MULTIPLY)
        ALU_LONG("imul", "%k2", "%q2");
    else if (op == EFFECT_SHIFT_LEFT)
        ALU_LONG("shl", "%%cl", "%%cl");
    else if (is_signed)
        ALU_LONG("sar", "%%cl", "%%cl");
    else
        ALU_LONG("shr", "%%cl", "%%cl");
    *flags = (saved >> 8 & 0xd5) | (saved & 1) << 11;
    return a;
}

// Divides high:low, as `div` and `idiv` do. False where they would fault.
static inline bool alu_divide(bool is_signed, size_t size, uint64_t high, uint64_t low,
                              uint64_t divisor, uint64_t *quotient, uint64_t *remainder) {
    uint64_t mask = UINT64_MAX >> (64 - 8 * size);
    __uint128_t dividend = (__uint128_t)(high & mask) << 8 * size | (low & mask);
    bool negative = is_signed && (high >> (8 * size - 1) & 1);
    bool negative_divisor = is_signed && (divisor >> (8 * size - 1) & 1);
    if (negative)
        dividend = size == 8 ? -dividend : (uint64_t)-dividend;
    divisor = (negative_divisor ? -divisor : divisor) & mask;
    uint64_t largest = is_signed ? mask / 2 + (negative != negative_divisor) : mask;
    if (divisor == 0 || dividend / divisor > largest)
        return false;
    *quotient =
        (uint64_t)(negative != negative_divisor ? -(dividend / divisor) : dividend / divisor);
    *remainder = (uint64_t)(negative ? -(dividend % divisor) : dividend % divisor);
    return true;
}

// A sum, a product or a * b + c of float32. In assembly, so that its users need no more than SSE4.
ALU_INLINE __m128 alu_compute_floats(EffectOp op, __m128 a, __m128 b, __m128 c, bool scalar) {
    if (op == EFFECT_MULTIPLY_ADD && scalar)
        __asm__("vfmadd132ss %1, %2, %0" : "+x"(a) : "x"(b), "x"(c));
    else if (op == EFFECT_MULTIPLY_ADD)
        __asm__("vfmadd132ps %1, %2, %0" : "+x"(a) : "x"(b), "x"(c));
    else if (op == EFFECT_ADD && scalar)
        __asm__("addss %1, %0" : "+x"(a) : "x"(b));
    else if (op == EFFECT_ADD)
        __asm__("addps %1, %0" : "+x"(a) : "x"(b));
    else if (scalar)
        __asm__("mulss %1, %0" : "+x"(a) : "x"(b));
    else
        __asm__("mulps %1, %0" : "+x"(a) : "x"(b));
    return a;
}
