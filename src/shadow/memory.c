#include "shadow/memory.h"

#include <malloc.h>

#include "expr/carry.h"
#include "expr/signs.h"
#include "expr/trees.h"
#include "support/bits.h"
#include "target/target.h"

// Naming a page copies it, so one that keeps changing, like the stack, is named word by word.
enum { MAX_PAGE_NAMINGS = 4 };

static void empty_cache(Memory *memory) {
    for (size_t i = 0; i < PAGE_CACHE_SLOTS; i++)
        memory->cache[i] = &memory->absent;
}

void memory_init(Memory *memory, Formula *formula, TargetThread *thread) {
    memset(memory, 0, sizeof *memory);
    memory->formula = formula;
    memory->thread = thread;
    memory->write_epoch = memory->read_epoch = 1;
    memory->absent.number = UINT64_MAX;
    empty_cache(memory);
}

static void release_contents(Page *page) {
    if (page->tags)
        free(page->bytes);
    free(page->tags);
    free(page->sums);
    *page = (Page){.number = page->number, .is_touched = page->is_touched};
}

static void drop_undo_log(UndoLog *log) {
    FOR_EACH (OldPage *, old, &log->pages) {
        if (old->tags)
            free(old->bytes);
        free(old->tags);
    }
    list_free(&log->pages);
    *log = (UndoLog){0};
}

void memory_free(Memory *memory) {
    drop_undo_log(&memory->undo);
    for (size_t i = 0; i < memory->pages.capacity; i++) {
        Page *page = memory->pages.entries[i].value.pointer;
        if (page)
            release_contents(page);
        free(page);
    }
    map_free(&memory->pages);
    list_free(&memory->dirty);
    list_free(&memory->touched);
    list_free(&memory->journal);
    map_free(&memory->leaks.files);
    file_views_free(&memory->views);
}

static _Noreturn void run_out(Memory *memory) {
    memory->formula->exhausted = true;
    longjmp(*memory->fault, 1);
}

static void *copy_of_page(Memory *memory, const void *bytes) {
    void *copy = malloc(PAGE_BYTES);
    if (!copy)
        run_out(memory);
    return memcpy(copy, bytes, PAGE_BYTES);
}

static Tag name_bytes(Memory *memory, const Page *page, const void *bytes) {
    bool blank = memcmp(bytes, memory->zeros, PAGE_BYTES) == 0;
    uint64_t address = page->number * PAGE_BYTES;
    const uint32_t *borrowed =
        blank ? memory->zeros
              : file_views_find(&memory->views, memory->thread, address, bytes, PAGE_BYTES);
    uint32_t *words = borrowed ? (uint32_t *)borrowed : copy_of_page(memory, bytes);
    Tag first = formula_name_page(memory->formula, address, words, borrowed);
    if (first == TAG_ZERO)
        run_out(memory);
    return first;
}

static void put_word(Page *page, size_t index, const Word *word) {
    if (page->bytes)
        memcpy(page->bytes + 4 * index, &word->bits, 4);
    page->tags[index] = word->tag;
    if (page->sums)
        for (int plane = PLAIN_PLANES; plane < PLANE_TOTAL; plane++)
            page->sums->planes[plane - PLAIN_PLANES][index] = word->planes[plane];
}

static bool refresh(Memory *memory, Page *page) {
    uint32_t words[PAGE_WORDS];
    if (!target_read(memory->thread, page->number * PAGE_BYTES, words, PAGE_BYTES))
        return false;
    page->read_epoch = memory->read_epoch;
    if (page->tags && !page->bytes)
        page->bytes = copy_of_page(memory, words);
    if (page->bytes && memcmp(page->bytes, words, PAGE_BYTES) == 0)
        return true;
    if (!page->tags) {
        page->first_name = name_bytes(memory, page, words);
        page->bytes =
            (uint8_t *)memory->formula->constants.items[page->first_name / TAG_BLOCK].words;
        return true;
    }
    for (size_t i = 0; i < PAGE_WORDS; i++)
        if (page_word(page, i).bits != words[i])
            put_word(page, i, &(Word){{.bits = words[i], .tag = TAG_UNNAMED}});
    return true;
}

