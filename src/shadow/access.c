// Loads and stores of any alignment, word by word.
#include "expr/carry.h"
#include "expr/signs.h"
#include "expr/trees.h"
#include "shadow/interpreter.h"

// Only a word that is cut up needs a site, and nearly none is.
static uint32_t site_if_cut(Machine *machine, uint64_t address, size_t size) {
    return address % 4 != 0 || size < 4 ? machine_site(machine, machine->current) : 0;
}

void require_mapped(Machine *machine, uint64_t address, uint64_t size) {
    for (uint64_t done = 0; done < size; done += PAGE_BYTES - (address + done) % PAGE_BYTES) {
        uint8_t byte;
        if (memory_read_code(&machine->memory, address + done, &byte, 1) == 0)
            machine_abandon(machine);
    }
}

// stdio copies a few bytes one at a time, and so does a simple memcpy.
static Tag load_byte(Machine *machine, uint64_t address, uint32_t site, uint64_t *value) {
    Word word = memory_load_word(&machine->memory, address - address % 4, site);
    *value = word.bits >> 8 * (address % 4) & 0xff;
    if (!word_is_dynamic(&word))
        return TAG_UNNAMED;
    if (word.count == 0 &&
        (signs_are(&machine->formula, word.tag) ||
         tree_holds_booleans(&machine->formula, carry_revive(&machine->formula, word.tag))))
        return memory_load_bytes(&machine->memory, address, value, 1, site);
    return formula_node(&machine->formula, EXPR_BYTE, word_settle(&machine->formula, &word),
                        address % 4, site);
}

// What the word is once this byte has been stored into it.
static Tag tag_after_byte(Machine *machine, uint64_t address, Tag byte, uint32_t site) {
    Formula *formula = &machine->formula;
    if (formula_expr(formula, byte).b != address % 4)
        return algebra_opaque(formula, byte, TAG_ZERO, site);
    Tag source = formula_expr(formula, byte).a;
    Tag old = memory_load_word(&machine->memory, address - address % 4, site).tag;
    unsigned arrived = 1U << address % 4;
    if (formula_op(formula, old) == EXPR_BYTES && formula_expr(formula, old).a == source)
        arrived |= formula_expr(formula, old).b;
    return arrived == 15 ? source : formula_node(formula, EXPR_BYTES, source, arrived, site);
}

static void store_byte(Machine *machine, uint64_t address, uint8_t value, Tag byte, uint32_t site) {
    uint64_t aligned = address - address % 4;
    Word word = word_of(memory_load_word(&machine->memory, aligned, site).bits,
                        tag_after_byte(machine, address, byte, site));
    ((uint8_t *)&word.bits)[address % 4] = value;
    memory_store_word(&machine->memory, aligned, &word, site);
}

uint64_t load_integer_slowly(Machine *machine, uint64_t address, size_t size, uint64_t *tags) {
    uint32_t site = site_if_cut(machine, address, size);
    uint64_t value = 0;
    if (size < 4) {
        *tags = size == 1 ? load_byte(machine, address, site, &value)
                          : memory_load_bytes(&machine->memory, address, &value, size, site);
        return value;
    }
    *tags = 0;
    for (size_t i = 0; i < size / 4; i++) {
        Word word = memory_load_word(&machine->memory, address + 4 * i, site);
        value |= (uint64_t)word.bits << 32 * i;
        *tags |= (uint64_t)(word.count ? word_settle(&machine->formula, &word) : word.tag)
                 << 32 * i;
    }
    return value;
}

Word load_operand_word(Machine *machine, const Instruction *instruction, int lane) {
    uint64_t offset = 4 * (uint64_t)lane;
    uint64_t at = effective_address(&machine->cpu, instruction) + offset;
    if (address_is_dynamic(&machine->cpu, instruction)) {
        Address address;
        address_of_operand(machine, instruction, 8, &address);
        return address_load(machine, &address, offset, at);
    }
    Half half;
    load_half(machine, at, 4, &half);
    return half_word(&half, 0);
}

void store_words(Machine *machine, uint64_t address, const Word *words, unsigned lanes) {
    uint32_t site = site_if_cut(machine, address, 4);
    bool may_cross = address % PAGE_BYTES > PAGE_BYTES - 8 * VECTOR_LANES;
    for (unsigned lane = 0; may_cross && lanes >> lane != 0; lane++)
        if (lanes >> lane & 1)
            require_mapped(machine, address + 4 * lane, 4);
    // Unaligned neighbours share a word of memory, which keeps the tag that it gets last.
    for (int dynamic = 0; dynamic < 2; dynamic++)
        for (unsigned lane = 0; lanes >> lane != 0; lane++)
            if ((lanes >> lane & 1) && word_is_dynamic(&words[lane]) == dynamic)
                memory_store_word(&machine->memory, address + 4 * lane, &words[lane], site);
}

void store_integer_slowly(Machine *machine, uint64_t address, size_t size, uint64_t value,
                          uint64_t tags) {
    if (size < 4) {
        require_mapped(machine, address, size);
        uint32_t site = site_if_cut(machine, address, size);
        if (size == 1 && formula_op(&machine->formula, (Tag)tags) == EXPR_BYTE)
            store_byte(machine, address, (uint8_t)value, (Tag)tags, site);
        else
            memory_store_bytes(&machine->memory, address, &value, size, (Tag)tags, site);
        return;
    }
    Word words[2];
    for (int i = 0; i < 2; i++) {
        uint32_t bits = (uint32_t)(value >> 32 * i);
        Tag tag = (Tag)(tags >> 32 * i);
        words[i] = tag == TAG_ZERO ? word_concrete(bits) : word_of(bits, tag);
    }
    store_words(machine, address, words, first_lanes(size / 4));
}

void load_half_slowly(Machine *machine, uint64_t address, size_t size, Half *half) {
    uint32_t site = site_if_cut(machine, address, size);
    Half loaded = {0};
    for (size_t i = 0; i < size / 4; i++) {
        memory_name_word(&machine->memory, address + 4 * i);
        Word word = memory_load_word(&machine->memory, address + 4 * i, site);
        half_set_word(&loaded, (int)i, &word);
    }
    *half = loaded;
}

void store_halves_slowly(Machine *machine, uint64_t address, size_t size, const Half *halves) {
    Word words[VECTOR_LANES];
    for (size_t i = 0; i < size / 4; i++)
        words[i] = half_word(&halves[i / HALF_WORDS], (int)(i % HALF_WORDS));
    store_words(machine, address, words, first_lanes(size / 4));
}
