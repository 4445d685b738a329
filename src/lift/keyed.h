// Sorting and grouping, by which the lifter finds the results that belong together.
#pragma once

#include <stddef.h>
#include <stdint.h>

typedef struct Lifter Lifter;

typedef struct {
    uint64_t key;
    uint32_t item;
} Keyed;

enum { FEW_KEYS = 64 }; // are sorted without scratch memory

// Equal keys keep their order.
void sort_keyed(Lifter *lifter, Keyed *items, size_t count);
// Of sorted items: the last whose key is at most this one, or else the first.
size_t keyed_search(const Keyed *items, size_t count, uint64_t key);
// Sorts, and returns the number of different keys.
size_t keyed_count_groups(Lifter *lifter, Keyed *items, size_t count);
// The same, with the groups in the order of their first items: for keys that are random hashes.
size_t keyed_number_groups(Lifter *lifter, Keyed *items, size_t count);

// Items with one key.
typedef struct {
    Keyed *items;
    size_t count;
    const Keyed *end; // of all groups
} Group;

static inline Group group_after(Group group) {
    group.items += group.count;
    for (group.count = 0; group.items + group.count < group.end &&
                          group.items[group.count].key == group.items[0].key;)
        group.count++;
    return group;
}

static inline Group group_first(Lifter *lifter, Keyed *items, size_t count) {
    sort_keyed(lifter, items, count);
    return group_after((Group){items, 0, items + count});
}

// Sorts the items, and sets `group` to each in turn. The body may change the group's keys.
#define FOR_EACH_GROUP(lifter, group, items, total)                          \
    for (Group group = group_first(lifter, items, total); (group).count > 0; \
         (group) = group_after(group))