static Page *page_numbered(Memory *memory, uint64_t number) {
    MapValue *entry = map_insert(&memory->pages, number);
    if (entry && !entry->pointer && (entry->pointer = calloc(1, sizeof(Page))))
        ((Page *)entry->pointer)->number = number;
    if (!entry || !entry->pointer)
        run_out(memory);
    return entry->pointer;
}

static Page *find_page(Memory *memory, uint64_t address) {
    uint64_t number = address / PAGE_BYTES;
    Page **slot = &memory->cache[number % PAGE_CACHE_SLOTS];
    if ((*slot)->number == number)
        return *slot;
    Page *page = page_numbered(memory, number);
    if (page->read_epoch != memory->read_epoch && !refresh(memory, page))
        return NULL;
    return memory->is_cache_suspended ? page : (*slot = page);
}

static Page *readable_page(Memory *memory, uint64_t address) {
    Page *page = find_page(memory, address);
    if (!page)
        longjmp(*memory->fault, 1);
    return page;
}

// A region that rewrites more memory than this takes most of a pass's time in any case.
static void log_old_page(Memory *memory, Page *page) {
    enum { MAX_COPIED_PAGES = 1024 };
    UndoLog *log = &memory->undo;
    if (!page->bytes || (page->tags && ++log->copies > MAX_COPIED_PAGES) ||
        !list_push(&log->pages, (OldPage){page, page->bytes, NULL, page->first_name})) {
        drop_undo_log(log);
    } else if (page->tags) {
        OldPage *old = list_last(&log->pages);
        old->bytes = NULL;
        old->tags = copy_of_page(memory, page->tags);
        old->bytes = copy_of_page(memory, page->bytes);
    }
}

static void note_touched(Memory *memory, Page *page) {
    if (!page->is_touched && memory->undo.is_complete)
        log_old_page(memory, page);
    if (!page->is_touched && !list_push(&memory->touched, page))
        run_out(memory);
    page->is_touched = true;
}

static void make_private(Memory *memory, Page *page) {
    uint8_t *bytes = copy_of_page(memory, page->bytes);
    page->tags = malloc(PAGE_WORDS * sizeof(Tag));
    if (!page->tags) {
        free(bytes);
        run_out(memory);
    }
    page->bytes = bytes;
    for (Tag i = 0; i < PAGE_WORDS; i++)
        page->tags[i] = page->first_name + i;
}

static Page *writable_page(Memory *memory, uint64_t address) {
    Page *page = readable_page(memory, address);
    if (page->write_epoch == memory->write_epoch)
        return page;
    note_touched(memory, page);
    if (!page->tags)
        make_private(memory, page);
    if (!page->is_dirty && !list_push(&memory->dirty, page))
        run_out(memory);
    page->is_dirty = true;
    if (memory->journal_users == 0)
        page->write_epoch = memory->write_epoch;
    return page;
}

static Word load_aligned(Memory *memory, uint64_t address) {
    if (memory->may_read && !memory->may_read(memory->reader, address))
        longjmp(*memory->fault, 1);
    return page_word(readable_page(memory, address), address % PAGE_BYTES / 4);
}

static void store_aligned(Memory *memory, uint64_t address, const Word *word) {
    Page *page = writable_page(memory, address);
    size_t index = address % PAGE_BYTES / 4;
    if (memory->journal_users > 0 &&
        !list_push(&memory->journal, (StoredWord){address, page_word(page, index)}))
        run_out(memory);
    if (word->count != 0 && !page->sums && !(page->sums = calloc(1, sizeof *page->sums)))
        run_out(memory);
    put_word(page, index, word);
    page_note_store(page, index, 1);
    if (tag_is_dynamic(word->tag))
        memory_note_dynamic_store(memory, address);
    if (word_is_dynamic(word))
        memory->work_at_store = memory->formula->dynamic_work;
}

