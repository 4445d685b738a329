// A runtime may call a kernel once for each tile of a tensor. All those runs of its nest are then
// replayed as one. The interpreter walks from each to the next, on the side, and the replays only
// repeat what that did to the registers and to memory.
#include "replay/recoder.h"
#include "shadow/aside.h"

enum { MAX_TILES = 1 << 15 };

static const FixedWord *fixed_word(const Recoder *recoder, uint64_t address) {
    const MapValue *number = map_find(&recoder->words_by_address, address);
    return number ? &recoder->words.items[number->number - 1] : NULL;
}

Tag tiles_tag_before(const Recoder *recoder, const FootPage *page, uint64_t address) {
    const MapValue *walked = map_find(&recoder->walked, address);
    return walked ? (Tag)walked->number : foot_tag_before(page, address % PAGE_BYTES / 4);
}

static bool is_unchanged(const Recoder *recoder, uint64_t address) {
    const FootPage *page = footprint_page(recoder->footprint, address);
    return !page || *window_words(recoder->footprint->windows[0], address) ==
                        tiles_tag_before(recoder, page, address);
}

// The interpreter's memory lacks all that the nest has written.
static bool may_read(void *context, uint64_t address) {
    const FixedWord *word = fixed_word(context, address);
    return !(word && word->stores_value) && is_unchanged(context, address);
}

static bool note_store(void *context, uint64_t address, uint32_t bits, Tag tag) {
    Recoder *recoder = context;
    return list_push(&recoder->tile_words, (TileWord){address, bits, tag});
}

void tiles_put_value(const Recoder *recoder, const TileWord *word, Context *context) {
    uint64_t within = word->address % VALUE_PAGE_BYTES;
    for (size_t i = 0; i < recoder->value_pages.count; i++)
        if (recoder->value_pages.items[i] == word->address - within)
            memcpy(context->values[i] + within, &word->bits, sizeof word->bits);
}

// What has been translated must hold for the new word too. A contested one begins afresh.
static void take_word(Recoder *recoder, const TileWord *word, Kinds *kinds) {
    const FixedWord *fixed = fixed_word(recoder, word->address);
    if (fixed && fixed->loads_value &&
        (tag_is_dynamic(word->tag) ||
         (!fixed->stores_key && !fixed->stores_both && !is_unchanged(recoder, word->address))))
        recoder_refuse(recoder, "tensor data reaches one of its integers");
    const MapValue *number = map_find(&recoder->contested, word->address);
    if (number)
        kinds->contested[number->number / 32] &= ~((uint64_t)3 << 2 * (number->number % 32));
    MapValue *walked = map_insert(&recoder->walked, word->address);
    recoder_require(recoder,
                    walked && footprint_reach(recoder->footprint, (uint32_t)word->address));
    walked->number = *window_words(recoder->footprint->windows[0], word->address) = word->tag;
    tiles_put_value(recoder, word, recoder->context);
}

static void check_frame_registers(Recoder *recoder, const TaggedRegisters *next) {
    for (int i = 0; i < GENERAL_COUNT; i++) {
        if (next->bits.general[i] == recoder->entry.bits.general[i] &&
            !tag_is_dynamic(next->general[i][0] | next->general[i][1]))
            continue;
        recoder->frame_registers &= ~(1 << i);
        if (recoder->used_frame_registers >> i & 1)
            recoder_begin_again(recoder);
    }
}

static void take_entry(Recoder *recoder, const TaggedRegisters *entry) {
    State *state = &recoder->entry_state;
    recoder->entry = *entry;
    *state = (State){.kinds.flags = entry->dynamic_flags};
    for (int i = 0; i < GENERAL_COUNT; i++)
        state->kinds.general_keys |= tag_is_dynamic(entry->general[i][0] | entry->general[i][1])
                                     << i;
    for (int i = 0; i < VECTOR_COUNT; i++) {
        Tag all = 0;
        for (int lane = 0; lane < VECTOR_LANES; lane++)
            all |= entry->vector[i][lane];
        state->vectors[i] = tag_is_dynamic(all) ? NO_ORIGIN : ORIGIN_OF_VECTOR(i);
        state->kinds.vector_keys |=
            (tag_is_dynamic(all) || !map_find(&recoder->integers, ORIGIN_OF_VECTOR(i))) << i;
    }
}

static const Version *add_tile(Recoder *recoder) {
    const Version *version = blocks_enter(recoder, recoder->entry.bits.rip, &recoder->entry_state);
    recoder_require(
        recoder,
        list_push(&recoder->tiles, (Tile){recoder->entry, recoder->entry_state.kinds,
                                          recoder->tile_words.count, version->starts[PASS_CODE]}));
    return version;
}

