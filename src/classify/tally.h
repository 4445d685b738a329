// Counts features. A feature is a hash of the words and numbers that describe it, so the weights
// depend on no library's enumerations.
#pragma once

#include "support/map.h"

typedef struct {
    Map counts; // by 32-bit hash
    bool is_out_of_memory;
} Tally;

static inline uint64_t hash_word(const char *word) {
    uint64_t hash = 0xcbf29ce484222325U;
    for (; *word; word++)
        hash = (hash ^ (uint8_t)*word) * 0x100000001b3U;
    return hash;
}

static inline void tally_add(Tally *tally, const char *kind, uint64_t first, uint64_t second) {
    uint64_t hash = hash_mix(hash_mix(hash_word(kind), first), second);
    MapValue *count = map_insert(&tally->counts, (uint32_t)hash);
    if (count)
        count->number++;
    tally->is_out_of_memory |= !count;
}
