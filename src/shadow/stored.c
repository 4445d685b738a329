// The buffers of elements that a region has stored, by moves or by arithmetic.
#include "shadow/stored.h"

#include "shadow/core/interpreter.h"

enum { ELEMENTS = 1, CONSTANTS = 2 };

// Most pages are filled with one tensor.
static bool has_only_stored_elements(const Page *page) {
    unsigned others = 0;
    for (size_t i = 0; i < PAGE_WORDS; i++)
        others |= (int)!tag_is_dynamic(page->tags[i]) | tag_is_node(page->tags[i]);
    for (size_t i = 0; i < PAGE_WORDS / 8; i++)
        others |= page->stored[i] != UINT8_MAX;
    return others == 0;
}

// The longest stretches of stored words that hold only these kinds of tags, and each of them.
static bool list_stretches(const Machine *machine, unsigned wanted, MemoryRanges *buffers) {
    const PageList *touched = &machine->memory.touched;
    MemoryRange open = {0};
    unsigned kinds = 0;
    for (size_t number = 0; number < touched->count; number++) {
        const Page *page = touched->items[number];
        size_t step = page->tags && has_only_stored_elements(page) ? PAGE_WORDS : 1;
        for (size_t i = 0; page->tags && i < PAGE_WORDS; i += step) {
            Tag tag = page->tags[i];
            unsigned kind = tag_is_dynamic(tag) ? ELEMENTS : CONSTANTS;
            if (!page_was_stored(page, i) || tag <= TAG_UNNAMED || tag_is_node(tag) ||
                !(kind & wanted))
                continue;
            uint64_t address = page->number * PAGE_BYTES + 4 * i;
            if (open.address + open.size != address) {
                if (kinds == wanted && !list_push(buffers, open))
                    return false;
                open = (MemoryRange){address, 0};
                kinds = 0;
            }
            open.size += 4 * step;
            kinds |= kind;
        }
    }
    return kinds != wanted || list_push(buffers, open);
}

bool machine_list_buffers(const Machine *machine, MemoryRanges *buffers) {
    return list_stretches(machine, ELEMENTS, buffers);
}

bool machine_list_mixed_buffers(const Machine *machine, MemoryRanges *buffers) {
    return list_stretches(machine, ELEMENTS | CONSTANTS, buffers);
}

void machine_copy_tags(Machine *machine, MemoryRange buffer, Tag *tags, bool into_memory) {
    const Page *page = NULL;
    for (uint64_t at = buffer.address; at < buffer.address + buffer.size; at += 4, tags++) {
        if (!page || at % PAGE_BYTES == 0)
            page = memory_known_page(&machine->memory, at);
        Tag *word = &page->tags[at % PAGE_BYTES / 4];
        *(into_memory ? word : tags) = *(into_memory ? tags : word);
    }
}

Tag *machine_page_tags(Machine *machine, uint64_t address) {
    const Page *page = memory_known_page(&machine->memory, address);
    return page ? page->tags : NULL;
}
