// Memory operands. Whatever is reached through a pointer is keys, in the window. A word at a fixed
// address may be a value instead, such as a spilled counter, and then lies in the context.
#include "replay/translate/translator.h"

const FixedWord *words_find(const Translator *translator, uint64_t address) {
    const MapValue *number = map_find(&translator->words_by_address, address);
    return number ? &translator->words.items[number->number - 1] : NULL;
}

void words_locate(Translator *translator) {
    const Effect *effect = &translator->effect;
    Addressing given = effect->addressing;
    if (effect->is_irregular || given.segment)
        translator_refuse(translator, "an unusual kind of address");
    bool is_indexed = given.index != UNUSED_REGISTER;
    bool is_in_frame =
        given.base != UNUSED_REGISTER && (translator->frame_registers >> given.base & 1);
    if (given.base == STACK_POINTER && (translator->state.holdings.return_address || !is_in_frame))
        translator_refuse(translator, CALLS_FUNCTION);
    uint64_t offset = (uint64_t)given.displacement;
    if (is_in_frame && (!is_indexed || given.base == STACK_POINTER)) {
        translator->used.frame_registers |= 1U << given.base;
        offset += translator->frame[given.base];
        given.base = UNUSED_REGISTER;
    }
    Location window = {IN_WINDOW, .base = given.base,
                       given.index_size ? UNUSED_REGISTER : given.index, given.shift,
                       (int32_t)offset};
    general_need_value(translator, window.base, 8, STEERS_ADDRESS);
    general_need_value(translator, window.index, 8, STEERS_ADDRESS);
    uint64_t fixed = given.base == UNUSED_REGISTER && !is_indexed ? offset : 0;
    translator->access =
        (MemoryAccess){window, fixed, is_in_frame && fixed, effect->operands[effect->memory].size};
}

static bool is_constant(const Translator *translator, uint64_t address) {
    Word word = machine_peek(translator->machine, address);
    return !word_is_dynamic(&word) && word.count == 0;
}

static FixedWord *word_at(Translator *translator, uint64_t address) {
    MapValue *number = map_insert(&translator->words_by_address, address);
    translator_require(translator, number);
    if (number->number == 0) {
        FixedWord word = {address, .key_bytes = is_constant(translator, address) ? 0 : 15};
        translator_require(translator, list_push(&translator->words, word));
        number->number = translator->words.count;
    }
    return &translator->words.items[number->number - 1];
}

#define FOR_EACH_WORD(access, address)                      \
    for (uint64_t address = (access)->fixed & ~(uint64_t)3; \
         (access)->fixed && (address) < (access)->fixed + (access)->size; (address) += 4)

// A bit for each byte of the word at `address` that the access covers.
static uint8_t bytes_within(const MemoryAccess *access, uint64_t address) {
    uint8_t bytes = 0;
    for (uint64_t i = 0; i < 4; i++)
        bytes |= (address + i - access->fixed < access->size) << i;
    return bytes;
}

// A compiler may reuse a stack word, for a value at one time and for keys at another. Such a word
// is followed like a register, from the next try on.
static _Noreturn void note_reuse(Translator *translator, uint64_t address) {
    MapValue *number = map_insert(&translator->reused_words, address);
    if (!number || translator->reused_words.count > MAX_REUSED_WORDS)
        translator_refuse(translator, "too many stack words hold both integers and floats");
    number->number = translator->reused_words.count - 1;
    translator_refuse(translator, NULL);
}

_Noreturn void words_need_value(Translator *translator, Origin origin, const char *otherwise) {
    uint64_t address = origin & ~ORIGIN_OF_WORD(0);
    if (origin == NO_ORIGIN ||
        map_find(address == origin ? &translator->integers : &translator->reused_words, address))
        translator_refuse(translator, otherwise);
    if (address != origin)
        note_reuse(translator, address);
    translator_require(translator, map_insert(&translator->integers, origin));
    translator_refuse(translator, NULL);
}

Holding words_held(const Translator *translator, const FixedWord *word, const Holdings *holdings) {
    const MapValue *number = map_find(&translator->reused_words, word->address);
    if (number)
        return holdings->reused_words[number->number];
    return word->stores_key     ? HOLDS_KEY
           : word->stores_value ? HOLDS_VALUE
           : word->stores_both  ? HOLDS_BOTH
                                : HOLDS_INITIAL;
}

Holding words_holding(Translator *translator, Origin *origin) {
    const MemoryAccess *access = &translator->access;
    bool has_keys = !access->fixed;
    bool has_values = false;
    *origin = NO_ORIGIN;
    FOR_EACH_WORD (access, address) {
        const FixedWord *word = word_at(translator, address);
        Holding holding = words_held(translator, word, &translator->state.holdings);
        if (holding == HOLDS_INITIAL)
            holding = is_constant(translator, address) ? HOLDS_BOTH : HOLDS_KEY;
        if (holding == HOLDS_KEY)
            *origin = word->origin        ? word->origin
                      : word->stores_both ? ORIGIN_OF_WORD(address)
                                          : NO_ORIGIN;
        has_keys |= holding == HOLDS_KEY;
        has_values |= holding == HOLDS_VALUE;
        if (holding == HOLDS_VALUE && (word->key_bytes & bytes_within(access, address)))
            translator_refuse(translator, "it reads more of a stack word than it has written");
    }
    if (has_keys && has_values)
        words_need_value(translator, *origin, "it mixes integers and floats in one vector");
    return has_keys ? HOLDS_KEY : has_values ? HOLDS_VALUE : HOLDS_BOTH;
}

