// Reads TVM's binary streams. Past the end everything reads as zero, and `is_short` is set.
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

typedef struct {
    const uint8_t *at;
    size_t left;
    bool is_short;
} Reader;

typedef struct {
    const char *text; // has no NUL
    size_t length;
} Text;

static inline const uint8_t *reader_skip(Reader *reader, uint64_t count, size_t width) {
    const uint8_t *start = reader->at;
    reader->is_short |= count > reader->left / width;
    size_t size = reader->is_short ? reader->left : count * width;
    reader->at += size;
    reader->left -= size;
    return reader->is_short ? NULL : start;
}

static inline uint64_t reader_number(Reader *reader, size_t width) {
    uint64_t number = 0;
    const uint8_t *bytes = reader_skip(reader, 1, width);
    if (bytes)
        memcpy(&number, bytes, width);
    return number;
}

// The length of a vector whose items take at least `width` bytes each.
static inline uint64_t reader_count(Reader *reader, size_t width) {
    uint64_t count = reader_number(reader, 8);
    reader->is_short |= count > reader->left / width;
    return reader->is_short ? 0 : count;
}

static inline Text reader_text(Reader *reader) {
    uint64_t length = reader_count(reader, 1);
    const char *text = (const char *)reader_skip(reader, length, 1);
    return text ? (Text){text, length} : (Text){"", 0};
}

static inline bool text_is(Text text, const char *other) {
    return strlen(other) == text.length && memcmp(text.text, other, text.length) == 0;
}

// For "%.*s".
#define TEXT_SHOWN(t) (int)((t).length < 80 ? (t).length : 80), (t).text