static uint32_t size_bits(size_t size) {
    return UINT32_MAX >> (32 - 8 * size);
}

Word memory_load_part(Memory *memory, uint64_t address, size_t size, uint32_t site) {
    size_t skip = address % 4;
    Word words[2] = {load_aligned(memory, address - skip)};
    if (skip + size <= 4 && words[0].count == 0 && words[0].tag <= TAG_UNNAMED)
        return word_concrete((uint32_t)(words[0].bits >> 8 * skip & size_bits(size)));
    if (skip + size > 4)
        words[1] = load_aligned(memory, address - skip + 4);
    Byte bytes[2 * WORD_BYTES];
    bytes_split(memory->formula, words, skip + size, bytes);
    for (size_t i = size; i < WORD_BYTES; i++)
        bytes[skip + i] = byte_constant(0);
    return bytes_join(memory->formula, bytes + skip, site);
}

// Whether the rest of a word counts as constant once `part` is stored into it. Programs build text
// and booleans in memory that has held floats, and then read whole words of them. But each byte of
// an input may be a number of its own, until arithmetic has shown that it holds floats.
static bool is_overwritten(Formula *formula, const Word *old, const Word *part) {
    Tag tag = old->count == 0 ? carry_revive(formula, old->tag) : TAG_UNNAMED;
    if (tree_is(formula, tag) || signs_are(formula, tag) || bytes_are_packed(formula, tag))
        return false;
    if (carry_traits(formula, tag) & IS_INPUT_WORDS)
        return tree_is(formula, part->tag) || (formula->sum_work > 0 && !formula->has_other_types);
    return !word_is_dynamic(part) || !op_is_opaque(formula_op(formula, tag));
}

// Flags and text, which need no tags. False if the word holds tensor data, or if two are met.
static bool store_constant_part(Memory *memory, uint64_t address, uint32_t bits, size_t size) {
    size_t skip = address % 4;
    Word word = load_aligned(memory, address - skip);
    if (skip + size > 4 || word_is_dynamic(&word))
        return false;
    uint32_t mask = size_bits(size) << 8 * skip;
    word = word_of((word.bits & ~mask) | (bits << 8 * skip & mask), TAG_UNNAMED);
    store_aligned(memory, address - skip, &word);
    return true;
}

void memory_store_part(Memory *memory, uint64_t address, const Word *part, size_t size,
                       uint32_t site) {
    if (!word_is_dynamic(part) && store_constant_part(memory, address, part->bits, size))
        return;
    Formula *formula = memory->formula;
    uint64_t work = formula->dynamic_work;
    uint64_t stores = memory->dynamic_stores;
    uint64_t lowest = memory->lowest_dynamic_store;
    Byte fresh[WORD_BYTES];
    bytes_split(formula, part, size, fresh);
    for (uint64_t at = address - address % 4; at < address + size; at += 4) {
        Word word = load_aligned(memory, at);
        if (!word_is_dynamic(&word) || is_overwritten(formula, &word, part))
            word = word_concrete(word.bits);
        Byte bytes[WORD_BYTES];
        bytes_split(formula, &word, WORD_BYTES, bytes);
        for (size_t i = 0; i < WORD_BYTES; i++)
            bytes[i] = at + i - address < size ? fresh[at + i - address] : bytes[i];
        word = bytes_join(formula, bytes, site);
        // A constant that is put together here is named by this place, when it is needed.
        store_aligned(
            memory, at,
            &(Word){{.bits = word.bits, .tag = word_is_dynamic(&word) ? word.tag : TAG_UNNAMED}});
    }
    // Storing a constant beside tensor data neither computes nor moves any.
    if (!word_is_dynamic(part)) {
        formula->dynamic_work = work;
        memory->dynamic_stores = stores;
        memory->lowest_dynamic_store = lowest;
    }
}

