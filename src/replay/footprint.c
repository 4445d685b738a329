#include "replay/footprint.h"

#include <sys/mman.h>

#include "support/bits.h"
#include "target/target.h"

#define WINDOW_BYTES ((size_t)1 << 32)

// The first window opens a chunk at a time. Fresh pages cost a fault each, so those of earlier
// nests are kept until there are this many chunks to spare, or this many in all.
enum { CHUNK_BYTES = CHUNK_PAGES * PAGE_BYTES, SPARE_CHUNKS = 384, MOST_KEPT_CHUNKS = 2048 };

bool footprint_add_window(Footprint *footprint, int number) {
    // An access may begin in the last word.
    void *window =
        mmap(NULL, WINDOW_BYTES + PAGE_BYTES, number ? PROT_READ | PROT_WRITE : PROT_NONE,
             MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    return (footprint->windows[number] = window == MAP_FAILED ? NULL : window);
}

static int by_address(const void *a, const void *b) {
    return ORDER_OF(((const FootprintPage *)a)->address, ((const FootprintPage *)b)->address);
}

static bool list_mapped(Footprint *footprint) {
    Mappings *maps = mappings_open(footprint->thread);
    bool ok = maps;
    for (Mapping mapping; ok && mappings_next_any(maps, &mapping);)
        ok = mapping.access[0] != 'r' ||
             list_push(&footprint->mapped,
                       (MemoryRange){mapping.begin, mapping.end - mapping.begin});
    mappings_close(maps);
    return ok;
}

// 0 if no page of the program has these low bits, or more than one has.
static uint64_t whole_address(const Footprint *footprint, uint32_t offset) {
    uint64_t found = 0;
    FOR_EACH (const MemoryRange *, range, &footprint->mapped) {
        uint64_t within = (uint32_t)(offset - range->address);
        if (within < range->size && (found || within + WINDOW_BYTES < range->size))
            return 0;
        found = within < range->size ? range->address + within : found;
    }
    return found;
}

static void write_tags(const FootprintPage *page, Tag *tags) {
    if (page->before)
        memcpy(tags, page->before, PAGE_BYTES);
    for (Tag i = 0; !page->before && i < PAGE_WORDS; i++)
        tags[i] = page->first + i;
}

static bool open_page(Footprint *footprint, uint32_t offset) {
    Tag *tags = window_words(footprint->windows[0], offset);
    FootprintPage page = {.address = whole_address(footprint, offset)};
    if (!page.address || !machine_get_page(footprint->machine, page.address, &page.first, tags))
        return map_insert(&footprint->holes, offset / PAGE_BYTES) &&
               mprotect(tags, PAGE_BYTES, PROT_NONE) == 0;
    if (page.first != TAG_ZERO)
        write_tags(&page, tags);
    else if ((page.before = malloc(PAGE_BYTES)))
        memcpy(page.before, tags, PAGE_BYTES);
    footprint->constant_pages += !page.before;
    if ((page.first != TAG_ZERO || page.before) && list_push(&footprint->pages, page))
        return true;
    free(page.before);
    return false;
}

// Moves the neighbouring pages from `first` on to their place among those before, and counts them.
static size_t sort_in(FootprintPage *pages, size_t first, size_t end) {
    size_t count = 1;
    while (first + count < end &&
           pages[first + count].address == pages[first].address + count * PAGE_BYTES)
        count++;
    size_t place = first;
    while (place > 0 && pages[place - 1].address > pages[first].address)
        place--;
    FootprintPage moved[CHUNK_PAGES];
    memcpy(moved, pages + first, count * sizeof *pages);
    memmove(pages + place + count, pages + place, (first - place) * sizeof *pages);
    memcpy(pages + place, moved, count * sizeof *pages);
    return count;
}

bool footprint_open(Footprint *footprint, uint32_t offset) {
    uint32_t chunk = offset / CHUNK_BYTES;
    uint32_t start = chunk * CHUNK_BYTES;
    if (footprint->is_open[chunk] || (footprint->mapped.count == 0 && !list_mapped(footprint)) ||
        mprotect(footprint->windows[0] + start, CHUNK_BYTES, PROT_READ | PROT_WRITE) != 0)
        return false;
    footprint->is_open[chunk] = true;
    if (!footprint->is_resident[chunk])
        madvise(footprint->windows[0] + start, CHUNK_BYTES, MADV_POPULATE_WRITE);
    footprint->resident_chunks += !footprint->is_resident[chunk];
    footprint->is_resident[chunk] = true;
    bool ok = true;
    size_t first = footprint->pages.count;
    for (uint32_t i = 0; ok && i < CHUNK_PAGES; i++)
        ok = open_page(footprint, start + i * PAGE_BYTES);
    for (FootprintPage *pages = footprint->pages.items; first < footprint->pages.count;)
        first += sort_in(pages, first, footprint->pages.count);
    return ok;
}

bool footprint_reach(Footprint *footprint, uint32_t offset) {
    return (footprint->is_open[offset / CHUNK_BYTES] || footprint_open(footprint, offset)) &&
           !map_find(&footprint->holes, offset / PAGE_BYTES);
}

void footprint_rewind(const Footprint *footprint) {
    FOR_EACH (const FootprintPage *, page, &footprint->pages)
        write_tags(page, window_words(footprint->windows[0], page->address));
}

bool footprint_take_changes(Footprint *footprint) {
    FOR_EACH (FootprintPage *, page, &footprint->pages) {
        const Tag *tags = window_words(footprint->windows[0], page->address);
        Tag counted[PAGE_WORDS];
        if (!page->before)
            write_tags(page, counted);
        if (memcmp(tags, page->before ? page->before : counted, PAGE_BYTES) == 0)
            continue;
        if (!(page->after = malloc(PAGE_BYTES)))
            return false;
        memcpy(page->after, tags, PAGE_BYTES);
    }
    return true;
}

FootprintPage *footprint_page(const Footprint *footprint, uint64_t address) {
    FootprintPage wanted = {.address = address - address % PAGE_BYTES};
    return footprint->pages.count == 0 ? NULL
                                       : bsearch(&wanted, footprint->pages.items,
                                                 footprint->pages.count, sizeof wanted, by_address);
}

Tag footprint_tag_before(const Footprint *footprint, uint64_t address) {
    const FootprintPage *page = footprint_page(footprint, address);
    return page ? page_tag_before(page, address % PAGE_BYTES / 4) : TAG_ZERO;
}

bool footprint_will_change(FootprintPage *page) {
    if (!page->after && (page->after = malloc(PAGE_BYTES)))
        write_tags(page, page->after);
    return page->after;
}

void footprint_fill(const Footprint *footprint, const Keying *keying, uint8_t *window) {
    Keyer keyer = {.keying = keying, .formula = machine_formula(footprint->machine)};
    FOR_EACH (const FootprintPage *, page, &footprint->pages)
        keys_of_page(&keyer, page->first, page->before, window_words(window, page->address));
}

void footprint_clear(Footprint *footprint) {
    FOR_EACH (FootprintPage *, page, &footprint->pages) {
        free(page->before);
        free(page->after);
    }
    if (footprint->mapped.count == 0)
        return;
    mprotect(footprint->windows[0], WINDOW_BYTES, PROT_NONE);
    memset(footprint->is_open, 0, sizeof footprint->is_open);
    map_free(&footprint->holes);
    if (footprint->resident_chunks > footprint->pages.count / CHUNK_PAGES + SPARE_CHUNKS ||
        footprint->resident_chunks > MOST_KEPT_CHUNKS) {
        for (int i = 0; i < MAX_WINDOWS; i++)
            if (footprint->windows[i])
                madvise(footprint->windows[i], WINDOW_BYTES, MADV_DONTNEED);
        memset(footprint->is_resident, 0, sizeof footprint->is_resident);
        footprint->resident_chunks = 0;
    }
    footprint->pages.count = footprint->constant_pages = footprint->mapped.count = 0;
}

void footprint_free(Footprint *footprint) {
    footprint_clear(footprint);
    for (int i = 0; i < MAX_WINDOWS; i++)
        if (footprint->windows[i])
            munmap(footprint->windows[i], WINDOW_BYTES + PAGE_BYTES);
    list_free(&footprint->pages);
    list_free(&footprint->mapped);
}
