// A runtime may call a kernel once for each tile of a tensor. All those runs of its nest are then
// replayed as one. The interpreter walks from each to the next, on the side, and the replays only
// repeat what that did to the registers and to memory.
#include "replay/tracer.h"
#include "shadow/aside.h"

enum { MAX_TILES = 1 << 15 };

Tag tiles_tag_before(const Replay *replay, uint64_t address) {
    const MapValue *walked = map_find(&replay->walked, address);
    return walked ? (Tag)walked->number : footprint_tag_before(&replay->footprint, address);
}

static bool is_unchanged(const Replay *replay, uint64_t address) {
    return !footprint_page(&replay->footprint, address) ||
           *tag_in_trace(replay, address) == tiles_tag_before(replay, address);
}

// The interpreter's memory lacks all that the nest has written.
static bool may_read(void *owner, uint64_t address) {
    const Replay *replay = owner;
    const FixedWord *word = words_find(&replay->translator, address);
    return !(word && word->stores_value) && is_unchanged(replay, address);
}

static bool note_store(void *context, uint64_t address, uint32_t bits, Tag tag) {
    Replay *replay = context;
    return list_push(&replay->tile_words, (TileWord){address, bits, tag});
}

void tiles_put_value(const Replay *replay, const TileWord *word, Context *context) {
    uint64_t within = word->address % VALUE_PAGE_BYTES;
    for (size_t i = 0; i < replay->translator.value_pages.count; i++)
        if (replay->translator.value_pages.items[i] == word->address - within)
            memcpy(context->values[i] + within, &word->bits, sizeof word->bits);
}

// What has been translated must hold for the new word too. A reused one begins afresh.
static void take_word(Replay *replay, const TileWord *word, Holdings *holdings) {
    Translator *translator = &replay->translator;
    const FixedWord *fixed = words_find(translator, word->address);
    if (fixed && fixed->loads_value &&
        (tag_is_dynamic(word->tag) ||
         (!fixed->stores_key && !fixed->stores_both && !is_unchanged(replay, word->address))))
        translator_refuse(translator, "tensor data reaches one of its integers");
    const MapValue *number = map_find(&translator->reused_words, word->address);
    if (number)
        holdings->reused_words[number->number] = HOLDS_INITIAL;
    MapValue *walked = map_insert(&replay->walked, word->address);
    translator_require(translator,
                       walked && footprint_reach(&replay->footprint, (uint32_t)word->address));
    walked->number = *tag_in_trace(replay, word->address) = word->tag;
    tiles_put_value(replay, word, translator->context);
}

static void add_tile(Replay *replay, const TaggedRegisters *entry, BlockState *state) {
    Translator *translator = &replay->translator;
    Holdings *holdings = &state->holdings;
    for (int i = 0; i < GENERAL_COUNT; i++) {
        bool is_key = tag_is_dynamic(entry->general[i][0] | entry->general[i][1]);
        if (is_key || entry->bits.general[i] != translator->frame[i])
            general_set(translator, state, i, 64, is_key, NO_ORIGIN);
    }
    holdings->flag_keys = entry->dynamic_flags;
    for (int row = 0; row < LANE_REGISTERS; row++) {
        Tag all = 0;
        for (int lane = 0; lane < REGISTER_LANES; lane++) {
            all |= entry->vector[row][lane];
            if (entry->vector[row][lane] && 4 * lane >= translator->live_vector_bytes)
                translator->live_vector_bytes = sizeof(Lanes);
        }
        bool may_be_floats =
            row < VECTOR_REGISTERS && !map_find(&translator->integers, ORIGIN_OF_VECTOR(row));
        state->vectors[row] = tag_is_dynamic(all) ? NO_ORIGIN : ORIGIN_OF_VECTOR(row);
        holdings->vector_keys |= (uint64_t)(tag_is_dynamic(all) || may_be_floats) << row;
    }
    size_t start = blocks_enter(translator, entry->bits.rip, state);
    translator_require(
        translator,
        list_push(&replay->tiles, (Tile){*entry, *holdings, replay->tile_words.count, start}));
}

