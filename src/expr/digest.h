// A sum of products is checked in fixed space by its digest: the sum, modulo 2^32, of a hash of
// each product. The order of the products does not matter, but another element, another weight or
// another pairing of them gives another digest.
//
// The hashes have a random seed, so that the author of a program cannot plan a collision. That
// leaves what is 0 whatever the seed, such as a product that is added 2^32 times. So all hashes are
// odd, and no digest may add up more than MAX_DIGEST_TERMS of them unnoticed.
#pragma once

#include "expr/formula.h"

enum { MAX_DIGEST_TERMS = 1 << 16 };

#define DIGEST_ROUND(bits, factor) ((bits) * (factor) ^ (bits) * (factor) >> 16)
// The hash of a tag, or of a vector of tags. After one round, the hashes of the elements 1 and 4
// would add up to those of 2 and 3 for about one seed in a hundred.
#define DIGEST_OF_TAG(seed, tag) (DIGEST_ROUND(DIGEST_ROUND(tag, (seed).first), (seed).second) | 1U)

// An odd hash of two numbers.
static inline uint32_t digest_of_pair(DigestSeed seed, uint64_t a, uint64_t b) {
    return (uint32_t)hash_mix(hash_mix((uint64_t)seed.first << 32 | seed.second, a), b) | 1;
}

// The element that a word of a numbered buffer holds. Any other tag stays.
Tag digest_original(const Formula *formula, Tag tag);
// Of an element, or of its original.
uint32_t digest_of_element(const Formula *formula, Tag element);
// Of an element or a node. Nodes that repeat a computation have equal hashes.
uint32_t digest_of_factor(Formula *formula, Tag factor);

static inline uint32_t digest_of_product(Formula *formula, Tag factor, Tag weight) {
    return digest_of_factor(formula, factor) * DIGEST_OF_TAG(formula->seed, weight);
}

// The words from `first` on hold these elements, which must outlive the formula's use.
bool digest_note_buffer(Formula *formula, Tag first, const Tag *elements, size_t count);
