// Fresh numbers, the same in every decompilation.
#pragma once

#include <stddef.h>
#include <stdint.h>

typedef struct {
    uint64_t state;
} Random;

// Streams with different numbers share nothing.
static inline Random random_stream(unsigned number) {
    return (Random){(uint64_t)number << 40};
}

// In [0, 1).
float random_uniform(Random *random);
// Close to a standard normal distribution.
float random_normal(Random *random);
// Replaces the numbers. With a scale of 0 the new ones stay within the range of those that are
// there, and otherwise they are normal.
void randomise(float *numbers, size_t count, Random *random, float scale);
