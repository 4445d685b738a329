// Text that comes from a file or a program, and so may be anything.
#pragma once

#include <stdbool.h>
#include <string.h>

// Puts `?` in place of each byte that is no UTF-8, or is part of a character that steers a
// terminal, ends a line or turns the writing around. Returns `text`.
char *text_make_printable(char *text);

static inline bool text_starts_with(const char *text, const char *prefix) {
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

// `prefixes` ends with a NULL.
static inline bool text_starts_with_any(const char *text, const char *const *prefixes) {
    while (*prefixes && !text_starts_with(text, *prefixes))
        prefixes++;
    return *prefixes;
}