const Version *tiles_begin(Recoder *recoder, const TaggedRegisters *entry) {
    recoder->tiles.count = recoder->tile_words.count = recoder->tile_ends.count = 0;
    map_free(&recoder->walked);
    take_entry(recoder, entry);
    for (int i = 0; i < VECTOR_COUNT; i++)
        places_note_scalars(recoder, entry->vector[i], VECTOR_LANES / 2);
    return add_tile(recoder);
}

const Version *tiles_next(Recoder *recoder, const Exit *exit, uint64_t turns) {
    // Translating may move the exit.
    Kinds left = exit->state.kinds;
    if (recoder->tiles.count > 1 && exit->address != recoder->tile_exit)
        recoder_refuse(recoder, "its tiles end in different places");
    recoder->tile_exit = exit->address;
    recoder_require(recoder, list_push(&recoder->tile_ends, turns));
    AsideWalk walk = {.from = exit->address,
                      .to = {recoder->entry.bits.rip, recoder->entry.bits.general[RSP]},
                      .highest_stack = recoder->highest_stack,
                      .general = recoder->context->general,
                      .hidden = left.general_keys | left.murky,
                      .may_read = may_read,
                      .note_store = note_store,
                      .context = recoder};
    size_t first_word = recoder->tile_words.count;
    if (recoder->highest_stack == 0 || !machine_walk_aside(recoder->machine, &walk))
        return NULL;
    if (recoder->tiles.count == MAX_TILES)
        recoder_refuse(recoder, "it has too many tiles");
    TaggedRegisters next;
    machine_get_registers(recoder->machine, &next);
    check_frame_registers(recoder, &next);
    take_entry(recoder, &next);
    Kinds *kinds = &recoder->entry_state.kinds;
    memcpy(kinds->contested, left.contested, sizeof left.contested);
    for (size_t i = first_word; i < recoder->tile_words.count; i++)
        take_word(recoder, &recoder->tile_words.items[i], kinds);
    return add_tile(recoder);
}

static bool differ(const Formula *formula, Tag a, Tag b) {
    return !tag_is_dynamic(a | b) && formula_bits(formula, a) != formula_bits(formula, b);
}

static Tag first_tag(const Recoder *recoder, uint64_t address) {
    const FootPage *page = footprint_page(recoder->footprint, address);
    return page ? foot_tag_before(page, address % PAGE_BYTES / 4) : TAG_ZERO;
}

// Gathers the constants of each place that has different ones in different tiles, such as a bias.
static bool find_varying(const Recoder *recoder, Map *tags) {
    const TileWord *words = recoder->tile_words.items;
    const Tile *tiles = recoder->tiles.items;
    Map places = {0};
    bool ok = true;
    for (size_t i = 0; ok && i < recoder->tile_words.count; i++)
        ok = !differ(recoder->formula, words[i].tag, first_tag(recoder, words[i].address)) ||
             (map_insert(&places, words[i].address) &&
              map_insert(tags, first_tag(recoder, words[i].address)));
    for (size_t i = 0; ok && i < recoder->tile_words.count; i++)
        ok = !map_find(&places, words[i].address) || map_insert(tags, words[i].tag);
    map_free(&places);
    for (size_t t = 1; t < recoder->tiles.count; t++)
        for (int i = 0; i < VECTOR_COUNT; i++)
            for (int lane = 0; ok && lane < VECTOR_LANES; lane++)
                ok = !differ(recoder->formula, tiles[t].entry.vector[i][lane],
                             tiles[0].entry.vector[i][lane]) ||
                     map_insert(tags, tiles[0].entry.vector[i][lane]);
    return ok;
}

static void drop_varying_scalars(Recoder *recoder) {
    Map varying = {0};
    Map all = recoder->scalars;
    recoder->scalars = (Map){0};
    bool ok = find_varying(recoder, &varying);
    for (size_t i = 0; ok && i < all.capacity; i++)
        ok = !all.entries[i].used || map_find(&varying, all.entries[i].key) ||
             map_insert(&recoder->scalars, all.entries[i].key);
    map_free(&varying);
    map_free(&all);
    recoder_require(recoder, ok);
}

void tiles_finish(Recoder *recoder) {
    if (recoder->tiles.count > 1)
        drop_varying_scalars(recoder);
    for (size_t i = 0; i < recoder->tile_words.count; i++) {
        const TileWord *word = &recoder->tile_words.items[i];
        FootPage *page = footprint_page(recoder->footprint, word->address);
        if (!page || tag_is_dynamic(word->tag) || !is_unchanged(recoder, word->address) ||
            word->tag != tiles_tag_before(recoder, page, word->address))
            continue;
        recoder_require(recoder, footprint_will_change(page));
        page->after[word->address % PAGE_BYTES / 4] = TAG_UNNAMED;
    }
}
