// cmocka, and random numbers that are the same in every run.
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>

#include <cmocka.h>

#include "support/list.h"
#include "support/map.h"

typedef struct {
    uint64_t seed, drawn;
} Random;

// BIN2ONNX_TEST_SEED chooses other cases than the usual ones.
static inline Random random_start(uint64_t stream) {
    const char *seed = getenv("BIN2ONNX_TEST_SEED");
    return (Random){hash_mix(seed ? strtoull(seed, NULL, 10) : 0, stream), 0};
}

static inline uint64_t random_bits(Random *random) {
    return hash_mix(random->seed, hash_mix(++random->drawn, 1));
}

static inline unsigned random_below(Random *random, size_t limit) {
    return (unsigned)((random_bits(random) >> 32) * limit >> 32);
}

static inline bool one_in(Random *random, size_t count) {
    return random_below(random, count) == 0;
}

#define random_item(random, array) ((array)[random_below(random, COUNT_OF(array))])
