// Tags at the edges of a region: those that the input gets, and those that are left at the end.
#include "expr/carry.h"
#include "shadow/interpreter.h"
#include "support/bits.h"

enum { RED_ZONE = 128, DEAD_STACK = 1 << 20 };

static bool unreachable_range(const Machine *machine, Error *error) {
    return machine_has_room(machine, error) &&
           error_set(error, ERROR_PROGRAM, "cannot read a buffer of the program");
}

static void tag_words(Machine *machine, MemoryRange range, Tag first) {
    for (uint64_t i = 0; i < range.size / 4; i++) {
        Word word = word_of(memory_load_word(&machine->memory, range.address + 4 * i, 0).bits,
                            first + (Tag)i);
        memory_store_word(&machine->memory, range.address + 4 * i, &word, 0);
        ids_note_input(&machine->formula, word.tag, word.bits);
    }
}

static void read_words(Machine *machine, MemoryRange range, Tag *tags) {
    uint32_t site = machine_site(machine, machine->current);
    for (uint64_t i = 0; i < range.size / 4; i++) {
        Word word = memory_load_word(&machine->memory, range.address + 4 * i, site);
        tags[i] = word_is_dynamic(&word) ? word_settle(&machine->formula, &word)
                                         : formula_literal(&machine->formula, word.bits);
    }
}

// Tags the range if `tags` is NULL.
static bool access_range(Machine *machine, MemoryRange range, Tag first, Tag *tags, Error *error) {
    jmp_buf fault;
    machine->memory.fault = &fault;
    volatile bool done = false;
    if (setjmp(fault) == 0) {
        if (tags)
            read_words(machine, range, tags);
        else
            tag_words(machine, range, first);
        done = true;
    }
    machine->memory.fault = NULL;
    return done || unreachable_range(machine, error);
}

bool machine_tag_range(Machine *machine, MemoryRange range, Tag first, Error *error) {
    if (range.address % 4 != 0)
        return error_set(error, ERROR_INPUT,
                         "the program reads its input to an address that is not a multiple of 4");
    return access_range(machine, range, first, NULL, error);
}

bool machine_read_tags(Machine *machine, MemoryRange range, Tag *tags, Error *error) {
    return access_range(machine, range, TAG_ZERO, tags, error);
}

size_t machine_read_constants(Machine *machine, uint64_t address, uint32_t *words, size_t count) {
    return memory_read_constants(&machine->memory, address, words, count);
}

static void add_result(Machine *machine, uint64_t place, Tag *tag, bool is_leftover) {
    if (tag_is_node(*tag) &&
        !list_push(&machine->live_out.results, (Result){place, tag, is_leftover}))
        machine->formula.exhausted = true;
}

static Cpu *cpu_of(Machine *machine, size_t thread) {
    return thread == machine->running ? &machine->cpu : &machine->threads.items[thread].cpu;
}

static void collect_registers(Machine *machine, size_t thread) {
    Cpu *cpu = cpu_of(machine, thread);
    for (int i = 0; i < 2 * GENERAL_COUNT; i++)
        add_result(machine, thread == 0 ? PLACE_GENERAL + 4 * (uint64_t)i : PLACE_OTHER,
                   (Tag *)cpu->general_tags + i, true);
    for (int i = 0; i < cpu_piece_count(cpu) * VECTOR_LANES; i++) {
        Half *half = &cpu->vectors[slot_of_piece(i / VECTOR_LANES)].halves[i / HALF_WORDS % 2];
        Word word = half_word(half, i % HALF_WORDS);
        if (word.count != 0) {
            word = word_of(word.bits, word_settle(&machine->formula, &word));
            half_set_word(half, i % HALF_WORDS, &word);
        }
        add_result(machine, thread == 0 ? PLACE_VECTOR + 4 * (uint64_t)i : PLACE_OTHER,
                   &half->words[PLANE_TAG][i % HALF_WORDS], true);
    }
    for (int i = 0; i < 2 && cpu->flags_origin != FLAGS_CONCRETE; i++)
        add_result(machine, PLACE_OTHER, &cpu->flags_operands[i], true);
    if (!cpu->is_wide)
        return;
    for (int i = 0; i < MASK_COUNT; i++)
        for (uint64_t lanes = cpu->masks[i].dynamic; lanes; lanes &= lanes - 1)
            add_result(machine, PLACE_OTHER, &cpu->masks[i].tags[__builtin_ctzll(lanes)], true);
    // Their nodes are about to be freed.
    memset(&cpu->vectors[FIRST_SPARE_SLOT], 0, 2 * SPARE_COUNT * sizeof(Vector));
}

