#include "support/list.h"

#include <stdint.h>
#include <string.h>

#include "support/bits.h"

bool list_grow(void *items, size_t *capacity, size_t needed, size_t item_size) {
    size_t grown = *capacity + *capacity / 2 + 8;
    if (grown < needed)
        grown = needed;
    if (grown > SIZE_MAX / item_size)
        return false;
    void *block;
    memcpy(&block, items, sizeof block);
    block = realloc(block, grown * item_size);
    if (!block)
        return false;
    memcpy(items, &block, sizeof block);
    *capacity = grown;
    return true;
}

void *array_allocate(size_t count, size_t size) {
    return calloc(count ? count : 1, size);
}

void array_sort(void *items, size_t count, size_t size,
                int (*compare)(const void *, const void *)) {
    if (count > 1)
        qsort(items, count, size, compare);
}

int order_of_doubles(const void *first, const void *second) {
    return ORDER_OF(*(const double *)first, *(const double *)second);
}

void free_pointer_at(void *address) {
    void *block;
    memcpy(&block, address, sizeof block);
    free(block);
}
