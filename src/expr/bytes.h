// Words whose bytes come from different places. Memory and registers have one tag for each aligned
// 32-bit word, so such a word is *packed*: its tag is a node that says where each byte is from.
//
// For example, `movsx eax, byte [input + 6]` gives byte 2 of the input's word 1, and three copies
// of that byte's sign. Four bytes of one word that meet again in their order are that word again.
#pragma once

#include "expr/algebra.h"

enum { WORD_BYTES = 4 };

typedef struct {
    Tag tag;       // of the word that it is from; TAG_UNNAMED for a constant from nowhere
    uint8_t index; // in that word; up to 6 for the bytes that follow an input's last whole word
    bool is_sign;  // it is all ones if that byte is negative, and else zero
    uint8_t value; // on the sample
} Byte;

static inline Byte byte_constant(uint8_t value) {
    return (Byte){TAG_UNNAMED, .value = value};
}
static inline Byte byte_sign(Byte byte) {
    return (Byte){byte.tag, byte.index, byte.tag != TAG_UNNAMED, byte.value >> 7 ? UINT8_MAX : 0};
}
static inline bool byte_is(Byte byte, uint8_t value) {
    return !tag_is_dynamic(byte.tag) && byte.value == value;
}

// Whether it is a packed node, or an element that stands for one (carry.h).
bool bytes_are_packed(const Formula *formula, Tag tag);
// The values of dynamic bytes mean nothing here.
void bytes_of_tag(const Formula *formula, Tag tag, Byte bytes[WORD_BYTES]);
// Gives `size` bytes, from as many words as that takes.
void bytes_split(Formula *formula, const Word *words, size_t size, Byte *bytes);
// The word with these bytes, in its simplest form. Used as a float, a packed one is opaque at
// `site`.
Word bytes_join(Formula *formula, const Byte bytes[WORD_BYTES], uint32_t site);

// The first `size` bytes of a word, and then zeros or copies of their sign.
Word bytes_extend(Formula *formula, const Word *word, size_t size, bool has_sign, uint32_t site);
// The word whose bytes are at these places among `words`, counted from 1. Place 0 gives a zero.
Word bytes_gather(Formula *formula, const Word *words, const uint8_t places[WORD_BYTES],
                  uint32_t site);
// `word`, with its first `size` bytes replaced by those of `part`.
Word bytes_replace(Formula *formula, const Word *word, const Word *part, size_t size,
                   uint32_t site);
// For an operation that has a constant 0 or 255 in each byte, as `x & 0xff` and `low | high << 8`
// do. Otherwise TAG_UNNAMED.
Tag bytes_bitwise(Formula *formula, Bitwise op, Tag a, Tag b, uint32_t site);

// How many of the first `size` bytes were neighbours, in this order, where they come from.
size_t bytes_run(const Formula *formula, const Byte *bytes, size_t size);
// Whether an integer of `size` bytes is such a run, extended by zeros or by its sign, and the run's
// type. `is_signed` says how the program reads the whole.
bool bytes_are_integer(const Formula *formula, const Byte *bytes, size_t size, bool is_signed,
                       ElementType *type);