static bool is_dead_stack(Machine *machine, uint64_t address) {
    // A function may keep data just below the stack pointer, but not across a call.
    uint64_t live_below = machine->has_just_returned ? 0 : RED_ZONE;
    for (size_t i = 0; i < machine->threads.count; i++)
        if (cpu_of(machine, i)->general[RSP] - live_below - address - 1 < DEAD_STACK)
            return true;
    return false;
}

static size_t first_live_word(Machine *machine, const Page *page) {
    size_t word = 0;
    while (word < PAGE_WORDS && is_dead_stack(machine, page->number * PAGE_BYTES + 4 * word))
        word++;
    return word;
}

bool machine_touched_page(Machine *machine, size_t number, TouchedPage *page) {
    if (number >= machine->memory.touched.count)
        return false;
    const Page *touched = machine->memory.touched.items[number];
    *page = (TouchedPage){touched->number * PAGE_BYTES, touched->tags,
                          first_live_word(machine, touched)};
    return true;
}

static bool may_hold_nodes(const Page *page) {
    Tag found = 0;
    for (size_t i = 0; page->tags && i < PAGE_WORDS; i++)
        found |= page->tags[i] & page->tags[i] << 1;
    return page->tags && (page->sums || tag_is_dynamic(found));
}

static void collect_page(Machine *machine, Page *page) {
    if (!may_hold_nodes(page))
        return;
    uint64_t address = page->number * PAGE_BYTES;
    size_t live_from = first_live_word(machine, page);
    for (size_t i = 0; i < PAGE_WORDS; i++, address += 4) {
        if (page->sums && page->sums->planes[0][i] != 0) {
            Word word = page_word(page, i);
            page->tags[i] = word_settle(&machine->formula, &word);
        }
        add_result(machine, address, &page->tags[i], i < live_from);
    }
}

static int by_page_number(const void *a, const void *b) {
    return ORDER_OF((*(Page *const *)a)->number, (*(Page *const *)b)->number);
}

const LiveOut *machine_end_region(Machine *machine, Error *error) {
    PageList *touched = &machine->memory.touched;
    for (size_t i = 0; i < machine->threads.count; i++)
        collect_registers(machine, i);
    if (touched->count > 1)
        qsort(touched->items, touched->count, sizeof(Page *), by_page_number);
    for (size_t i = 0; i < touched->count; i++)
        collect_page(machine, touched->items[i]);
    if (machine->live_out.results.count > 0) {
        // A kernel that has repacked its weights has used them too, and the lifter needs the room.
        memory_drop_copies(&machine->memory);
        carry_save(&machine->formula, &machine->live_out, machine_site(machine, machine->current));
    }
    return machine_has_room(machine, error) ? &machine->live_out : NULL;
}

void machine_begin_region(Machine *machine) {
    carry_finish(&machine->formula);
    list_free(&machine->live_out.results);
    machine->live_out.tainted_uses.count = 0;
    machine->region++;
    memory_begin_region(&machine->memory);
    formula_begin_region(&machine->formula);
}

bool machine_find_element_runs(Machine *machine, ElementRuns *runs, Error *error) {
    PageList *touched = &machine->memory.touched;
    if (touched->count > 1)
        qsort(touched->items, touched->count, sizeof(Page *), by_page_number);
    for (size_t i = 0; i < touched->count; i++) {
        const Page *page = touched->items[i];
        for (size_t k = 0; page->tags && k < PAGE_WORDS; k++) {
            uint64_t address = page->number * PAGE_BYTES + 4 * k;
            Tag tag = page->tags[k];
            if (!tag_is_dynamic(tag) || tag_is_node(tag) || is_dead_stack(machine, address))
                continue;
            ElementRun *run = list_last_or_null(runs);
            if (run && run->address + 4 * (uint64_t)run->count == address &&
                run->first + run->count == tag)
                run->count++;
            else if (!list_push(runs, (ElementRun){address, tag, 1}))
                return error_no_memory(error);
        }
    }
    return true;
}
