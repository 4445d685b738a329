// Loads and stores with their tags. The aligned ones, within a page that is at hand, are inline.
#pragma once

#include "shadow/core/interpreter.h"

// Abandons the instruction if part of the range is unmapped, before it has changed the rest.
void require_mapped(Machine *machine, uint64_t address, uint64_t size);
uint64_t load_integer_slowly(Machine *machine, uint64_t address, size_t size, uint64_t *tags);
void store_integer_slowly(Machine *machine, uint64_t address, size_t size, uint64_t value,
                          uint64_t tags);
void load_half_slowly(Machine *machine, uint64_t address, size_t size, Half *half);
void store_halves_slowly(Machine *machine, uint64_t address, size_t size, const Half *halves);
// One word of the instruction's memory operand, whatever its address depends on.
Word load_operand_word(Machine *machine, const Instruction *instruction, int lane);
// `lanes` has a bit for each of up to 16 words that is to be stored.
void store_words(Machine *machine, uint64_t address, const Word *words, unsigned lanes);

ALWAYS_INLINE uint64_t load_integer(Machine *machine, uint64_t address, size_t size,
                                    uint64_t *tags) {
    const Page *page = size >= 4 ? memory_cached_page(&machine->memory, address, size) : NULL;
    size_t index = address % PAGE_BYTES / 4;
    uint64_t counts = 0;
    if (page && page->sums)
        memcpy(&counts, page->sums->planes[0] + index, size);
    if (!page || counts)
        return load_integer_slowly(machine, address, size, tags);
    uint64_t value = 0;
    memcpy(&value, page->bytes + 4 * index, size);
    uint64_t first = page->first_name + index;
    uint64_t found = size == 8 ? first | (first + 1) << 32 : first;
    if (page->tags)
        memcpy(&found, page->tags + index, size);
    *tags = found;
    return value;
}

// The instruction's memory operand. It is opaque if its address depends on tensor data.
ALWAYS_INLINE uint64_t load_operand_integer(Machine *machine, const Instruction *instruction,
                                            size_t size, uint64_t *tags) {
    uint64_t address = effective_address(&machine->cpu, instruction);
    // Constant sizes keep the inline copies free of calls.
    uint64_t value = size == 8   ? load_integer(machine, address, 8, tags)
                     : size == 4 ? load_integer(machine, address, 4, tags)
                                 : load_integer_slowly(machine, address, size, tags);
    if (address_is_dynamic(&machine->cpu, instruction))
        *tags =
            tag_pair(machine_taint(machine, machine_address_taint(machine, instruction), *tags));
    return value;
}

ALWAYS_INLINE void store_integer(Machine *machine, uint64_t address, size_t size, uint64_t value,
                                 uint64_t tags) {
    Page *page = size >= 4 ? memory_writable_page(&machine->memory, address, size) : NULL;
    if (!page) {
        store_integer_slowly(machine, address, size, value, tags);
        return;
    }
    size_t index = address % PAGE_BYTES / 4;
    tags |= (uint64_t)((uint32_t)tags == 0 && (uint32_t)value != 0) |
            (uint64_t)(tags >> 32 == 0 && value >> 32 != 0) << 32;
    memcpy(page->bytes + 4 * index, &value, size);
    memcpy(page->tags + index, &tags, size);
    if (page->sums)
        memset(page->sums->planes[0] + index, 0, size);
    if (tag_is_dynamic((Tag)tags)) {
        page_note_store(page, index, size / 4);
        memory_note_dynamic_store(&machine->memory, address);
        machine->memory.work_at_store = machine->formula.dynamic_work;
    }
}

ALWAYS_INLINE void load_half(Machine *machine, uint64_t address, size_t size, Half *half) {
    if (!memory_try_load(&machine->memory, address, size, half))
        load_half_slowly(machine, address, size, half);
}

// As a vector register gets it.
static inline Word load_word(Machine *machine, uint64_t address) {
    Half half;
    load_half(machine, address, 4, &half);
    return half_word(&half, 0);
}

// The halves are moved one by one, and the second must not be the first to fault.
ALWAYS_INLINE void require_both_halves(Machine *machine, uint64_t address, size_t size) {
    if (size > HALF_BYTES && __builtin_expect(address % PAGE_BYTES > PAGE_BYTES - size, 0))
        require_mapped(machine, address, size);
}

// `size` is 4, 8, 16 or 32. The upper half is left alone unless it is 32.
ALWAYS_INLINE void load_vector(Machine *machine, uint64_t address, size_t size, Vector *vector) {
    require_both_halves(machine, address, size);
    if (size > HALF_BYTES)
        load_half(machine, address + HALF_BYTES, HALF_BYTES, &vector->halves[1]);
    load_half(machine, address, size > HALF_BYTES ? HALF_BYTES : size, &vector->halves[0]);
}

ALWAYS_INLINE void store_vector(Machine *machine, uint64_t address, size_t size,
                                const Vector *vector) {
    size_t piece = size > HALF_BYTES ? HALF_BYTES : size;
    require_both_halves(machine, address, size);
    for (size_t done = 0; done < size; done += HALF_BYTES) {
        const Half *half = &vector->halves[done / HALF_BYTES];
        if (!memory_try_store(&machine->memory, address + done, piece, half)) {
            store_halves_slowly(machine, address + done, size - done, half);
            return;
        }
    }
}
