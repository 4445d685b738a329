// The keys of the replays that check every result of a nest. They are hashes, and arithmetic on
// them is done modulo 2^32 (plans.c). result_check.c says what the replays show.
#pragma once

#include "expr/digest.h"
#include "replay/keys.h"

enum { MAX_ROLES = 2 * MAX_RANGES };
// The key of the number that a pool's maximum or minimum starts from. That of +0 is 0, of 1 is 1.
enum { KEY_OF_NEUTRAL = 0x5bd1e995 };
// Any other number serves for the operand of an elementwise formula.
enum { KEY_OF_ELEMENT = 0x2545f491 };

struct Hashing {
    ExprOp pool; // EXPR_MAX or EXPR_MIN if the nest is such a pool, or else EXPR_WORD
    Ordinals weights;
    size_t role_count;
    Ordinals roles[MAX_ROLES]; // where each further operand of the formula comes from

    // Each element has its digest as a key, a constant the hash of its bits, a weight its entry.
    const uint32_t *weight_keys; // if NULL, the weights have 0
    bool by_role;                // but all operands of one role have one key
    bool is_uniform;             // and so have all other elements
    uint32_t element_key;
    // Keys are no hashes but floats, which measure the size of each result's formula.
    bool gives_sizes;
};

// The size of any operand but 0 and 1. A sum has that of its parts together, and a product with a
// weight that of its factors multiplied.
enum { SIZE_OF_OPERAND = 2 };

typedef enum {
    RANDOM_ROLE,
    RANDOM_ELEMENT,
    RANDOM_OPERATION,
    RANDOM_FILTER,
    RANDOM_TAP,
    RANDOM_UNUSED_WEIGHT
} RandomUse;

// An odd number that the program's author cannot know.
static inline uint32_t hashing_random(const Formula *formula, RandomUse purpose, size_t number) {
    return digest_of_pair(formula->seed, purpose, number);
}

// Modulo 2^32, by Newton's method, which doubles the number of right bits in each step.
static inline uint32_t inverse_of_odd(uint32_t odd) {
    uint32_t inverse = odd;
    for (int step = 0; step < 4; step++)
        inverse *= 2 - odd * inverse;
    return inverse;
}

// The number of the operand's role, or -1.
int hashing_role_of(const Hashing *hashing, uint64_t ordinal);
uint32_t hashing_key(const Hashing *hashing, const Formula *formula, Tag tag);
// For a table of only elements or only constants, without `by_role`.
void hashing_keys_of_table(const Hashing *hashing, const Formula *formula, const Tag *table,
                           size_t count, uint32_t *keys);
// As keys_of_page.
void hashing_keys_of_page(const Hashing *hashing, const Formula *formula, Tag first,
                          const Tag *tags, uint32_t *restrict keys);
