#include "support/map.h"

#include <stdlib.h>

static MapEntry *entry_for(const Map *map, uint64_t key) {
    size_t mask = map->capacity - 1;
    size_t at = hash_mix(key, 0) & mask;
    while (map->entries[at].used && map->entries[at].key != key)
        at = (at + 1) & mask;
    return &map->entries[at];
}

static bool grow(Map *map) {
    Map grown = {.count = map->count, .capacity = map->capacity ? 2 * map->capacity : 16};
    grown.entries = calloc(grown.capacity, sizeof *grown.entries);
    if (!grown.entries)
        return false;
    for (size_t i = 0; i < map->capacity; i++)
        if (map->entries[i].used)
            *entry_for(&grown, map->entries[i].key) = map->entries[i];
    free(map->entries);
    *map = grown;
    return true;
}

MapValue *map_find(const Map *map, uint64_t key) {
    if (map->count == 0)
        return NULL;
    MapEntry *entry = entry_for(map, key);
    return entry->used ? &entry->value : NULL;
}

MapValue *map_insert(Map *map, uint64_t key) {
    if (2 * map->count >= map->capacity && !grow(map))
        return NULL;
    MapEntry *entry = entry_for(map, key);
    if (!entry->used) {
        *entry = (MapEntry){.key = key, .used = true};
        map->count++;
    }
    return &entry->value;
}

void map_free(Map *map) {
    free(map->entries);
    *map = (Map){0};
}
