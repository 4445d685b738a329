// Loads and stores of any alignment, word by word.
#include "shadow/core/access.h"
#include "shadow/core/addresses.h"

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
    for (unsigned lane = 0; lanes >> lane != 0; lane++)
        if (lanes >> lane & 1)
            memory_store_word(&machine->memory, address + 4 * lane, &words[lane], site);
}

void store_integer_slowly(Machine *machine, uint64_t address, size_t size, uint64_t value,
                          uint64_t tags) {
    Word words[2];
    for (int i = 0; i < 2; i++) {
        uint32_t bits = (uint32_t)(value >> 32 * i);
        Tag tag = (Tag)(tags >> 32 * i);
        words[i] = tag == TAG_ZERO ? word_concrete(bits) : word_of(bits, tag);
    }
    if (size >= 4) {
        store_words(machine, address, words, first_lanes(size / 4));
        return;
    }
    require_mapped(machine, address, size);
    memory_store_part(&machine->memory, address, words, size, site_if_cut(machine, address, size));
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
