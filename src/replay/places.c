// Memory operands. Whatever is reached through a pointer is keys, in the window. A word at a fixed
// address may be a value instead, such as a spilled counter, and then lies in the context.
#include "replay/recoder.h"

void places_check_general(Recoder *recoder, int number, size_t size, const char *otherwise) {
    const Kinds *kinds = &recoder->state.kinds;
    if (kinds->general_keys >> number & 1)
        recoder_need_value(recoder, recoder->state.general[number], otherwise);
    if ((kinds->murky >> number & 1) && (size > 1 || !(kinds->low_bytes >> number & 1)))
        recoder_refuse(recoder, otherwise);
}

MemoryPlace places_locate(Recoder *recoder, const ZydisDecodedOperand *operand) {
    const Decoded *decoded = &recoder->decoded;
    const ZydisDecodedOperandMem *memory = &operand->mem;
    if (decoded->info.address_width != 64 || memory->type == ZYDIS_MEMOP_TYPE_VSIB ||
        memory->segment == ZYDIS_REGISTER_FS || memory->segment == ZYDIS_REGISTER_GS ||
        !(decoded->info.attributes & ZYDIS_ATTRIB_HAS_MODRM))
        recoder_refuse(recoder, "an unusual kind of address");
    Rm rm = {.where = IN_WINDOW,
             .base = decode_general_number(memory->base),
             .index = decode_general_number(memory->index),
             .shift = memory->scale ? __builtin_ctz(memory->scale) : 0};
    uint64_t offset = (uint64_t)memory->disp.value;
    MemoryPlace place = {.size = operand->size / 8};
    if (memory->base == ZYDIS_REGISTER_RIP)
        offset += decoded->address + decoded->info.length;
    if (rm.base == RSP &&
        (recoder->state.kinds.return_address || !(recoder->frame_registers >> RSP & 1)))
        recoder_refuse(recoder, "it calls a function that is no simple copy");
    if (rm.base != NO_REGISTER && (recoder->frame_registers >> rm.base & 1) &&
        (rm.index == NO_REGISTER || rm.base == RSP)) {
        recoder->used_frame_registers |= 1 << rm.base;
        offset += recoder->entry.bits.general[rm.base];
        rm.base = NO_REGISTER;
        place.is_on_stack = true;
    }
    for (int i = 0; i < 2; i++)
        if ((i ? rm.index : rm.base) != NO_REGISTER)
            places_check_general(recoder, i ? rm.index : rm.base, 8,
                                 "an address may depend on tensor data");
    rm.displacement = (int32_t)offset;
    place.window = rm;
    place.fixed = rm.base == NO_REGISTER && rm.index == NO_REGISTER ? offset : 0;
    place.is_on_stack &= place.fixed != 0;
    return place;
}

static FixedWord *word_at(Recoder *recoder, uint64_t address) {
    MapValue *number = map_insert(&recoder->words_by_address, address);
    recoder_require(
        recoder,
        number && (number->number || list_push(&recoder->words, (FixedWord){.address = address})));
    if (number->number == 0)
        number->number = recoder->words.count;
    return &recoder->words.items[number->number - 1];
}

#define FOR_EACH_WORD(place, address)                      \
    for (uint64_t address = (place)->fixed & ~(uint64_t)3; \
         (place)->fixed && (address) < (place)->fixed + (place)->size; (address) += 4)

// A stack word that is a value at one time and keys at another is followed like a register.
static _Noreturn void contest(Recoder *recoder, uint64_t address) {
    MapValue *number = map_insert(&recoder->contested, address);
    if (!number || recoder->contested.count > MAX_CONTESTED)
        recoder_refuse(recoder, "too many stack words hold both integers and floats");
    number->number = recoder->contested.count - 1;
    recoder_begin_again(recoder);
}

_Noreturn void recoder_need_value(Recoder *recoder, Origin origin, const char *otherwise) {
    uint64_t address = origin & ~ORIGIN_OF_WORD(0);
    if (origin == NO_ORIGIN ||
        map_find(address == origin ? &recoder->integers : &recoder->contested, address))
        recoder_refuse(recoder, otherwise);
    if (address != origin)
        contest(recoder, address);
    recoder_require(recoder, map_insert(&recoder->integers, origin));
    recoder_begin_again(recoder);
}

static Holding holding_of(const Recoder *recoder, const FixedWord *word, const Kinds *kinds) {
    const MapValue *number = map_find(&recoder->contested, word->address);
    if (number)
        return kinds->contested[number->number / 32] >> 2 * (number->number % 32) & 3;
    return word->stores_key     ? HOLDS_KEY
           : word->stores_value ? HOLDS_VALUE
           : word->stores_both  ? HOLDS_BOTH
                                : HOLDS_INITIAL;
}

Holding places_holding(Recoder *recoder, const MemoryPlace *place, Origin *origin) {
    bool has_keys = !place->fixed;
    bool has_values = false;
    *origin = NO_ORIGIN;
    FOR_EACH_WORD (place, address) {
        const FixedWord *word = word_at(recoder, address);
        Holding holding = holding_of(recoder, word, &recoder->state.kinds);
        if (holding == HOLDS_INITIAL) {
            Word initial = machine_peek(recoder->machine, address);
            holding = word_is_dynamic(&initial) || initial.count ? HOLDS_KEY : HOLDS_BOTH;
        }
        if (holding == HOLDS_KEY)
            *origin = word->origin        ? word->origin
                      : word->stores_both ? ORIGIN_OF_WORD(address)
                                          : NO_ORIGIN;
        has_keys |= holding == HOLDS_KEY;
        has_values |= holding == HOLDS_VALUE;
        if (holding == HOLDS_VALUE && word->is_partial && place->size > 1)
            recoder_refuse(recoder, "it reads more of a stack word than it has written");
    }
    if (has_keys && has_values)
        recoder_need_value(recoder, *origin, "it mixes integers and floats in one vector");
    return has_keys ? HOLDS_KEY : has_values ? HOLDS_VALUE : HOLDS_BOTH;
}

