#include "replay/hashing.h"

#include "expr/algebra.h"
#include "support/vectorised.h"

int hashing_role_of(const Hashing *hashing, uint64_t ordinal) {
    for (size_t i = 0; i < hashing->role_count; i++)
        if (ordinals_hold(hashing->roles[i], ordinal))
            return (int)i;
    return -1;
}

// Hashed twice, since a constant may have the bits of an element's tag. -0 is no zero here: as a
// mask, it changes a sign.
static inline uint32_t key_of_bits(DigestSeed seed, uint32_t bits) {
    uint32_t once = DIGEST_OF_TAG(seed, bits);
    return bits == 0 ? 0 : bits == bits_of_float(1) ? 1 : DIGEST_OF_TAG(seed, once);
}

static inline uint32_t size_of_bits(uint32_t bits) {
    return bits == 0 || bits == bits_of_float(1) ? bits : bits_of_float(SIZE_OF_OPERAND);
}

// A weight or an operand of a role has a hash whatever its bits, and so has the full size.
static uint32_t size_of_tag(const Hashing *hashing, const Formula *formula, Tag tag) {
    uint64_t ordinal = ordinal_of(formula, tag);
    return tag != TAG_ZERO && (tag_is_dynamic(tag) || ordinals_hold(hashing->weights, ordinal) ||
                               hashing_role_of(hashing, ordinal) >= 0)
               ? bits_of_float(SIZE_OF_OPERAND)
               : size_of_bits(formula_bits(formula, tag));
}

uint32_t hashing_key(const Hashing *hashing, const Formula *formula, Tag tag) {
    if (hashing->gives_sizes)
        return size_of_tag(hashing, formula, tag);
    if (tag_is_node(tag) || tag == TAG_ZERO)
        return tag == TAG_ZERO ? 0 : KEY_OF_NODE;
    uint64_t ordinal = ordinal_of(formula, tag);
    if (ordinals_hold(hashing->weights, ordinal))
        return hashing->weight_keys ? hashing->weight_keys[ordinal - hashing->weights.begin] : 0;
    int role = hashing->by_role ? hashing_role_of(hashing, ordinal) : -1;
    if (role >= 0)
        return hashing_random(formula, RANDOM_ROLE, (size_t)role);
    if (tag_is_dynamic(tag))
        return hashing->is_uniform ? hashing->element_key : DIGEST_OF_TAG(formula->seed, tag);
    return hashing->pool && algebra_is_neutral(formula, hashing->pool, tag)
               ? KEY_OF_NEUTRAL
               : key_of_bits(formula->seed, formula_bits(formula, tag));
}

VECTORISED void hashing_keys_of_table(const Hashing *hashing, const Formula *formula,
                                      const Tag *table, size_t count, uint32_t *keys) {
    DigestSeed seed = formula->seed;
    bool has_elements = tag_is_dynamic(table[0]);
    for (size_t i = 0; has_elements && i < count; i++)
        keys[i] = DIGEST_OF_TAG(seed, table[i]);
    for (size_t i = 0; !has_elements && i < count; i++)
        keys[i] = i > 0 && table[i] == table[i - 1] ? keys[i - 1]
                                                    : hashing_key(hashing, formula, table[i]);
}

// The rest of this file gives the same keys a page at a time.

static bool meets_block(Ordinals range, uint64_t first) {
    return range.begin < first + TAG_BLOCK && first < range.end;
}

// False unless the constants are a page of the program, all of it weights or all of it no operand.
VECTORISED static bool key_block(const Hashing *hashing, const Formula *formula, Tag first,
                                 uint32_t *restrict keys) {
    const ConstantBlock *block = &formula->constants.items[first / TAG_BLOCK];
    uint64_t ordinal = ordinal_of(formula, first);
    if (block->expressions || first == TAG_ZERO)
        return false;
    if (ordinals_hold(hashing->weights, ordinal) &&
        ordinals_hold(hashing->weights, ordinal + TAG_BLOCK - 1)) {
        bool are_alike = !hashing->weight_keys || hashing->gives_sizes;
        uint32_t key = hashing_key(hashing, formula, first);
        for (size_t i = 0; are_alike && i < TAG_BLOCK; i++)
            keys[i] = key;
        if (!are_alike)
            memcpy(keys, hashing->weight_keys + (ordinal - hashing->weights.begin), PAGE_BYTES);
        return true;
    }
    DigestSeed seed = formula->seed;
    bool gives_sizes = hashing->gives_sizes;
    bool is_mixed = hashing->pool || meets_block(hashing->weights, ordinal);
    for (size_t i = 0; (hashing->by_role || gives_sizes) && i < hashing->role_count; i++)
        is_mixed |= meets_block(hashing->roles[i], ordinal);
    for (size_t i = 0; !is_mixed && i < TAG_BLOCK; i++)
        keys[i] = gives_sizes ? size_of_bits(block->words[i]) : key_of_bits(seed, block->words[i]);
    return !is_mixed;
}

// Returns whether some tag is a constant or a weight, whose key is still to be given.
VECTORISED static bool key_elements(const Hashing *hashing, const Formula *formula,
                                    const Tag *restrict tags, uint32_t *restrict keys) {
    DigestSeed seed = formula->seed;
    bool is_uniform = hashing->is_uniform || hashing->gives_sizes;
    uint32_t element_key =
        hashing->gives_sizes ? bits_of_float(SIZE_OF_OPERAND) : hashing->element_key;
    uint32_t node_key = hashing->gives_sizes ? element_key : KEY_OF_NODE;
    Tag first_weight = (Tag)hashing->weights.begin;
    uint32_t weight_count = ordinals_hold(ALL_ELEMENTS, hashing->weights.begin)
                                ? (uint32_t)(hashing->weights.end - hashing->weights.begin)
                                : 0;
    uint32_t has_others = 0;
    for (size_t i = 0; i < TAG_BLOCK; i++) {
        uint32_t key = is_uniform ? element_key : DIGEST_OF_TAG(seed, tags[i]);
        keys[i] = tag_is_node(tags[i]) ? node_key : tags[i] == TAG_ZERO ? 0 : key;
        has_others |= ((int32_t)tags[i] > 0) | (tags[i] - first_weight < weight_count);
    }
    for (size_t role = hashing->by_role ? hashing->role_count : 0; role-- > 0;) {
        Ordinals range = hashing->roles[role];
        uint32_t key = hashing_random(formula, RANDOM_ROLE, role);
        uint32_t size = (uint32_t)(range.end - range.begin);
        for (size_t i = 0; ordinals_hold(ALL_ELEMENTS, range.begin) && i < TAG_BLOCK; i++)
            keys[i] = tags[i] - (Tag)range.begin < size ? key : keys[i];
    }
    return has_others;
}

void hashing_keys_of_page(const Hashing *hashing, const Formula *formula, Tag first,
                          const Tag *tags, uint32_t *restrict keys) {
    if (tags ? !key_elements(hashing, formula, tags, keys)
             : key_block(hashing, formula, first, keys))
        return;
    for (Tag i = 0; i < TAG_BLOCK; i++)
        keys[i] = hashing_key(hashing, formula, tags ? tags[i] : first + i);
}
