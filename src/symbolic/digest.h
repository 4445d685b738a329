// A sum of products is checked in fixed space by its digest: the sum, modulo 2^32, of a hash of
// each product. The order of the products does not matter, but another element, another weight or
// another pairing of them gives another digest.
#pragma once

#include "symbolic/formula.h"

// The hash of a tag, or of a vector of tags. The shift keeps neighbours from being evenly spaced.
#define DIGEST_OF_TAG(tag) ((tag)*0x9e3779b1U ^ (tag)*0x9e3779b1U >> 15)
// It is odd, so that a product keeps all the bits of the other factor's hash.
#define DIGEST_OF_WEIGHT(tag) (DIGEST_OF_TAG(tag) | 1U)

// Of an element. A word of a buffer has the hash of the element that it holds.
uint32_t digest_of_element(const Formula *formula, Tag element);
// Of an element or a node. Nodes that repeat a computation have equal hashes.
uint32_t digest_of_factor(Formula *formula, Tag factor);

static inline uint32_t digest_of_product(Formula *formula, Tag factor, Tag weight) {
    return digest_of_factor(formula, factor) * DIGEST_OF_WEIGHT(weight);
}

// The words from `first` on hold these elements, which must outlive the formula's use.
bool digest_note_buffer(Formula *formula, Tag first, const Tag *elements, size_t count);
