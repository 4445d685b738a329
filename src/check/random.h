// Fresh numbers, the same in every decompilation.
#pragma once

#include "support/element_type.h"

typedef struct {
    uint64_t state;
} Random;

// Streams with different numbers share nothing.
static inline Random random_stream(unsigned number) {
    return (Random){(uint64_t)number << 40};
}

// In [0, 1).
float random_uniform(Random *random);
// From `low` to `high`, both included.
int64_t random_integer(Random *random, int64_t low, int64_t high);
// Replaces floats of any type. With a scale of 0 the new ones stay within the range of those that
// are there, and otherwise they are normal.
void randomise(ElementType type, void *numbers, size_t count, Random *random, float scale);