Word memory_load_word(Memory *memory, uint64_t address, uint32_t site) {
    return address % 4 == 0 ? load_aligned(memory, address)
                            : memory_load_part(memory, address, 4, site);
}

void memory_store_word(Memory *memory, uint64_t address, const Word *word, uint32_t site) {
    if (address % 4 == 0)
        store_aligned(memory, address, word);
    else
        memory_store_part(memory, address, word, 4, site);
}

bool memory_is_mapped(Memory *memory, uint64_t address, uint64_t size) {
    for (uint64_t done = 0; done < size; done += PAGE_BYTES - (address + done) % PAGE_BYTES) {
        const Page *page = find_page(memory, address + done);
        if (!page || !page->bytes)
            return false;
    }
    return true;
}

size_t memory_read_code(Memory *memory, uint64_t address, uint8_t *bytes, size_t size) {
    for (size_t done = 0, piece; done < size; done += piece) {
        const Page *page = find_page(memory, address + done);
        if (!page || !page->bytes)
            return done;
        size_t skip = (address + done) % PAGE_BYTES;
        piece = (size_t)min_of(PAGE_BYTES - (int64_t)skip, (int64_t)(size - done));
        memcpy(bytes + done, page->bytes + skip, piece);
    }
    return size;
}

void memory_name_word(Memory *memory, uint64_t address) {
    Page *page = readable_page(memory, address);
    size_t index = address % PAGE_BYTES / 4;
    if (address % 4 != 0 || !page->tags || page->tags[index] != TAG_UNNAMED)
        return;
    if (page->times_named == MAX_PAGE_NAMINGS) {
        page->tags[index] =
            formula_name_word(memory->formula, address, page_word(page, index).bits);
        return;
    }
    page->times_named++;
    Tag first = name_bytes(memory, page, page->bytes);
    for (Tag i = 0; i < PAGE_WORDS; i++)
        if (page->tags[i] == TAG_UNNAMED)
            page->tags[i] = first + i;
}

Word memory_load_named(Memory *memory, uint64_t address, uint32_t site) {
    memory_name_word(memory, address);
    return memory_load_word(memory, address, site);
}

void memory_suspend_cache(Memory *memory, bool suspends) {
    memory->is_cache_suspended = suspends;
    if (suspends)
        empty_cache(memory);
}

void memory_flush(Memory *memory) {
    for (size_t i = 0; i < memory->dirty.count; i++) {
        Page *page = memory->dirty.items[i];
        if (page->is_dirty)
            target_write(memory->thread, page->number * PAGE_BYTES, page->bytes, PAGE_BYTES);
        page->is_dirty = false;
    }
    memory->dirty.count = 0;
    memory->write_epoch++;
}

void memory_distrust(Memory *memory) {
    memory->read_epoch++;
    empty_cache(memory);
}

Page *memory_known_page(const Memory *memory, uint64_t address) {
    MapValue *entry = map_find(&memory->pages, address / PAGE_BYTES);
    return entry ? entry->pointer : NULL;
}

static int by_number(const void *a, const void *b) {
    return ORDER_OF((*(Page *const *)a)->number, (*(Page *const *)b)->number);
}

void memory_sort_touched(Memory *memory) {
    list_sort(&memory->touched, by_number);
}

bool memory_get_tags(Memory *memory, uint64_t address, Tag *first, Tag tags[PAGE_WORDS]) {
    Page *page = memory_known_page(memory, address);
    if ((!page || !page->tags || page->bytes) && !(page = find_page(memory, address)))
        return false;
    *first = page->tags ? TAG_ZERO : page->first_name;
    if (!page->tags)
        return true;
    uint32_t has_unnamed = 0;
    for (size_t i = 0; i < PAGE_WORDS; i++)
        has_unnamed |= page->tags[i] == TAG_UNNAMED;
    for (size_t i = 0; has_unnamed && i < PAGE_WORDS; i++)
        if (page->tags[i] == TAG_UNNAMED)
            memory_name_word(memory, address + 4 * i);
    memcpy(tags, page->tags, PAGE_WORDS * sizeof *tags);
    for (size_t i = 0; page->sums && i < PAGE_WORDS; i++) {
        if (page->sums->planes[0][i] == 0)
            continue;
        Word word = page_word(page, i);
        tags[i] = word_settle(memory->formula, &word);
        // Settling a product of constants again would give it another name.
        if (!word_is_dynamic(&word))
            put_word(page, i, &(Word){{.bits = word.bits, .tag = tags[i]}});
    }
    return true;
}

