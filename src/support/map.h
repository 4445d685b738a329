// A hash table from 64-bit keys to 64-bit values. A zeroed Map is empty.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef union {
    uint64_t number;
    void *pointer;
} MapValue;

typedef struct {
    uint64_t key;
    MapValue value;
    bool used;
} MapEntry;

typedef struct {
    MapEntry *entries;
    size_t count, capacity;
} Map;

// NULL if the key is absent.
MapValue *map_find(const Map *map, uint64_t key);
// A new key's value is zero. NULL when memory runs out. The pointer lasts until the next insertion.
MapValue *map_insert(Map *map, uint64_t key);
void map_free(Map *map);

static inline uint64_t hash_mix(uint64_t a, uint64_t b) {
    uint64_t hash = (a ^ (b + 0x9e3779b97f4a7c15U)) * 0xbf58476d1ce4e5b9U + b;
    hash = (hash ^ (hash >> 31)) * 0x94d049bb133111ebU;
    return hash ^ (hash >> 29);
}