static Location value_location(Translator *translator, const MemoryAccess *access) {
    uint64_t within = access->fixed % VALUE_PAGE_BYTES;
    uint64_t page = access->fixed - within;
    size_t number = 0;
    while (number < translator->value_pages.count && translator->value_pages.items[number] != page)
        number++;
    if (number == VALUE_PAGES || within + access->size > VALUE_PAGE_BYTES)
        translator_refuse(translator, "its integers lie too far apart");
    if (number == translator->value_pages.count) {
        uint8_t *values = translator->initial_values[number];
        if (machine_read_bytes(translator->machine, page, values, VALUE_PAGE_BYTES) !=
            VALUE_PAGE_BYTES)
            translator_refuse(translator, "it comes to memory that is not there yet");
        translator_require(translator, list_push(&translator->value_pages, page));
        memcpy(translator->context->values[number], values, VALUE_PAGE_BYTES);
    }
    return CONTEXT(values[number][within]);
}

void words_note_scalars(Translator *translator, const Tag *tags, size_t count) {
    const Formula *formula = translator->formula;
    for (size_t i = 0; i < count; i++)
        if (tag_is_dynamic(tags[i]) || (tags[i] != TAG_ZERO && formula_bits(formula, tags[i]) !=
                                                                   formula_bits(formula, tags[0])))
            return;
    for (size_t i = 0; i < count; i++) {
        MapValue *is_scalar = map_insert(&translator->scalars, tags[i]);
        translator_require(translator, is_scalar);
        is_scalar->number = true;
    }
}

static bool has_whole_words(const MemoryAccess *access) {
    return access->size % 4 == 0 && access->fixed % 4 == 0;
}

Location words_load(Translator *translator, bool as_value) {
    const MemoryAccess *access = &translator->access;
    Tag unwritten[REGISTER_LANES] = {0};
    size_t count = 0;
    if (!as_value && !has_whole_words(access))
        translator_refuse(translator, "it reads parts of words");
    FOR_EACH_WORD (access, address) {
        FixedWord *word = word_at(translator, address);
        *(as_value ? &word->loads_value : &word->loads_key) = true;
        if (as_value || word->stores_key || word->stores_both)
            continue;
        Word initial = machine_peek(translator->machine, address);
        unwritten[count++] = word_settle(translator->formula, &initial);
    }
    words_note_scalars(translator, unwritten, count);
    return as_value ? value_location(translator, access) : access->window;
}

Location words_store(Translator *translator, Holding holding, Origin origin) {
    const MemoryAccess *access = &translator->access;
    if (holding == HOLDS_KEY && !has_whole_words(access))
        translator_refuse(translator, "it writes parts of words");
    FOR_EACH_WORD (access, address) {
        FixedWord *word = word_at(translator, address);
        const MapValue *number = map_find(&translator->reused_words, address);
        bool conflicts = holding == HOLDS_KEY
                             ? word->stores_value || word->loads_value
                             : holding == HOLDS_VALUE && (word->stores_key || word->loads_key);
        if (conflicts && !number)
            note_reuse(translator, address);
        word->stores_key |= holding == HOLDS_KEY;
        word->stores_value |= holding == HOLDS_VALUE;
        word->stores_both |= holding == HOLDS_BOTH;
        word->key_bytes =
            holding == HOLDS_KEY ? 15 : word->key_bytes & ~bytes_within(access, address);
        word->origin = origin;
        if (number)
            translator->state.holdings.reused_words[number->number] = (uint8_t)holding;
    }
    return holding == HOLDS_KEY ? access->window : value_location(translator, access);
}

Location words_literal(Translator *translator, uint32_t bits) {
    Tag tag = formula_literal(translator->formula, bits);
    size_t number = 0;
    while (number < translator->literals.count && translator->literals.items[number] != tag)
        number++;
    if (number == MAX_LITERALS)
        translator_refuse(translator, "it stores too many different numbers");
    translator_require(translator, number < translator->literals.count ||
                                       list_push(&translator->literals, tag));
    translator->context->literal_keys[number] = tag;
    return CONTEXT(literal_keys[number]);
}

void words_run(Translator *translator, bool as_value, Origin origin) {
    const Effect *effect = &translator->effect;
    const EffectOperand *memory = effect->memory < 0 ? NULL : &effect->operands[effect->memory];
    Location location = memory && memory->reads ? words_load(translator, as_value) : in_register(0);
    if (memory && memory->writes)
        location = words_store(translator, as_value ? HOLDS_VALUE : HOLDS_KEY, origin);
    emit_original(&translator->code.draft, effect, memory ? &location : NULL);
}

// Zero is its own key. Any other number must become a literal where the window gets it.
void words_store_value(Translator *translator) {
    const Effect *effect = &translator->effect;
    MemoryAccess access = translator->access;
    bool is_literal =
        effect->op == EFFECT_MOVE && effect->has_immediate && has_whole_words(&access);
    Holding holding = !access.is_on_stack ? HOLDS_KEY : is_literal ? HOLDS_BOTH : HOLDS_VALUE;
    Location location = words_store(translator, holding, NO_ORIGIN);
    Code *code = &translator->code.draft;
    if (access.is_on_stack)
        emit_original(code, effect, &location);
    if (is_literal && effect->immediate == 0) {
        emit_original(code, effect, &access.window);
    } else if (is_literal) {
        for (size_t done = 0; done < access.size; done += 4) {
            emit_move(code, 4, access.window,
                      words_literal(translator, (uint32_t)(effect->immediate >> 8 * done)));
            access.window.displacement = (int32_t)((uint32_t)access.window.displacement + 4);
        }
    } else if (!access.is_on_stack) {
        size_t jumps[REGISTER_LANES];
        for (size_t i = emit_store_of_zeros(code, effect, location, jumps); i-- > 0;) {
            Exit *exit = blocks_add_exit(translator, EXIT_TO_WRITE, jumps[i]);
            exit->window = location;
            exit->size = access.size;
        }
    }
}
