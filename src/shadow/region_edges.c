// Tags at the edges of a region: those that the input gets, and those that are left at the end.
#include "expr/carry.h"
#include "expr/ids.h"
#include "expr/types.h"
#include "shadow/core/scheduler.h"
#include "support/bits.h"

enum { RED_ZONE = 128, DEAD_STACK = 1 << 20 };

// A stretch of memory, and either the input that lies there or room for its tags.
typedef struct {
    MemoryRange range;
    InputBytes input;
    Tag *tags;
} RangeJob;

static void tag_bytes(Machine *machine, const RangeJob *job) {
    Formula *formula = &machine->formula;
    InputBytes input = job->input;
    uint32_t site = 0;
    for (uint64_t done = 0, size; done < job->range.size; done += size) {
        uint64_t address = job->range.address + done;
        uint64_t offset = input.offset + done;
        uint64_t number = (uint64_t)min_of((int64_t)offset / 4, (int64_t)input.words - 1);
        size = (uint64_t)min_of(4 - (int64_t)(offset % 4), (int64_t)(job->range.size - done));
        if (site == 0 && (size < 4 || address % 4 != 0))
            site = formula_add_site(formula, machine->cpu.rip, "an unaligned read");
        Byte bytes[WORD_BYTES];
        uint8_t values[WORD_BYTES] = {0};
        if (memory_read_code(&machine->memory, address, values, size) < size)
            machine_abandon(machine);
        for (size_t i = 0; i < WORD_BYTES; i++)
            bytes[i] = i < size ? (Byte){input.first + (Tag)number,
                                         (uint8_t)(offset + i - 4 * number), false, values[i]}
                                : byte_constant(0);
        Word word = bytes_join(formula, bytes, site);
        if (size < 4) {
            memory_store_part(&machine->memory, address, &word, size, site);
            continue;
        }
        memory_store_word(&machine->memory, address, &word, site);
        ids_note_input(formula, word.tag, word.bits);
    }
}

// Stale tensor data in a structure's padding may be a node, since storing beside it ends no region.
static void read_words(Machine *machine, const RangeJob *job) {
    uint32_t site = machine_site(machine, machine->current);
    for (uint64_t i = 0; i < job->range.size / 4; i++) {
        Word word = memory_load_word(&machine->memory, job->range.address + 4 * i, site);
        job->tags[i] = word.count == 0 && tag_is_dynamic(word.tag) && !tag_is_node(word.tag)
                           ? word.tag
                           : formula_literal(&machine->formula, word.bits);
    }
}

static bool access_range(Machine *machine, const RangeJob *job, Error *error) {
    volatile bool done = false;
    GUARDED(machine, ((job->tags ? read_words : tag_bytes)(machine, job), done = true));
    return done || (machine_has_room(machine, error) &&
                    error_set(error, ERROR_PROGRAM, "cannot read a buffer of the program"));
}

bool machine_tag_input(Machine *machine, MemoryRange range, InputBytes input, Error *error) {
    // Reading computes nothing, though it packs words where the program's buffer is not aligned.
    uint64_t work = machine->formula.dynamic_work;
    bool ok = access_range(machine, &(RangeJob){range, input, NULL}, error);
    machine->formula.dynamic_work = work;
    return ok;
}

bool machine_tag_range(Machine *machine, MemoryRange range, Tag first, Error *error) {
    return machine_tag_input(machine, range, (InputBytes){first, range.size / 4, 0}, error);
}

bool machine_read_tags(Machine *machine, MemoryRange range, Tag *tags, Error *error) {
    return access_range(machine, &(RangeJob){.range = range, .tags = tags}, error);
}

size_t machine_read_constants(Machine *machine, uint64_t address, uint32_t *words, size_t count) {
    return memory_read_constants(&machine->memory, address, words, count);
}

// For `count` neighbouring words, from an even one on.
static void add_results(Machine *machine, uint64_t place, Tag *tags, size_t count,
                        bool is_leftover) {
    for (size_t i = 0, words; i < count; i += words) {
        words = 1 + (i % 2 == 0 && i + 1 < count && types_join_double(&machine->formula, tags + i));
        Result result = {place == PLACE_OTHER ? place : place + 4 * i, tags + i, is_leftover,
                         (uint8_t)(4 * words)};
        if (tag_is_node(tags[i]) && !list_push(&machine->live_out.results, result))
            machine->formula.exhausted = true;
    }
}