static Rm value_place(Recoder *recoder, const MemoryPlace *place) {
    uint64_t within = place->fixed % VALUE_PAGE_BYTES;
    uint64_t page = place->fixed - within;
    size_t number = 0;
    while (number < recoder->value_pages.count && recoder->value_pages.items[number] != page)
        number++;
    if (number == VALUE_PAGES || within + place->size > VALUE_PAGE_BYTES)
        recoder_refuse(recoder, "its integers lie too far apart");
    if (number == recoder->value_pages.count) {
        uint8_t *values = recoder->initial_values[number];
        if (machine_read_bytes(recoder->machine, page, values, VALUE_PAGE_BYTES) !=
            VALUE_PAGE_BYTES)
            recoder_refuse(recoder, "it comes to memory that is not there yet");
        recoder_require(recoder, list_push(&recoder->value_pages, page));
        memcpy(recoder->context->values[number], values, VALUE_PAGE_BYTES);
        // The window must have the word too, to show whether a pointer reaches it.
        recoder_require(recoder, footprint_reach(recoder->footprint, (uint32_t)page));
    }
    return in_context(offsetof(Context, values) + number * VALUE_PAGE_BYTES + within);
}

void places_note_scalars(Recoder *recoder, const Tag *tags, size_t count) {
    for (size_t i = 0; i < count; i++)
        if (tag_is_dynamic(tags[i]) ||
            (tags[i] != TAG_ZERO &&
             formula_bits(recoder->formula, tags[i]) != formula_bits(recoder->formula, tags[0])))
            return;
    for (size_t i = 0; i < count; i++)
        recoder_require(recoder, map_insert(&recoder->scalars, tags[i]));
}

Rm places_load(Recoder *recoder, const MemoryPlace *place, bool as_value) {
    Tag tags[VECTOR_LANES + 1] = {0};
    size_t count = 0;
    if (!as_value && (place->size % 4 != 0 || place->fixed % 4 != 0))
        recoder_refuse(recoder, "it reads parts of words");
    FOR_EACH_WORD (place, address) {
        FixedWord *word = word_at(recoder, address);
        *(as_value ? &word->loads_value : &word->loads_key) = true;
        if (as_value || word->stores_key || word->stores_both)
            continue;
        Word initial = machine_peek(recoder->machine, address);
        tags[count++] = word_settle(recoder->formula, &initial);
    }
    places_note_scalars(recoder, tags, count);
    return as_value ? value_place(recoder, place) : place->window;
}

Rm places_store(Recoder *recoder, const MemoryPlace *place, Holding holding, Origin origin) {
    if (holding == HOLDS_KEY && (place->size % 4 != 0 || place->fixed % 4 != 0))
        recoder_refuse(recoder, "it writes parts of words");
    FOR_EACH_WORD (place, address) {
        FixedWord *word = word_at(recoder, address);
        const MapValue *number = map_find(&recoder->contested, address);
        bool conflicts = holding == HOLDS_KEY
                             ? word->stores_value || word->loads_value
                             : holding == HOLDS_VALUE && (word->stores_key || word->loads_key);
        if (conflicts && !number)
            contest(recoder, address);
        word->stores_key |= holding == HOLDS_KEY;
        word->stores_value |= holding == HOLDS_VALUE;
        word->stores_both |= holding == HOLDS_BOTH;
        word->is_partial = place->size < 4;
        word->origin = origin;
        if (!number)
            continue;
        uint64_t *bits = &recoder->state.kinds.contested[number->number / 32];
        unsigned shift = 2 * (number->number % 32);
        *bits = (*bits & ~((uint64_t)3 << shift)) | (uint64_t)holding << shift;
    }
    return holding == HOLDS_KEY ? place->window : value_place(recoder, place);
}

Rm places_literal(Recoder *recoder, uint32_t bits) {
    Tag tag = formula_literal(recoder->formula, bits);
    size_t number = 0;
    while (number < recoder->literals.count && recoder->literals.items[number] != tag)
        number++;
    if (number == MAX_LITERALS)
        recoder_refuse(recoder, "it stores too many different numbers");
    recoder_require(recoder,
                    number < recoder->literals.count || list_push(&recoder->literals, tag));
    recoder->context->literal_keys[number] = tag;
    return in_context(offsetof(Context, literal_keys) + number * sizeof(uint32_t));
}

void places_finish(Recoder *recoder, const Kinds *kinds) {
    for (size_t i = 0; i < recoder->words.count; i++) {
        const FixedWord *word = &recoder->words.items[i];
        FootPage *page = footprint_page(recoder->footprint, word->address);
        size_t index = word->address % PAGE_BYTES / 4;
        bool is_value = holding_of(recoder, word, kinds) == HOLDS_VALUE;
        if (!page || (!word->loads_value && !is_value))
            continue;
        Tag after = page->after ? page->after[index] : foot_tag_before(page, index);
        if (word->loads_value && !word->stores_key &&
            after != tiles_tag_before(recoder, page, word->address) &&
            (!word->stores_both || tag_is_dynamic(after)))
            recoder_refuse(recoder, "a pointer reaches one of its integers");
        recoder_require(recoder, !is_value || footprint_will_change(page));
        if (is_value)
            page->after[index] = TAG_UNNAMED;
    }
}
