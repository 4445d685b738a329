// The buffers of elements that a region has stored, by moves or by arithmetic.
#include "shadow/stored.h"

#include "shadow/core/interpreter.h"

static bool holds_element(const Page *page, size_t index) {
    return page_was_stored(page, index) && tag_is_dynamic(page->tags[index]) &&
           !tag_is_node(page->tags[index]);
}

bool machine_list_buffers(const Machine *machine, MemoryRanges *buffers) {
    const PageList *touched = &machine->memory.touched;
    for (size_t number = 0; number < touched->count; number++) {
        const Page *page = touched->items[number];
        for (size_t i = 0; page->tags && i < PAGE_WORDS; i++) {
            if (!holds_element(page, i))
                continue;
            uint64_t address = page->number * PAGE_BYTES + 4 * i;
            MemoryRange *last = list_last_or_null(buffers);
            if (last && last->address + last->size == address)
                last->size += 4;
            else if (!list_push(buffers, (MemoryRange){address, 4}))
                return false;
        }
    }
    return true;
}

bool machine_list_mixed_buffers(const Machine *machine, MemoryRanges *buffers) {
    enum { HAS_ELEMENTS = 1, HAS_CONSTANTS = 2 };
    const PageList *touched = &machine->memory.touched;
    MemoryRange open = {0};
    unsigned kinds = 0;
    for (size_t number = 0; number < touched->count; number++) {
        const Page *page = touched->items[number];
        for (size_t i = 0; page->tags && i < PAGE_WORDS; i++) {
            if (!page_was_stored(page, i) || page->tags[i] <= TAG_UNNAMED ||
                tag_is_node(page->tags[i]))
                continue;
            uint64_t address = page->number * PAGE_BYTES + 4 * i;
            if (open.address + open.size != address) {
                if (kinds == (HAS_ELEMENTS | HAS_CONSTANTS) && !list_push(buffers, open))
                    return false;
                open = (MemoryRange){address, 0};
                kinds = 0;
            }
            open.size += 4;
            kinds |= tag_is_dynamic(page->tags[i]) ? HAS_ELEMENTS : HAS_CONSTANTS;
        }
    }
    return kinds != (HAS_ELEMENTS | HAS_CONSTANTS) || list_push(buffers, open);
}

void machine_copy_tags(Machine *machine, MemoryRange buffer, Tag *tags, bool into_memory) {
    const Page *page = NULL;
    for (uint64_t at = buffer.address; at < buffer.address + buffer.size; at += 4, tags++) {
        if (!page || at % PAGE_BYTES == 0)
            page = map_find(&machine->memory.pages, at / PAGE_BYTES)->pointer;
        Tag *word = &page->tags[at % PAGE_BYTES / 4];
        *(into_memory ? word : tags) = *(into_memory ? tags : word);
    }
}

Tag *machine_page_tags(Machine *machine, uint64_t address) {
    const MapValue *entry = map_find(&machine->memory.pages, address / PAGE_BYTES);
    return entry && entry->pointer ? ((Page *)entry->pointer)->tags : NULL;
}
