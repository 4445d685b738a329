// The vector extensions of x86-64, and the types of their elements.
#pragma once

#include "isa/x86/decode.h"

enum { EXTENSION_COUNT = 7 };

// None for an instruction on general registers.
Extensions extension_of(const Decoded *decoded);
bool extension_is_wide(const Decoded *decoded); // AVX-512
const char *extension_name(int bit);
// For any instruction, with the part of AVX-512: "AVX-512 (AVX512_FP16)". False for the base set.
bool extension_describe(const Decoded *decoded, char *text, size_t size);

// What an instruction shows of the elements that it works on, from the least telling to the most.
typedef enum {
    ELEMENTS_UNKNOWN,
    ELEMENTS_INT32,
    ELEMENTS_16_BITS,
    ELEMENTS_INT8,
    ELEMENTS_FLOAT16
} ElementHint;

ElementHint element_hint_of(const Decoded *decoded);
const char *element_hint_name(ElementHint hint);