static void collect_registers(Machine *machine, size_t thread) {
    Cpu *cpu = thread_cpu(machine, thread);
    add_results(machine, thread == 0 ? PLACE_GENERAL : PLACE_OTHER, (Tag *)cpu->general_tags,
                2 * GENERAL_COUNT, true);
    for (int i = 0; i < cpu_piece_count(cpu) * VECTOR_LANES; i++) {
        Half *half = &cpu->vectors[slot_of_piece(i / VECTOR_LANES)].halves[i / HALF_WORDS % 2];
        Word word = half_word(half, i % HALF_WORDS);
        if (word.count != 0) {
            word = word_of(word.bits, word_settle(&machine->formula, &word));
            half_set_word(half, i % HALF_WORDS, &word);
        }
        if (i % HALF_WORDS == HALF_WORDS - 1)
            add_results(machine,
                        thread == 0 ? PLACE_VECTOR + HALF_BYTES * (uint64_t)(i / HALF_WORDS)
                                    : PLACE_OTHER,
                        half->words[PLANE_TAG], HALF_WORDS, true);
    }
    for (int i = 0; i < 2 && cpu->flags_origin != FLAGS_CONCRETE; i++)
        add_results(machine, PLACE_OTHER, &cpu->flags_operands[i], 1, true);
    if (!cpu->is_extended)
        return;
    for (int i = 0; i < MASK_COUNT; i++)
        for (uint64_t lanes = cpu->masks[i].dynamic; lanes; lanes &= lanes - 1)
            add_results(machine, PLACE_OTHER, &cpu->masks[i].tags[__builtin_ctzll(lanes)], 1, true);
    // Their nodes are about to be freed.
    memset(&cpu->vectors[FIRST_SPARE_SLOT], 0, 2 * SPARE_COUNT * sizeof(Vector));
}

static bool is_dead_stack(Machine *machine, uint64_t address) {
    // A function may keep data just below the stack pointer, but not across a call.
    uint64_t live_below = machine->scheduler->has_just_returned ? 0 : RED_ZONE;
    for (size_t i = 0; i < machine->scheduler->threads.count; i++)
        if (thread_cpu(machine, i)->general[STACK_POINTER] - live_below - address - 1 < DEAD_STACK)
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
    for (size_t i = 0; page->sums && i < PAGE_WORDS; i++) {
        if (page->sums->planes[0][i] != 0) {
            Word word = page_word(page, i);
            page->tags[i] = word_settle(&machine->formula, &word);
        }
    }
    add_results(machine, address, page->tags, live_from, true);
    add_results(machine, address + 4 * live_from, page->tags + live_from, PAGE_WORDS - live_from,
                false);
}

const LiveOut *machine_end_region(Machine *machine, Error *error) {
    PageList *touched = &machine->memory.touched;
    for (size_t i = 0; i < machine->scheduler->threads.count; i++)
        collect_registers(machine, i);
    add_results(machine, PLACE_OTHER, machine->held.items, machine->held.count, true);
    memory_sort_touched(&machine->memory);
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
    machine->live_out.tainted_uses.count = machine->held.count = 0;
    // The first read of an input comes before the first region, and may have packed words.
    if (machine->region++ == 0 && machine->formula.nodes.count > 0)
        return;
    memory_begin_region(&machine->memory);
    formula_begin_region(&machine->formula);
}

bool machine_find_element_runs(Machine *machine, ElementRuns *runs, Error *error) {
    PageList *touched = &machine->memory.touched;
    memory_sort_touched(&machine->memory);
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

static int by_address(const void *first, const void *second) {
    return ORDER_OF(((const TaggedWord *)first)->address, ((const TaggedWord *)second)->address);
}

bool machine_list_tensor_words(Machine *machine, TaggedWords *words) {
    const Map *pages = &machine->memory.pages;
    for (size_t i = 0; i < pages->capacity; i++) {
        const Page *page = pages->entries[i].value.pointer;
        for (size_t k = 0; page && page->tags && k < PAGE_WORDS; k++) {
            TaggedWord word = {page->number * PAGE_BYTES + 4 * k, page->tags[k]};
            if (tag_is_dynamic(word.tag) && !is_dead_stack(machine, word.address) &&
                !list_push(words, word))
                return false;
        }
    }
    list_sort(words, by_address);
    return true;
}