bool memory_put_tags(Memory *memory, uint64_t address, Tag *tags) {
    Page *page = memory_known_page(memory, address);
    if (!page || (!page->is_touched && !list_push(&memory->touched, page))) {
        free(tags);
        return false;
    }
    if (!page->is_touched)
        drop_undo_log(&memory->undo);
    release_contents(page);
    page->tags = tags;
    page->is_touched = true;
    memory->cache[page->number % PAGE_CACHE_SLOTS] = &memory->absent;
    return true;
}

size_t memory_read_constants(Memory *memory, uint64_t address, uint32_t *words, size_t count) {
    for (size_t done = 0, piece; done < count; done += piece, address += 4 * piece) {
        size_t first = address % PAGE_BYTES / 4;
        piece = (size_t)min_of(PAGE_WORDS - (int64_t)first, (int64_t)(count - done));
        if (!target_read(memory->thread, address, words + done, 4 * piece))
            return done;
        const Page *page = memory_known_page(memory, address);
        for (size_t i = 0; page && page->tags && i < piece; i++) {
            Word word = page_word(page, first + i);
            if (word_is_dynamic(&word))
                return done + i;
            if (page->is_dirty)
                words[done + i] = word.bits;
        }
    }
    return count;
}

bool memory_holds_tensor_data(const Memory *memory, uint64_t address, uint64_t size) {
    for (uint64_t at = address, end = address + size, piece; at < end; at += piece) {
        piece = (uint64_t)min_of(PAGE_BYTES - (int64_t)(at % PAGE_BYTES), (int64_t)(end - at));
        const Page *page = memory_known_page(memory, at);
        for (size_t i = at % PAGE_BYTES; page && page->tags && i < at % PAGE_BYTES + piece;
             i += 4 - i % 4) {
            Word word = page_word(page, i / 4);
            if (!word_is_dynamic(&word))
                continue;
            Byte bytes[WORD_BYTES];
            bytes_of_tag(memory->formula, word.count ? FIRST_ELEMENT : word.tag, bytes);
            for (size_t k = i; k / 4 == i / 4 && k < at % PAGE_BYTES + piece; k++)
                if (tag_is_dynamic(bytes[k % 4].tag))
                    return true;
        }
    }
    return false;
}

static void forget_within(Page *page, uint64_t address, uint64_t end) {
    uint64_t page_address = page->number * PAGE_BYTES;
    size_t first = address > page_address ? (address - page_address) / 4 : 0;
    size_t last = end < page_address + PAGE_BYTES ? (end - page_address + 3) / 4 : PAGE_WORDS;
    if (first == 0 && last == PAGE_WORDS)
        release_contents(page);
    for (size_t i = first; page->tags && i < last; i++)
        put_word(page, i, &(Word){{.bits = page_word(page, i).bits, .tag = TAG_UNNAMED}});
}

void memory_forget(Memory *memory, uint64_t address, uint64_t size) {
    drop_undo_log(&memory->undo);
    uint64_t first = address / PAGE_BYTES;
    uint64_t count = size ? (address + size - 1) / PAGE_BYTES - first + 1 : 0;
    // Allocators reserve ranges far larger than all that we have seen.
    bool by_table = count > memory->pages.capacity;
    for (uint64_t i = 0; i < (by_table ? memory->pages.capacity : count); i++) {
        Page *page = by_table ? memory->pages.entries[i].value.pointer
                              : memory_known_page(memory, (first + i) * PAGE_BYTES);
        if (page && page->number - first < count)
            forget_within(page, address, address + size);
    }
    empty_cache(memory);
}

