// Loads and stores of any alignment, word by word.
#include "shadow/core/access.h"
#include "shadow/core/addresses.h"

// Only a word that is cut up needs a site, and nearly none is.
static uint32_t site_if_cut(Machine *machine, uint64_t address, size_t size) {
    return address % 4 != 0 || size < 4 ? machine_site(machine, machine->current) : 0;
}

void require_mapped(Machine *machine, uint64_t address, uint64_t size) {
    if (!memory_is_mapped(&machine->memory, address, size))
        machine_abandon(machine);
}

uint64_t load_integer_slowly(Machine *machine, uint64_t address, size_t size, uint64_t *tags) {
    uint32_t site = site_if_cut(machine, address, size);
    uint64_t value = 0;
    *tags = 0;
    for (size_t i = 0; 4 * i < size; i++) {
        Word word = size < 4 ? memory_load_part(&machine->memory, address, size, site)
                             : memory_load_word(&machine->memory, address + 4 * i, site);
        value |= (uint64_t)word.bits << 32 * i;
        *tags |= (uint64_t)(word.count ? word_settle(&machine->formula, &word) : word.tag)
                 << 32 * i;
    }
    return value;
}

Word load_operand_word(Machine *machine, const Instruction *instruction, int lane) {
    uint64_t offset = 4 * (uint64_t)lane;
    uint64_t at = effective_address(&machine->cpu, instruction) + offset;
    if (!address_is_dynamic(&machine->cpu, instruction))
        return load_word(machine, at);
    Address address;
    address_of_operand(machine, instruction, 8, &address);
    return address_load(machine, &address, offset, at);
}

void store_words(Machine *machine, uint64_t address, const Word *words, unsigned lanes) {
    uint32_t site = site_if_cut(machine, address, 4);
    bool may_cross = address % PAGE_BYTES > PAGE_BYTES - 8 * VECTOR_LANES;
    for (unsigned lane = 0; may_cross && lanes >> lane != 0; lane++)
        if (lanes >> lane & 1)
            require_mapped(machine, address + 4 * lane, 4);
    for (unsigned lane = 0; lanes >> lane != 0; lane++)
        if (lanes >> lane & 1)
            memory_store_word(&machine->memory, address + 4 * lane, &words[lane], site);
}

void store_integer_slowly(Machine *machine, uint64_t address, size_t size, uint64_t value,
                          uint64_t tags) {
    Word words[] = {word_of_pair(value, tags, 0), word_of_pair(value, tags, 1)};
    if (size >= 4) {
        store_words(machine, address, words, low_bits(size / 4));
        return;
    }
    require_mapped(machine, address, size);
    memory_store_part(&machine->memory, address, words, size, site_if_cut(machine, address, size));
}

void load_half_slowly(Machine *machine, uint64_t address, size_t size, Half *half) {
    uint32_t site = site_if_cut(machine, address, size);
    Half loaded = {0};
    for (size_t i = 0; i < size / 4; i++) {
        Word word = memory_load_named(&machine->memory, address + 4 * i, site);
        half_set_word(&loaded, (int)i, &word);
    }
    *half = loaded;
}

void store_halves_slowly(Machine *machine, uint64_t address, size_t size, const Half *halves) {
    Word words[VECTOR_LANES];
    for (size_t i = 0; i < size / 4; i++)
        words[i] = half_word(&halves[i / HALF_WORDS], (int)(i % HALF_WORDS));
    store_words(machine, address, words, low_bits(size / 4));
}
