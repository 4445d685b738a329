#include "check/random.h"

#include <math.h>

#include "support/bits.h"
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

int64_t random_integer(Random *random, int64_t low, int64_t high) {
    unsigned __int128 choices = (unsigned __int128)((uint64_t)high - (uint64_t)low) + 1;
    return (int64_t)((uint64_t)low + (uint64_t)(draw(random) * choices >> 64));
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

// Widens the range. Huge numbers are left out, as they are masks or starts of a maximum.
VECTORISED static void widen_range(const float *numbers, int count, float *lowest, float *highest) {
    const float huge = 1e12F;
    float low = *lowest, high = *highest;
#pragma omp simd reduction(min : low) reduction(max : high)
    for (int i = 0; i < count; i++) {
        float as_low = fabsf(numbers[i]) < huge ? numbers[i] : INFINITY;
        float as_high = fabsf(numbers[i]) < huge ? numbers[i] : -INFINITY;
        low = as_low < low ? as_low : low;
        high = as_high > high ? as_high : high;
    }
    *lowest = low;
    *highest = high;
}

void randomise(ElementType type, void *numbers, size_t count, Random *random, float scale) {
    float floats[BATCH], low = INFINITY, high = -INFINITY;
    for (size_t done = 0; scale == 0 && done < count; done += BATCH) {
        int batch = (int)min_of((int64_t)(count - done), BATCH);
        elements_cast(TYPE_FLOAT32, floats, type, (char *)numbers + done * type_size(type), batch);
        widen_range(floats, batch, &low, &high);
    }
    low = isfinite(low) ? low : 0;
    high = high > low ? high : low + 1;
    for (size_t done = 0; done < count; done += BATCH) {
        int batch = (int)min_of((int64_t)(count - done), BATCH);
        if (scale == 0)
            fill_uniform(floats, batch, draw(random), low, high - low);
        else
            fill_normal(floats, batch, draw(random), scale);
        elements_cast(type, (char *)numbers + done * type_size(type), TYPE_FLOAT32, floats, batch);
    }
}
