// The interpreter's view of the program's memory: copies of its pages, with a tag for each word.
// The real process lags behind, and catches up whenever it has to run an instruction for us.
#pragma once

#include <setjmp.h>
#include <string.h>

#include "shadow/half.h"
#include "shadow/leaks.h"
#include "target/file_views.h"

enum { PAGE_BYTES = 4096, PAGE_WORDS = 1024, PAGE_CACHE_SLOTS = 1 << 14 };

// The padding keeps a word's planes out of one cache set.
typedef struct {
    uint32_t planes[PLANE_TOTAL - PLAIN_PLANES][PAGE_WORDS + 16];
} PageSums;

typedef struct {
    uint64_t number;
    uint8_t *bytes; // the formula's own copy until the page is written; see also memory_put_tags
    Tag *tags;      // NULL until then: the words' tags count up from `first_name`
    PageSums *sums; // NULL until an unfinished sum is stored
    Tag first_name;
    uint32_t write_epoch; // equals the memory's while a write needs no bookkeeping
    uint32_t read_epoch;  // equals the memory's while the copy is up to date
    bool is_dirty;        // the process has not seen a write
    bool is_touched;      // written in this region
    bool was_replaced;    // by a system call; only traffic.c sets and asks this
    uint8_t times_named;
    uint8_t stored[PAGE_WORDS / 8 + 1]; // a bit for each word written in this region
} Page;

typedef struct {
    uint64_t address;
    Word word;
} StoredWord;

// What a page held before the open region wrote it. The arrays are copies, if it had `tags`.
typedef struct {
    Page *page;
    uint8_t *bytes;
    Tag *tags;
    Tag first_name;
} OldPage;

typedef struct {
    LIST(OldPage) pages;
    size_t copies;
    bool is_complete; // if not, it is empty and no longer kept
} UndoLog;

typedef LIST(Page *) PageList;
typedef LIST(StoredWord) Journal;

typedef struct {
    Page *cache[PAGE_CACHE_SLOTS];
    uint32_t write_epoch, read_epoch;
    Page absent; // fills the empty slots of the cache
    Map pages;
    PageList dirty, touched;
    UndoLog undo; // see checkpoint.h
    Formula *formula;
    TargetThread *thread; // any stopped thread of the process
    uint32_t zeros[PAGE_WORDS];
    FileViews views;
    Leaks leaks;

    uint64_t dynamic_stores, lowest_dynamic_store;
    uint64_t work_at_store; // the formula's dynamic_work when tensor data may last have been stored
    int journal_users;
    Journal journal; // the words that were overwritten, while there is a user

    // If given, it is asked about each word that is loaded, and the access faults if it says no.
    // That needs the cache suspended.
    bool (*may_read)(void *reader, uint64_t address);
    void *reader;
    bool is_cache_suspended;

    // An access jumps here when the address is unmapped or our own memory has run out.
    jmp_buf *fault;
} Memory;

void memory_init(Memory *memory, Formula *formula, TargetThread *thread);
void memory_free(Memory *memory);

void memory_suspend_cache(Memory *memory, bool suspends);

// Writes our changes to the process.
void memory_flush(Memory *memory);
// The process has run: pages are compared with it again when next used. Needs a flush beforehand.
void memory_distrust(Memory *memory);
// The process has replaced this range wholly, so its tags are void.
void memory_forget(Memory *memory, uint64_t address, uint64_t size);
// Sets the page's `was_replaced`.
void memory_note_replaced(Memory *memory, uint64_t address);
// The process has moved whole pages.
void memory_remap(Memory *memory, uint64_t from, uint64_t to, uint64_t size);
// Gives back to the process the touched pages that hold only copies of constants, if they are many.
// They get new names if they are read again.
void memory_drop_copies(Memory *memory);
// Empties `touched` and drops the planes of sums, which must all be settled.
void memory_begin_region(Memory *memory);

// Due at the start of a region.
void memory_start_undo_log(Memory *memory);
// Counts the page as written in this region.
void memory_touch(Memory *memory, uint64_t address);
// Puts the logged pages back, in the process too. Needs memory_begin_region beforehand.
void memory_rewind(Memory *memory);

