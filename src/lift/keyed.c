#include "lift/lifter.h"

static void insertion_sort(Keyed *items, size_t count) {
    for (size_t i = 1; i < count; i++) {
        Keyed item = items[i];
        size_t at = i;
        for (; at > 0 && items[at - 1].key > item.key; at--)
            items[at] = items[at - 1];
        items[at] = item;
    }
}

// A radix sort, since every element of every tensor goes through it and qsort is ten times slower.
void sort_keyed(Lifter *lifter, Keyed *items, size_t count) {
    enum { DIGIT_BITS = 8, BUCKETS = 1 << DIGIT_BITS };
    uint64_t varying = 0;
    bool is_sorted = true;
    for (size_t i = 1; i < count; i++) {
        varying |= items[i].key ^ items[0].key;
        is_sorted &= items[i - 1].key <= items[i].key;
    }
    if (is_sorted || count <= FEW_KEYS) {
        insertion_sort(items, count);
        return;
    }
    SCRATCH_SCOPE(&lifter->arena);
    Keyed *from = items;
    Keyed *to = scratch(lifter, Keyed, count);
    for (int shift = 0; shift < 64; shift += DIGIT_BITS) {
        if ((varying >> shift) % BUCKETS == 0)
            continue;
        size_t starts[BUCKETS + 1] = {0};
        for (size_t i = 0; i < count; i++)
            starts[(from[i].key >> shift) % BUCKETS + 1]++;
        for (int i = 1; i < BUCKETS; i++)
            starts[i] += starts[i - 1];
        for (size_t i = 0; i < count; i++)
            to[starts[(from[i].key >> shift) % BUCKETS]++] = from[i];
        Keyed *sorted = to;
        to = from;
        from = sorted;
    }
    if (from != items)
        memcpy(items, from, count * sizeof *items);
}

size_t keyed_search(const Keyed *items, size_t count, uint64_t key) {
    size_t low = 0;
    for (; count > 1; count -= count / 2)
        low += items[low + count / 2].key <= key ? count / 2 : 0;
    return low;
}

size_t keyed_count_groups(Lifter *lifter, Keyed *items, size_t count) {
    size_t groups = 0;
    FOR_EACH_GROUP (lifter, group, items, count)
        groups++;
    return groups;
}

size_t keyed_number_groups(Lifter *lifter, Keyed *items, size_t count) {
    FOR_EACH_GROUP (lifter, group, items, count)
        for (size_t i = 0; i < group.count; i++)
            group.items[i].key = group.items[0].item;
    return keyed_count_groups(lifter, items, count);
}