void tiles_begin(Replay *replay) {
    replay->tiles.count = replay->tile_words.count = replay->tile_ends.count = 0;
    map_free(&replay->walked);
    // Only the lowest 16 bytes are sure to be set by a broadcast.
    for (int row = 0; row < VECTOR_REGISTERS; row++)
        words_note_scalars(&replay->translator, replay->first_entry.vector[row], 4);
    add_tile(replay, &replay->first_entry, &(BlockState){0});
}

bool tiles_next(Replay *replay, const Exit *exit, uint64_t turns) {
    Translator *translator = &replay->translator;
    const Holdings *left = &exit->state.holdings;
    const Registers *start = &replay->first_entry.bits;
    if (replay->tiles.count > 1 && exit->address != replay->tile_exit)
        translator_refuse(translator, "its tiles end in different places");
    replay->tile_exit = exit->address;
    translator_require(translator, list_push(&replay->tile_ends, turns));
    AsideWalk walk = {.from = exit->address,
                      .to = {start->rip, start->general[STACK_POINTER]},
                      .highest_stack = replay->highest_stack,
                      .general = translator->context->general,
                      .hidden = left->general_keys | left->unreadable,
                      .is_extended = translator->used.vector_bytes == sizeof(Lanes),
                      .may_read = may_read,
                      .note_store = note_store,
                      .context = replay};
    size_t first_word = replay->tile_words.count;
    if (replay->highest_stack == 0 || !machine_walk_aside(replay->machine, &walk))
        return false;
    if (replay->tiles.count == MAX_TILES)
        translator_refuse(translator, "it has too many tiles");
    TaggedRegisters next;
    machine_get_registers(replay->machine, &next);
    BlockState state = {0};
    memcpy(state.holdings.reused_words, left->reused_words, sizeof left->reused_words);
    for (size_t i = first_word; i < replay->tile_words.count; i++)
        take_word(replay, &replay->tile_words.items[i], &state.holdings);
    add_tile(replay, &next, &state);
    return true;
}

static bool differ(const Formula *formula, Tag a, Tag b) {
    return !tag_is_dynamic(a | b) && formula_bits(formula, a) != formula_bits(formula, b);
}

static void unmark_scalar(Replay *replay, Tag tag) {
    MapValue *is_scalar = map_find(&replay->translator.scalars, tag);
    if (is_scalar)
        is_scalar->number = false;
}

// A word or a register that has different constants in different tiles, such as a bias, holds no
// scalars.
static void unmark_varying_scalars(Replay *replay) {
    const TileWord *words = replay->tile_words.items;
    const Tile *tiles = replay->tiles.items;
    Map varying = {0};
    bool ok = true;
    for (size_t i = 0; ok && i < replay->tile_words.count; i++) {
        Tag first = footprint_tag_before(&replay->footprint, words[i].address);
        if (differ(replay->formula, words[i].tag, first) &&
            (ok = map_insert(&varying, words[i].address)))
            unmark_scalar(replay, first);
    }
    for (size_t i = 0; i < replay->tile_words.count; i++)
        if (map_find(&varying, words[i].address))
            unmark_scalar(replay, words[i].tag);
    map_free(&varying);
    translator_require(&replay->translator, ok);
    for (size_t t = 1; t < replay->tiles.count; t++)
        for (int i = 0; i < VECTOR_REGISTERS; i++)
            for (int lane = 0; lane < REGISTER_LANES; lane++)
                if (differ(replay->formula, tiles[t].entry.vector[i][lane],
                           tiles[0].entry.vector[i][lane]))
                    unmark_scalar(replay, tiles[0].entry.vector[i][lane]);
}

void tiles_finish(Replay *replay) {
    unmark_varying_scalars(replay);
    FOR_EACH (const TileWord *, word, &replay->tile_words) {
        FootprintPage *page = footprint_page(&replay->footprint, word->address);
        if (!page || tag_is_dynamic(word->tag) || !is_unchanged(replay, word->address) ||
            word->tag != tiles_tag_before(replay, word->address))
            continue;
        translator_require(&replay->translator, footprint_will_change(page));
        page->after[word->address % PAGE_BYTES / 4] = TAG_UNNAMED;
    }
}
