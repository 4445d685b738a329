// Growable arrays. A zeroed list is empty.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdlib.h>

#define LIST(type)       \
    struct {             \
        type *items;     \
        size_t count;    \
        size_t capacity; \
    }

// `items` is the address of the list's pointer. False when memory runs out; the list stays valid.
bool list_grow(void *items, size_t *capacity, size_t needed, size_t item_size);

// NOLINTBEGIN(bugprone-sizeof-expression): lists of pointers are intended
#define list_reserve(list, needed)   \
    ((needed) <= (list)->capacity || \
     list_grow(&(list)->items, &(list)->capacity, (needed), sizeof *(list)->items))
#define list_push(list, ...)                  \
    (list_reserve(list, (list)->count + 1) && \
     ((list)->items[(list)->count++] = (__VA_ARGS__), true))
#define list_last(list) (&(list)->items[(list)->count - 1])
#define list_last_or_null(list) ((list)->items && (list)->count > 0 ? list_last(list) : NULL)
#define list_free(list) \
    (free((list)->items), (list)->items = NULL, (void)((list)->count = (list)->capacity = 0))
#define list_sort(list, compare) \
    array_sort((list)->items, (list)->count, sizeof *(list)->items, compare)
// NOLINTEND(bugprone-sizeof-expression)

// As in FOR_EACH(const Node *, node, &graph->nodes). The list may grow meanwhile.
// NOLINTBEGIN(bugprone-macro-parentheses): `type` and `item` form a declaration
#define FOR_EACH(type, item, list)                                                             \
    for (size_t item##_at = 0, item##_once = 1; item##_once; item##_once = 0)                  \
        for (type item; item##_at < (list)->count && (item = &(list)->items[item##_at], true); \
             item##_at++)
// NOLINTEND(bugprone-macro-parentheses)

// Zero-filled, and NULL only when memory runs out, not for a count of 0.
void *array_allocate(size_t count, size_t size);
#define array_new(type, count) ((type *)array_allocate(count, sizeof(type)))

// Like qsort, but `items` may be NULL if there are none.
void array_sort(void *items, size_t count, size_t size, int (*compare)(const void *, const void *));
int order_of_doubles(const void *first, const void *second);

// Frees a local pointer, or a local list's items, when its block is left. An arena's jump skips it.
#define AUTO_FREE __attribute__((cleanup(free_pointer_at)))
void free_pointer_at(void *address);

// NOLINTNEXTLINE(bugprone-sizeof-expression): arrays of pointers are intended
#define COUNT_OF(array) (sizeof(array) / sizeof *(array))
