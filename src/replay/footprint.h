// The memory that a loop nest comes to, and the windows in which replays find keys in its place.
// A window is 4 GiB, and has each word at the low 32 bits of its address. So no replay can reach
// anything of ours.
#pragma once

#include "replay/keys.h"
#include "shadow/bypass.h"

enum { MAX_WINDOWS = 4, CHUNK_PAGES = 16, CHUNKS = 1 << 16 };

typedef struct {
    uint64_t address;
    Tag first;   // the tags count up from this, if there is no `before`
    Tag *before; // the tags at the nest's start
    Tag *after;  // those after the trace; NULL if that changed nothing
} FootprintPage;

typedef struct {
    Machine *machine;
    TargetThread *thread;
    uint8_t *windows[MAX_WINDOWS]; // the first is open only where the trace has been
    LIST(FootprintPage) pages;     // by address
    size_t constant_pages;         // those without `before`, which hold weights as a rule
    LIST(MemoryRange) mapped;
    Map holes; // pages of open chunks that the program lacks
    uint8_t is_open[CHUNKS], is_resident[CHUNKS];
    size_t resident_chunks;
} Footprint;

// False if there is no address space for it.
bool footprint_add_window(Footprint *footprint, int number);
// Opens the first window around this offset, with tags. False if the program has no memory there.
bool footprint_open(Footprint *footprint, uint32_t offset);
// Opens it there unless it is open. False if the program has no memory there.
bool footprint_reach(Footprint *footprint, uint32_t offset);
// Puts the tags back, for another trace.
void footprint_rewind(const Footprint *footprint);
// Takes what the trace has left. False when memory runs out.
bool footprint_take_changes(Footprint *footprint);
// The page that holds the address, or NULL.
FootprintPage *footprint_page(const Footprint *footprint, uint64_t address);
// TAG_ZERO outside the footprint.
Tag footprint_tag_before(const Footprint *footprint, uint64_t address);
// Makes sure that the page has `after`.
bool footprint_will_change(FootprintPage *page);
void footprint_fill(const Footprint *footprint, const Keying *keying, uint8_t *window);
// Forgets the nest.
void footprint_clear(Footprint *footprint);
void footprint_free(Footprint *footprint);

static inline uint64_t rest_of_page(uint64_t address, uint64_t end) {
    uint64_t rest = PAGE_BYTES - address % PAGE_BYTES;
    return rest < end - address ? rest : end - address;
}

static inline Tag page_tag_before(const FootprintPage *page, size_t index) {
    return page->before ? page->before[index] : page->first + (Tag)index;
}

static inline uint32_t *window_words(uint8_t *window, uint64_t address) {
    return (uint32_t *)(window + (uint32_t)address);
}
