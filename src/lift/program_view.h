// All that the lifter may ask about the program, beyond the formula.
#pragma once

#include "expr/formula.h"

enum { VIEW_PAGE_BYTES = 4 * TAG_BLOCK };

typedef struct {
    void *context; // the first argument of each function
    // The tag of each word of the page around `address`; NULL if the program has not written it.
    // The lifter changes these when it makes a new tensor of a buffer.
    Tag *(*page_tags)(void *context, uint64_t address);
    // The bits of a word of such a page.
    uint32_t (*bits_at)(void *context, uint64_t address);
    // Copies words for as long as they exist and hold no tensor data, and returns how many. A run
    // touches only some rows of an embedding table, so the formula lacks the others.
    size_t (*read_constants)(void *context, uint64_t address, uint32_t *words, size_t count);
    // A place in the code as users see it, such as "program+0x4010".
    void (*name_code)(void *context, uint64_t address, char *text, size_t size);
} ProgramView;
