#include "support/phrase.h"

#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

char *phrase(Arena *arena, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    size_t size = (size_t)vsnprintf(NULL, 0, format, arguments) + 1;
    va_end(arguments);
    char *text = arena_array(arena, char, size);
    va_start(arguments, format);
    vsnprintf(text, size, format, arguments);
    va_end(arguments);
    return text;
}

const char *phrase_append(Arena *arena, const char *list, const char *item) {
    return list[0] ? phrase(arena, "%s, %s", list, item) : item;
}

NumberText number_text(ElementType type, double number) {
    enum { MOST_DIGITS = 17 };
    NumberText result;
    number = element_round(type, number);
    // Up to here, fewer digits would only bring an exponent.
    int digits = !type_is_float(type)                      ? MOST_DIGITS
                 : fabs(number) >= 1 && fabs(number) < 1e6 ? 6
                                                           : 1;
    do
        snprintf(result.text, sizeof result.text, "%.*g", digits, number);
    while (digits++ < MOST_DIGITS && element_round(type, strtod(result.text, NULL)) != number);
    return result;
}