void memory_note_replaced(Memory *memory, uint64_t address) {
    page_numbered(memory, address / PAGE_BYTES)->was_replaced = true;
}

void memory_remap(Memory *memory, uint64_t from, uint64_t to, uint64_t size) {
    for (uint64_t offset = 0; from != to && offset < size; offset += PAGE_BYTES) {
        Page *old = memory_known_page(memory, from + offset);
        if (!old)
            continue;
        Page *moved = page_numbered(memory, (to + offset) / PAGE_BYTES);
        release_contents(moved);
        moved->bytes = old->bytes;
        moved->tags = old->tags;
        moved->sums = old->sums;
        moved->first_name = old->first_name;
        *old = (Page){.number = old->number, .is_touched = old->is_touched};
        note_touched(memory, moved);
    }
    empty_cache(memory);
}

void memory_settle_words(Memory *memory, const Page *page, size_t index, int lanes) {
    for (; lanes; lanes &= lanes - 1) {
        Word word = page_word(page, index + (size_t)__builtin_ctz((unsigned)lanes));
        (void)word_settle(memory->formula, &word);
    }
}

static bool holds_only_copies(const Memory *memory, const Page *page) {
    for (size_t i = 0; page->tags && i < PAGE_WORDS; i++)
        if (tag_is_dynamic(page->tags[i]) ||
            formula_op(memory->formula, page->tags[i]) != EXPR_WORD)
            return false;
    return page->tags && !page->sums;
}

void memory_drop_copies(Memory *memory) {
    enum { MANY_PAGES = 8192 };
    size_t count = 0;
    for (size_t i = 0; memory->touched.count >= MANY_PAGES && i < memory->touched.count; i++)
        count += holds_only_copies(memory, memory->touched.items[i]);
    if (count < MANY_PAGES)
        return;
    memory_flush(memory);
    for (size_t i = 0; i < memory->touched.count; i++)
        if (holds_only_copies(memory, memory->touched.items[i]))
            release_contents(memory->touched.items[i]);
    empty_cache(memory);
    malloc_trim(0);
}

void memory_begin_region(Memory *memory) {
    for (size_t i = 0; i < memory->touched.count; i++) {
        Page *page = memory->touched.items[i];
        free(page->sums);
        page->sums = NULL;
        page->is_touched = false;
        memset(page->stored, 0, sizeof page->stored);
    }
    memory->touched.count = 0;
    memory->write_epoch++;
}

void memory_start_undo_log(Memory *memory) {
    drop_undo_log(&memory->undo);
    memory->undo.is_complete = true;
}

void memory_touch(Memory *memory, uint64_t address) {
    if (memory->undo.is_complete)
        note_touched(memory, readable_page(memory, address));
}

void memory_rewind(Memory *memory) {
    FOR_EACH (const OldPage *, old, &memory->undo.pages) {
        release_contents(old->page);
        old->page->bytes = old->bytes;
        old->page->tags = old->tags;
        old->page->first_name = old->first_name;
        target_write(memory->thread, old->page->number * PAGE_BYTES, old->bytes, PAGE_BYTES);
    }
    memory->undo.pages.count = memory->undo.copies = 0;
    empty_cache(memory);
}

size_t memory_open_journal(Memory *memory) {
    memory->journal_users++;
    memory->write_epoch++;
    return memory->journal.count;
}

void memory_undo(Memory *memory, size_t mark) {
    while (memory->journal.count > mark) {
        const StoredWord *old = &memory->journal.items[--memory->journal.count];
        put_word(memory_known_page(memory, old->address), old->address % PAGE_BYTES / 4,
                 &old->word);
    }
}

void memory_close_journal(Memory *memory) {
    if (--memory->journal_users == 0)
        memory->journal.count = 0;
}
