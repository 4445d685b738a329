#include "replay/keys.h"

#include "replay/hashing.h"
#include "support/vectorised.h"

#define WITHOUT_ADDRESS ((uint64_t)1 << 60)

const Ordinals ALL_ELEMENTS = {WITHOUT_ADDRESS + FIRST_ELEMENT, WITHOUT_ADDRESS + FIRST_NODE};

uint64_t ordinal_of(const Formula *formula, Tag tag) {
    uint64_t address = formula_address(formula, tag);
    return address ? address / 4 : WITHOUT_ADDRESS + tag;
}

void ordinals_read(Machine *machine, Ordinals range, Tag *tags) {
    const Formula *formula = machine_formula(machine);
    for (uint64_t at = range.begin, count; at < range.end; at += count, tags += count) {
        size_t skip = at % PAGE_WORDS;
        count = (uint64_t)min_of(PAGE_WORDS - (int64_t)skip, (int64_t)(range.end - at));
        Tag page[PAGE_WORDS];
        Tag first = (Tag)(at - skip);
        bool is_there =
            at >= WITHOUT_ADDRESS || machine_get_page(machine, 4 * (at - skip), &first, page);
        for (size_t i = 0; is_there && first && i < count; i++)
            tags[i] = first + (Tag)(skip + i);
        for (size_t i = 0; (!is_there || !first) && i < count; i++)
            tags[i] =
                is_there && at < WITHOUT_ADDRESS && ordinal_of(formula, page[skip + i]) == at + i
                    ? page[skip + i]
                    : TAG_ZERO;
    }
}

static bool is_of_elements(const Keying *keying) {
    return keying->range.begin >= ALL_ELEMENTS.begin;
}

static bool is_other(const Keying *keying, uint64_t ordinal) {
    for (size_t i = 0; i < keying->other_count; i++)
        if (ordinals_hold(keying->others[i], ordinal))
            return true;
    return false;
}

uint32_t key_of(const Keying *keying, const Formula *formula, Tag tag) {
    if (keying->kind == KEY_SCRAMBLED)
        return scrambled_key(tag);
    if (keying->kind == KEY_HASHED)
        return hashing_key(keying->hashing, formula, tag);
    if (tag_is_node(tag) || tag == TAG_ZERO)
        return tag == TAG_ZERO ? 0 : KEY_OF_NODE;
    uint64_t ordinal = ordinal_of(formula, tag);
    if (!ordinals_hold(keying->range, ordinal) || is_other(keying, ordinal))
        return 0;
    return FIRST_KEY + (keying->kind == KEY_BY_RANK ? (uint32_t)(ordinal - keying->range.begin)
                                                    : (uint32_t)(keying->range.end - 1 - ordinal));
}

// The same as key_of for all but the constants that may get a key. This is the bulk of the work
// on a small layer, so it has no branches.
VECTORISED static void key_elements(const Keying *keying, const Tag *restrict tags,
                                    uint32_t *restrict keys) {
    Tag first = (Tag)keying->range.begin;
    uint32_t size =
        is_of_elements(keying) ? (uint32_t)(keying->range.end - keying->range.begin) : 0;
    bool reverses = keying->kind == KEY_BY_REVERSE_RANK;
    uint32_t base = FIRST_KEY + (reverses ? size : 0);
    uint32_t flips = reverses ? UINT32_MAX : 0;
    for (size_t i = 0; i < TAG_BLOCK; i++) {
        uint32_t rank = tags[i] - first;
        keys[i] =
            (rank < size ? base + (rank ^ flips) : 0) | (tag_is_node(tags[i]) ? KEY_OF_NODE : 0);
    }
    for (size_t k = 0; is_of_elements(keying) && k < keying->other_count; k++) {
        Tag other = (Tag)keying->others[k].begin;
        uint32_t other_size = (uint32_t)(keying->others[k].end - keying->others[k].begin);
        for (size_t i = 0; i < TAG_BLOCK; i++)
            keys[i] = tags[i] - other < other_size ? 0 : keys[i];
    }
}