// Returns the mark to go back to. Journals nest.
size_t memory_open_journal(Memory *memory);
void memory_undo(Memory *memory, size_t mark);
void memory_close_journal(Memory *memory);

// The page of this address as we last had it, or NULL. Never faults.
Page *memory_known_page(const Memory *memory, uint64_t address);
// Puts `touched` in order of address.
void memory_sort_touched(Memory *memory);

ALWAYS_INLINE Word page_word(const Page *page, size_t index) {
    Word word = word_of(0, page->tags ? page->tags[index] : page->first_name + (Tag)index);
    if (page->bytes)
        memcpy(&word.bits, page->bytes + 4 * index, 4);
    if (page->sums && page->sums->planes[0][index] != 0)
        for (int plane = PLAIN_PLANES; plane < PLANE_TOTAL; plane++)
            word.planes[plane] = page->sums->planes[plane - PLAIN_PLANES][index];
    return word;
}

ALWAYS_INLINE void page_note_store(Page *page, size_t index, size_t words) {
    unsigned bits = ((1U << words) - 1) << index % 8;
    page->stored[index / 8] |= (uint8_t)bits;
    if (words > 1)
        page->stored[index / 8 + 1] |= (uint8_t)(bits >> 8);
}

static inline bool page_was_stored(const Page *page, size_t index) {
    return page->stored[index / 8] >> index % 8 & 1;
}

// These take any alignment, and carry each byte exactly. See bytes.h for `site`.
Word memory_load_word(Memory *memory, uint64_t address, uint32_t site);
void memory_store_word(Memory *memory, uint64_t address, const Word *word, uint32_t site);
// The same for `size` bytes, at most 4. They are the first of the word, whose others are zero.
Word memory_load_part(Memory *memory, uint64_t address, size_t size, uint32_t site);
void memory_store_part(Memory *memory, uint64_t address, const Word *part, size_t size,
                       uint32_t site);
// Never faults.
bool memory_is_mapped(Memory *memory, uint64_t address, uint64_t size);
// Returns how many bytes could be read. Never faults.
size_t memory_read_code(Memory *memory, uint64_t address, uint8_t *bytes, size_t size);
// See machine_read_constants. Never faults, and copies no page.
size_t memory_read_constants(Memory *memory, uint64_t address, uint32_t *words, size_t count);
// Never faults, and copies no page.
bool memory_holds_tensor_data(const Memory *memory, uint64_t address, uint64_t size);
// Gives an identity to a constant that the program has put together piecemeal.
void memory_name_word(Memory *memory, uint64_t address);
// That, and then memory_load_word.
Word memory_load_named(Memory *memory, uint64_t address, uint32_t site);

// See machine_get_page.
bool memory_get_tags(Memory *memory, uint64_t address, Tag *first, Tag tags[PAGE_WORDS]);
// For a page that the process has written. Its bytes are fetched only if they are needed.
// Takes `tags`. False when memory runs out.
bool memory_put_tags(Memory *memory, uint64_t address, Tag *tags);

// The fast paths below return false when the caller has to use the functions above.

ALWAYS_INLINE Page *memory_cached_page(const Memory *memory, uint64_t address, size_t size) {
    Page *page = memory->cache[address / PAGE_BYTES % PAGE_CACHE_SLOTS];
    bool usable = page->number == (address + size - 1) / PAGE_BYTES && address % 4 == 0;
    return usable ? page : NULL;
}

ALWAYS_INLINE Page *memory_writable_page(const Memory *memory, uint64_t address, size_t size) {
    Page *page = memory_cached_page(memory, address, size);
    return page && page->write_epoch == memory->write_epoch ? page : NULL;
}

ALWAYS_INLINE __m128i load_lanes(const void *from, size_t size) {
    return size == 4   ? _mm_loadu_si32(from)
           : size == 8 ? _mm_loadu_si64(from)
                       : _mm_loadu_si128(from);
}

