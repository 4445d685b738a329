// Short texts that are put together from others. They live in an arena.
#pragma once

#include "support/arena.h"
#include "support/element_type.h"

__attribute__((format(printf, 2, 3), returns_nonnull)) char *phrase(Arena *arena,
                                                                    const char *format, ...);
// `item` alone if the list is empty, and otherwise both with a comma between.
const char *phrase_append(Arena *arena, const char *list, const char *item);

typedef struct {
    char text[32];
} NumberText;

// With the fewest digits that give the same number of that type again.
NumberText number_text(ElementType type, double number);
