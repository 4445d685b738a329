// What a replay has in place of each number. Arithmetic takes the highest key of its operands, so
// a result shows the highest key of all that it was computed from.
#pragma once

#include "shadow/bypass.h"
#include "support/bits.h"

// Every key is a positive float, so that both kinds of maximum agree. 0 counts for nothing.
enum { FIRST_KEY = 0x00800000, MOST_KEYS = 1 << 30, KEY_OF_NODE = 0x7f000000 };
enum { MAX_RANGES = 8 };

// An ordinal puts all numbers in one order: constants by their addresses if they have one, and then
// elements by their tags. This is a range of them.
typedef struct {
    uint64_t begin, end;
} Ordinals;

uint64_t ordinal_of(const Formula *formula, Tag tag);
// Gets the tag of each, or TAG_ZERO where the program no longer has that constant.
void ordinals_read(Machine *machine, Ordinals range, Tag *tags);

// For any bits that are not dynamic. A trace may make some from the bytes of two tags.
static inline bool is_real_constant(const Formula *formula, Tag tag) {
    return tag / TAG_BLOCK < formula->constants.count &&
           (!formula->constants.items[tag / TAG_BLOCK].expressions ||
            tag < formula->next_expression);
}

static inline bool ordinals_hold(Ordinals range, uint64_t ordinal) {
    return ordinal - range.begin < range.end - range.begin;
}

typedef enum {
    KEY_BY_RANK,         // the ordinal, counted from the beginning of the range
    KEY_BY_REVERSE_RANK, // for elements: counted from its end
    KEY_HASHED,          // see hashing.h; here arithmetic is no maximum
    KEY_SCRAMBLED,       // for a nest without arithmetic: shows whether whole words were moved
} KeyKind;

typedef struct Hashing Hashing;

typedef struct {
    KeyKind kind;
    Ordinals range;
    size_t other_count;
    Ordinals others[MAX_RANGES]; // that are left out of the range
    const Hashing *hashing;      // for KEY_HASHED, in place of the ranges
} Keying;

extern const Ordinals ALL_ELEMENTS;

static inline uint32_t scrambled_key(Tag tag) {
    return (tag ^ tag >> 15) * 0x9e3779b1U;
}

uint32_t key_of(const Keying *keying, const Formula *formula, Tag tag);

typedef struct {
    Tag first;
    uint32_t key, step;
    bool is_regular; // key i is key + i * step; or else each needs key_of
} BlockKeys;

// Needs the first two fields, and zeros in the rest.
typedef struct {
    const Keying *keying;
    const Formula *formula;
    BlockKeys recent[256];
} Keyer;

// With `tags` NULL, those of a page that count up from `first`.
void keys_of_page(Keyer *keyer, Tag first, const Tag *tags, uint32_t *restrict keys);
// Turns keys back into tags, or for constants into ranks. False if some key is not in the range.
bool keys_decode(const Keying *keying, uint32_t *keys, size_t count);