ALWAYS_INLINE void store_lanes(void *to, __m128i lanes, size_t size) {
    memcpy(to, &lanes, size);
}

// `size` is 4, 8 or 16; the other lanes become zero.
ALWAYS_INLINE bool memory_try_load(const Memory *memory, uint64_t address, size_t size,
                                   Half *half) {
    const Page *page = memory_cached_page(memory, address, size);
    if (!page)
        return false;
    size_t index = address % PAGE_BYTES / 4;
    __m128i tags;
    if (page->tags) {
        tags = load_lanes(page->tags + index, size);
        if (lanes_equal(tags, _mm_set1_epi32(TAG_UNNAMED)))
            return false;
    } else {
        int first = (int)(page->first_name + index);
        tags = size == 4   ? _mm_cvtsi32_si128(first)
               : size == 8 ? _mm_setr_epi32(first, first + 1, 0, 0)
                           : _mm_add_epi32(_mm_set1_epi32(first), _mm_setr_epi32(0, 1, 2, 3));
    }
    half->planes[PLANE_BITS] = load_lanes(page->bytes + 4 * index, size);
    half->planes[PLANE_TAG] = tags;
    half->has_sums = false;
    if (page->sums) {
        __m128i counts = load_lanes(page->sums->planes[0] + index, size);
        half->has_sums = !_mm_testz_si128(counts, counts);
        if (half->has_sums)
#pragma GCC unroll 6
            for (int plane = PLAIN_PLANES; plane < PLANE_TOTAL; plane++)
                half->planes[plane] =
                    load_lanes(page->sums->planes[plane - PLAIN_PLANES] + index, size);
    }
    return true;
}

ALWAYS_INLINE void memory_note_place(Memory *memory, uint64_t address) {
    if (address < memory->lowest_dynamic_store)
        memory->lowest_dynamic_store = address;
}

ALWAYS_INLINE void memory_note_dynamic_store(Memory *memory, uint64_t address) {
    memory->dynamic_stores++;
    memory_note_place(memory, address);
}

void memory_settle_words(Memory *memory, const Page *page, size_t index, int lanes);

// A sum that is overwritten by its copy may have the first uses of their weights. It needs its
// samples to be of use: see lift/twins.c.
ALWAYS_INLINE void memory_mind_twins(Memory *memory, const Page *page, size_t index, size_t size,
                                     const Half *half) {
    __m128i tags = load_lanes(page->tags + index, size);
    int twins = sign_bits(tags & _mm_slli_epi32(tags, 1)) &
                lanes_equal(load_lanes(page->bytes + 4 * index, size), half->planes[PLANE_BITS]) &
                ~lanes_equal(tags, half->planes[PLANE_TAG]);
    if (twins)
        memory_settle_words(memory, page, index, twins);
}

ALWAYS_INLINE bool memory_try_store(Memory *memory, uint64_t address, size_t size,
                                    const Half *half) {
    Page *page = memory_writable_page(memory, address, size);
    if (!page || (half->has_sums && !page->sums))
        return false;
    size_t index = address % PAGE_BYTES / 4;
    if (half->has_sums)
        memory_mind_twins(memory, page, index, size, half);
    store_lanes(page->bytes + 4 * index, half->planes[PLANE_BITS], size);
    store_lanes(page->tags + index, half->planes[PLANE_TAG], size);
    page_note_store(page, index, size / 4);
    memory->work_at_store = memory->formula->dynamic_work;
    if (half->has_sums) {
#pragma GCC unroll 6
        for (int plane = PLAIN_PLANES; plane < PLANE_TOTAL; plane++)
            store_lanes(page->sums->planes[plane - PLAIN_PLANES] + index, half->planes[plane],
                        size);
        memory_note_place(memory, address);
        return true;
    }
    if (page->sums)
        store_lanes(page->sums->planes[0] + index, _mm_setzero_si128(), size);
    if (sign_bits(half->planes[PLANE_TAG]) & 1)
        memory_note_dynamic_store(memory, address);
    return true;
}
