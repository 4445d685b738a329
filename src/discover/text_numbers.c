#include "discover/text_numbers.h"

#include <ctype.h>
#include <string.h>

#include "support/element_type.h"

// Others, such as a row's label, may lie between the numbers.
static bool has_numbers(const char *text, const DataFile *buffer, ElementType type) {
    int64_t count = (int64_t)(buffer->size / type_size(type)), found = 0;
    while (*text && found < count) {
        char *end = (char *)text;
        double number =
            isdigit((unsigned char)*text) || strchr("-.", *text) ? strtod(text, &end) : 0;
        if (end > text &&
            element_round(type, number) == element_get(type, buffer->bytes.items, found))
            found++;
        text = end > text ? end : text + 1;
    }
    return found == count;
}

bool text_holds_buffer(Observation *observation, const DataFile *buffer, bool *holds,
                       Error *error) {
    *holds = false;
    for (size_t i = observation->candidate_count; !*holds && i < observation->files.count; i++) {
        DataFile *file = &observation->files.items[i];
        if (!file->is_named || !observation_holds_digits(file))
            continue;
        if (!observation_load(file, error))
            return false;
        char *text = strndup((const char *)file->bytes.items, file->bytes.count);
        if (!text)
            return error_no_memory(error);
        *holds = has_numbers(text, buffer, TYPE_FLOAT32) || has_numbers(text, buffer, TYPE_FLOAT64);
        free(text);
    }
    return true;
}
