#include "check/random.h"

#include <math.h>

#include "support/map.h"
#include "support/vectorised.h"

enum { BATCH = 1024 };

static uint64_t draw(Random *random) {
    return hash_mix(++random->state, 1);
}

static inline float uniform_of(uint32_t bits) {
    return (float)(int32_t)(bits >> 8) * 0x1p-24F;
}

// The sum of four uniform numbers.
static inline float normal_of(uint32_t bits, uint32_t more_bits) {
    uint32_t sum = (bits & 0xffff) + (bits >> 16) + (more_bits & 0xffff) + (more_bits >> 16);
    return ((float)(int32_t)sum * 0x1p-16F - 2) * 1.7320508F;
}

float random_uniform(Random *random) {
    return uniform_of(draw(random) >> 32);
}

float random_normal(Random *random) {
    uint64_t bits = draw(random);
    return normal_of((uint32_t)bits, bits >> 32);
}

// Unlike hash_mix, this works in the 32-bit lanes of a vector.
static inline uint32_t scramble(uint32_t bits) {
    bits = (bits ^ bits >> 16) * 0x7feb352dU;
    bits = (bits ^ bits >> 15) * 0x846ca68bU;
    return bits ^ bits >> 16;
}

// Each draw is the key to a batch of numbers. Its second half keeps apart batches whose counters
// overlap.
static inline uint32_t bits_of_batch(uint64_t key, int index) {
    return scramble(((uint32_t)key + (uint32_t)index) * 0x9e3779b1U ^ (uint32_t)(key >> 32));
}

VECTORISED static void fill_uniform(float *numbers, int count, uint64_t key, float low,
                                    float width) {
    for (int i = 0; i < count; i++)
        numbers[i] = low + width * uniform_of(bits_of_batch(key, i));
}

VECTORISED static void fill_normal(float *numbers, int count, uint64_t key, float scale) {
    for (int i = 0; i < count; i++)
        numbers[i] = scale * normal_of(bits_of_batch(key, i), bits_of_batch(key, BATCH + i));
}

VECTORISED static void find_range(const float *numbers, size_t count, float *lowest,
                                  float *highest) {
    float low = INFINITY;
    float high = -INFINITY;
#pragma omp simd reduction(min : low) reduction(max : high)
    for (size_t i = 0; i < count; i++) {
        float as_low = fabsf(numbers[i]) < 1e12F ? numbers[i] : INFINITY;
        float as_high = fabsf(numbers[i]) < 1e12F ? numbers[i] : -INFINITY;
        low = as_low < low ? as_low : low;
        high = as_high > high ? as_high : high;
    }
    *lowest = isfinite(low) ? low : 0;
    *highest = high > low ? high : *lowest + 1;
}

void randomise(float *numbers, size_t count, Random *random, float scale) {
    float low = 0;
    float high = 0;
    if (scale == 0)
        find_range(numbers, count, &low, &high);
    for (size_t done = 0; done < count; done += BATCH) {
        int batch = count - done < BATCH ? (int)(count - done) : BATCH;
        if (scale == 0)
            fill_uniform(numbers + done, batch, draw(random), low, high - low);
        else
            fill_normal(numbers + done, batch, draw(random), scale);
    }
}