static bool splits_page(Ordinals range, uint64_t first) {
    return range.begin - first - 1 < TAG_BLOCK - 1 || range.end - first - 1 < TAG_BLOCK - 1;
}

// As a rule the keys of a block of constants count up, or are all the same.
static BlockKeys keys_of_block(const Keyer *keyer, Tag first) {
    const Keying *keying = keyer->keying;
    uint64_t ordinal = ordinal_of(keyer->formula, first);
    bool is_regular = !keyer->formula->constants.items[first / TAG_BLOCK].expressions &&
                      !splits_page(keying->range, ordinal);
    for (size_t i = 0; i < keying->other_count; i++)
        is_regular &= !splits_page(keying->others[i], ordinal);
    uint32_t key = key_of(keying, keyer->formula, first);
    return (BlockKeys){first, key, key != 0, is_regular && first != 0};
}

VECTORISED static void key_plain_page(const Keyer *keyer, Tag first, uint32_t *keys) {
    BlockKeys block = keys_of_block(keyer, first);
    for (Tag i = 0; block.is_regular && i < TAG_BLOCK; i++)
        keys[i] = block.key + block.step * i;
    for (Tag i = 0; !block.is_regular && i < TAG_BLOCK; i++)
        keys[i] = key_of(keyer->keying, keyer->formula, first + i);
}

static void key_constants(Keyer *keyer, const Tag *tags, uint32_t *keys) {
    for (size_t i = 0; i < TAG_BLOCK; i++) {
        Tag tag = tags[i];
        if (tag == TAG_ZERO || tag_is_dynamic(tag))
            continue;
        BlockKeys *block = &keyer->recent[tag / TAG_BLOCK % COUNT_OF(keyer->recent)];
        if (block->first != tag - tag % TAG_BLOCK)
            *block = keys_of_block(keyer, tag - tag % TAG_BLOCK);
        keys[i] = block->is_regular             ? block->key + block->step * (tag % TAG_BLOCK)
                  : i > 0 && tag == tags[i - 1] ? keys[i - 1]
                                                : key_of(keyer->keying, keyer->formula, tag);
    }
}

VECTORISED void keys_of_page(Keyer *keyer, Tag first, const Tag *tags, uint32_t *restrict keys) {
    const Keying *keying = keyer->keying;
    if (keying->kind == KEY_SCRAMBLED) {
        for (Tag i = 0; i < TAG_BLOCK; i++)
            keys[i] = scrambled_key(tags ? tags[i] : first + i);
        return;
    }
    if (keying->kind == KEY_HASHED) {
        hashing_keys_of_page(keying->hashing, keyer->formula, first, tags, keys);
        return;
    }
    if (!tags) {
        key_plain_page(keyer, first, keys);
        return;
    }
    key_elements(keying, tags, keys);
    if (is_of_elements(keying))
        return;
    int32_t highest = 0;
    for (size_t i = 0; i < TAG_BLOCK; i++)
        highest = (int32_t)tags[i] > highest ? (int32_t)tags[i] : highest;
    if (highest > 0)
        key_constants(keyer, tags, keys);
}

VECTORISED bool keys_decode(const Keying *keying, uint32_t *keys, size_t count) {
    bool reverses = keying->kind == KEY_BY_REVERSE_RANK;
    Tag origin =
        !is_of_elements(keying) ? 0 : (Tag)(reverses ? keying->range.end : keying->range.begin);
    uint32_t flips = reverses ? UINT32_MAX : 0;
    uint32_t excess_bits = 0;
    for (size_t i = 0; i < count; i++) {
        uint32_t rank = keys[i] - FIRST_KEY;
        excess_bits |= rank & ~(uint32_t)(MOST_KEYS - 1);
        keys[i] = origin + (rank ^ flips);
    }
    return excess_bits == 0;
}
