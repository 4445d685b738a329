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
// NOLINTEND(bugprone-sizeof-expression)
#define list_push(list, ...)                  \
    (list_reserve(list, (list)->count + 1) && \
     ((list)->items[(list)->count++] = (__VA_ARGS__), true))
#define list_last(list) (&(list)->items[(list)->count - 1])
#define list_last_or_null(list) ((list)->items && (list)->count > 0 ? list_last(list) : NULL)
#define list_free(list) \
    (free((list)->items), (list)->items = NULL, (void)((list)->count = (list)->capacity = 0))

#define COUNT_OF(array) (sizeof(array) / sizeof *(array))
