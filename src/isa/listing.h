// A kernel's disassembly. Of a long one it has the start, and the part with the most arithmetic.
#pragma once

#include <stdint.h>

#include "support/list.h"

enum { LISTING_BYTES = 48 << 10 };

typedef struct {
    uint64_t address;
    size_t skipped; // instructions before this one
    bool is_arithmetic;
    char text[112];
} ListingLine;

typedef struct {
    LIST(ListingLine) lines;
    bool is_cut_short;
} Listing;

// Of the code that can be reached from the first byte. False when memory runs out.
bool listing_make(const uint8_t *bytes, size_t size, uint64_t address, Listing *listing);
